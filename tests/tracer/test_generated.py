"""Generated programs against two oracles that share no code with the tracer or the analysis."""

import copy
import itertools
import linecache

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import matrixlog as ml

N = 5
SETTINGS = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
_numbers = itertools.count()


def compiled(source):
    name = f"<generated {next(_numbers)}>"
    linecache.cache[name] = (0, None, source.splitlines(keepends=True), name)
    scope = {"np": np, "N": N}
    exec(compile(source, name, "exec"), scope)
    return scope["f"]


def arguments(seed):
    """Integers, so that reordering rounds nothing."""
    rng = np.random.default_rng(seed)
    made = {name: rng.integers(-9, 10, N) for name in "abc"}
    return made | {"k": rng.integers(0, N, N), "w": rng.integers(-9, 10, 4 * N)}


def indent(lines):
    return [f"    {line}" for line in lines]


FIXED = st.sampled_from(["i", "i", "i", "0", "(i + 1) % N", "i - 1", "N - 1 - i", "i // 2"])
ARRAY, SCALAR = st.sampled_from("abc"), st.sampled_from("st")


def form(template, *parts):
    return st.builds(template.format, *parts)


def expressions(index):
    leaves = st.one_of(
        form("{}[{}]", ARRAY, index),
        form("{}[{}]", ARRAY, index),
        SCALAR,
        st.sampled_from(["i", "2", "-3"]),
        form(
            "{}[{}].{}()",
            ARRAY,
            st.sampled_from([":2", "i:", "::2"]),
            st.sampled_from(["sum", "max"]),
        ),
        form("sum(x for x in {}[:i] if x > 0)", ARRAY),
    )
    return st.recursive(
        leaves,
        lambda inner: st.one_of(
            form("({} {} {})", inner, st.sampled_from("+-^"), inner),
            form("{}({}, {})", st.sampled_from(["min", "max", "helper"]), inner, inner),
            form("({} if {} > 0 else {})", inner, inner, inner),
            form("abs({})", inner),
        ),
        max_leaves=3,
    )


def conditions(value):
    single = form("{} {} {}", value, st.sampled_from(["<", ">", "!="]), value)
    return single | form("{} {} {}", single, st.sampled_from(["and", "or", "and not"]), single)


def assignments(target, value):
    return form("{} {} {}", target, st.sampled_from(["=", "=", "+=", "-="]), value).map(
        lambda x: [x]
    )


def blocks(statement, most):
    return st.lists(statement, min_size=1, max_size=most).map(lambda x: sum(x, []))  # noqa: RUF017


def branches(condition, block):
    return st.builds(
        lambda test, body, other: [
            f"if {test}:",
            *indent(body),
            *(other and ["else:", *indent(other)]),
        ],
        condition,
        block,
        st.just([]) | block,
    )


HEAD = [
    "def helper(x, y):",
    "    if x > y:",
    "        return x - y",
    "    return y",
    "def f(a, b, c, k, w, order=None):",
    "    s, t = 1, a[0]",
]

# A trace knows where a write went, not where else it might have gone. So in these programs the
# data chooses what is read and whether something is written, but never which cell is written.
VALUE = expressions(FIXED | st.sampled_from(["k[i]", "abs(s) % N"]))
CELL_WRITE = assignments(form("{}[{}]", ARRAY, FIXED), VALUE) | st.one_of(
    form("{}[1:] += {}[:-1]", ARRAY, ARRAY),
    form("{0}[{1} > 0] = {2}", ARRAY, ARRAY, SCALAR),
    form("{0}[:] = np.where({1} > t, {0}, np.cumsum({1}) % 7)", ARRAY, ARRAY),
).map(lambda line: [line])
SCALAR_WRITE = assignments(SCALAR, VALUE)
INNER_LOOP = st.builds(
    lambda head, test, jump, body: [head, *indent([f"if {test}:", f"    {jump}", *body])],
    st.sampled_from(["for j in range(2):", "for j in range(k[i]):", "for j in a[:2]:"]),
    conditions(VALUE),
    st.sampled_from(["break", "continue", "t += j"]),
    SCALAR_WRITE,
)
PLAIN_WRITE = assignments(form("{}[{}]", ARRAY, FIXED), VALUE) | SCALAR_WRITE
STATEMENT = st.one_of(
    CELL_WRITE,
    SCALAR_WRITE,
    INNER_LOOP,
    branches(conditions(VALUE), blocks(PLAIN_WRITE | branches(conditions(VALUE), PLAIN_WRITE), 2)),
    conditions(VALUE).map(lambda test: [f"if {test}:", "    continue"]),
)


def has_write_after_continue(body):
    """A skipped statement that is more than an assignment does not show which cells it writes."""
    after = list(itertools.dropwhile(lambda line: line != "    continue", body))
    return any("> 0] =" in line for line in after)


@settings(SETTINGS, max_examples=100)
@given(blocks(STATEMENT, 4), st.integers(0, 99))
def test_changing_a_cell_changes_only_outputs_that_list_it(body, seed):
    assume(not has_write_after_continue(body))
    lines = [*HEAD, *indent(["for i in range(N):", *indent(body), "return s + t"])]
    function, given_ = compiled("\n".join(lines) + "\n"), arguments(seed)

    def outputs(arrays):
        arrays = copy.deepcopy(arrays)
        return {"return": np.array(function(**arrays)), **{name: arrays[name] for name in "abc"}}

    base, own = outputs(given_), copy.deepcopy(given_)
    trace = ml.trace(function, **own)
    assert trace.result == base["return"]
    assert all(np.array_equal(own[name], base[name]) for name in "abc")
    sources = {
        (out, at): trace.sources(out, at) for out in base for at in np.ndindex(base[out].shape)
    }
    for name, cell in itertools.product("abck", range(N)):
        listing = {key for key, found in sources.items() if (cell,) in found.get(name, ())}
        reached = {
            (out, at) for out, cells in trace.graph.reach(name, cell).items() for at in cells
        }
        assert reached == {key for key in listing if key[0] in trace.graph.outputs()}
        for value in (0, N - 1) if name == "k" else (-20, 0, 20):
            trial = copy.deepcopy(given_)
            trial[name][cell] = value
            now = outputs(trial)
            changed = {key for key in sources if now[key[0]][key[1]] != base[key[0]][key[1]]}
            assert changed <= listing


ANY_INDEX = FIXED | st.sampled_from(["i", "i", "k[i]"])
ANY_VALUE = expressions(ANY_INDEX) | st.sampled_from(["n", "w[n]"])
ANY_WRITE = assignments(
    st.one_of(
        form("{}[{}]", ARRAY, ANY_INDEX), SCALAR, st.sampled_from(["w[n]", "w[n + 1]", "w[i]"])
    ),
    ANY_VALUE,
)


@pytest.mark.sweep
@settings(SETTINGS, max_examples=100)
@given(
    blocks(ANY_WRITE | branches(conditions(ANY_VALUE), ANY_WRITE), 3),
    st.sampled_from(["0", "s", "t"]),
    st.integers(1, 3),
    st.integers(0, 99),
)
def test_shuffling_a_parallel_loop_changes_nothing(body, result, step, seed):
    def program(*loop):
        return compiled("\n".join([*HEAD, *indent(["n = 0", *loop, f"return {result}"])]) + "\n")

    function = program("for i in range(N):", *indent([*body, f"n += {step}"]))
    shuffled = program("for i in order:", *indent([f"n = {step} * i", *body]))
    expected = arguments(seed)
    trace = ml.trace(function, **expected)
    verdict = next(loop for loop in ml.explain(trace).loops if loop.line == len(HEAD) + 2).verdict
    assume(verdict == "parallel")
    rng = np.random.default_rng(seed)
    for order in (range(N)[::-1], *(rng.permutation(N).tolist() for _ in range(12))):
        arrays = arguments(seed)
        assert shuffled(**arrays, order=order) == trace.result
        assert all(np.array_equal(arrays[name], expected[name]) for name in arrays)
