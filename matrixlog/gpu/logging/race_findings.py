"""Turns the races of one dispatch into a finding for each fault, with advice that fits it."""

from collections.abc import Iterator

import numpy as np

from matrixlog.analysis.accesses.barriers import Ordering, is_barrier, is_subgroup_barrier
from matrixlog.analysis.accesses.races import Race
from matrixlog.analysis.columns import distinct
from matrixlog.gpu.logging.access_text import VERBS, LogDescriber, sentence
from matrixlog.gpu.logging.source_facts import SourceFacts
from matrixlog.model.accesses import Act, Triple
from matrixlog.model.findings import Finding


class RaceFindings:
    def __init__(self, ordering: Ordering, describer: LogDescriber, facts: SourceFacts) -> None:
        self._ordering, self._describer, self._facts = ordering, describer, facts
        self._log = describer.log

    def of(self, races: list[Race]) -> Iterator[Finding]:
        """One finding for each fault. Races that share a line, directly or not, are one fault."""
        faults: list[tuple[set[int], list[Race]]] = []
        for race in races:
            lines, members = set(self._describer.lines([race.write, race.other])), [race]
            if race.load is not None:
                lines.add(self._log.sites[race.load].line)
            for fault in [fault for fault in faults if fault[0] & lines]:
                faults.remove(fault)
                lines, members = lines | fault[0], fault[1] + members
            faults.append((lines, members))
        for lines, members in sorted(faults, key=lambda fault: min(fault[0])):
            yield self._finding(members, tuple(sorted(lines)))

    def _writes_at_one_line(self, race: Race) -> bool:
        """Whether both accesses of the race are writes, made by the same line."""
        write, other = self._log.site_of(race.write), self._log.site_of(race.other)
        return other.act in (Act.WRITE, Act.ATOMIC_WRITE) and write.line == other.line

    def _finding(self, races: list[Race], lines: tuple[int, ...]) -> Finding:
        describer, log = self._describer, self._log
        # Two writes at one line are the plainest story, and no barrier would help them.
        race = min(races, key=lambda each: not self._writes_at_one_line(each))
        write, other = log.site_of(race.write), log.site_of(race.other)
        units = max(write.vector, len(write.units))
        place, cell = describer.place(write.variable, race.offset, units)
        alias = ""
        if other.variable != write.variable:
            alias = f", through `{other.variable}`, which is bound to the same memory"
        return Finding(
            kind="race",
            severity="error",
            array=write.variable,
            cell=cell,
            lines=lines,
            count=len(distinct(np.concatenate([each.cells for each in races]))),
            message=sentence(
                f"{describer.author(race.write)} {VERBS[write.act]} {place} at line {write.line} "
                f"and {describer.author(race.other)} {VERBS[other.act]} it at line {other.line}"
                f"{alias}, with nothing to order them. {self._unread_axis(race) or self._fix(race)}"
            ),
        )

    def _unread_axis(self, race: Race) -> str:
        """The cause, if the two invocations differ only along axes that the kernel never reads."""
        log, unread = self._log, self._facts.unread_axes
        groups, lanes = np.divmod(log.invocation[[race.write, race.other]], log.lanes)

        def differing(numbers: object, size: Triple) -> set[int]:
            places = np.unravel_index(np.asarray(numbers), size[::-1])[::-1]
            return {axis for axis, (one, other) in enumerate(places) if one != other}

        grid, within = differing(groups, log.workgroups), differing(lanes, log.workgroup_size)
        if not (grid <= unread.of_grid and within <= unread.of_workgroup):
            return ""
        # A kernel that reads no id at all shares out its work in another way, or not at all.
        if len(unread.of_grid & unread.of_workgroup) == 3:
            return ""
        axis = max(grid or within)
        name, count = "xyz"[axis], (log.workgroups if grid else log.workgroup_size)[axis]
        if grid:
            return (
                f"The dispatch has {count:,} workgroups along {name}, and the kernel never reads "
                f"that axis of its workgroup or global id, so they all do the same work. Use "
                f"`.{name}` in the index, or dispatch 1 along {name}."
            )
        if len(unread.of_workgroup) == 3:
            return (
                f"The kernel never reads the local or the global id, so all {log.lanes:,} "
                "invocations of a workgroup do the same work. Share it out by one of those ids, or "
                "use @workgroup_size(1)."
            )
        return (
            f"A workgroup has {count:,} invocations along {name}, and the kernel never reads that "
            f"axis of their ids, so they all do the same work. Use `.{name}` in the index, or make "
            f"@workgroup_size 1 along {name}."
        )

    def _fix(self, race: Race) -> str:
        """What can go wrong, and what to change."""
        log, ordering = self._log, self._ordering
        write, other = log.site_of(race.write), log.site_of(race.other)
        if race.load is not None:
            return self._split_update_fix(race, log.sites[race.load].line)
        apart = ordering.workgroup[race.write] != ordering.workgroup[race.other]
        offsets = {*log.offset[[race.write, race.other]]}
        components = write.vector > 1 and len(other.units) == 1 and len(offsets) > 1
        if components and write.variable == other.variable:
            return (
                "They use different components, but a write to one may rewrite the whole vector. "
                "Use an array of scalars, or let one invocation write all of it."
            )
        barrier_between = not apart and len({*ordering.barriers[[race.write, race.other]]}) > 1
        if (self._writes_at_one_line(race) or race.cause == "two values") and not barrier_between:
            return self._two_writes_fix(race)
        early = ""
        if race.cause == "still changing":
            early = "What the load gets depends on who comes first, and a result depends on it. "
        if not apart and not self._spans_workgroups(race):
            return early + self._missing_barrier(race)
        early += "" if apart else "Other workgroups do the same. "
        if race.cause == "still changing":
            return early + (
                "No barrier reaches another workgroup: load it in a later dispatch, or use the "
                "value that the update itself returns."
            )
        if race.cause == "wiped":
            return (
                "The store can wipe out the update. Set the starting value in an earlier dispatch."
            )
        second = "texture" if write.arguments else "array"
        return (
            f"{early}No barrier reaches another workgroup. Write to a second {second}, or split "
            "the work into two dispatches."
        )

    def _spans_workgroups(self, race: Race) -> bool:
        """Whether another workgroup makes one of the two accesses too: no barrier helps then."""
        log, workgroup = self._log, self._ordering.workgroup
        if log.regions[log.site_of(race.write).variable].space == "workgroup":
            return False
        same = np.isin(log.site, log.site[[race.write, race.other]])
        same &= log.offset == log.offset[race.write]
        return bool((workgroup[same] != workgroup[race.other]).any())

    def _split_update_fix(self, race: Race, line: int) -> str:
        """Advice for a load at `line` and a store that should have been one atomic operation."""
        if race.cause == "double claim":
            return (
                f"Both can pass the test at line {line} before either has stored, and then both "
                "count the cell. Test the old value that atomicExchange returns."
            )
        if "Compare" in self._log.site_of(race.write).operation:
            return (
                f"The new value comes from the load at line {line}, and a change since then is "
                "lost. Repeat the exchange until `exchanged` is true, and each time work the new "
                "value out from the very value that is expected."
            )
        return (
            f"The stored value comes from the load at line {line}, so a change between the two is "
            "lost: each is atomic, but the pair is not. Use atomicAdd or its kin, or for floats "
            "repeat atomicCompareExchangeWeak until `exchanged` is true."
        )

    def _two_writes_fix(self, race: Race) -> str:
        log, write = self._log, self._log.site_of(race.write)
        if write.arguments:
            return "Either value may remain. Give each invocation its own texel."
        own = np.flatnonzero(log.invocation[: race.write] == log.invocation[race.write])
        same_cell = (
            log.site_of(each) for each in own[log.offset[own] == log.offset[race.write]][-100:]
        )
        if any(each.variable == write.variable and each.act == Act.READ for each in same_cell):
            return (
                "Both change the old value, so one change can be lost. Use an atomic type with "
                "atomicAdd or its kin, or combine the parts in a reduction."
            )
        values = [self._describer.value(each) for each in (race.write, race.other)]
        if write.number and values[0] == values[1]:
            return (
                f"Both store {values[0]}, but WGSL leaves even that undefined. "
                "Let one invocation store it, or use atomicStore."
            )
        stored = f"They store {values[0]} and {values[1]}. " if race.cause == "two values" else ""
        return (
            f"{stored}Either value may remain. Give each invocation its own cell, let only one "
            "write, or choose the winner with atomicMax or atomicMin."
        )

    def _missing_barrier(self, race: Race) -> str:
        """Advice for a race within a workgroup: which barrier is needed, and where."""
        log, ordering = self._log, self._ordering
        space = log.regions[log.site_of(race.write).variable].space
        kinds = [(is_barrier, ordering.barriers)]
        if ordering.subgroups:
            kinds.append((is_subgroup_barrier, ordering.subgroups.passed))
        for test, passed in kinds:
            early, late = sorted((race.write, race.other), key=passed.__getitem__)
            if passed[early] < passed[late]:
                own = np.flatnonzero(log.invocation == log.invocation[late])
                wrong = log.site_of(own[log.table(test)[log.site[own]]][passed[early]])
                what = f"{space} memory"
                if is_subgroup_barrier(wrong):
                    what = "other subgroups" if space == "workgroup" else f"{what} on every GPU"
                return (
                    f"`{wrong.text}` at line {wrong.line} does not order {what}: "
                    f"put {space}Barrier() there."
                )
        pair = [race.write, race.other]
        lines = sorted(log.site_of(record).line for record in pair)
        if lines[0] == lines[1]:
            return (
                f"Read into a `let`, call {space}Barrier(), then write; and in a loop, call it "
                "again before the next turn."
            )
        # An invocation that ran both lines between two barriers shows which comes first.
        both = np.isin(log.site, log.site[pair]) & (ordering.barriers == ordering.barriers[pair[1]])
        for record in pair:
            ran = log.site[both & (log.invocation == log.invocation[record])]
            if len(order := list(dict.fromkeys(ran.tolist()))) == 2:
                lines = [log.sites[site].line for site in order]
        turn = "the next turn reaches " if lines[1] < lines[0] else ""
        return f"Put {space}Barrier() after line {lines[0]}, before {turn}line {lines[1]}."
