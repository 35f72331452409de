"""Follows dicts and sets. Each key has an address of its own, even while it is absent."""

from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from typing import TYPE_CHECKING, Any

from matrixlog.tracer.memory import Members, first_sight_op
from matrixlog.tracer.tape import Tagged

if TYPE_CHECKING:
    from matrixlog.tracer.runtime import Runtime

KEYED = (dict, set, frozenset)


def address(rt: "Runtime", site: int, table: Any, key: Any) -> int:
    members = rt.memory.members(table)
    if key in members.addresses:
        return members.addresses[key]
    if key not in table:
        at = rt.memory.member(members, key, site, "empty", None)
        if members.cleared:
            merge = rt.tape.variant(site, "merge")
            rt.tape.holder[at] = rt.tape.node(merge, 0, 0, members.cleared, at, None)
        return at
    value = dict.get(table, key) if isinstance(table, dict) else True
    return rt.memory.member(members, key, site, first_sight_op(table), value)


def read(rt: "Runtime", site: int, at: int, value: Any, index: int) -> int:
    return rt.contents.load(site, value, int(rt.tape.held(at)), index)


def put(
    rt: "Runtime", site: int, table: Any, tag: int, key: Tagged, item: Tagged, control: int
) -> None:
    """`table[key] = item`, or for a set `table.add(key)`."""
    size = len(table)
    if isinstance(table, dict):
        table[key[0]] = item[0]
    else:
        table.add(key[0])
    changed(rt, site, table, tag, key, item, len(table) - size, control)


def changed(
    rt: "Runtime",
    site: int,
    table: Any,
    tag: int,
    key: Tagged,
    item: Tagged,
    growth: int,
    control: int,
) -> None:
    """Record that a key was given `item`, or was removed, and that the table grew by `growth`."""
    tape, members = rt.tape, rt.memory.members(table)
    if key[0] not in members.addresses:
        members.addresses[key[0]] = tape.allocate(1)
    at, key_tag = members.addresses[key[0]], rt.contents.deep(site, *key)
    index = tape.join(site, tag, key_tag)
    tape.holder[at] = tape.node(tape.variant(site, "store"), item[1], index, control, at, item[0])
    if growth:
        members.keys[key[0]] = tape.derive(site, "copy", key[0], key_tag)
        grown(rt, site, members, key[0], growth, control, index)


def grown(rt: "Runtime", site: int, members: Members, key: Any, growth: int, *causes: int) -> None:
    """Record that a key has come, gone, or with no `growth` moved to the end of the order."""
    if growth < 0:
        members.ranks.pop(key, None)
    else:
        members.ranks[key] = members.extent
    rt.contents.recount(site, members, growth, *causes)


def clear(rt: "Runtime", site: int, table: Any, control: int) -> None:
    """`table.clear()`. It reads nothing, and what is put in afterwards gets new addresses."""
    tape, members = rt.tape, rt.memory.members(table)
    for at in [members.addresses[key] for key in table if key in members.addresses]:
        tape.holder[at] = tape.node(tape.variant(site, "store"), 0, 0, control, at, None)
    for record in (table, members.addresses, members.keys, members.ranks):
        record.clear()
    members.extent = members.cleared = tape.derive(site, "select", 0, 0, 0, control)


def presence(rt: "Runtime", site: int, table: Any, key: Any, index: int) -> int:
    """The tag of `key in table`, where `index` is the tag of the key and the table."""
    node = int(rt.tape.held(address(rt, site, table, key)))
    return rt.tape.derive(site, "contains", key in table, node, index)


def entries(
    rt: "Runtime", site: int, source: Any, tag: int
) -> tuple[Iterator[Tagged], Callable[[], int] | None] | None:
    """The tagged items of a dict, a set or a dict's view, and their `Items.rank`; or else None."""
    link = rt.memory.links.get(id(source))
    table = link.to if link and isinstance(source, KeysView | ValuesView | ItemsView) else source
    if not isinstance(table, KEYED):
        return None
    contents, members = rt.contents, rt.memory.members(table)

    rank = 0

    def each() -> Iterator[Tagged]:
        nonlocal rank
        for key in table:
            rank = members.ranks.get(key, 0)
            key_tag = contents.load(site, key, members.keys.get(key, 0), tag)
            if not isinstance(source, ValuesView | ItemsView):
                yield key, key_tag
                continue
            item = dict.get(table, key)  # type: ignore[arg-type]
            item_tag = read(rt, site, address(rt, site, table, key), item, tag)
            if isinstance(source, ValuesView):
                yield item, item_tag
            else:
                yield rt.built(site, (key, item), [key_tag, item_tag]), 0

    return each(), (lambda: rank) if isinstance(table, dict) else None
