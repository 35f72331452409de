"""Chooses the cases of a generated file, from a check of the pair as it is now."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from matrixlog.check.launch import Launch
from matrixlog.check.recipe import Recipe
from matrixlog.check.testgen.generate import Suite
from matrixlog.check.testgen.sizes import SizeChooser
from matrixlog.loading.functions import load_target
from matrixlog.loading.inputs import Inputs, Size


def tried_suite(
    suite: Suite, recipe: Recipe, sizes: list[Size] | None, note: Callable[[str], None]
) -> Suite:
    """Run the check, and return `suite` with its sizes and regression cases filled in.

    Each counterexample that the check finds becomes a regression case. If `sizes` is None, sizes
    are chosen to suit the port's workgroups, provided that both the inputs and the dispatch depend
    on the size. `note` is called with a sentence if the check fails, and for each size left out.
    """
    seed, pair = suite.seeds[0], recipe.pair()
    inputs = Inputs(load_target(recipe.cpu), recipe.npz, recipe.args)
    # These raise, before any long work, for a size or a name that the reference does not take.
    for size in sizes or ():
        inputs.make(seed, size)
    for vary in suite.varied:
        inputs.make(seed, suite.size, vary)

    base: dict[str, Any] = {"seed": seed} | ({} if suite.size is None else {"size": suite.size})
    regressions, workgroups = list(suite.regressions), []
    for case in [base, *(base | {"vary": vary} for vary in suite.varied)]:
        report = pair.check(**case)
        workgroups += report.workgroup_sizes if case is base else []
        for finding in report.findings:
            found = case | {"changes": finding.counterexample}
            if finding.counterexample and found not in regressions:
                regressions.append(found)
        if not report.ok:
            kinds = ", ".join(dict.fromkeys(each.kind for each in report.findings))
            given = "".join(f" with {name}={x!r}" for name, x in case.get("vary", {}).items())
            is_lenient_enough = all(each.severity == "warning" for each in report.findings)
            advice = " With --no-strict, warnings pass." * is_lenient_enough
            note(f"The test fails for now{given} ({kinds}). `matrixlog check` shows why.{advice}")

    suite = replace(suite, sizes=sizes or [], large_sizes=[], regressions=regressions)
    is_fixed = inputs.size_axes is None or recipe.npz or recipe.args
    if sizes is not None or is_fixed or isinstance(recipe.gpu, Launch):
        return suite
    chosen = SizeChooser(inputs, load_target(recipe.gpu).function, seed).choose(workgroups)
    for size, reason in chosen.left_out:
        note(f"Size {size} is left out: {reason}.")
    return replace(suite, sizes=chosen.traced, large_sizes=chosen.large)
