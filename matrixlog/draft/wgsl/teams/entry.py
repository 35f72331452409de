"""Prints a kernel in which a team of invocations runs each iteration."""

from matrixlog.draft.shape.teams import Teams
from matrixlog.draft.wgsl import bins, reductions
from matrixlog.draft.wgsl.code import Code, binary, call, integer
from matrixlog.draft.wgsl.comments import dependence, gathering, indices_of
from matrixlog.draft.wgsl.entries import Entry
from matrixlog.draft.wgsl.entry_text import EntryText
from matrixlog.draft.wgsl.teams.bodies import TeamBody, guarded
from matrixlog.program.build import trips_of
from matrixlog.program.walk import variables
from matrixlog.render.phrases import listed


def entry_text(entry: Entry) -> EntryText:
    kernel, teams = entry.kernel, entry.kernel.form
    assert isinstance(teams, Teams)
    body, along = TeamBody(entry, teams), "xy"[teams.axis]
    sizes = [trips_of(each) for each in kernel.axes]
    entry.launch.counts = (*sizes[: teams.axis], teams.terms, *sizes[teams.axis :])
    options = {"teams": along} | ({"pieces": True} if teams.may_split else {})
    sides = entry.workgroup(len(sizes) + 1, **options)
    starts, ends = reductions.around(entry)
    starts, ends = starts + bins.clearing(entry), bins.flushing(entry) + ends

    letters = dict(zip(kernel.axes, "xyz".replace(along, ""), strict=False))
    lines = ["// Past the end, a team repeats the last iteration to no effect."]
    counts, tests, numbers = body.counts, [], []
    for loop, count in zip(kernel.loops, counts, strict=True):
        own = Code(f"i32(id.{letters[loop]})", "i32")
        last = integer(count.value - 1) if count.is_abstract else binary(count, "-", integer(1))
        number = call("min", "i32", own, last)
        value, index = entry.index(body, loop, number), entry.bind(body, loop)
        lines.append(f"let {index.text} = {value.text};")
        tests.append(binary(own, "<", count).text)
        numbers.append(index if value is number else number)
    iteration = body.iteration(is_last=not ends)
    if orders := dict.fromkeys(each.text for each in entry.orders.values()):
        iteration += guarded((f"!{body.leads}",), [f"{each} = -1;" for each in orders])
    lines.append(f"let inside = {' && '.join(tests)};")
    if body.has_leader:
        first = f"id.{along}" + f" % u32({body.folds.size})" * teams.may_split
        lines.append(f"let {body.leads} = inside && {first} == 0;")
    if name := body.pieces.output if body.pieces else reductions.ORDER * bool(kernel.choices):
        lines.append(f"let {name} = {reductions.flat(numbers, counts).text};")

    needs = {
        "id": True,
        "lane": ends or any(each.variables or each.tile for each in teams.shared.values()),
        "group": kernel.is_reduction or teams.may_split or _has_moving_tiles(entry, teams),
        "workgroups": kernel.is_reduction,
    }
    builtins = [name for name, is_needed in needs.items() if is_needed]
    comment = [*dependence(kernel), *_describe(entry, teams), *gathering(kernel)]
    return EntryText(comment, sides, builtins, [*starts, *lines, *iteration, *ends])


def _has_moving_tiles(entry: Entry, teams: Teams) -> bool:
    """Whether a tiled loop's bounds depend on the workgroup."""
    ends = [
        end
        for each in teams.shared.values()
        if each.tile
        for end in (each.loop.start, each.loop.stop)
    ]
    return entry.kernel.root.index.name in variables(*ends)


def _describe(entry: Entry, teams: Teams) -> list[str]:
    shared = list(teams.shared.values())
    numbers = [str(line) for line in dict.fromkeys(each.divided.at.line for each in shared)]
    folded = list(dict.fromkeys(variable.name for each in shared for variable in each.variables))
    loops = f"loop{'s' * (len(shared) > 1)} of line{'s' * (len(numbers) > 1)} {listed(numbers)}"
    apart = f" apart from folding into {listed(folded)}" * bool(folded)
    sentences = [
        f"A team of invocations along {'xy'[teams.axis]} for each {indices_of(entry.kernel)}",
        f"Its members share the {loops}, whose iterations are independent{apart}.",
    ]
    if teams.may_split:
        sentences[-1] += " If the teams are few and the loop is long, several workgroups share it."
    if tiled := [*dict.fromkeys(column.array.name for each in shared for column in each.tile)]:
        sentences.append(
            f"All teams read the same cells of {listed(tiled)}, so a workgroup fetches them once, "
            "a tile at a time."
        )
    return sentences
