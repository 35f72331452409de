"""Lists, deques, dicts and sets: making them, and their methods."""

import copy
import operator
import types
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

import numpy as np

from matrixlog.tracer import keyed
from matrixlog.tracer.attributes import store_attribute
from matrixlog.tracer.items import shifted
from matrixlog.tracer.memory import SEQUENCES
from matrixlog.tracer.rules.call import Call
from matrixlog.tracer.rules.iteration import sort_items
from matrixlog.tracer.rules.opaque import opaque
from matrixlog.tracer.rules.table import instead
from matrixlog.tracer.streams import collect, stream
from matrixlog.tracer.tape import NUMBERS, Tagged

# Sequences


@instead(list, tuple, deque, (list, "copy"), (deque, "copy"))
def _sequence(call: Call) -> Tagged:
    rt, site = call.rt, call.site
    tags: list[int] = []
    extent = 0
    if call.args:
        values, tags, extent = collect(rt, site, call.args[0], call.tags[0])
        call.args[0] = call.args[0] if call.is_method else values
    result = call.run()
    rt.contents.build(site, result, tags[len(tags) - len(result) :], extent)
    return result, 0


def _add(call: Call, position: int, item: Tagged, index: int = 0) -> None:
    """Record that `item` has been put into the receiver at `position`."""
    rt, site, tape = call.rt, call.site, call.rt.tape
    items, slots = call.args[0], rt.memory.slots(call.args[0], call.site)
    at, growth = tape.allocate(1), 1
    slots.addresses.insert(position, at)
    if len(slots.addresses) > len(items):  # A bounded deque has dropped the far end.
        del slots.addresses[0 if position else -1]
        growth = 0
    index = tape.join(site, slots.extent, call.tags[0], index)
    tape.holder[at] = tape.node(
        tape.variant(site, "store"), item[1], index, call.control, at, item[0]
    )
    rt.contents.recount(site, slots, growth, call.control, call.tags[0])


@instead((list, "append"), (deque, "append appendleft"))
def _append(call: Call) -> Tagged:
    size = len(call.rt.contents.slots(call.site, call.args[0]).addresses)
    call.run()
    _add(call, 0 if call.name == "appendleft" else size, (call.args[1], call.tags[1]))
    return None, 0


@instead((list, "insert"), (deque, "insert"))
def _insert(call: Call) -> Tagged:
    rt, site, items = call.rt, call.site, call.args[0]
    size = len(rt.contents.slots(site, items).addresses)
    call.run()
    position = slice(call.args[1], None).indices(size)[0]
    _add(call, position, (call.args[2], call.tags[2]), call.tags[1])
    shifted(rt, site, items, position + 1, rt.tape.join(site, call.control, *call.tags[:2]))
    return None, 0


@instead((list, "extend"), (deque, "extend extendleft"))
def _extend(call: Call) -> Tagged:
    rt, site, items = call.rt, call.site, call.args[0]
    if len(call.args) != 2:
        call.run()
    values, tags, extent = collect(rt, site, call.args[1], call.tags[1])
    rt.contents.slots(site, items)
    for item in zip(values, tags, strict=True):
        position = 0 if call.name == "extendleft" else len(items)
        (items.appendleft if call.name == "extendleft" else items.append)(item[0])
        _add(call, position, item)
    if extent:
        rt.contents.recount(site, rt.memory.slots(items, site), 0, extent)
    return None, 0


@instead((list, "pop remove"), (deque, "pop popleft remove"))
def _take(call: Call) -> Tagged:
    rt, site, tape, items = call.rt, call.site, call.rt.tape, call.args[0]
    slots, index = rt.contents.slots(site, items), call.tags[-1] if len(call.args) > 1 else 0
    position = 0 if call.name == "popleft" else call.get(1, default=-1)
    if call.name == "remove":
        position = items.index(position) if position in items else 0
        index = rt.contents.join_all(site, [index, *rt.contents.tags(site, items)[: position + 1]])
    value = call.run()
    position = operator.index(position) % (len(items) + 1)
    node, index = (
        int(tape.held(slots.addresses.pop(position))),
        tape.join(site, index, call.tags[0]),
    )
    tag = rt.contents.load(site, value, node, tape.join(site, index, slots.extent))
    cause = tape.join(site, call.control, index)
    shifted(rt, site, items, position, cause)
    rt.contents.recount(site, slots, -1, cause)
    return value, 0 if call.name == "remove" else tag


@instead((list, "reverse clear sort"), (deque, "reverse clear rotate"))
def _reorder(call: Call) -> Tagged:
    rt, site, items = call.rt, call.site, call.args[0]
    slots, tags, order = rt.contents.slots(site, items), rt.contents.tags(site, items), 0
    if call.name == "sort" and len(call.args) == 1:
        items[:], tags, order = sort_items(call, list(items), tags)
    else:
        call.run()
        twin = deque(tags)
        getattr(twin, call.name)(*call.args[1:])
        tags = list(twin)
    index = rt.tape.join(site, order, slots.extent, *call.tags)
    tags = [
        rt.contents.load(site, value, tag, index) for value, tag in zip(items, tags, strict=True)
    ]
    rt.contents.rewrite(site, slots, tags, 0, call.control)
    if call.name == "clear":
        slots.extent = rt.tape.derive(site, "select", 0, 0, 0, call.control)
    return None, 0


@instead(
    (list, "index count"),
    (tuple, "index count"),
    (deque, "index count"),
    (Counter, "most_common total"),
)
@instead(
    *(
        (kind, "union intersection difference symmetric_difference copy")
        for kind in (set, frozenset)
    )
)
@instead(*((kind, "issubset issuperset isdisjoint") for kind in (set, frozenset)), frozenset)
def _from_all(call: Call) -> Tagged:
    return opaque(call, is_gap=False)


@instead((dict, "popitem"), (set, "pop difference_update intersection_update"))
def _change_all(call: Call) -> Tagged:
    ranks = call.rt.memory.members(call.args[0]).ranks.values()
    call.tags[0] = call.rt.contents.join_all(call.site, [call.tags[0], *ranks])
    return opaque(call, is_gap=False, may_change=True)


# Dicts and sets


@instead((dict, "clear"), (set, "clear"))
def _clear(call: Call) -> Tagged:
    if len(call.pairs()) != 1:
        call.run()
    control = call.rt.tape.join(call.site, call.control, call.tags[0])
    keyed.clear(call.rt, call.site, call.args[0], control)
    return None, 0


@instead((OrderedDict, "move_to_end"))
def _move_key(call: Call) -> Tagged:
    call.run()
    members, key = call.rt.memory.members(call.take(0)[0]), call.get(1, "key")
    keyed.grown(call.rt, call.site, members, key, 0, call.control, call.tags[0], call.rest())
    return None, 0


@instead(dict, set, OrderedDict, defaultdict, Counter, (dict, "copy"))
def _table(call: Call) -> Tagged:
    if call.is_method:
        table = copy.copy(call.args[0])
        table.clear()
    elif call.function is defaultdict:
        table, call.args, call.tags = defaultdict(*call.args[:1]), call.args[1:], call.tags[1:]
    else:
        table = call.function()
    call.args, call.tags, call.control = [table, *call.args], [0, *call.tags], 0
    _update(call)
    if isinstance(table, dict) and isinstance(original := call.get(1), dict):
        call.rt.memory.members(table).ranks |= call.rt.memory.members(original).ranks
    return table, 0


@instead((dict, "update"), (set, "update"))
def _update(call: Call) -> Tagged:
    rt, site, control = call.rt, call.site, call.control
    table, tag = call.args[0], call.tags[0]
    entries: list[tuple[Tagged, Tagged]] = []
    for source, own in zip(call.args[1:], call.tags[1:], strict=True):
        items = stream(rt, site, source, own)
        for key in items.pairs:
            if isinstance(table, dict) and hasattr(source, "keys"):
                entries.append((key, rt.get_item(site, source, own, key[0], 0, control)))
            elif isinstance(table, set | Counter):
                entries.append((key, (1, 0)))
            else:
                (key_value, item), (key_tag, item_tag) = rt.unpack(site, *key, 2)
                entries.append(((key_value, key_tag), (item, item_tag)))
        if extent := items.position():
            rt.contents.recount(site, rt.memory.members(table), 0, extent)
    entries += [((name, 0), pair) for name, pair in call.keywords.items()]
    for key, item in entries:
        if isinstance(table, Counter):
            count = rt.get_item(site, table, tag, *key, control)
            item = rt.call(site, operator.add, 0, [count[0], item[0]], [count[1], item[1]], control)
        keyed.put(rt, site, table, tag, key, item, control)
    return None, 0


@instead((dict, "fromkeys"))
def _from_keys(call: Call) -> Tagged:
    if len(call.args) < 2:
        call.run()
    table, item = call.args[0](), call.take(2)
    for key in stream(call.rt, call.site, *call.take(1)).pairs:
        keyed.put(call.rt, call.site, table, 0, key, item, 0)
    return table, 0


@instead((set, "add"))
def _add_element(call: Call) -> Tagged:
    if len(call.args) != 2:
        call.run()
    keyed.put(call.rt, call.site, *call.take(0), call.take(1), (True, 0), call.control)
    return None, 0


@instead((dict, "get setdefault pop"), (set, "discard remove"))
def _look_up(call: Call) -> Tagged:
    rt, site, table = call.rt, call.site, call.args[0]
    if len(call.args) < 2:
        call.run()
    key, size, present = call.take(1), len(table), call.args[1] in table
    at = keyed.address(rt, site, table, key[0])
    index = rt.tape.join(site, call.tags[0], rt.contents.deep(site, *key))
    try:
        value = call.run()
    except KeyError:
        rt.reveal(site, int(rt.tape.held(at)), index)
        raise
    if present:
        tag = keyed.read(rt, site, at, value, index)
    else:
        absent = rt.tape.derive(site, "contains", False, int(rt.tape.held(at)), index)
        tag = rt.tape.derive(site, "select", value, call.take(2, "default")[1], 0, absent)
    if call.name == "remove":  # That it did not raise shows that the key was there.
        key = key[0], rt.tape.derive(site, "contains", True, int(rt.tape.held(at)), index)
    if len(table) != size:
        item = (value, call.take(2, "default")[1]) if len(table) > size else (None, 0)
        keyed.changed(rt, site, table, call.tags[0], key, item, len(table) - size, call.control)
    return value, tag


@instead((dict, "keys values items"))
def _view(call: Call) -> Tagged:
    view = call.run()
    call.rt.memory.link(view, call.args[0])
    return view, call.tags[0]


# Objects


@instead(types.SimpleNamespace)
def _namespace(call: Call) -> Tagged:
    if call.args:
        return opaque(call)
    result = call.run()
    for name, pair in call.keywords.items():
        store_attribute(call.rt, call.site, result, name, *pair)
    return result, 0


@instead(copy.copy, copy.deepcopy)
def _copy(call: Call) -> Tagged:
    plain = (*NUMBERS, *SEQUENCES, tuple, np.ndarray, str)
    if len(call.args) != 1 or not all(
        type(v) in plain for v in call.rt.contents.reachable(call.args)
    ):
        return opaque(call)
    result = call.run()
    _mirror(call, call.args[0], result)
    return result, call.tags[0]


def _mirror(call: Call, original: Any, twin: Any) -> None:
    rt, site = call.rt, call.site
    if twin is original or id(twin) in rt.memory.lists:
        return
    if isinstance(twin, np.ndarray):
        rt.contents.fill(
            site, "copy", twin, rt.contents.parts(site, original)
        ).extent = rt.memory.extent(original)
    else:
        rt.contents.build(site, twin, rt.contents.tags(site, original), rt.memory.extent(original))
        for pair in zip(original, twin, strict=True):
            _mirror(call, *pair)
