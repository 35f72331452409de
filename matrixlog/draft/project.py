"""`matrixlog draft`: a draft of a function in a file, tried at awkward sizes, with its test."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from matrixlog.check.arguments import Arguments
from matrixlog.check.recipe import Recipe
from matrixlog.check.testgen.generate import Suite, suite_text
from matrixlog.check.testgen.sizes import SizeChooser
from matrixlog.draft import summary
from matrixlog.draft.drafter import Draft, Drafter
from matrixlog.draft.files import file_names, refuse_edited, write_files
from matrixlog.draft.real_size import timing_command
from matrixlog.draft.verify import try_at
from matrixlog.loading.functions import load_target
from matrixlog.loading.inputs import Inputs, Size, bind

_SEEDS = 3


@dataclass(frozen=True)
class Written:
    draft: Draft
    files: list[Path]
    timing_command: str
    is_sized: bool
    """Whether that command's `--size` sets the size of the arguments."""

    def to_json(self) -> dict[str, Any]:
        composed = self.draft.composed
        return {
            "ok": True,
            "findings": [each.to_json() for each in self.draft.report.findings],
            "files": list(map(str, self.files)),
            "loops": [each.to_json() for each in summary.outcomes(composed)],
            "assumes": summary.assumptions(composed),
            "timing_command": self.timing_command,
        }


def draft_to_files(
    drafter: Drafter,
    recipe: Recipe,
    seed: int,
    size: Size | None,
    folder: Path | None,
    *,
    force: bool,
) -> Written:
    """Drafts `recipe.cpu` on the recipe's inputs. Nothing is written unless every check passes."""
    inputs = Inputs(load_target(recipe.cpu), recipe.npz, recipe.args)
    function, name = inputs.target.function, inputs.target.name.rpartition(".")[2]
    folder = Path(recipe.cpu.rpartition(":")[0]).parent if folder is None else folder
    host, kernels, test = file_names(name)
    if not force:
        refuse_edited(folder, [host, kernels, test])

    def arguments(gpu: Any, at: Size | None) -> Arguments:
        return Arguments(function, gpu, *bind(function, inputs.make(seed, at)))

    draft = drafter.draft_call(arguments(function, size), name)
    suite = Suite(seeds=list(range(seed, seed + _SEEDS)), size=size)
    if inputs.size_axes is not None and not (recipe.npz or recipe.args):
        workgroups = [each for each in draft.report.workgroup_sizes if max(each) > 1]
        chosen = SizeChooser(inputs, draft.function, seed).choose(workgroups)
        for at in chosen.traced:
            try_at(draft.verified, arguments(draft.function, at), at)
        suite = replace(suite, sizes=draft.verified.sizes, large_sizes=chosen.large)
    pair = replace(
        recipe, gpu=f"{folder / host}:{name}", waivers=tuple(draft.verified.waivers), strict=True
    )
    if margin := draft.verified.margin:
        pair = replace(pair, rtol=margin.rtol, atol=margin.atol)
    texts = {host: draft.python, kernels: draft.wgsl, test: suite_text(pair, suite, folder)}
    timing = timing_command(pair, inputs, seed, size)
    return Written(draft, write_files(folder, texts, force=force), *timing)
