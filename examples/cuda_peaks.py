"""`check` on GPU code that is not WGSL: a CUDA kernel, through CuPy. It needs an NVIDIA card.

The kernel's loop stops one sample early. The signal decays, so the last sample of a window is never
its peak and every value is right. Changing inputs, guided by the CPU's trace, finds the fault.

    python examples/cuda_peaks.py
"""

import cupy
import numpy as np

import matrixlog as ml

WIDTH = 8
SOURCE = r"""
extern "C" __global__ void peaks(const float* signal, float* out, int windows, int width) {
    int window = blockIdx.x * blockDim.x + threadIdx.x;
    if (window >= windows) return;
    int first = window * width, last = first + width - 1;
    float peak = 0.0f;
    for (int i = first; i < last; i++) peak = fmaxf(peak, fabsf(signal[i]));
    out[window] = peak;
}
"""


def peaks(signal):
    out = np.zeros(len(signal) // WIDTH, np.float32)
    for i in range(len(signal)):
        out[i // WIDTH] = max(out[i // WIDTH], abs(signal[i]))
    return out


def port(source):
    kernel = cupy.RawKernel(source, "peaks")

    def cuda_peaks(signal):
        windows = len(signal) // WIDTH
        out = cupy.empty(windows, cupy.float32)
        arguments = (cupy.asarray(signal), out, np.int32(windows), np.int32(WIDTH))
        kernel(((windows + 63) // 64,), (64,), arguments)
        return out

    return cuda_peaks


if __name__ == "__main__":
    signal = np.exp(-np.arange(100 * WIDTH, dtype=np.float32) / 300)
    faulty, fixed = port(SOURCE), port(SOURCE.replace("i < last", "i <= last"))
    print("np.allclose says:", np.allclose(peaks(signal), faulty(signal).get()), end="\n\n")
    print(ml.check(peaks, faulty, signal), end="\n\nWith `i <= last`:\n\n")
    print(ml.check(peaks, fixed, signal))
