#!/bin/sh
# Usage: apt-install.sh REASON PACKAGE...
# Says why, then installs Debian packages. Fails where there is no apt-get or no way to be root.
set -eu
reason=$1
shift

command -v apt-get >/dev/null || exit 1
if [ "$(id -u)" -eq 0 ]; then
    as_root=
elif command -v sudo >/dev/null; then
    as_root=sudo
else
    exit 1
fi

echo "$reason Installing with ${as_root:+sudo }apt-get: $*"
# One unreachable source must not stop an install that the others can serve.
$as_root apt-get -qq update || true
$as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -o DPkg::Lock::Timeout=120 install --yes --no-install-recommends "$@" >/dev/null
