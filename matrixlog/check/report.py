"""What a check found."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from rich.text import Text

from matrixlog.analysis.graph import Graph
from matrixlog.check.errors import CheckError
from matrixlog.check.inconclusive import NoOutput
from matrixlog.model.accesses import Triple
from matrixlog.model.evidence import Evidence
from matrixlog.model.findings import Kind, Severity
from matrixlog.model.recording import Mask
from matrixlog.render.html.findings import report_page
from matrixlog.render.html.page import Page
from matrixlog.render.phrases import count
from matrixlog.render.report import report_text
from matrixlog.support.nearest import no_such
from matrixlog.wgsl.entry import EntryPoint


@dataclass(frozen=True)
class Waiver:
    """Accepts the findings of a kind, in one array or in any, at one WGSL line or at any."""

    kind: Kind
    array: str | None = None
    line: int | None = field(default=None, kw_only=True)
    reason: str = field(kw_only=True)

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise CheckError(f"There is {no_such('kind of finding', self.kind, get_args(Kind))}")
        if not isinstance(self.reason, str) or not self.reason.strip():
            raise CheckError(f"The waiver of `{self.kind}` needs a reason, for the report to show.")

    def covers(self, finding: Evidence) -> bool:
        in_array = self.array in (None, finding.array)
        return self.kind == finding.kind and in_array and self.line in (None, *finding.lines)


@dataclass(kw_only=True, repr=False)
class Report:
    """The findings of one check, and how much was checked."""

    title: str
    findings: list[Evidence] = field(default_factory=list)
    waived: list[tuple[Evidence, str]] = field(default_factory=list)
    """Findings that do not count, each with the reason given."""
    cells: int = 0
    """How many output cells were compared."""
    dispatches: int = 0
    workgroup_sizes: list[Triple] = field(default_factory=list)
    accesses: int = 0
    suspicions: int = 0
    """Output cells whose dependencies looked different, though no changed input confirmed it."""
    undecided: int = 0
    """Cells that differ after a comparison or rounding that was too close to call."""
    reruns: int = 0
    """How many changed inputs were tried."""
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """The checks that did not apply, and why."""
    graphs: tuple[Graph, Graph | None] | None = None
    """Of the CPU and the GPU, for matrixlog's own pages. Not part of the public interface."""
    differing: dict[str, Mask] = field(default_factory=dict)
    """Cells that were wrong in the logged run and that no finding lists. For the pages too."""
    entries: list[EntryPoint] = field(default_factory=list)
    """The entry points that ran. For the pages too."""
    strict: bool = False
    """Whether warnings fail the check."""
    choices: list[str] = field(default_factory=list)
    """How the user chose to weaken the check, such as "values only". The headline shows them."""
    times: dict[str, Any] | None = None
    """Of a check of values alone: the seconds that each side took, and on which adapter."""

    @property
    def ok(self) -> bool:
        """Whether there is no error and, in a strict check, no warning either."""
        return not any(self.strict or finding.severity == "error" for finding in self.findings)

    def _count(self, severity: Severity) -> int:
        return sum(finding.severity == severity for finding in self.findings)

    @property
    def verdict(self) -> str:
        """`PASSED`, `PASSED with 2 warnings` or `FAILED`."""
        if self._count("error"):
            return "FAILED"
        return "PASSED" + f" with {count(len(self.findings), 'warning')}" * bool(self.findings)

    @property
    def headline(self) -> str:
        """The verdict, what was checked, and what the user chose to leave out."""
        waived = [f"{count(len(self.waived), 'finding')} waived"] if self.waived else []
        choices = "; ".join([*self.choices, *waived])
        subject = self.title + f" ({choices})" * bool(choices)
        if self._count("error"):
            found = (count(n, each) for each in get_args(Severity) if (n := self._count(each)))
            return f"FAILED {subject}: {', '.join(found)}"
        if not self.findings:
            return f"PASSED {subject}"
        return f"{self.verdict}: {subject}" + ". In a strict check, that fails." * self.strict

    def add(self, findings: Iterable[Evidence], waivers: Sequence[Waiver]) -> None:
        """Put each finding in `findings`, or in `waived` if a waiver covers it. Not public."""
        for finding in findings:
            if waiver := next((each for each in waivers if each.covers(finding)), None):
                self.waived.append((finding, waiver.reason))
            else:
                self.findings.append(finding)

    def allow_no_output(self) -> None:
        """Accept that the reference wrote no cell, as it may at a generated test's smallest size.

        Whatever the GPU wrote all the same remains a finding. Not part of the public interface.
        """
        self.findings = [each for each in self.findings if not isinstance(each, NoOutput)]

    def to_json(self) -> dict[str, Any]:
        counts = ("cells", "dispatches", "accesses", "suspicions", "undecided", "reruns")
        return {
            "ok": self.ok,
            "headline": self.headline,
            "findings": [finding.to_json() for finding in self.findings],
            "waived": [finding.to_json() | {"reason": reason} for finding, reason in self.waived],
            **{name: getattr(self, name) for name in (*counts, "notes", "skipped")},
            **({"times": self.times} if self.times else {}),
        }

    @property
    def summary(self) -> str:
        """What was checked, as one sentence."""
        parts = [f"{count(self.cells, 'cell')} compared"]
        if self.dispatches and "values only" in self.choices:
            parts[0] += f" in {count(self.dispatches, 'dispatch')}"
        elif self.dispatches:
            logged = count(self.accesses, "access")
            parts.append(f"{logged} logged in {count(self.dispatches, 'dispatch')}")
        if self.reruns:
            parts.append(f"{count(self.reruns, 'changed input')} tried")
        return ", ".join(parts) + "."

    def text(self, width: int = 100) -> Text:
        """The findings with their maps, in colour."""
        remarks = self._remarks()
        return report_text(self.headline, self.findings, self.waived, remarks, self.summary, width)

    def _remarks(self) -> list[tuple[str, str]]:
        return [("not checked", each) for each in self.skipped] + [
            ("note", each) for each in self.notes
        ]

    def page(self) -> Page:
        """The page of `check --html`. Not part of the public interface."""
        remarks = [f"{label}: {words}" for label, words in self._remarks()]
        return report_page(
            self.headline,
            self.summary,
            self.graphs,
            self.findings,
            self.waived,
            remarks,
            self.differing,
            self.entries,
        )

    def _repr_html_(self) -> str | None:
        return self.page().framed() if self.graphs else None

    def __str__(self) -> str:
        return self.text().plain

    def __repr__(self) -> str:
        kinds = ", ".join(
            each.kind + f" in {each.array}" * bool(each.array) for each in self.findings
        )
        return f"<Report on {self.title}: {kinds or 'ok'}>"

    def raise_errors(self) -> None:
        """Raises an AssertionError that shows the report, unless it is ok."""
        __tracebackhide__ = True
        if not self.ok:
            raise NotEquivalent(self)


class NotEquivalent(AssertionError):
    """The failure of `assert_equivalent`. Its message is the report."""

    def __init__(self, report: Report) -> None:
        super().__init__(str(report))
        self.report = report

    def __reduce__(self) -> tuple[type[AssertionError], tuple[str]]:
        """To another process goes the text, without the traces."""
        return AssertionError, (str(self),)
