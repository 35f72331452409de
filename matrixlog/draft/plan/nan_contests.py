"""Recognises NumPy's `argmin` and `argmax` of floats: a contest that the first NaN wins."""

from dataclasses import replace

from matrixlog.draft.plan.editing import edited
from matrixlog.program.build import all_of, apply
from matrixlog.program.folds import Fold, contest_of, fold_of
from matrixlog.program.nodes import Assign, For, If, Op, Stmt
from matrixlog.program.walk import statements


def nan_contest_of(loop: For, name: str) -> Fold | None:
    """The fold into a variable, as it would be without `or isnan(term) and not isnan(best)`."""
    found = {s: plain for s in statements(loop.body) if (plain := _without_nan(s, name))}
    if len(found) != 1:
        return None
    body = edited(loop.body, lambda stmt: [found[stmt]] if stmt in found else None)
    fold = fold_of(replace(loop, body=body), name)
    return fold if fold and fold.contest and not fold.contest.ties_win else None


def _without_nan(branch: Stmt, name: str) -> If | None:
    if not (isinstance(branch, If) and isinstance(branch.test, Op) and branch.test.meaning == "or"):
        return None
    comparison, first_nan = branch.test.args
    plain = replace(branch, test=comparison)
    contest = contest_of(plain)
    if not (contest and contest.comparison is comparison and isinstance(contest.winner, Assign)):
        return None
    best, term = contest.winner.target, contest.winner.value
    expected = all_of(apply("isnan", term), apply("not", apply("isnan", best)))
    return plain if best.name == name and first_nan == expected else None
