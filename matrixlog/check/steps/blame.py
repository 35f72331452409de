"""Adds to a finding about a wrong output the step, or the line of host code, that caused it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from matrixlog.check.cells import cell_at
from matrixlog.check.compare import Compared
from matrixlog.check.logged import Logged
from matrixlog.check.search.describe import UNWRITTEN_ADVICE, number_text
from matrixlog.check.search.trials import Trial
from matrixlog.check.steps.host import HostMistakes
from matrixlog.check.steps.matching import Match, Matching
from matrixlog.check.steps.record import Step
from matrixlog.model.evidence import Evidence
from matrixlog.render.phrases import cell_name, count
from matrixlog.render.report import site_text

_OR_LATER = " If it is meant to hold something else, the fault is in a later step."


class Blame:
    """Explains the failures of one trial. `logged` is the GPU's run on that trial's input."""

    def __init__(self, trial: Trial, logged: Logged) -> None:
        self._trial, self._logged, self._steps = trial, logged, logged.steps
        self.is_host = False
        """Whether the host code was found at fault, and so no kernel's indices are."""

    @cached_property
    def _matching(self) -> Matching:
        return Matching(self._trial.reference, self._logged)

    def explained(self, finding: Evidence) -> Evidence:
        """The finding with its cause, if that can be shown. Its kind and cells stay as they are."""
        compared = self._trial.arrays.get(finding.array)
        if not self._steps or compared is None or not compared.fails:
            return finding
        host = HostMistakes(self._trial, self._logged, self._matching)
        told = finding.message.removesuffix(UNWRITTEN_ADVICE).strip()
        is_followed = not compared.misfit and self._logged.follows(
            compared.name, compared.wrong.shape
        )
        if is_followed and (cause := host.wrong_array(compared)):
            self.is_host = True
            message = f"{told}\n{cause}"
            return replace(finding, message=message, source=None, lines=())
        if len(self._steps) > 1 and (match := self._first_wrong(compared, is_followed)):
            dispatch = match.step.dispatch
            message = f"{told}\n{self._difference(match)}"
            return replace(finding, message=message, source=dispatch.source, lines=_lines(match))
        if is_followed and (cause := host.unfinished(compared)):
            self.is_host = True
            return replace(finding, message=f"{finding.message}\n{cause}")
        return finding

    def _first_wrong(self, compared: Compared, is_followed: bool) -> Match | None:
        graph, matching = self._logged.graph, self._matching
        suspects = self._steps
        if graph and compared.name in graph.recording.arrays:
            nodes = graph.final_nodes(compared.name)
            nodes = nodes[compared.wrong] if is_followed else nodes
            # Cells that were never written lead to no step, and their neighbours do.
            suspects = matching.suspects(nodes.ravel()) or matching.suspects(
                graph.final_nodes(compared.name).ravel()
            )
        # A step can also act through a dispatch size, which the graph does not show.
        named = (each for each in matching.differing(self._steps) if each.basis == "name")
        match = next(matching.differing(suspects), None) or next(named, None)
        if not match and is_followed and (held := self._matching.holding(compared.actual)):
            match = matching.as_output(*held, compared.name)
        return match and (matching.by_elimination(suspects, match) or match)

    def _difference(self, match: Match) -> str:
        reference, stage, values = self._trial.reference, match.stage, match.written.values
        recording, flat = reference.recording, int(match.wrong.argmax())
        expected = recording.value[stage.nodes[flat : flat + 1]]
        if values.dtype.kind == "f":
            expected = expected.astype(np.result_type(values.dtype, np.float32))
        cell = cell_name(stage.name, cell_at(stage.shape, flat)[:-1])
        place = site_text(recording, recording.site_of(stage.nodes[flat]))
        step = self._matching.name(match.step)
        return (
            f"The first step that went wrong is {step}. Going by {match.basis}, "
            f"its `{match.written.binding}` is the reference's `{stage.name}`, and it differs in "
            f"{match.wrong.sum():,} of {count(match.wrong.size, 'number')}: {cell} is "
            f"{number_text(expected)} after {place}, and {number_text(values[flat : flat + 1])} "
            "on the GPU."
        ) + (_OR_LATER if match.basis == "shape alone" else self._before(match.step))

    def _before(self, step: Step) -> str:
        """A sentence on how sure it is that the steps before this one are right."""
        matching, earlier = self._matching, self._steps[: step.number - 1]
        recording = self._trial.reference.recording
        for each in reversed(earlier):
            for match in filter(None, map(matching.right.get, each.written)):
                if meant := matching.meant(match):
                    part = site_text(recording, recording.site_of(match.stage.time))
                    return (
                        f" But look at {matching.name(each)} too: its `{match.written.binding}` "
                        f"is only the value at {part}, in case it should be `{meant.stage.name}`."
                    )
        if unknown := [str(x.number) for x in earlier if not matching.is_right(x)]:
            return (
                f" Of the steps before it, {len(unknown)} wrote a buffer that is no array of the "
                f"reference, and may be the cause (the last is step {unknown[-1]})."
            )
        return " All steps before it agree with the reference." * bool(earlier)


def _lines(match: Match) -> tuple[int, ...]:
    """The lines that stored the wrong cells; failing that, all that store to the buffer."""
    dispatch, binding = match.step.dispatch, match.written.binding
    lines = dispatch.written(binding).ravel()
    lines = np.repeat(lines, len(match.written.values) // len(lines))[: len(match.wrong)]
    return tuple(np.unique(lines[match.wrong & (lines > 0)]).tolist()) or dispatch.store_lines(
        binding
    )
