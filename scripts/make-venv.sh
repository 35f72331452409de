#!/bin/sh
# Usage: make-venv.sh [PYTHON]
# Creates .venv with the given interpreter, or else the first on the PATH that is new enough.
set -eu

for python in ${1:-python3 python3.14 python3.13 python3.12 python3.11 python}; do
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || continue
    if ! "$python" -c 'import ensurepip' 2>/dev/null; then
        package=$("$python" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')
        sh "$(dirname "$0")/apt-install.sh" "$python cannot make virtual environments." "$package" || {
            echo "$python lacks the venv module. On Debian and Ubuntu, install $package." >&2
            exit 1
        }
    fi
    echo "Creating .venv with $("$python" --version)"
    exec "$python" -m venv .venv
done

echo "matrixlog needs Python 3.11 or newer. Install it, or name it: make PYTHON=/path/to/python" >&2
exit 1
