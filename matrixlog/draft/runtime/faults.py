"""How a kernel reports what Python would have raised: one word, which the host reads.

The word is `kind << 24 | number`. The number is the Python line, or for `REQUIREMENT` a position in
the list that the draft gives to `DraftCall`. A greater kind wins if invocations disagree.
"""

from matrixlog.model.errors import DraftError

NUMBER_BITS = 24
POLE = 1 << 23
"""Kind 0 is no fault by itself. Its number is the line of a result that is not finite, or this, if
the function has an infinity or a NaN of its own. `overflows` explains."""
_WIDER = ". If they have 32 bits, draft again with --float64"


class PerhapsZeroDivision(DraftError, ZeroDivisionError):
    """A division by zero of numbers that are Python's on some paths and NumPy's on others.

    A sum that began as `0.0` is one. Python's raise and NumPy's go on, and a draft cannot tell
    which they were.
    """


KINDS: dict[str, tuple[int, type[Exception], str]] = {
    "TOO_LARGE": (
        1,
        DraftError,
        "an integer is too large for the draft to keep it exact. If it is one of NumPy's on some "
        "paths and Python's on others, as max(a[i], 10) is, only one of them wraps: use int()",
    ),
    "NOT_REAL": (2, DraftError, "a power of a negative number is complex"),
    "REQUIREMENT": (3, DraftError, "a requirement does not hold"),
    "OVERFLOW_ERROR": (4, OverflowError, "a number does not fit its type"),
    "VALUE_ERROR": (5, ValueError, "a number is outside the domain of an operation"),
    "PERHAPS_ZERO": (6, PerhapsZeroDivision, "division by zero"),
    "ZERO_DIVISION": (7, ZeroDivisionError, "division by zero"),
    "TOO_SMALL": (8, DraftError, "a result is too near to zero for 32-bit floats. Try --float64"),
    "INDEX_ERROR": (9, IndexError, "an index is out of bounds"),
    "OUT_OF_RANGE": (10, DraftError, f"a value is beyond the range of the draft's floats{_WIDER}"),
    "UNSTABLE": (
        32,
        DraftError,
        "a running value cannot be worked out in chunks for this input: it grows and then cancels, "
        "or it meets a NaN, an infinity or a bad factor. Clean the input first, or "
        "for cancellation try --float64",
    ),
}
"""By the name of the WGSL constant: its value, the exception and the message."""
