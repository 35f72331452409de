"""Recognises updates that gather terms with an associative, commutative operator."""

from dataclasses import dataclass, replace

from matrixlog.program.build import apply, cast, conjuncts
from matrixlog.program.nodes import Assign, Expr, If, Load, Loop, Op, Stmt, Store, Var
from matrixlog.program.walk import parts, statements, variables, variables_read

_ASSOCIATIVE = (
    *("add", "multiply", "min", "max", "minimum", "maximum", "fmin", "fmax"),
    *("bit_and", "bit_or", "bit_xor", "and", "or"),
)


@dataclass(frozen=True)
class Update:
    """`place = place <operator> term`, however it was written."""

    operator: str
    term: Expr
    needs_numbers: bool = False
    """Whether a NaN among the terms would make the order matter, as in `x = max(term, x)`."""


def _is(expr: Expr, place: Var | Load) -> bool:
    return expr == place or (
        isinstance(expr, Var) and isinstance(place, Var) and expr.name == place.name
    )


def _mentions(expr: Expr, place: Var | Load) -> bool:
    return any(_is(part, place) for part in parts(expr))


def update_of(place: Var | Load, value: Expr) -> Update | None:
    """How assigning `value` to `place` folds a term into it, if it does."""
    if not isinstance(value, Op) or value.type.family != place.type.family:
        return None
    may_wrap = isinstance(place, Load) and value.type.dtype != place.type.dtype
    if may_wrap and place.type.is_integral and value.meaning not in ("add", "subtract", "multiply"):
        return None
    if value.meaning == "if":
        return _chosen_extreme(place, *value.args)
    operator = "add" if value.meaning == "subtract" else value.meaning
    if operator not in _ASSOCIATIVE or sum(_mentions(arg, place) for arg in value.args) != 1:
        return None
    is_first = _mentions(value.args[0], place)
    own, term = value.args if is_first else value.args[::-1]
    if value.meaning == "subtract":
        # The term is negated in the type of the difference: `-np.uint8(1)` alone would be 255.
        is_own = term.type.kinds <= {int, float, complex} and value.type.dtype.kind != "u"
        is_own |= not term.type.is_integral
        if not is_first or not (is_own or len(value.type.kinds) == 1):
            return None
        term = apply("negative", term if is_own else cast(term, value.type))
    if operator in ("and", "or") and value.type.family != "bool":
        return None
    needs_numbers = operator in ("min", "max") and not is_first and not term.type.is_integral
    if _is(own, place):
        return Update(operator, term, needs_numbers)
    # Regrouping `(x + a) + b` as `x + (a + b)` must not change the type that `a + b` wraps in.
    inner = update_of(place, own)
    if inner is None or inner.operator != operator:
        return None
    both = apply(value.operator if value.meaning == operator else operator, inner.term, term)
    if both.type.is_integral and both.type.dtype != value.type.dtype:
        return None
    return Update(operator, both, needs_numbers or inner.needs_numbers)


def _chosen_extreme(place: Var | Load, test: Expr, then: Expr, otherwise: Expr) -> Update | None:
    """`term if term > place else place`."""
    found = _contest(place, test, then) if _is(otherwise, place) else None
    return found and Update(found[0], then)


def _contest(place: Var | Load, test: Expr, term: Expr) -> tuple[str, bool] | None:
    """For a test of `term` against `place`: `min` or `max`, and whether an equal term wins."""
    if not isinstance(test, Op) or test.meaning not in ("lt", "le", "gt", "ge"):
        return None
    left, right = test.args
    for first, second, is_less in ((left, right, "l"), (right, left, "g")):
        if first == term and _is(second, place) and not _mentions(term, place):
            return "min" if test.meaning[0] == is_less else "max", test.meaning[1] == "e"
    return None


@dataclass(frozen=True)
class Contest:
    """`if term < best: best = term`, with whatever else is noted about the winner."""

    operator: str
    ties_win: bool
    winner: Assign | Store
    companions: tuple[Assign, ...]
    comparison: Expr


def contest_of(branch: If) -> Contest | None:
    if branch.otherwise:
        return None
    for stmt in branch.then:
        others = [each for each in branch.then if each is not stmt]
        companions = [each for each in others if isinstance(each, Assign)]
        if not isinstance(stmt, Assign | Store) or len(companions) < len(others):
            continue
        place = stmt.target if isinstance(stmt, Assign) else Load(stmt.array, stmt.index)
        about = [test for test in conjuncts(branch.test) if _mentions(test, place)]
        found = _contest(place, about[0], stmt.value) if len(about) == 1 else None
        names = {each.target.name for each in companions}
        is_plain = not any(
            _mentions(each.value, place) or variables(each.value) & names for each in companions
        )
        # A test after the comparison would be evaluated for some partial results and not others.
        is_last = bool(about) and about[0] is conjuncts(branch.test)[-1]
        is_exact = isinstance(stmt, Assign) or (
            is_last and not others and stmt.value.type == place.type
        )
        if found and is_plain and is_exact and not variables(stmt.value) & names:
            return Contest(*found, stmt, tuple(companions), about[0])
    return None


@dataclass(frozen=True)
class Fold:
    """A variable that a loop only gathers terms into."""

    variable: Var
    operator: str
    updates: dict[Stmt, Update]
    contest: Contest | None = None

    @property
    def needs_numbers(self) -> bool:
        return any(update.needs_numbers for update in self.updates.values())


def fold_of(loop: Loop, name: str) -> Fold | None:
    """How the loop folds into the variable, if every statement that mentions it does so alike."""
    updates: dict[Stmt, Update] = {}
    contests: list[Contest] = []
    variable = None
    for stmt in statements(loop.body):
        is_target = isinstance(stmt, Assign) and stmt.target.name == name
        if isinstance(stmt, Assign) and is_target:
            variable = (
                stmt.target
                if variable is None
                else replace(variable, type=variable.type | stmt.target.type)
            )
            if any(stmt is each.winner for each in contests):
                continue
            if (update := update_of(stmt.target, stmt.value)) is None:
                return None
            updates[stmt] = update
        elif name in variables_read(stmt):
            contest = contest_of(stmt) if isinstance(stmt, If) else None
            if not (
                contest
                and isinstance(contest.winner, Assign)
                and contest.winner.target.name == name
            ):
                return None
            contests.append(contest)
            updates[stmt] = Update(contest.operator, contest.winner.value)
    operators = {update.operator for update in updates.values()}
    noted = {note.target.name for each in contests for note in each.companions}
    has_companions = bool(noted)
    if any(variables_read(stmt) & noted for stmt in statements(loop.body)):
        return None  # Whether an iteration was the best so far is a partial result.
    sums = [
        s for s, u in updates.items() if isinstance(s, Assign) and u.operator in ("add", "multiply")
    ]
    if len({tuple(s.target.type.limits) for s in sums if s.target.type.is_integral}) > 1:
        return None  # It would wrap at different widths.
    if any(s.target.type.limits and not s.target.type.is_integral for s in sums):
        return None  # It would wrap only until the first float is added.
    if variable is None or len(operators) != 1 or (has_companions and len(updates) > 1):
        return None
    return Fold(variable, operators.pop(), updates, contests[0] if has_companions else None)
