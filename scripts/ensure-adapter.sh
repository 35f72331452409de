#!/bin/sh
# Usage: ensure-adapter.sh PYTHON
# Makes sure that wgpu has a Vulkan, Metal or DX12 adapter. OpenGL does not count: it miscomputes.
set -eu
python=$1

has_adapter() {
    "$python" - 2>/dev/null <<'PYTHON'
import wgpu

backends = {adapter.info["backend_type"] for adapter in wgpu.gpu.enumerate_adapters_sync()}
raise SystemExit(not backends & {"Vulkan", "Metal", "D3D12"})
PYTHON
}

has_adapter && exit 0
sh "$(dirname "$0")/apt-install.sh" \
    "There is no Vulkan, Metal or DX12 adapter; Mesa's software driver will stand in." \
    mesa-vulkan-drivers libvulkan1 && has_adapter && exit 0

cat >&2 <<'ADVICE'
There is no Vulkan, Metal or DX12 adapter. Install your GPU's Vulkan driver, or Mesa's software one:
  Debian, Ubuntu   sudo apt-get install mesa-vulkan-drivers
  Fedora           sudo dnf install mesa-vulkan-drivers
  Arch             sudo pacman -S vulkan-swrast
  conda            conda install -c conda-forge mesa-lavapipe
macOS has Metal and Windows has DX12 built in, though a virtual machine may hide them.
ADVICE
exit 1
