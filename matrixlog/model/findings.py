"""What a check found, as data."""

from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal[
    "value",
    "unwritten",
    "missing-dependency",
    "extra-dependency",
    "out-of-bounds",
    "race",
    "layout",
    "barrier",
    "uninitialized",
    "inconclusive",
    "portability",
]
Severity = Literal["error", "warning"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One fault: a witness cell, the WGSL lines at fault, and how often it occurred."""

    kind: Kind
    severity: Severity
    array: str
    cell: tuple[int, ...]
    lines: tuple[int, ...]
    count: int
    message: str
    produces: Literal["", "nan", "inf"] = ""
    """For a `portability` warning about a result that is not finite, what that result is."""

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "severity": self.severity,
            "array": self.array,
            "cell": list(self.cell),
            "lines": list(self.lines),
            "count": self.count,
            "message": self.message,
        }
