"""Rewrites a function so that it keeps a tag beside every value.

`total += a[i]` becomes, in outline:

    value = a[i]; tag = holder[addresses_of_a[i]]
    total = total + value; total_tag = node(site, total_tag, tag)

The real values are never wrapped, so the function computes what it always did. Expressions are
taken apart into statements, with the common cases (numbers, integer indices) inline and the rest
left to `tracer.runtime`. Every generated line keeps the position of the code that it came from.
"""

from matrixlog.tracer.rewrite.functions import Program, rewrite
from matrixlog.tracer.rewrite.writer import FRAME, PREFIX, LoopFacts, Routine, tag_name

__all__ = ["FRAME", "PREFIX", "LoopFacts", "Program", "Routine", "rewrite", "tag_name"]
