"""Reading and assigning Python names, and merging what they hold where paths join."""

from collections.abc import Container
from dataclasses import replace
from functools import partial

from matrixlog.program.build import TRUE, all_of, apply, as_int
from matrixlog.program.lower import arrays, deferred, optionals
from matrixlog.program.lower.context import Context, Names, Scope
from matrixlog.program.lower.given import outer_name
from matrixlog.program.lower.options import is_none
from matrixlog.program.lower.values import (
    SCALARS,
    Frames,
    Growing,
    Items,
    Lazy,
    Maybe,
    Refusal,
    Selected,
    Slice,
    Span,
    Static,
    Unknown,
    Value,
    View,
)
from matrixlog.program.nodes import Array, Bind, Expr, Var
from matrixlog.program.scalars import FAMILIES, INT, PYTHON_KINDS, Type

_NONE_OR_OTHER = Unknown("None on some paths only")


def read(ctx: Context, name: str) -> Value:
    scope = ctx.scope
    while name not in scope.sites and scope.parent:
        scope = scope.parent
    value: Value
    if name not in scope.sites:
        value = outer_name(ctx, scope, name)
    elif name in scope.names.values:
        value = scope.names.values[name]
    else:
        if scope.loops and not scope.key:
            ctx.unbound.add((scope.key, name))
        raise Refusal(f"reads {name} before it has a value", "Give it a value before the loop.")
    _check_known(ctx, value, name)
    if isinstance(value, Lazy | Selected) and value.lesson is not None:
        deferred.note_read(ctx, value)
    if isinstance(value, Var) and name in scope.names.doubtful and scope.loops:
        optionals.flag_if_needed(ctx, scope, name, value)
    if name in scope.outliving and name in scope.names.doubtful and isinstance(value, View):
        optionals.require_made(ctx, scope, name, value)
    if isinstance(value, View) and ("moves", scope.key, name) in ctx.lessons:
        return replace(value, offsets=tuple(ctx.kept(each, "position") for each in value.offsets))
    if isinstance(value, Maybe):
        _check_known(ctx, value.value, name)
        return optionals.read(ctx, name, value)
    return value


def _check_known(ctx: Context, value: Value, name: str) -> None:
    if isinstance(value, Unknown):
        if value.lesson is not None:
            ctx.learn(value.lesson)
        if value.cause and ctx.subject.example:  # A draft is declined for the first cause.
            raise Refusal(value.cause.reason, value.cause.advice, value.cause.at)
        advice = "Start it as a number, such as np.inf or -1." * (value.what == _NONE_OR_OTHER.what)
        raise Refusal(f"uses {name}, which is {value.what}", advice)
    if isinstance(value, Items):
        for item in value.items:
            _check_known(ctx, item, name)


def bind(ctx: Context, pairs: list[tuple[str, Value]]) -> None:
    """Assign to several names. No scalar in `pairs` may read a name before it in the list."""
    rebinds: list[tuple[Array, Array]] = []
    scope = ctx.scope
    values = []
    for name, value in dict(pairs).items():  # In `a, a = b, a` the last one wins.
        is_once = scope.sites[name] == 1 and not optionals.is_one(ctx, name)
        hold = partial(_held, ctx, name, only_site=is_once, rebinds=rebinds)
        values.append((name, optionals.held(ctx, name, value, hold)))
    if rebinds:
        targets, sources = zip(*dict(rebinds).items(), strict=True)
        ctx.emit(Bind(targets, sources, ctx.at))
    for name, value in values:
        scope.names.values[name] = value
        scope.names.doubtful.discard(name)
        if name in scope.outliving:
            ctx.assign(optionals.flag_for(ctx, scope, name), TRUE, only_site=False)


def _held(
    ctx: Context, name: str, value: Value, only_site: bool, rebinds: list[tuple[Array, Array]]
) -> Value:
    """What `name` holds once `value` is assigned to it."""
    if isinstance(value, SCALARS):
        variable = variable_for(ctx, name, value.type)
        ctx.assign(variable, value, only_site=only_site)
        return variable
    if isinstance(value, Items):
        items = [
            item
            if only_site and isinstance(item, SCALARS) and ctx.is_stable(item)
            else _held(ctx, f"{name}[{k}]", _in_memory(ctx, item), only_site, rebinds)
            for k, item in enumerate(value.items)
        ]
        return replace(value, items=tuple(items))
    if isinstance(value, Span):
        return Span(*(ctx.kept(each, name) for each in (value.start, value.stop, value.step)))
    if isinstance(value, Frames) and value.holder.origin == "temporary":
        value.holder.name, value.holder.origin = ctx.fresh(name), "local"
    if isinstance(value, Slice):
        return Slice(*(e and ctx.kept(e, name) for e in (value.start, value.stop, value.step)))
    if isinstance(value, Lazy | Selected):
        value = deferred.held(ctx, name, value, only_site=only_site)
    if not isinstance(value, View | Growing):
        return value
    is_new = value.array.origin == "temporary"
    is_outliving = (
        name in ctx.scope.outliving and ("reference", ctx.scope.key, name) not in ctx.lessons
    )
    if (
        is_outliving
        and isinstance(value, View)
        and not optionals.is_from_the_host(ctx, value.array)
    ):
        # An array that a loop makes is taken to be one iteration's own, unless a name is rebound.
        value.array.origin = "local" if is_new else value.array.origin
        other = _another_name(ctx, name, value.array, rebinds)
        return ctx.whole(other) if value.is_whole else replace(value, array=other)
    if is_new:
        value.array.name, value.array.origin = ctx.fresh(name), "local"
    if isinstance(value, Growing):
        for column in value.columns[1:] if is_new else ():
            column.name, column.origin = ctx.fresh(name), "local"
        return value
    if ("reference", ctx.scope.key, name) in ctx.lessons:
        return _rebound(ctx, name, value, is_new, rebinds)
    if ("moves", ctx.scope.key, name) in ctx.lessons:
        value = _at_variables(ctx, name, value)
    # A name that holds a view is forgotten at the end of the loop that assigns it.
    loops = ctx.scope.loops
    return pinned(ctx, name, value, rebinds, loops[-1].sites if loops else ctx.scope.sites)


def _at_variables(ctx: Context, name: str, view: View) -> View:
    """The view with its place in variables, for a name that holds one row and then another."""
    offsets, whole = list(view.offsets), {axis.base for axis in view.axes if axis.is_whole}
    for axis in (k for k in range(len(offsets)) if k not in whole):
        offsets[axis] = variable = variable_for(ctx, f"{name} at {axis}", INT)
        ctx.assign(variable, as_int(view.offsets[axis]), only_site=False)
    return View(view.array, tuple(offsets), view.axes)


def _in_memory(ctx: Context, value: Value) -> Value:
    return arrays.stored(ctx, value) if isinstance(value, Lazy) else value


def pinned(
    ctx: Context,
    name: str,
    view: View,
    rebinds: list[tuple[Array, Array]],
    changing: Container[str],
) -> View:
    """A view of the same memory that stays with it when the names in `changing` are rebound."""
    references = ctx.frame.references.items()
    if not any(
        array is view.array and key == ctx.scope.key and owner.partition("[")[0] in changing
        for (key, owner), array in references
    ):
        return view
    return replace(view, array=_another_name(ctx, name, view.array, rebinds))


def _another_name(
    ctx: Context, name: str, source: Array, rebinds: list[tuple[Array, Array]]
) -> Array:
    array = Array(ctx.fresh(name), source.type, source.ndim, "local", is_list=source.is_list)
    ctx.note_shape(array, ctx.whole(source).shape)
    rebinds.append((array, source))
    ctx.rebound.add(array)
    return array


def _rebound(
    ctx: Context, name: str, view: View, is_new: bool, rebinds: list[tuple[Array, Array]]
) -> View:
    """Assigns to a name that refers to different arrays on different paths."""
    advice = "Keep each name for arrays of one shape and type."
    if not view.is_whole:
        lesson = "shares memory", ctx.scope.key, ctx.at
        if lesson in ctx.lessons or view.array.is_list:
            reason = f"makes {name} refer to a part of an array, and elsewhere to another"
            raise Refusal(reason, f"Copy the part. {advice}")
        part = arrays.formula(arrays.as_cells(ctx, view))
        view, is_new = arrays.stored(ctx, arrays.standing_for_view(ctx, view, part)), True
        view.array.name, view.array.origin = ctx.fresh(name), "local"
    key = ctx.scope.key, name
    slot = ctx.frame.references.get(key)
    if slot is None:
        slot = view.array if is_new else _another_name(ctx, name, view.array, rebinds)
        ctx.frame.references[key] = slot
        ctx.rebound.add(slot)
        return ctx.whole(slot)
    old = ctx.whole(slot)
    if (slot.type, slot.ndim, slot.is_list) != (view.type, view.array.ndim, view.array.is_list):
        raise Refusal(f"changes the type of the array {name}", advice)
    differing = [pair for pair in zip(old.shape, view.shape, strict=True) if not ctx.same(*pair)]
    if differing and (name not in ctx.scope.names.values or name in ctx.scope.names.doubtful):
        raise Refusal(f"may give {name} another shape than it has on another path", advice)
    ctx.assume(all_of(*(apply("eq", *pair) for pair in differing)), f"{name} keeps its shape")
    if view.array is not slot:
        rebinds.append((slot, view.array))
    return old


def variable_for(ctx: Context, name: str, of: Type) -> Var:
    """The variable in which `name` holds a value of this type.

    A name that holds an integer and later a float is two variables. They are one only where a
    read can see either, as after `total = 0` and a loop that adds floats.
    """
    key = ctx.scope.key
    for family, kind in zip(FAMILIES, PYTHON_KINDS, strict=True):
        if ("widen", key, name, of.family, family) in ctx.lessons:
            return variable_for(ctx, name, of | Type.of(kind))
    slot = key, name, of.family
    if slot not in ctx.frame.slots:
        ctx.frame.slots[slot] = ctx.fresh(name)
    return Var(ctx.frame.slots[slot], of)


def joined(scope: Scope, paths: list[Names]) -> Names:
    """What each name holds where these paths meet."""
    result = paths[0].copy()
    for other in paths[1:]:
        result.doubtful |= other.doubtful | (result.values.keys() ^ other.values.keys())
        for name, value in other.values.items():
            if name in result.values:
                value = _either(scope, name, result.values[name], value)
            else:
                value = _from_some_paths(scope, name, value)
            result.values[name] = value
        for name in result.values.keys() - other.values.keys():
            result.values[name] = _from_some_paths(scope, name, result.values[name])
    return result


def _from_some_paths(scope: Scope, name: str, value: Value) -> Value:
    is_array = isinstance(value, View) and value.is_whole and not value.array.is_list
    if _is_variable(value) or (is_array and name in scope.outliving):
        return value
    lesson = ("outlives", scope.key, name) if is_array else None
    if isinstance(value, Lazy | Selected):
        return Unknown("given a value on only some paths", value.lesson)
    return Unknown("given a value on only some paths", lesson)


def _is_variable(value: Value) -> bool:
    """Whether it still means the same outside the branch or loop that made it."""
    if isinstance(value, Items):
        return all(map(_is_variable, value.items))
    return isinstance(value, Var | Maybe | Unknown)


def _either(scope: Scope, name: str, first: Value, second: Value) -> Value:
    if first == second:
        return first
    match first, second:
        case Unknown(lesson=None), _:
            return first
        case _, Unknown():
            return second
        case Unknown(), _:
            return first
        case Var(), Var() if first.name == second.name:
            return Var(first.name, first.type | second.type)
        case Var(), Var():
            return _widened(scope, name, first, second)
        case Items(), Items() if _have_one_form(first, second):
            pairs = enumerate(zip(first.items, second.items, strict=True))
            items = tuple(_either(scope, f"{name}[{k}]", *pair) for k, pair in pairs)
            return replace(first, items=items)
        case Maybe(), Maybe():
            is_set = first.is_set if first.is_set == second.is_set else None
            inner = _either(scope, name, first.value, second.value)
            return replace(first, value=inner, is_set=is_set)
        case View(), View() if _differ_in_place(first, second):
            return Unknown("one of several parts of an array", ("moves", scope.key, name))
        case View(), View():
            return Unknown("one of several arrays", ("reference", scope.key, name))
        case Static(), Static() if first.value is second.value:
            return first
    for none, other in ((first, second), (second, first)):
        if is_none(none):
            return replace(_NONE_OR_OTHER, lesson=optionals.lesson_for(scope, name, other))
    return Unknown("not the same kind of thing on every path")


def _differ_in_place(first: View, second: View) -> bool:
    """Whether they are parts of one array that have one shape, as two of its rows do."""
    return first.array is second.array and first.axes == second.axes and not first.array.is_list


def _widened(scope: Scope, name: str, first: Expr, second: Expr) -> Unknown:
    families = sorted((first.type.family, second.type.family), key=FAMILIES.index)
    lesson = ("widen", scope.key, name, *families) if families[0] != families[1] else None
    return Unknown("a number of several types", lesson)


def _have_one_form(first: Items, second: Items) -> bool:
    return replace(first, items=()) == replace(second, items=()) and len(first.items) == len(
        second.items
    )
