"""What each library function does to dependencies: one table entry each.

Most of NumPy falls into five families, a module each: allocate, elementwise, reduce, contract and
move. `search` has the functions whose pattern depends on the values, and `mapping` those that
call the user's. `scalars`, `iteration` and `containers` cover Python's own. A function with no rule
is a gap: see `opaque`.
"""

from matrixlog.tracer.rules import allocate, containers, iteration, move, reduce, search
from matrixlog.tracer.rules.call import Call
from matrixlog.tracer.rules.contract import matmul
from matrixlog.tracer.rules.elementwise import elementwise
from matrixlog.tracer.rules.lookup import find_rule
from matrixlog.tracer.rules.opaque import opaque
from matrixlog.tracer.rules.scalars import OPERATORS, SCALAR_FUNCTIONS, applied
from matrixlog.tracer.rules.small import operate_on_few
from matrixlog.tracer.rules.table import apply_rule

__all__ = [
    "OPERATORS",
    "SCALAR_FUNCTIONS",
    "Call",
    "allocate",
    "applied",
    "apply_rule",
    "containers",
    "elementwise",
    "find_rule",
    "iteration",
    "matmul",
    "move",
    "opaque",
    "operate_on_few",
    "reduce",
    "search",
]
