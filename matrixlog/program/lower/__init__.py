"""Turns a function's source, with its helpers and constants, into a typed loop program.

Lowering walks the syntax tree as an interpreter would, with descriptions in place of values, and
emits a statement for whatever must happen at run time. It never guesses: a statement with anything
in it that is not understood becomes `Opaque`.
"""

from matrixlog.program.lower.entry import lower as lower
from matrixlog.program.lower.rules import creation  # noqa: F401 (it registers the rules)
from matrixlog.program.lower.values import Refusal as Refusal
