"""A check as the command line states it, which can be run or written into a test."""

from dataclasses import dataclass
from pathlib import Path

from matrixlog.check.checker import Checker
from matrixlog.check.launch import Launch
from matrixlog.check.pair import Pair
from matrixlog.check.report import Waiver


@dataclass(frozen=True)
class Recipe:
    """The arguments of `Pair` and the options of `Checker`, kept as plain values."""

    cpu: str
    gpu: str | Launch
    npz: Path | None = None
    args: tuple[str, ...] = ()
    rtol: float | None = None
    atol: float | None = None
    waivers: tuple[Waiver, ...] = ()
    max_accesses: int | None = None
    strict: bool = False
    values_only: bool = False

    def pair(self) -> Pair:
        """The Pair that runs this check."""
        checker = Checker(
            rtol=self.rtol,
            atol=self.atol,
            waive=self.waivers,
            max_accesses=self.max_accesses,
            strict=self.strict,
            values_only=self.values_only,
        )
        return Pair(self.cpu, self.gpu, npz=self.npz, args=self.args, checker=checker)
