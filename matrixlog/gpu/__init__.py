"""Running WGSL: the device, arrays on it, kernels, and the log of what they access."""

from matrixlog.gpu.array import DeviceArray
from matrixlog.gpu.driver import device
from matrixlog.gpu.kernel import Kernel

__all__ = ["DeviceArray", "Kernel", "device"]
