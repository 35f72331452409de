"""Each kernel is the body of an entry point of 16 invocations; its first line is line 1."""

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.gpu.logging.unfriendly import SCHEDULES, Stalled, unfriendly

ENTRY = (
    "@compute @workgroup_size(16) fn main(@builtin(local_invocation_index) t: u32, "
    "@builtin(workgroup_id) group: vec3u) { let w = group.x; let g = 16u * w + t; "
)
DECLARATIONS = """
@group(0) @binding(0) var<storage> a: array<u32>;
@group(0) @binding(1) var<storage, read_write> out: array<u32>;
@group(0) @binding(2) var<storage, read_write> cells: array<atomic<u32>>;
@group(0) @binding(3) var<storage, read_write> count: atomic<u32>;
var<workgroup> total: atomic<u32>;
var<workgroup> one: u32;
fn load(i: u32) -> u32 { return atomicLoad(&cells[i]); }
fn plus(bits: u32, x: u32) -> u32 { return bitcast<u32>(bitcast<f32>(bits) + f32(x)); }
"""
ZERO_TOTAL = "if t == 0u { atomicStore(&total, 0u); } workgroupBarrier();"
EXCHANGE = """var seen = load(g % 3u); loop {
    let r = atomicCompareExchangeWeak(&cells[g % 3u], seen, plus(seen, a[g]));
    if DONE { break; } seen = r.old_value; }"""


def run(body):
    values = {
        "a": np.arange(64, dtype=np.uint32) * 37 % 64,
        "out": np.zeros(64, np.uint32),
        "cells": np.zeros(64, np.uint32),
        "count": np.zeros(1, np.uint32),
    }
    ml.Kernel(f"{ENTRY}{body}\n}}{DECLARATIONS}")(**values, workgroups=4)
    return values


def findings(body):
    with ml.capture() as captured:
        run(body)
    return captured.findings


CLEAN = {
    "compare and exchange": EXCHANGE.replace("DONE", "r.exchanged") + "out[g] = plus(0u, a[g]);",
    "exchange, then look": """while load(0u) < a[g] { let old = load(0u);
        atomicCompareExchangeWeak(&cells[0], old, max(old, a[g])); }""",
    "test, then max": "if a[g] > load(0u) { atomicMax(&cells[0], a[g]); }",
    "max of the old value": "atomicMax(&cells[0], max(load(0u), a[g]));",
    "append": "if a[g] > 9u { out[atomicAdd(&count, 1u)] = g; }",
    "a work queue": """while atomicLoad(&count) < 64u {
        let job = atomicAdd(&count, 1u); if job >= 64u { break; } out[job] = a[job]; }""",
    "a queue by exchange": """loop { let head = atomicLoad(&count); if head >= 9u { break; }
        if atomicCompareExchangeWeak(&count, head, head + 1u).exchanged { out[head] = g; } }""",
    "a flag": "if load(0u) == 0u { if a[g] % 9u == 4u { atomicStore(&cells[0], 1u); } }",
    "a flag that is raised first": """if a[g] == 7u { atomicOr(&cells[0], 1u); }
        if load(0u) != 0u { return; } out[g] = 1u;""",
    "a flag for the workgroup": """if t == 0u { one = load(0u); }
        if workgroupUniformLoad(&one) != 0u { return; }
        out[g] = a[g]; if a[g] > 60u { atomicStore(&cells[0], 1u); }""",
    "branch and bound": "if a[g] <= load(0u) { return; } out[g] = 1u; atomicMax(&cells[0], a[g]);",
    "relaxation": "atomicMax(&cells[(g + 1u) % 64u], load(g) + 1u);",
    "look-back": """if t > 0u { return; } var sum = 0u;
        for (var tries = 0; w > 0u && tries < 99; tries++) {
            sum = load(w - 1u); if sum > 0u { break; } }
        atomicStore(&cells[w], sum + a[g] + 1u); out[w] = sum;""",
    "look-back that helps": """if t > 0u { return; } atomicStore(&cells[w], a[g] + 1u);
        var seen = 0u; for (var k = 0; k < 9 && seen == 0u; k++) { seen = load((w + 1u) % 4u); }
        out[w] = max(seen, atomicMax(&cells[(w + 1u) % 4u], a[(g + 16u) % 64u] + 1u));""",
    "a cache": """var value = load(g % 4u);
        if value == 0u { value = a[g % 4u] + 1u; atomicStore(&cells[g % 4u], a[g % 4u] + 1u); }
        out[g] = value;""",
    "the last one finishes": """atomicAdd(&cells[0], a[g]); storageBarrier();
        if t == 0u && atomicAdd(&count, 1u) == 3u { out[0] = load(0u); }""",
    "the last one resets": """atomicAdd(&cells[0], a[g]); storageBarrier();
        if t == 0u && atomicAdd(&count, 1u) == 3u {
            out[0] = load(0u); atomicStore(&cells[0], 0u); atomicStore(&count, 0u); }""",
    "exchange until it shows": """var old = 0u;
        while old < a[g] { old = atomicCompareExchangeWeak(&count, old, a[g]).old_value; }""",
    "insert until it shows": """var slot = g % 5u; loop {
        let held = atomicCompareExchangeWeak(&cells[slot], 0u, g % 9u + 1u).old_value;
        if held == g % 9u + 1u { break; } if held != 0u { slot++; } }""",
    "an exchange that only reads": """
        if atomicCompareExchangeWeak(&count, 0u, 0u).old_value == 0u { out[g] = 1u; }""",
    "a fixed offer": """var old = load(0u); let offer = max(old, a[g]); while old < offer {
        let r = atomicCompareExchangeWeak(&cells[0], old, offer);
        if r.exchanged { break; } old = r.old_value; }""",
    "a list by exchange": """var head = load(0u); loop { atomicStore(&cells[1u + g % 63u], 1u);
        let r = atomicCompareExchangeWeak(&cells[0], head, g);
        if r.exchanged { out[g] = head; break; } head = r.old_value; }""",
    "after a barrier": f"""{ZERO_TOTAL} atomicAdd(&total, 1u); workgroupBarrier();
        out[g] = atomicLoad(&total);""",
    "its own cell": "atomicStore(&cells[g], load(g) + a[g]); out[g] = load(g);",
    "adding nothing": "atomicAdd(&cells[0], a[g] / 64u); out[g] = load(0u);",
    "a claim by exchange": "if atomicExchange(&cells[g % 5u], 1u) == 0u { atomicAdd(&count, 1u); }",
}  # fmt: skip


@pytest.mark.parametrize("name", CLEAN)
def test_a_sound_use_of_atomics(name):
    assert findings(CLEAN[name]) == []


FAULTY = {
    "a float sum": (
        "let seen = atomicLoad(&cells[g % 3u]);\natomicStore(&cells[g % 3u], plus(seen, a[g]));",
        *("cells", (1, 2), "load at line 1, so a change between the two is lost"),
    ),
    "one for each workgroup": (
        "if t == 0u { atomicStore(&count, atomicLoad(&count) + 1u); }",
        *("count", (1,), "is lost"),
    ),
    "by exchange": ("atomicExchange(&count, atomicLoad(&count) + 1u);", "count", (1,), "is lost"),
    "the last writer": ("atomicStore(&cells[t], w);", "cells", (1,), "They store 0 and 1"),
    "a visit": (
        "if atomicLoad(&cells[t]) == 0u {\natomicStore(&cells[t], 1u); atomicAdd(&count, 1u); }",
        *("cells", (1, 2), "Both can pass the test at line 1"),
    ),
    "a total too soon": (
        "atomicAdd(&count, 1u); storageBarrier();\nif g == 63u { out[0] = atomicLoad(&count); }",
        *("count", (1, 2), "later dispatch"),
    ),
    "a total that is tested": (
        "atomicMax(&count, a[g]);\nlet peak = atomicLoad(&count); "
        "if peak > 0u { out[g] = a[g] / peak; }",
        *("count", (1, 2), "depends on who comes first"),
    ),
    "a place from a load": (
        "let i = atomicLoad(&count);\natomicAdd(&count, 1u); atomicMax(&cells[i], g);",
        *("count", (1, 2), "depends on who comes first"),
    ),
    "a decision too soon": (
        "atomicMax(&count, a[g]);\nif atomicLoad(&count) == a[g] { out[g] = 1u; }",
        *("count", (1, 2), "depends on who comes first"),
    ),
    "a decision that happens to be right": (
        "if w > 0u || t > 3u { return; } atomicMax(&count, t);\n"
        "if atomicLoad(&count) == t { out[t] = 1u; }",
        *("count", (1, 2), "depends on who comes first"),
    ),
    "through workgroup memory": (
        "atomicAdd(&count, 1u); storageBarrier();\nif t == 0u { one = atomicLoad(&count); }\n"
        "let n = workgroupUniformLoad(&one); if t == 1u { out[w] = n; }",
        *("count", (1, 2), "later dispatch"),
    ),
    "a missing barrier": (
        f"{ZERO_TOTAL} atomicAdd(&total, 1u);\n"
        "if t == 0u { atomicAdd(&count, atomicLoad(&total)); }",
        *("total", (1, 2), "Put workgroupBarrier() after line 1, before line 2"),
    ),
    "a neighbour's store": (
        "atomicStore(&cells[g], a[g]);\nout[g] = atomicLoad(&cells[g ^ 1u]);",
        *("cells", (1, 2), "Put storageBarrier()"),
    ),
    "one try": (
        "let old = atomicLoad(&count);\natomicCompareExchangeWeak(&count, old, old + 1u);",
        *("count", (1, 2), "is lost"),
    ),
    "a verdict too soon": (
        "if a[g] > 9u { atomicOr(&count, 1u); } storageBarrier();\n"
        "if g == 0u && atomicLoad(&count) == 0u { out[0] = 1u; } else if g == 0u { out[0] = 2u; }",
        *("count", (1, 2), "later dispatch"),
    ),
    "a vote without a barrier": (
        f"{ZERO_TOTAL} if a[g] > 9u {{ atomicOr(&total, 1u); }}\n"
        "out[g] = select(0u, 1u, atomicLoad(&total) > 0u);",
        *("total", (1, 2), "Put workgroupBarrier()"),
    ),
    "a maximum of all workgroups": (
        "atomicMax(&count, a[g]);\nout[g] = a[g] / (1u + atomicLoad(&count));",
        *("count", (1, 2), "No barrier reaches another workgroup"),
    ),
    "a reset by an early ticket": (
        "if atomicAdd(&count, 1u) == 3u {\natomicStore(&count, 0u); }",
        *("count", (1, 2), "can wipe out the update"),
    ),
    "a reset that happens to come last": (
        "if w > 0u { return; } if t < 4u { if atomicAdd(&count, 1u) == 2u {\n"
        "atomicStore(&count, 0u); } }",
        *("count", (1, 2), "with nothing to order them"),
    ),
    "a loop that tests the old value": (
        EXCHANGE.replace("DONE", "r.old_value == seen"), "cells", (2,), "may fail spuriously",
    ),
    "a claim that tests the old value": (
        "if atomicCompareExchangeWeak(&cells[g], 0u, 1u).old_value == 0u { out[g] = 1u; }",
        *("cells", (1,), "Test `exchanged`"),
    ),
    "a stale offer": (
        "var old = atomicLoad(&count); let offer = old + 1u;\n"
        "loop { let r = atomicCompareExchangeWeak(&count, old, offer); "
        "if r.exchanged { break; } old = r.old_value; }",
        *("count", (1, 2), "from the very value that is expected"),
    ),
    "an offer from another load": (
        "loop { let offer = atomicLoad(&count) + 1u;\n"
        "if atomicCompareExchangeWeak(&count, atomicLoad(&count), offer).exchanged { break; } }",
        *("count", (1, 2), "from the very value that is expected"),
    ),
    "a verdict into the next cell": (
        "atomicMax(&cells[0], a[g]);\n"
        "if atomicLoad(&cells[0]) == a[g] { atomicMin(&cells[1], g); }",
        *("cells", (1, 2), "depends on who comes first"),
    ),
    "a late reset": (
        "if g == 0u { atomicStore(&count, a[1]); }\n"
        "loop { let old = atomicLoad(&count); "
        "if atomicCompareExchangeWeak(&count, old, old + 1u).exchanged { break; } }",
        *("count", (1, 2), "with nothing to order them"),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTY)
def test_a_race_between_atomics(name):
    body, array, lines, words = FAULTY[name]
    (finding,) = findings(body)
    assert (finding.kind, finding.severity) == ("race", "error")
    assert (finding.array, finding.lines) == (array, lines)
    assert words in finding.message


def under_each_schedule(body, name):
    results = []
    for schedule in SCHEDULES:
        with unfriendly(schedule):
            results.append(run(body)[name].tolist())
    return results


def test_the_schedules_hand_out_tickets_in_other_orders():
    body = "out[atomicAdd(&count, 1u)] = g;"
    backwards, shuffled, forwards = results = under_each_schedule(body, "out")
    assert all(sorted(each) == list(range(64)) for each in results)
    assert [g // 16 for g in backwards[::16]] == [3, 2, 1, 0]
    assert [g // 16 for g in forwards[::16]] == [0, 1, 2, 3]
    assert shuffled not in (backwards, forwards)
    if ml.device().software:
        assert backwards == forwards[::-1] == list(range(64))[::-1]
        assert results == under_each_schedule(body, "out")


def test_only_a_proper_loop_survives_spurious_failures():
    proper, hopeful = (
        EXCHANGE.replace("DONE", test) for test in ("r.exchanged", "r.old_value == seen")
    )
    expected = run(proper)["cells"].tolist()
    assert under_each_schedule(proper, "cells") == [expected] * 3
    assert [each == expected for each in under_each_schedule(hopeful, "cells")] == [
        True,
        True,
        False,
    ]
    with ml.capture() as captured:
        run(hopeful)
    assert SCHEDULES[2].lines(captured.dispatches[0]) == (2,)


@pytest.mark.parametrize(("second", "lines"), [("atomicSub", ()), ("atomicMax", (1, 2))])
def test_only_updates_that_do_not_commute_need_other_orders(second, lines):
    with ml.capture() as captured:
        run(f"atomicAdd(&count, 2u);\n{second}(&count, a[g]);")
    assert SCHEDULES[0].lines(captured.dispatches[0]) == lines


def test_waiting_for_a_workgroup_stalls_unless_tickets_order_them():
    chain = """if t > 0u { return; } let i = PLACE; var sum = 0u;
        while i > 0u && sum == 0u { sum = load(i - 1u); } atomicStore(&cells[i], sum + 1u);"""
    for cells in under_each_schedule(chain.replace("PLACE", "atomicAdd(&count, 1u)"), "cells"):
        assert cells[:4] == [1, 2, 3, 4]
    with pytest.raises(Stalled) as stalled, unfriendly(SCHEDULES[0]):
        run(chain.replace("PLACE", "w"))
    assert (stalled.value.finding.kind, stalled.value.finding.lines) == ("portability", (2,))


def test_the_members_of_a_struct_are_told_apart():
    kernel = ml.Kernel(
        f"""{ENTRY} atomicSub(&state.waiting[t], 1u);
        if atomicLoad(&state.waiting[t]) == 0u {{ atomicAdd(&state.ready, 1u); }} }}
        struct State {{ ready: atomic<u32>, waiting: array<atomic<u32>, 16> }}
        @group(0) @binding(0) var<storage, read_write> state: State;"""
    )
    with ml.capture() as captured:
        kernel(state=np.full(17, 4, np.uint32), workgroups=4)
    assert [(each.kind, each.lines) for each in captured.findings] == [("race", (1, 2))]
