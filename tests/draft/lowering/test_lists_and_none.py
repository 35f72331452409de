"""Lists that grow, names that may be None, and searches."""

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.program.walk import arrays_made

PROGRAMS = {
    "first index or None": """
        found = None
        for i in range(len(x)):
            if x[i] > 0.8:
                found = i
                break
        return found
        """,
    "best so far": """
        best, where = None, None
        for i, v in enumerate(x):
            if v < 0.7 and (best is None or v > best):
                best, where = v, (i, i + 1)
        return best, where
        """,
    "previous or None": """
        out, prev = np.zeros(len(x)), None
        for i, v in enumerate(x):
            out[i] = v - prev if prev is not None else -1
            prev = v
        return out, 0.5 if prev is None else prev
        """,
    "previous before it has a value": """
        out = np.zeros(len(x))
        for i, v in enumerate(x):
            if i > 0:
                out[i] = v - prev
            prev = v
        return out
        """,
    "unset in the first step": """
        for step in range(3):
            if step:
                before = step * 0.5
            for i in range(len(x)):
                x[i] += before if step else 1
        """,
    "None passed on": """
        last = None
        for i in range(len(x)):
            if x[i] > 0.8:
                last = i
        other = last
        if not other:
            return -1
        return other + 1
        """,
    "array made in a loop": """
        for step in range(len(x) - 1):
            change = np.roll(x, 1) - x
            x += change / 4
        return change
        """,
    "last row, made in a loop": """
        out = np.zeros(len(x))
        for i in range(len(x)):
            row = x * i
            out[i] = row.sum()
        return out + row
        """,
    "choice of arrays": """
        y = x * 2 if len(x) > 3 else np.sqrt(x)
        return y + 1 if y.sum() > 4 else y
        """,
    "row before": """
        points, out = np.stack([x, x * x], axis=1), np.zeros(len(x))
        before = points[0]
        for i, p in enumerate(points):
            out[i] = np.linalg.norm(p - before)
            before = p
        return out
        """,
    "rows in a list": """
        rows = []
        for i in range(len(x) + 1):
            rows.append(np.sqrt(x * i))
        return np.array(rows), np.stack([x * k for k in range(len(x) + 1)], axis=1)
        """,
    "some frames": """
        u = x * 1
        frames = [u.copy()]
        for step in range(5):
            u = (u + np.roll(u, 1)) / 2
            if step % 2:
                frames.append(u)
        return frames, np.vstack(frames)
        """,
    "rows that keep their formula": """
        out = np.zeros(len(x))
        for i in range(len(x)):
            gap = x - x[i]
            near = abs(gap) < 0.5
            others = gap[near]
            out[i] = others.mean() + np.percentile(gap[:5], 30) + (gap * near).max()
        return out
        """,
    "rows that are changed": """
        out = np.zeros(len(x))
        for i in range(len(x)):
            gap, far = x - x[i], x * i
            same = gap
            same[i] = 5
            x[0] = 0.5
            out[i] = gap.sum() + far.sum()
        return out
        """,
    "part of the argument": """
        x *= 2
        return x[1:-1], x[: len(x) // 2]
        """,
    "next": "return next((i for i, v in enumerate(x) if v > 0.8), -1)",
    "pairs": """
        pairs = []
        for i in range(len(x)):
            if x[i] > 0.8:
                pairs.append((i, x[i] * 2))
        return pairs, len(pairs)
        """,
    "array of pairs": "return np.array([(i, i * i) for i in range(len(x)) if x[i] > 0.8])",
    "last item": """
        mean = [x[0]]
        for v in x[1:]:
            mean.append(0.9 * mean[-1] + 0.1 * v)
        return np.asarray(mean) * 2
        """,
    "last item in the test": """
        kept = []
        for v in x > 0.5:
            if not kept or v != kept[-1]:
                kept.append(v)
        return kept
        """,
    "items afterwards": """
        kept = []
        for v in x:
            if v > 0.3:
                kept.append(v * 2)
        total = 0.0
        for v in kept:
            total += v
        return total + np.sum(kept) + sum(kept) + (kept[0] if kept else 0.0)
        """,
}


ALLOWED = {"right", "IndexError"}


def function_of(define, body):
    return define(f"def f(x):\n        {body.strip()}")


def vector(n):
    return lambda: [np.random.default_rng(n).random(n)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_loops_mean_what_python_does(define, interpreted, outcome, name):
    f = function_of(define, PROGRAMS[name])
    loops = interpreted(f, *vector(9)())
    assert {outcome(f, loops, vector(n)) for n in range(2 * ("in a loop" in name), 12)} <= ALLOWED


@pytest.mark.sweep
@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "last item in the test"])
def test_the_draft_gives_what_python_does(define, outcome, name):
    f = function_of(define, PROGRAMS[name])
    fast = ml.draft(f, *vector(9)())
    assert {outcome(f, fast, vector(n)) for n in (2, 3, 300)} <= ALLOWED


def test_a_name_that_is_read_too_early_raises_as_in_python(define, interpreted):
    f = function_of(define, PROGRAMS["previous before it has a value"].replace("i > 0", "v > 0"))
    with pytest.raises(UnboundLocalError, match="prev"):
        interpreted(f, np.array([-1.0, 1.0]))(np.ones(2))


def test_the_last_array_that_a_loop_makes_outlives_it(define, drafted, outcome):
    f = function_of(define, PROGRAMS["last row, made in a loop"])
    assert outcome(f, drafted(f, np.ones(3)), vector(7)) == "right"


def test_an_array_that_an_empty_loop_did_not_make_is_not_read(define, drafted):
    f = function_of(define, PROGRAMS["array made in a loop"])
    with pytest.raises(UnboundLocalError, match="change"):
        drafted(f, np.ones(3))(np.ones(1))


def test_an_array_from_an_earlier_iteration_is_refused(define, interpreted):
    body = "for i in range(3):\n            if x[i]: row = x * i\n            x[i] = row.sum()"
    with pytest.raises(ml.DraftError, match="only some paths"):
        interpreted(function_of(define, body), np.ones(3))


def test_a_row_that_each_iteration_names_takes_no_memory(define, interpreted):
    f = function_of(define, PROGRAMS["rows that keep their formula"])
    made = arrays_made(interpreted(f, np.ones(3)).program.body)
    assert [array.name for array in made] == ["out"]


def test_a_returned_part_of_an_argument_is_a_view_of_it(define, drafted):
    x = np.ones(6)
    inner, _ = drafted(function_of(define, PROGRAMS["part of the argument"]), x)(x)
    assert inner.base is x and list(inner) == [2] * 4


def test_an_empty_list_of_pairs_is_not_taken_for_a_table(define, interpreted):
    f = function_of(define, PROGRAMS["array of pairs"] + " * 2")
    with pytest.raises(ml.DraftError, match="no empty list"):
        interpreted(f, np.ones(2))(np.zeros(2))


@pytest.mark.parametrize(
    ("loop", "reason"),
    [
        ("for v in kept: kept.append(v)", "a list that a loop runs over"),
        ("for i in range(3): kept.append(kept[i])", "items of a list inside a loop"),
        ("for v in x: kept.append((v, v))", "different forms"),
        ("rows = [x * 1]; rows.append(x); x[0] = 1; return rows", "changed later"),
    ],
)
def test_other_uses_of_a_growing_list_are_refused(define, interpreted, loop, reason):
    with pytest.raises(ml.DraftError, match=reason):
        interpreted(define(f"def f(x):\n    kept = [x[0]]\n    {loop}"), np.ones(2))
