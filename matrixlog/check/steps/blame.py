"""Adds to a finding about a wrong output the step, or the line of host code, that caused it."""

import ast
from dataclasses import replace
from functools import cached_property
from pathlib import PurePath

import numpy as np

from matrixlog.check.cells import cell_at
from matrixlog.check.compare import Compared, apart
from matrixlog.check.logged import Logged
from matrixlog.check.search.describe import UNWRITTEN_ADVICE, number_text
from matrixlog.check.search.trials import Trial
from matrixlog.check.steps.matching import Match, Matching
from matrixlog.check.steps.record import Step, Written
from matrixlog.model.evidence import Evidence
from matrixlog.model.recording import Mask, Site
from matrixlog.render.phrases import cell_name, count
from matrixlog.render.report import site_text
from matrixlog.tracer.shadows import AnyArray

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
        told = finding.message.removesuffix(UNWRITTEN_ADVICE).strip()
        is_followed = not compared.misfit and self._logged.follows(
            compared.name, compared.wrong.shape
        )
        if is_followed and (cause := self._wrong_array(compared, compared.wrong)):
            self.is_host = True
            message = f"{told}\n{cause}"
            return replace(finding, message=message, source=None, lines=())
        if len(self._steps) > 1 and (match := self._first_wrong(compared, is_followed)):
            dispatch = match.step.dispatch
            message = f"{told}\n{self._difference(match)}"
            return replace(finding, message=message, source=dispatch.source, lines=_lines(match))
        if is_followed and (cause := self._unfinished(compared)):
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
        if not match and is_followed and (held := self._holding(compared.actual)):
            match = matching.as_output(*held, compared.name)
        return match and (matching.by_elimination(suspects, match) or match)

    def _step(self, step: Step) -> str:
        """Such as "step 2 of 3 (`scan` of sum.wgsl, dispatched at app.py:40)"."""
        assert self._logged.graph
        recording, dispatch = self._logged.graph.recording, step.dispatch
        call = site_text(recording, replace(recording.sites[step.site], text=""))
        kernel = f"`{dispatch.entry}` of {PurePath(dispatch.source.path).name}"
        return f"step {step.number} of {len(self._steps)} ({kernel}, dispatched at {call})"

    def _difference(self, match: Match) -> str:
        reference, stage, values = self._trial.reference, match.stage, match.written.values
        recording, flat = reference.recording, int(match.wrong.argmax())
        expected = recording.value[stage.nodes[flat : flat + 1]]
        if values.dtype.kind == "f":
            expected = expected.astype(np.result_type(values.dtype, np.float32))
        cell = cell_name(stage.name, cell_at(stage.shape, flat)[:-1])
        place = site_text(recording, recording.site_of(stage.nodes[flat]))
        return (
            f"The first step that went wrong is {self._step(match.step)}. Going by {match.basis}, "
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
                        f" But look at {self._step(each)} too: its `{match.written.binding}` is "
                        f"only the value at {part}, in case it should be `{meant.stage.name}`."
                    )
        if unknown := [str(x.number) for x in earlier if not matching.is_right(x)]:
            return (
                f" Of the steps before it, {len(unknown)} wrote a buffer that is no array of the "
                f"reference, and may be the cause (the last is step {unknown[-1]})."
            )
        return " All steps before it agree with the reference." * bool(earlier)

    def _holding(
        self, values: AnyArray, allowed: AnyArray | float = 0
    ) -> tuple[Step, Written] | None:
        """The last step that left these values in a buffer."""
        for step in reversed(self._steps):
            for each in step.written:
                fits = each.values.size == values.size
                if fits and not apart(values, each.values.reshape(values.shape), allowed).any():
                    return step, each
        return None

    def _wrong_array(self, compared: Compared, cells: Mask) -> str:
        """Says so if the host handed back an array that no step wrote, or an earlier step's."""
        assert self._logged.graph
        name, graph = compared.name, self._logged.graph
        right = self._holding(compared.expected, compared.allowed)
        held = self._holding(compared.actual)
        origins = self._logged.origins(name)
        if (origins["input"] | origins["empty"] | origins["constant"]).all():
            # If a kernel was given the array and left it alone, its guard is the likelier cause.
            if not right and (held or len(self._steps) == 1):
                return ""
            is_result = name.startswith("return")
            cause = (
                "No kernel ever wrote the array that is returned."
                if is_result
                else f"Nothing is written to {name}, or copied back to it."
            )
        elif held and right and right[1] is not held[1]:
            which = "an earlier step" if held[0].number < right[0].number else "another buffer"
            cause = (
                f"The result is that of {which}: `{held[1].binding}` after {self._step(held[0])}."
            )
        elif held and self._goes_on(*held):
            cause = (
                f"The result is that of an earlier step: `{held[1].binding}` after "
                f"{self._step(held[0])}. Later steps go on from it, and nothing uses their results."
            )
        elif right and not held:
            cause = "The result is changed after the GPU has computed it."
            final = graph.final_nodes(name)[cells]
            if any(
                step.nodes.stop > right[0].nodes.stop
                for step in self._matching.suspects(final.ravel())
            ):
                return ""
        else:
            return ""
        if right:
            cause += f" The right values are in `{right[1].binding}` after {self._step(right[0])}."
        return cause + self._host_lines(name, cells)

    def _goes_on(self, step: Step, written: Written) -> bool:
        """Whether the only output was taken from a step that the last step repeats."""
        last = self._steps[-1]
        is_repeated = (last.dispatch.source, last.dispatch.entry, last.site) == (
            step.dispatch.source,
            step.dispatch.entry,
            step.site,
        )
        is_elsewhere = all(each.buffer != written.buffer for each in last.written)
        is_alone = len(self._trial.reference.results()) == 1
        return is_repeated and is_elsewhere and is_alone and self._matching.is_right(step)

    def _unfinished(self, compared: Compared) -> str:
        """Says so if the result is what the reference had before it was done."""
        reference, actual = self._trial.reference, compared.actual.ravel()
        if actual.dtype.kind == "c":
            return ""
        recording, stages = reference.recording, self._matching.stages.of_size(actual.size)
        expected, allowed = self._matching.table(actual.size)
        # Passes end at the same place in the code, unlike the parts of one formula.
        site = recording.site_of(reference.graph.origin[reference.nodes(compared.name)].max())
        passes = {x.time: at for at, x in enumerate(stages) if recording.site_of(x.time) == site}
        for number, at in enumerate(list(passes.values())[:-1], 1):
            fits = len(self._steps) % number == 0
            if fits and not apart(expected[at], actual.astype(float), allowed[at]).any():
                return (
                    f"The result is what the reference has after {number} of its {len(passes)} "
                    f"passes. The GPU function made {count(len(self._steps), 'dispatch')}, so "
                    "look at how many it should make."
                ) + self._host_lines(compared.name, compared.wrong)
        return ""

    def _host_lines(self, name: str, cells: Mask) -> str:
        """A sentence on the host's lines that fetched the result and returned it."""
        assert self._logged.graph
        recording = self._logged.graph.recording
        site = recording.site_of(int(self._logged.graph.final_nodes(name)[cells].flat[0]))
        places = {}
        if site.scope and site.op in ("copy", "store") and site.line:
            places["stored"] = site
        if name.startswith("return") and (end := self._return_statement()):
            places = {verb: x for verb, x in places.items() if x.line != end.line} | {
                "returned": end
            }
        parts = (f"{verb} at {site_text(recording, each)}" for verb, each in places.items())
        return f" It is {' and '.join(parts)}." if places else ""

    def _return_statement(self) -> Site | None:
        """The last `return` of the GPU function."""
        assert self._logged.graph
        recording = self._logged.graph.recording
        entry = next(each for each in recording.sites if each.op == "call" and not each.scope)
        tree = ast.parse(recording.sources[entry.source].text.removeprefix("\ufeff"))
        returns = [
            each
            for node in ast.walk(tree)
            if isinstance(node, ast.FunctionDef)
            and min([node.lineno, *(x.lineno for x in node.decorator_list)]) == entry.line
            for each in ast.walk(node)
            if isinstance(each, ast.Return)
        ]
        last = max(returns, key=lambda each: each.lineno, default=None)
        return replace(entry, line=last.lineno, text=ast.unparse(last)) if last else None


def _lines(match: Match) -> tuple[int, ...]:
    """The lines that stored the wrong cells; failing that, all that store to the buffer."""
    dispatch, binding = match.step.dispatch, match.written.binding
    lines = dispatch.written(binding).ravel()
    lines = np.repeat(lines, len(match.written.values) // len(lines))[: len(match.wrong)]
    return tuple(np.unique(lines[match.wrong & (lines > 0)]).tolist()) or dispatch.store_lines(
        binding
    )
