"""What rewritten code calls whenever its inline paths do not apply."""

import builtins
import contextlib
import dataclasses
import itertools
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from matrixlog.model.recording import NO_ADDRESS, Ints, Loop, Number
from matrixlog.tracer import attributes, calls, items, keyed, operators, streams
from matrixlog.tracer.contents import ATOMS, Contents
from matrixlog.tracer.coverage import Coverage
from matrixlog.tracer.linker import Frame, Linker, users_method
from matrixlog.tracer.loops import BATCH, LoopLog
from matrixlog.tracer.memory import FAST_RANK, SEQUENCES, Memory
from matrixlog.tracer.rewrite import PREFIX, LoopFacts, Routine
from matrixlog.tracer.rules import SCALAR_FUNCTIONS, Call, applied
from matrixlog.tracer.statements import StatementLog
from matrixlog.tracer.tape import INTEGERS, NUMBERS, Tagged, Tape


class Extension(Protocol):
    """Follows calls and values that the tracer does not know, such as those of the GPU."""

    def __call__(self, call: Call) -> Tagged | None:
        """Asked about each call that would be a gap: make it and give the result, or give None."""

    def nodes_of(self, value: Any) -> Ints | None:
        """The nodes of a returned array, of shape `(*shape, parts)`, or None for another value."""


class Runtime:
    get_item = items.get_item
    set_item = items.set_item
    delete_item = items.delete_item
    skip_item = items.skip_item
    skip_chained = items.skip_chained
    peek_item = staticmethod(items.peek_item)
    peek_length = staticmethod(items.peek_length)
    contains = items.contains
    get_attribute = attributes.get_attribute
    set_attribute = attributes.set_attribute
    delete_attribute = attributes.delete_attribute
    skip_attribute = attributes.skip_attribute
    peek_attribute = staticmethod(attributes.peek_attribute)
    operate = operators.operate
    call = calls.call
    applied = applied
    delegate = streams.delegate

    def __init__(
        self, budget: int, extension: Extension | None = None, every_float: bool = False
    ) -> None:
        self.tape = tape = Tape(budget)
        self.memory = Memory(tape)
        self.contents = Contents(tape, self.memory)
        self.coverage = Coverage(self.memory)
        self.statements = StatementLog(self.memory)
        self.extension = extension
        self.locals: dict[tuple[int, str], Tagged] = {}
        """By scope and name, the array or list that each variable last held."""
        self.rebound: set[int] = set()
        """The tags of variables that could as well hold another array, of another shape."""
        self.raised = 0
        """The tag of what the exception under way reveals, such as the branch that raised it."""
        self.callbacks: list[tuple[int, int, list[Frame]]] = []
        """For each unfollowed call under way: its site, its inputs' tag, and who it called back."""
        self.entries: dict[int, tuple[Any, Any, int, int]] = {}
        """By the site of a call: the helper last called there, its rewritten form, the base of
        its sites, and its number of arguments. Calling it again then needs no look-up."""
        self.in_compiled = False
        self._logs: dict[int, LoopLog] = {}
        helpers = {
            **{"rt": self, "node": tape.node, "constant": tape.constant, "join": tape.join},
            **{
                "logs": self._logs.get,
                "known": tape.constants.get,
                "tape": tape,
                "sites": tape.new_sites,
                "values": tape.new_values,
            },
            **{"lefts": tape.new_lefts, "rights": tape.new_rights, "extras": tape.new_extras},
            **{"pure": SCALAR_FUNCTIONS, "numbers": NUMBERS, "integers": INTEGERS},
            "floats": {kind for kind in NUMBERS if every_float and NUMBERS[kind] >= Number.FLOAT},
            **{"entries": self.entries.get, "Frame": Frame},
            "ran": self.coverage.ran.add,
            **{"unbound": NameError, "exception": Exception},
            **{
                n: getattr(builtins, n)
                for n in ("type", "id", "len", "slice", "tuple", "set", "locals", "range", "list")
            },
            **{f"grid{rank}": self.memory.grids[rank].get for rank in range(1, FAST_RANK + 1)},
        }
        self.linker = Linker(tape, helpers)

    # Variables

    def bind(self, site: int, value: Any, tag: int, carried: bool, control: int) -> int:
        """The tag for a variable that is assigned something other than a plain number."""
        if isinstance(value, np.ndarray | list):
            place = self.tape.sites[site]
            if place.variable:
                self.locals[place.scope, place.variable] = value, tag
                self.label(value, place.variable)
            # What an array carries between iterations shows in its cells, unless it is the choice
            # of a part of another, as in `previous = rows[i]`.
            carried = carried and (isinstance(value, list) or self._is_part(value))
        if not (tag or carried or control):
            return 0
        node = self.tape.node(site, tag, 0, control, NO_ADDRESS, value)
        if isinstance(value, np.ndarray) and (carried or tag in self.rebound):
            self.rebound.add(node)
        return node

    def _is_part(self, array: Any) -> bool:
        """Whether an array is a view of some of the cells of one that has a name."""
        shadow = self.memory.shadows.get(id(array))
        if shadow is None or not shadow.buffer.labelled:
            return False
        return shadow.addresses.size < shadow.buffer.addresses.size

    def label(self, value: Any, name: str) -> None:
        """Name the cells of a new array or list after the first variable to hold it."""
        memory = self.memory
        if shadow := memory.shadows.get(id(value)):
            buffer = shadow.buffer
            if not buffer.labelled and shadow.addresses.size == buffer.addresses.size:
                shape = (
                    shadow.addresses.shape
                    if value.flags.c_contiguous
                    else (buffer.addresses.size, 1)
                )
                buffer.labelled = True
                memory.label(buffer.start, name, shape)
        elif (slots := memory.lists.get(id(value))) and not slots.labelled and slots.addresses:
            slots.labelled = True
            if slots.addresses[-1] - slots.addresses[0] == len(value) - 1:
                memory.label(slots.addresses[0], name, (len(value), 1))

    # Control

    def truth(self, site: int, value: Any, tag: int) -> int:
        if isinstance(value, (*SEQUENCES, *keyed.KEYED, tuple, range)):
            return self.tape.join(site, tag, self.memory.extent(value))
        has_truth = hasattr(type(value), "__bool__") or hasattr(type(value), "__len__")
        return (
            self.contents.deep(site, value, tag)
            if has_truth and not isinstance(value, ATOMS)
            else tag
        )

    def merge(self, site: int, value: Any, tag: int, control: int) -> int:
        if not tag and type(value) in NUMBERS:
            tag = self.tape.constant(value)
        tag = self.tape.node(site, tag, 0, control, NO_ADDRESS, value)
        if isinstance(value, np.ndarray | list):
            self.rebound.add(tag)
            place = self.tape.sites[site]
            if place.variable:
                self.locals[place.scope, place.variable] = value, tag
        return tag

    def reveal(self, site: int, state: int, key: int = 0, op: str = "contains") -> None:
        """Record that the exception being raised shows something of `state`, looked up by `key`.

        `op` is "is" for what it shows of a count, rather than of the presence of a key.
        """
        self.raised = self.tape.derive(site, op, False, state, key, self.raised)

    def caught(self, site: int, causes: Sequence[int], control: int) -> int:
        """The branch that an exception handler runs under."""
        cause, self.raised = self.tape.join(site, *set(causes), self.raised), 0
        return self.tape.node(site, cause, 0, control, NO_ADDRESS, None) if cause else control

    @contextlib.contextmanager
    def managed(self, site: int, manager: Any, tag: int, control: int) -> Iterator[Tagged]:
        """`with manager`, giving what it enters to with a tag."""
        enter, leave = (users_method(manager, name) for name in ("__enter__", "__exit__"))
        if not (enter and leave):
            with manager as entered:
                yield entered, tag
            return
        pair = self.call(site, enter, 0, [manager], [tag], control)
        try:
            yield pair
        except BaseException:
            if not self.call(site, leave, 0, [manager, *sys.exc_info()], [tag, 0, 0, 0], control)[
                0
            ]:
                raise
        else:
            self.call(site, leave, 0, [manager, None, None, None], [tag, 0, 0, 0], control)

    # Loops

    def open_while(self, site: int, control: int) -> LoopLog:
        log = self._free_log(site)
        log.open(None, log.marking(itertools.repeat((None, 0))), False, control)
        return log

    def open_for(self, site: int, source: Any, tag: int, control: int) -> LoopLog:
        kind = type(source)
        if (kind is range or kind is tuple) and not tag and id(source) not in self.memory.frozen:
            log = self._logs.get(site)
            if log is None or log.busy:
                log = self._free_log(site)
            try:
                items = source if len(source) < BATCH else log.batched(source)
            except OverflowError:
                items = log.batched(source)
            log.open(source if kind is range else None, items, True, control)
            return log
        stream = streams.stream(self, site, source, tag, control)
        log = self._free_log(site)
        if kind is streams.Items or kind is types.GeneratorType:
            log.extent, log.on_leaving = stream.position, stream.on_leaving
        elif extent := stream.position():
            control = self.tape.node(site, extent, 0, control, NO_ADDRESS, None)
        pairs = streams.in_order(self, site, stream) if stream.rank else stream.pairs
        log.open(source if kind is range else None, log.marking(pairs), False, control)
        return log

    def _free_log(self, site: int) -> LoopLog:
        if site not in self._logs:
            self._logs[site] = LoopLog(self.tape, site, self._loop_facts(site).may_leave)
        return self._logs[site].free()

    def _loop_facts(self, site: int) -> LoopFacts:
        context = self.linker.context_of(site)
        return context.routine.loops[site - context.base]

    def loops(self) -> tuple[Loop, ...]:
        """Every loop of the user's that has run, once the run is over."""
        found: list[tuple[int, Loop]] = []
        for site, first in self._logs.items():
            log: LoopLog | None = first
            while log and site not in self.tape.muted:
                if loop := log.finish(*self._loop_facts(site)[:2]):
                    found.append((site, loop))
                log = log.inner
        unrun = self.coverage.unrun(self.linker, set(self._logs).difference(dict(found)))
        return tuple(
            dataclasses.replace(loop, unrun=tuple(dict.fromkeys(unrun.get(site, ()))))
            for site, loop in found
        )

    # Tuples, lists and arguments

    def built(self, site: int, value: Any, tags: Any) -> Any:
        """Record a new tuple or list, or a function's `**keywords`, and return it."""
        if isinstance(value, dict):
            for name, item in value.items():
                keyed.changed(
                    self,
                    site,
                    value,
                    0,
                    (name, 0),
                    (item, tags[name] if isinstance(tags, dict) else tags),
                    0,
                    0,
                )
        else:
            self.contents.build(
                site, value, tags if isinstance(tags, list) else [tags] * len(value)
            )
        return value

    def index(self, key: tuple[Any, ...], tags: tuple[int, ...]) -> tuple[Any, ...]:
        """Record a tuple that is used as an index at once, and return it."""
        self.memory.freeze(key, tags)
        return key

    def spread(self, site: int, values: list[Any], tags: list[int], source: Any, tag: int) -> None:
        more, their_tags, _ = streams.collect(self, site, source, tag)
        values += more
        tags += their_tags

    def unpack(
        self, site: int, source: Any, tag: int, count: int
    ) -> tuple[Sequence[Any], Sequence[int]]:
        """The items for `count` targets (-1: any number), and one too many if there is one."""
        if type(source) is tuple and not tag:
            frozen = self.memory.frozen.get(id(source))
            return source, frozen.tags if frozen else [0] * len(source)
        if not hasattr(type(source), "__iter__") and not hasattr(type(source), "__getitem__"):
            return source, ()  # The assignment raises Python's own error.
        pairs = streams.stream(self, site, source, tag).pairs
        taken = list(pairs if count < 0 else itertools.islice(pairs, count + 1))
        return [value for value, _ in taken], [own for _, own in taken]

    def keyword(
        self, site: int, keywords: dict[str, Tagged], name: str | None, value: Any, tag: int
    ) -> None:
        """Add a keyword argument, or with no name the `**value`."""
        for key in [name] if name else list(value.keys()):
            if key in keywords:
                raise TypeError(f"got multiple values for keyword argument {key!r}")
            keywords[key] = (value, tag) if name else self.get_item(site, value, tag, key, 0, 0)

    # What is not followed in detail

    def made_from(
        self, site: int, op: str, value: Any, parts: Sequence[Any], tags: Sequence[int]
    ) -> Tagged:
        """`value`, depending on everything in `parts`."""
        deep = [self.contents.deep(site, part, tag) for part, tag in zip(parts, tags, strict=True)]
        return value, self.contents.adopt(site, op, value, self.tape.join(site, *deep))

    def gap(self, site: int, name: str, inputs: int) -> int:
        """Tell the user that something could not be followed, and give the node of its outcome."""
        message = (
            f"could not follow {name}: all that it gives is taken to depend on all that it gets"
        )
        self.tape.note("gap", site, name, message)
        return self.tape.node(self.tape.variant(site, "gap", name), inputs, 0, 0, NO_ADDRESS, None)

    @staticmethod
    def users_names(names: Any) -> Any:
        """What `locals()` or `dir()` gave, less the variables that the rewriter added."""
        if isinstance(names, list):
            return [name for name in names if not name.startswith(PREFIX)]
        return {name: value for name, value in names.items() if not name.startswith(PREFIX)}

    def unseen(self, site: int, name: str, value: Any, variables: Mapping[str, Any]) -> Tagged:
        """`value`, from code that could see all of a function's `variables`."""
        visible = [item for key, item in variables.items() if not key.startswith(PREFIX)]
        tags = [item for key, item in variables.items() if key.startswith(PREFIX + "t_")]
        inputs = self.tape.join(site, self.contents.deep(site, tuple(visible)), *tags)
        gap = self.gap(site, name, inputs)
        # The variables that `locals` or `globals` lists are not new, and keep their own nodes.
        is_listing = name in ("locals", "vars", "globals")
        return value, gap if is_listing else self.contents.adopt(site, "copy", value, gap)

    def called_back(self, routine: Routine) -> Frame:
        """The frame for a rewritten function that was called by code that is not followed."""
        site, inputs, frames = self.callbacks[-1] if self.callbacks else (0, 0, [])
        frame = Frame(
            self.linker.context(routine, site).base, inputs, [inputs] * len(routine.parameters)
        )
        frames.append(frame)
        return frame
