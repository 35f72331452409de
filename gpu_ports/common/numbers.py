"""The WGSL with which a kernel handles any of NumPy's 32- and 64-bit numbers as bits."""

from gpu_ports.common.word_arrays import DType


def number_files(dtype: DType) -> tuple[str, str]:
    """The files that declare `Number`, `add` and `order_key` for cells of this size."""
    return f"common/number_{8 * max(dtype.itemsize, 4)}.wgsl", "common/order.wgsl"


def kind_of(dtype: DType) -> int:
    """`KIND` in order.wgsl."""
    return {"b": 0, "u": 0, "i": 1, "f": 2}[dtype.kind]
