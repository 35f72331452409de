"""Tells when the kernels computed the right values, and the host code handed back others."""

import ast
from dataclasses import replace

from matrixlog.check.compare import Compared, apart
from matrixlog.check.logged import Logged
from matrixlog.check.search.trials import Trial
from matrixlog.check.steps.matching import Matching
from matrixlog.check.steps.record import Step, Written
from matrixlog.model.recording import Mask, Site
from matrixlog.render.phrases import count
from matrixlog.render.report import site_text


class HostMistakes:
    """Each public method describes one kind of mistake in an output, or returns ""."""

    def __init__(self, trial: Trial, logged: Logged, matching: Matching) -> None:
        self._trial, self._logged, self._steps, self._matching = (
            trial,
            logged,
            logged.steps,
            matching,
        )

    def wrong_array(self, compared: Compared) -> str:
        """Says so if the host handed back an array that no step wrote, or an earlier step's."""
        assert self._logged.graph
        name, cells, graph = compared.name, compared.wrong, self._logged.graph
        right = self._matching.holding(compared.expected, compared.allowed)
        held = self._matching.holding(compared.actual)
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
            # A step that spoils values which were already right is itself at fault.
            if held[0].number > right[0].number and held[1] not in self._matching.right:
                return ""
            which = "an earlier step" if held[0].number < right[0].number else "another buffer"
            cause = f"The result is that of {which}: {self._buffer(*held)}."
        elif held and self._goes_on(*held):
            cause = (
                f"The result is that of an earlier step: {self._buffer(*held)}. Later steps go on "
                "from it, and nothing uses their results."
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
            cause += f" The right values are in {self._buffer(*right)}."
        return cause + self._host_lines(name, cells)

    def _buffer(self, step: Step, written: Written) -> str:
        return f"`{written.binding}` after {self._matching.name(step)}"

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

    def unfinished(self, compared: Compared) -> str:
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
