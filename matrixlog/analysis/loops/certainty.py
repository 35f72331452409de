"""How far a verdict holds: for every size and input, in this run only, or nobody knows."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from matrixlog.analysis.loops.dependences import VERDICTS, Verdict
from matrixlog.program import Claim, LoopProof


@dataclass(frozen=True, kw_only=True)
class Certainty:
    """The part that the verdicts on loops and on statements have in common."""

    path: str
    line: int
    verdict: Verdict
    proved: bool = False
    """Whether the verdict is shown to hold for every size and input, given `assumes`."""
    assumes: tuple[str, ...] = ()
    counterexample: dict[str, int] | None = field(default=None, hash=False)
    """The smallest sizes and scalars, by name, at which what this run showed is false."""
    reason: str = ""
    """What meets at the counterexample, or else why the verdict is not proved."""
    at_worst: Verdict | None = None
    """For a verdict that is not proved, the mildest one that is, given `assumes`."""

    def to_json(self) -> dict[str, Any]:
        return {
            "path": self.path,
            "line": self.line,
            "verdict": self.verdict,
            "proved": self.proved,
            "assumes": list(self.assumes),
            "counterexample": self.counterexample,
            "reason": self.reason or None,
            "at_worst": self.at_worst,
        }


_Judged = TypeVar("_Judged", bound=Certainty)


def with_proof(
    seen: _Judged, proof: LoopProof, is_undecided: bool = False, folds: Collection[str] = ()
) -> _Judged:
    """Add what is proved to what a run showed.

    `is_undecided` says that the run showed no dependence only because it showed too little. The
    verdict is then the prover's, or stays `unknown`. `folds` are the variables in which the run
    found a fold or a scatter.
    """
    mildest = next((verdict for verdict in VERDICTS if verdict == proof.verdict), None)
    verdict = (mildest or "parallel") if is_undecided else seen.verdict
    claim = proof.about(verdict)
    if mildest and VERDICTS.index(mildest) < VERDICTS.index(verdict) and verdict != "unknown":
        assumed = " and ".join(proof.about(mildest).assumes)
        reason = "the run showed a dependence that the source does not"
        return replace(seen, reason=reason + f", if {assumed}" * bool(assumed))
    if claim.proved:
        # The sizes at which a dependence first shows are worth knowing if this run was too small.
        first = proof.about("parallel") if is_undecided and verdict != "parallel" else claim
        return replace(
            seen,
            verdict=verdict,
            proved=True,
            assumes=claim.assumes,
            reason=first.reason + _sizes(first),
        )
    if claim.counterexample and set(folds) & set(re.findall(r"([\w.]+)\[", claim.reason)):
        # That iterations meet there is what the run showed too, and it found the meeting harmless.
        claim = Claim(reason=f"the fold is not recognised in the source, where {claim.reason}")
    is_bounded = mildest is not None and verdict != "unknown"
    return replace(
        seen,
        counterexample=claim.counterexample,
        reason=claim.reason,
        at_worst=mildest if is_bounded else None,
        assumes=proof.about(mildest).assumes if mildest and is_bounded else (),
    )


def sizes_text(sizes: dict[str, int]) -> str:
    """Such as `len(a) = 17, k = 1`."""
    return ", ".join(f"{name} = {size}" for name, size in sizes.items()) or "any size"


def _sizes(claim: Claim) -> str:
    return f", at {sizes_text(claim.counterexample)}" if claim.counterexample else ""
