"""Trace: the public face of a recording."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from matrixlog.analysis.cells.hidden import HiddenWrites
from matrixlog.analysis.graph import KINDS, Graph
from matrixlog.analysis.loops.explain import Explanation, explain_graph
from matrixlog.model import saved
from matrixlog.model.errors import MatrixlogError
from matrixlog.model.recording import Cell, Recording
from matrixlog.program import Proofs, Subject, prove
from matrixlog.render.explain import explanation_text
from matrixlog.render.html.pages import trace_page
from matrixlog.render.html.verdicts import explanation_page
from matrixlog.render.show import Selection, show, whole_map
from matrixlog.render.window import Room
from matrixlog.support.files import StrPath


class Sources(dict[str, set[Cell]]):
    """What `Trace.sources` gives: by the name of an argument, a set of its cells."""

    def __init__(self, cells: dict[str, set[Cell]], doubts: Callable[[], tuple[str, ...]]) -> None:
        super().__init__(cells)
        self._doubts = doubts

    @property
    def incomplete(self) -> tuple[str, ...]:
        """Why the cell may depend on further cells; empty if these are all."""
        return self._doubts()

    def __repr__(self) -> str:
        reasons = "; ".join(self.incomplete)
        return super().__repr__() + f" (may be incomplete: {reasons})" * bool(reasons)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a plain dict, which does not drag the trace along."""
        return dict, (dict(self),)


class Trace:
    """One recorded run of a function or a kernel."""

    def __init__(self, recording: Recording, result: Any = None) -> None:
        self.recording = recording
        self.result = result
        """What the function returned."""
        self._subject: Subject | None = None
        self._proofs = Proofs(reason="this trace was not made by calling the function")

    @cached_property
    def graph(self) -> Graph:
        """The queries that matrixlog's own modules use. Not part of the public interface."""
        return Graph(self.recording)

    def _proved(self) -> Proofs:
        """What holds of the function at every size. The first call runs the prover."""
        if self._subject:
            self._proofs, self._subject = prove(self._subject), None
        return self._proofs

    def sources(
        self, array: str, cell: int | Sequence[int], kinds: str | Collection[str] = KINDS
    ) -> Sources:
        """The cells of the arguments, as they were on entry, behind a cell's final value.

        `kinds` narrows the dependence to some of "data", "index" and "control". Where a write that
        other data would have made could hide a dependency, the result's `incomplete` says so.
        """
        nodes = self.graph.final_nodes(array)[self.graph.cell(array, cell)]
        return Sources(self.graph.sources(array, cell, kinds), lambda: self._hidden.behind(nodes))

    @cached_property
    def _hidden(self) -> HiddenWrites:
        return HiddenWrites(self.graph)

    def map(self, of: str, source: str, at: int | Sequence[int] | None = None) -> str:
        """What each cell of `of`, or the cell `at`, needs of `source`, as `MatrixLog` draws it."""
        return whole_map(self.graph, of, source, at)

    def __repr__(self) -> str:
        return f"<Trace of {self.recording.name}: {', '.join(self.recording.arrays)}>"

    def __str__(self) -> str:
        """What `matrixlog show` prints."""
        return "\n\n".join(block.plain for block in show(self.graph, Selection(), Room()))

    def _repr_html_(self) -> str | None:
        return trace_page(self.graph, Selection()).framed()

    def save(self, path: StrPath) -> None:
        """Writes the trace for `load`, all or nothing.

        The result is kept as far as it is made of arrays, numbers, strings, lists, tuples and
        dicts. The text of the traced source files is kept too, and so are the proofs for `explain`,
        which are worked out now since they need the live function.
        """
        saved.save(path, self.recording, self.result, self._proved().to_json())


def provable(trace: Trace, subject: Subject) -> Trace:
    """Tell a new trace which call it is of, so that `explain` can prove its verdicts."""
    trace._subject = subject
    return trace


@dataclass(frozen=True, kw_only=True)
class _ShownExplanation(Explanation):
    """Prints as `matrixlog explain` does, and displays as its page in Jupyter."""

    _graph: Graph = field(compare=False)

    def __str__(self) -> str:
        return explanation_text(self, Room().width).plain

    def __repr__(self) -> str:
        verdicts = ", ".join(f"line {loop.line} {loop.verdict}" for loop in self.loops)
        return f"<Explanation of {self.name}: {verdicts or 'no loops'}>"

    def _repr_html_(self) -> str | None:
        return explanation_page(self._graph, self).framed()


def explain(trace: Trace) -> Explanation:
    """A verdict on each loop and array statement, the gather formulas, the work, and a plan."""
    if not isinstance(trace, Trace):
        raise MatrixlogError(f"explain takes a Trace, not {type(trace).__name__}: use trace first")
    if trace.recording.device != "cpu":
        raise MatrixlogError("explain is about Python loops; for a kernel use show or why")
    return _ShownExplanation(
        **vars(explain_graph(trace.graph, trace._proved())), _graph=trace.graph
    )


def load(path: StrPath) -> Trace:
    """Reads a trace that `Trace.save` or `matrixlog trace -o` wrote."""
    recording, result, proofs = saved.load(path)
    trace = Trace(recording, result)
    try:
        unproved = Proofs(reason="the trace was saved without proofs: trace the function again")
        trace._proofs = unproved if proofs is None else Proofs.from_json(proofs)
    except (KeyError, TypeError, ValueError) as error:
        raise saved.FormatError(f"{path} is damaged: its proofs cannot be read") from error
    return trace
