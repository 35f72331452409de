"""Records what an unchanged Python function does, cell by cell.

`rewrite` makes a copy of the function that keeps a tag beside every value. The copy calls on
`runtime`, which follows subscripts, attributes, operators and calls; `rules` says what each library
function does. All of it ends up as nodes on the `tape`.
"""

from matrixlog.tracer.record import MAX_ACCESSES, record, trace
from matrixlog.tracer.rules import Call
from matrixlog.tracer.runtime import Runtime

__all__ = ["MAX_ACCESSES", "Call", "Runtime", "record", "trace"]
