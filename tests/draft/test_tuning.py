"""Each tuning pass: that it is made where its condition holds, and keeps the promise everywhere."""

import copy
import re

import numpy as np
import pytest

from matrixlog.draft.compose import compose
from matrixlog.draft.errors import Declined
from matrixlog.draft.plan.planner import placed, proved
from matrixlog.draft.summary import outcomes
from matrixlog.draft.tune import passes
from matrixlog.program import describe
from matrixlog.program.lower import lower

pytestmark = pytest.mark.filterwarnings("error:The tuning pass")

SIZES = [(6, 7, 3), (1, 1, 2), (2, 3, 1), (0, 4, 2), (3, 0, 1), (5, 4, 0), (35, 9, 4)]


def arguments(height, width, steps):
    rng = np.random.default_rng(height)
    a, b = (rng.integers(-4, 5, (height, width)).astype(float) for _ in "ab")
    return a, b, steps


@pytest.fixture
def tuned(define, drafted, outcome):
    """Drafts the body of `f(a, b, n)`, holds it to the promise, and gives its source."""

    def run(body, allowed=("right",)):
        function = define("def f(a, b, n):" + body.replace("\n    ", "\n"))
        fast = drafted(function, *arguments(*SIZES[0]))
        found = [outcome(function, fast, lambda size=size: arguments(*size)) for size in SIZES]
        assert found[0] == "right" and set(found) <= {"right", *allowed}
        return fast.source

    return run


def kernels(source):
    return source.count("@compute")


def arrays_made(source):
    return len(re.findall(r"call\.(?:empty|zeros|full|copy)\((?!\(grid)", source))


def each_step(source):
    """The host code inside the step loop."""
    return re.search(r"\n    (?:for|while) .*:\n((?:        .*\n)+)", source)[1]


def waits(code):
    return len(re.findall(r"call\.(?:read|cell)\(", code))


def test_temporaries_never_reach_memory(tuned):
    source = tuned("""
        total = a + b
        large = total > 1
        return np.where(large, total * a, b)""")
    assert (kernels(source), arrays_made(source)) == (1, 1)
    assert "let large = " in source and "Lines 3, 4 and 5, fused" in source


def test_a_temporary_is_computed_again_where_its_neighbours_are_read(tuned):
    source = tuned("""
        flux = a[1:] * b[:-1]
        return flux[1:, :] - flux[:-1, :]""")
    assert (kernels(source), arrays_made(source)) == (1, 1)


@pytest.mark.sweep
def test_a_temporary_is_kept_if_what_it_came_from_changes(tuned):
    source = tuned("""
        flux = a[1:] * 2
        a[1:-1] = flux[1:] - flux[:-1]""")
    assert kernels(source) == 2


def test_softmax_is_one_kernel(tuned):
    source = tuned(
        """
        e = np.exp(a - a.max(axis=1, keepdims=True))
        return e / e.sum(axis=1, keepdims=True)""",
        allowed=["ValueError", "IndexError"],
    )
    assert kernels(source) == 1


def test_a_map_and_several_folds_share_a_pass(tuned):
    source = tuned("""
        d = a - b
        return d.sum(), (d * d).sum(), np.count_nonzero(d > 0)""")
    assert (kernels(source), arrays_made(source)) == (1, 0)


@pytest.mark.sweep
def test_a_staggered_grid_is_one_kernel(tuned):
    source = tuned("""
        return a[1:, :] - a[:-1, :], a[:, 1:] - a[:, :-1]""")
    assert kernels(source) == 1


def test_an_index_that_wraps_is_not_taken_for_its_own_cell(tuned):
    tuned("""
        out = np.zeros(len(a) + 1)
        seen = np.zeros(len(a) + 1)
        for i in range(-1, len(a)):
            out[i + 1] = i
        for i in range(-1, len(a)):
            seen[i + 1] = out[i]
        return seen""")


def test_an_error_in_a_result_that_nothing_uses_is_still_raised(define, drafted, outcome):
    function = define("""
        def f(a, index):
            picked = np.zeros(len(index))
            for i in range(len(index)):
                picked[i] = a[index[i]]
            return a * 2""")
    fast = drafted(function, np.ones(5), np.arange(4))
    assert outcome(function, fast, lambda: (np.ones(5), np.array([1, 7]))) == "IndexError"


@pytest.mark.sweep
def test_two_names_of_one_array_may_be_read_together(tuned):
    tuned("""
        b[:] = b + 1
        if n > 1:
            b = a
        return a[::-1] + b""")


def test_zeros_and_sums_are_one_store(tuned):
    source = tuned("""
        total = np.zeros((len(a), 2))
        for i in range(len(a)):
            for j in range(a.shape[1]):
                if a[i, j] > 0:
                    total[i, 0] += b[i, j]
                    total[i, 1] += 1
        return total""")
    assert "call.zeros" not in source and "+= total[" not in source
    assert not re.search(r"\n[^/\n]*total\[[^\n]*\] \+=", source)


@pytest.mark.sweep
def test_a_margin_is_filled_by_the_kernel(tuned):
    source = tuned("""
        out = np.full(a.shape, 7.0)
        out[1:-1, 1:-1] = a[2:, 1:-1] - a[1:-1, :-2]
        return out""")
    assert kernels(source) == 1 and "call.full" not in source


def test_a_cell_is_not_touched_if_its_loop_is_empty(define, drafted, outcome):
    function = define("""
        def f(a, out):
            for i in range(len(a)):
                for j in range(a.shape[1]):
                    out[i] += a[i, j]""")
    fast = drafted(function, np.ones((5, 6)), np.ones(5))
    assert outcome(function, fast, lambda: (np.ones((9, 0)), np.ones(2))) == "right"
    assert outcome(function, fast, lambda: (np.ones((9, 1)), np.ones(2))) == "IndexError"


def test_a_step_in_place_swaps_buffers(tuned):
    source = tuned("""
        for _ in range(n):
            a[1:-1, 1:-1] = a[2:, 1:-1] - a[1:-1, :-2]
        return a""")
    step = each_step(source)
    assert (step.count("call.launch"), arrays_made(step)) == (1, 0)


def test_new_arrays_of_each_step_take_turns_and_spare_the_arguments(tuned):
    source = tuned("""
        for _ in range(n):
            both = a * b % 3
            a = np.roll(a, 1, axis=0) - both
            b = np.roll(b, 1, axis=1) + both
        return a, b""")
    step = each_step(source)
    assert (step.count("call.launch"), arrays_made(step)) == (1, 0)


@pytest.mark.sweep
def test_a_name_that_each_step_gives_twice_needs_one_new_array(tuned):
    source = tuned("""
        for _ in range(n):
            a = np.roll(a, 1, axis=0) + b
            a = a % 5
            a = a - b
        return a""")
    step = each_step(source)
    assert (step.count("call.launch"), arrays_made(step)) == (1, 0)


def test_an_array_that_a_later_step_reads_is_not_reused(tuned):
    tuned("""
        for _ in range(n):
            new = np.roll(a, 1, axis=0) - b
            b = a
            a = new
        return a, b""")


def test_steps_that_keep_to_their_cells_are_one_dispatch(tuned):
    source = tuned("""
        best = np.zeros(a.shape)
        for t in range(n):
            score = (a + t) % 3
            better = score > best
            best[better] = b[better]
        return best""")
    assert kernels(source) == 1 and "    for _" not in source and "    for t in" not in source


def test_a_window_is_written_out_and_its_table_becomes_numbers(define, drafted, outcome):
    function = define(
        """
        def f(image):
            out = np.zeros(image.shape, np.int32)
            for y in range(1, image.shape[0] - 1):
                for x in range(1, image.shape[1] - 1):
                    for dy in (-1, 0, 1):
                        for dx in (-1, 0, 1):
                            if dy == 0 and dx == 0:
                                continue
                            out[y, x] += WEIGHTS[dy + 1, dx + 1] * image[y + dy, x + dx]
            return out""",
        WEIGHTS=np.array([[1, 0, -3], [2, 9, 0], [0, 5, 1]], np.int32),
    )

    def make():
        return (np.random.default_rng(0).integers(-99, 99, (7, 9), dtype=np.int32),)

    fast = drafted(function, *make())
    assert outcome(function, fast, make) == "right"
    assert not re.search(r"for \(var d[xy]|WEIGHTS_CELLS", fast.source)


def test_a_small_array_becomes_variables(tuned):
    source = tuned("""
        out = np.zeros(len(a))
        for i in range(len(a)):
            moments = np.zeros(3)
            for j in range(a.shape[1]):
                for k in range(3):
                    moments[k] += a[i, j] * k + b[i, j]
            out[i] = moments[0] * moments[2] - moments[1]
        return out""")
    assert "moments_2" in source and "array<f32, 3>" not in source


def test_no_step_waits_for_a_fold_that_only_feeds_kernels(tuned):
    source = tuned(
        """
        history, drift = [], 0.0
        for t in range(n):
            top = np.abs(a).max()
            a = np.roll(a, 1, axis=0) / (top + 1) + b
            drift += a.sum()
            history.append(int(np.count_nonzero(b > t)))
        return a, history, drift""",
        allowed=["ValueError", "IndexError"],
    )
    assert waits(each_step(source)) == 0


def test_a_best_value_that_only_its_index_outlives_is_still_a_fold(tuned):
    tuned(
        """
        out = a * 2
        best, at = out[0, 0], 0
        for i in range(len(a)):
            for j in range(a.shape[1]):
                b[i, j] = best
        for i in range(len(a)):
            for j in range(a.shape[1]):
                if out[i, j] > best:
                    best, at = out[i, j], i * 100 + j
        return at""",
        allowed=["IndexError"],
    )


def test_a_convergence_test_reads_one_word(tuned):
    source = tuned("""
        change, steps = 9.0, 0
        while change > 0.25 and steps < n:
            new = (np.roll(a, 1, axis=1) + b) / 2
            change = np.abs(new - a).sum()
            a = new
            steps += 1
        return a, steps""")
    step = each_step(source)
    assert waits(step) == step.count("call.cell") == 1


def test_a_cell_that_the_host_read_for_a_kernel_is_still_checked(tuned):
    source = tuned(
        """
        for t in range(n):
            a = np.roll(a, 1, axis=0) + 1
            b -= a[t, -1]
        """,
        allowed=["IndexError"],
    )
    assert waits(source) == 0


def test_the_summary_says_where_a_fused_loop_went(define):
    function = define("def f(a, b, n):\n    c = a + b\n    return c * c")
    found = outcomes(compose(describe(function, arguments(6, 7, 1))))
    assert [each.plan for each in found] == ["invocations", "fused"]
    assert found[0].kernel == found[1].kernel


def test_a_pass_whose_result_is_not_proved_is_left_out(define):
    function = define("def f(a, b, n):\n    c = a + b\n    d = c * c\n    return d, c[::-1] - d")
    state = placed(lower(describe(function, arguments(6, 7, 1)), set()))

    def finish(tuned_state):
        plan = proved(tuned_state)
        if any(each.fused for each in plan.kernels):
            raise Declined("this prover follows no fusion")
        return plan

    assert len(passes.tuned(state, finish).kernels) == 3
    assert len(passes.tuned(state, proved).kernels) < 3


@pytest.mark.sweep
def test_the_summary_says_which_loops_were_written_out_or_left_out(define):
    function = define("""
        def f(a, b, n):
            idle = a[1::2] * 3
            for i in range(len(a)):
                for k in range(2):
                    a[i, 0] += b[i, k]""")
    found = [str(each) for each in outcomes(compose(describe(function, arguments(6, 7, 1))))]
    assert found[0].startswith("left out") and found[2].startswith("written out")


def test_edges_are_written_by_the_kernel_of_the_inside(tuned):
    source = tuned(
        """
        for t in range(n):
            a[0, :] = t
            a[1:-1, 1:-1] += b[2:, 1:-1] - b[:-2, 1:-1]
            a[1:, -1] = b[1:, 0]
            a[1, len(a) // 4] += 1
            b = a[::-1] % 5
        return b""",
        allowed=["IndexError"],
    )
    assert each_step(source).count("call.launch") == 2


def test_a_cell_that_an_inner_loop_stores_under_a_test_is_a_variable(define, drafted, outcome):
    function = define("""
        def f(a, last):
            for i in range(len(a)):
                for j in range(a.shape[1]):
                    if a[i, j] > 0:
                        last[i] = j""")
    fast = drafted(function, np.eye(5), np.zeros(5, np.int64))
    assert "last_cell = " in fast.source
    for width, length in ((3, 6), (0, 2)):
        given = np.eye(6, width), np.full(length, 9)
        assert outcome(function, fast, lambda given=given: copy.deepcopy(given)) == "right"


def test_a_pass_that_breaks_is_left_out_with_a_warning(define, monkeypatch):
    def broken(tuning):
        raise KeyError("lost")

    monkeypatch.setattr(passes, "STAGES", [[broken], *passes.STAGES])
    function = define("def f(a, b, n):\n    c = a + b\n    return c * c")
    with pytest.warns(RuntimeWarning, match="broken failed with KeyError"):
        assert len(compose(describe(function, arguments(6, 7, 1))).launches) == 1
