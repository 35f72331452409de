"""What the prover found, as plain data."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

PROVABLE = ("parallel", "double-buffer", "reduction", "scatter")
"""The verdicts that promise some independence, from the strongest promise to the weakest."""

_NEEDS_NO_PROOF = "a dependence that was seen needs no proof"


@dataclass(frozen=True)
class Claim:
    """Whether one verdict holds for every size and input."""

    proved: bool = False
    assumes: tuple[str, ...] = ()
    counterexample: dict[str, int] | None = None
    reason: str = ""
    """Why it is not proved, or what meets at the counterexample."""


@dataclass(frozen=True)
class LoopProof:
    claims: dict[str, Claim]
    """For each of `PROVABLE`: that no dependence worse than it ties the iterations together."""

    @staticmethod
    def undecided(reason: str) -> "LoopProof":
        return LoopProof(dict.fromkeys(PROVABLE, Claim(reason=reason)))

    @property
    def verdict(self) -> str | None:
        """The mildest verdict that is proved, if any is."""
        return next((verdict for verdict in PROVABLE if self.claims[verdict].proved), None)

    def about(self, verdict: str) -> Claim:
        return self.claims.get(verdict, Claim(reason=_NEEDS_NO_PROOF))

    @staticmethod
    def of_all(proofs: Iterable["LoopProof"]) -> "LoopProof":
        """What holds of a loop that appears several times, as a helper's does for each call."""
        found, claims = list(proofs), {}
        for verdict in PROVABLE:
            each = [proof.claims[verdict] for proof in found]
            failed = sorted((c for c in each if not c.proved), key=lambda c: not c.counterexample)
            assumes = tuple(dict.fromkeys(text for claim in each for text in claim.assumes))
            claims[verdict] = failed[0] if failed else Claim(True, assumes)
        return LoopProof(claims)


@dataclass(frozen=True)
class Proofs:
    """The proofs about one function's loops and whole-array statements."""

    loops: dict[tuple[str, int, int], LoopProof] = field(default_factory=dict)
    """By path, line and column."""
    statements: dict[tuple[str, int], LoopProof] = field(default_factory=dict)
    gaps: tuple[tuple[str, int, int, str], ...] = ()
    """The path, first and last line, and reason of each statement that was not understood."""
    reason: str = "its source was not followed"
    """Why any other loop has no proof."""

    def loop(self, path: str, line: int, column: int = 0) -> LoopProof:
        on_line = [proof for at, proof in self.loops.items() if at[:2] == (path, line)]
        if (path, line, column) in self.loops and not self._gap(path, line):
            return self.loops[path, line, column]
        return self._unless_in_gap(path, line, LoopProof.of_all(on_line) if on_line else None)

    def statement(self, path: str, line: int) -> LoopProof:
        return self._unless_in_gap(path, line, self.statements.get((path, line)))

    def _gap(self, path: str, line: int) -> str:
        return next((why for at, a, b, why in self.gaps if at == path and a <= line <= b), "")

    def _unless_in_gap(self, path: str, line: int, proof: LoopProof | None) -> LoopProof:
        gap = self._gap(path, line)
        return proof if proof and not gap else LoopProof.undecided(gap or self.reason)

    def to_json(self) -> dict[str, Any]:
        def rows(proofs: dict[Any, LoopProof]) -> list[Any]:
            return [[list(at), asdict(proof)["claims"]] for at, proof in proofs.items()]

        return {
            "loops": rows(self.loops),
            "statements": rows(self.statements),
            "gaps": [list(gap) for gap in self.gaps],
            "reason": self.reason,
        }

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Proofs":
        """Raises KeyError, TypeError or ValueError if `saved` is not what `to_json` gave."""

        def claim(row: dict[str, Any]) -> Claim:
            sizes = row["counterexample"]
            sizes = sizes and {str(name): int(size) for name, size in dict(sizes).items()}
            return Claim(
                row["proved"] is True, tuple(map(str, row["assumes"])), sizes, str(row["reason"])
            )

        def proofs(rows: list[Any]) -> dict[Any, LoopProof]:
            return {
                tuple(at): LoopProof({v: claim(found[v]) for v in PROVABLE}) for at, found in rows
            }

        return Proofs(
            proofs(saved["loops"]),
            proofs(saved["statements"]),
            tuple((str(at), int(a), int(b), str(why)) for at, a, b, why in saved["gaps"]),
            str(saved["reason"]),
        )
