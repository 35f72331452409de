"""`--values-only`: compares the results of both sides at any size, with no trace and no log.

`comparison` runs both sides and `findings` words the outcome. `tolerance` decides what rounding can
explain, from runs of the reference with `noise` in its arithmetic: `rewrite` copies the function,
`library` has the rules for calls, and `interpreted` or `compiled` runs the copy.
"""

from matrixlog.check.values.findings import compare_values
from matrixlog.check.values.sizes import Resize

__all__ = ["Resize", "compare_values"]
