"""Seeded random kernels, against plain statements of what the analysis must find."""

import os
from itertools import combinations

import numpy as np
import pytest

import matrixlog as ml

SEEDS = range(int(os.environ.get("RANDOM_KERNELS", "12")))
LANES, GROUPS, CELLS = 4, 2, 8
HEAD = """@group(0) @binding(0) var<storage> a: array<u32>;
@group(0) @binding(1) var<storage, read_write> out: array<u32>; var<workgroup> tile: array<u32, 8>;
@compute @workgroup_size(4) fn main(@builtin(local_invocation_index) t: u32,
    @builtin(workgroup_id) w: vec3u) { let g = 4u * w.x + t; var x = 0u; var y = 1u; var z = 2u;
"""
FIRST_LINE = 5
BARRIERS = {"tile": "workgroupBarrier();", "out": "storageBarrier();"}


@pytest.mark.parametrize("seed", SEEDS)
def test_races_match_the_definition(seed):
    rng, lines, accesses = np.random.default_rng(seed), [], []
    for line in range(FIRST_LINE, FIRST_LINE + 10):
        array, writes = rng.choice(list(BARRIERS)), rng.random() < 0.5
        if rng.random() < 0.3:
            lines.append(BARRIERS[array])
            continue
        mask, shift = (
            int(rng.integers(1, 256) & rng.integers(1, 256)),
            int(rng.choice([0, 0, 1, 4])),
        )
        cell = f"{array}[(g + {shift}u) % {CELLS}u]"
        lines.append(
            f"if ({mask}u >> g) % 2u == 1u {{ {f'{cell} = x' if writes else f'x += {cell}'}; }}"
        )
        epoch = lines.count(BARRIERS[array])
        for g in range(LANES * GROUPS):
            if mask >> g & 1:
                owner = g // LANES if array == "tile" else None
                accesses.append(((array, owner, (g + shift) % CELLS), g, epoch, writes, line))

    expected = set()
    for (cell, g, epoch, writes, line), (other, h, its, also, there) in combinations(accesses, 2):
        ordered = g == h or (g // LANES == h // LANES and epoch != its)
        if cell == other and (writes or also) and not ordered:
            expected |= {(cell[0], line), (cell[0], there)}

    with ml.capture() as run:
        ml.Kernel(HEAD + "\n".join([*lines, "}"]))(a=[0], out=[0] * CELLS, workgroups=GROUPS)
    races = [finding for finding in run.findings if finding.kind == "race"]
    assert {(race.array, line) for race in races for line in race.lines} == expected


def statements(rng, depth, in_loop):
    def value():
        name = rng.choice(list("xyz"))
        index = f"({rng.choice([name, 'k', 't'])} + {rng.integers(16)}u) % 16u"
        return rng.choice([name, f"a[{index}]", f"at({index})", f"a[{rng.integers(16)}]", "1u"])

    def block(looping=in_loop):
        return f"{{ {statements(rng, depth - 1, looping)} }}"

    jumps = ["break", "continue", "return"] if in_loop else ["return"]
    choices = [
        lambda: f"{rng.choice(list('xyz'))} {rng.choice(['=', '+='])} {value()} + {value()};",
        lambda: f"mix_in(&{rng.choice(list('xyz'))}, {value()});",
        lambda: f"out[8u * t + (k + {rng.integers(8)}u) % 8u] = {value()} + x;",
        lambda: f"out[8u * t + {rng.integers(8)}u] += {value()} ^ y;",
        lambda: f"if {value()} % 5u == 0u {{ {rng.choice(jumps)}; }}",
    ]
    if depth:
        choices += [
            lambda: f"if {value()} % 2u == 0u && {value()} > 3u {block()} else {block()}",
            lambda: f"for (var k = 0u; k < 3u; k++) {block(True)}",
        ] * 2
    return " ".join(rng.choice(choices)() for _ in range(3))


HELPERS = """fn at(i: u32) -> u32 { if a[i] % 7u == 0u { return 3u; } return a[15u - i]; }
fn mix_in(p: ptr<function, u32>, v: u32) { if v % 3u > 0u { *p = *p * 3u + v; } }"""


@pytest.mark.parametrize("seed", SEEDS)
def test_an_input_that_changes_a_stored_value_is_among_its_sources(seed):
    rng = np.random.default_rng(seed)
    body = f"let k = 0u; {statements(rng, 2, False)} out[8u * t] += x + y + z; }}"
    kernel, a = ml.Kernel(HEAD + body + HELPERS), rng.integers(0, 100, 16)

    def launch(a):
        with ml.capture() as run:
            kernel(a=a, out=(out := np.zeros(32, np.uint32)), workgroups=1)
        log = run.dispatches[0].log
        stores = log.where(lambda site: site.variable == "out")
        return out, run, sorted(map(tuple, log.records[stores, :3].tolist()))

    out, run, stores = launch(a)
    trace = run.trace()
    for changed in range(16):
        other, _, other_stores = launch(a + (np.arange(16) == changed) * rng.integers(1, 9))
        # A store that did not happen leaves nothing in the log to depend on.
        if other_stores == stores:
            for cell in np.flatnonzero(other != out).tolist():
                assert (changed,) in trace.sources("out", (cell,)).get("a", ()), body
