"""Chooses the cases of a generated file, from a check of the pair as it is now."""

from collections.abc import Callable
from dataclasses import replace

from matrixlog.check.launch import Launch
from matrixlog.check.recipe import Recipe
from matrixlog.check.testgen.generate import Suite
from matrixlog.check.testgen.sizes import awkward_sizes, refusals
from matrixlog.loading.functions import load_target
from matrixlog.loading.inputs import Inputs, Size


def tried_suite(
    suite: Suite, recipe: Recipe, sizes: list[Size] | None, note: Callable[[str], None]
) -> Suite:
    """Run the check once, and return `suite` with its sizes and regression cases filled in.

    Each counterexample that the check finds becomes a regression case. If `sizes` is None, sizes
    are chosen to suit the port's workgroups, provided that both the inputs and the dispatch depend
    on the size. `note` is called with a sentence if the check fails, and for each size left out.
    """
    seed = suite.seeds[0]
    report = recipe.pair().check(seed, suite.size)
    case = {"seed": seed} | ({} if suite.size is None else {"size": suite.size})
    regressions = list(suite.regressions)
    for finding in report.findings:
        found = case | {"changes": finding.counterexample}
        if finding.counterexample and found not in regressions:
            regressions.append(found)
    if not report.ok:
        kinds = ", ".join(dict.fromkeys(each.kind for each in report.findings))
        note(f"The test fails for now ({kinds}). `matrixlog check` shows why.")

    inputs = Inputs(load_target(recipe.cpu), recipe.npz, recipe.args)
    for size in sizes or ():
        inputs.make(seed, size)  # Raises for a size that `inputs` does not take.
    is_fixed = isinstance(recipe.gpu, Launch) or recipe.npz or recipe.args
    if sizes is None and inputs.size_axes is not None and not is_fixed:
        sizes = awkward_sizes(inputs.size_axes, report.workgroup_sizes)
        for size, reason in list(refusals(inputs, sizes, seed)):
            note(f"Size {size} is left out: {reason}.")
            sizes.remove(size)
    return replace(suite, sizes=sizes or [], regressions=regressions)
