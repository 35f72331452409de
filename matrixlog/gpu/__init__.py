"""Running WGSL: the device, arrays on it and kernels. `logging` observes them."""

from matrixlog.gpu import indexing as indexing
from matrixlog.gpu.array import DeviceArray
from matrixlog.gpu.driver import device
from matrixlog.gpu.kernel import Kernel

__all__ = ["DeviceArray", "Kernel", "device"]
