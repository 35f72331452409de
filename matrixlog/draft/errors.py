"""The two ways in which drafting can fail."""

import linecache

from matrixlog.model.errors import DraftError
from matrixlog.program.nodes import NOWHERE, Place

OUR_FAULT = "This is a fault of matrixlog, and not of your function. Nothing was written."


class Declined(DraftError):
    """The function has no draft that keeps the promise."""

    def __init__(self, reason: str, advice: str = "", at: Place = NOWHERE) -> None:
        """`reason` goes on from "line 7" if there is a place, and is a clause of its own if not."""
        self.reason = f"line {at.line} {reason}" if at.line else reason
        self.advice, self.at = advice, at
        super().__init__(f"Declined: {self.reason}. {advice}".strip())

    @property
    def source_line(self) -> str:
        return linecache.getline(self.at.path, self.at.line)

    def __reduce__(self) -> tuple[type[DraftError], tuple[str]]:
        return DraftError, (str(self),)


class FaultyDraft(DraftError):
    """A draft failed its own check. That is a fault of matrixlog, and not of the function."""
