"""The checks and benchmarks of `array[indices]` and `array[indices] = values`.

Those belong to `matrixlog.DeviceArray`, so there is nothing to import from here.
"""

__all__: list[str] = []
