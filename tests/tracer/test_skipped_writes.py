"""A write that the data kept from being made is either a dependency or is owned up to."""

import copy

import numpy as np
import pytest

import matrixlog as ml

A = np.array([0.1, 0.9, 0.2, 0.5, 0.95, 0.3, 0.97])


def shifting_median(a, out):
    window = np.zeros(len(a))
    for n in range(len(a)):
        j = n
        while j > 0 and window[j - 1] > a[n]:
            window[j] = window[j - 1]
            j -= 1
        window[j] = a[n]
    out[0] = window[len(a) // 2]


def textbook_sort(a, out):
    w = list(a)
    for n in range(1, len(w)):
        item, j = w[n], n - 1
        while j >= 0 and w[j] > item:
            w[j + 1] = w[j]
            j = j - 1
        w[j + 1] = item
    out[:] = w


def swapping_sort(a, out):
    out[:] = a
    for n in range(1, len(a)):
        for j in range(n, 0, -1):
            if out[j - 1] <= out[j]:
                break
            out[j - 1], out[j] = out[j], out[j - 1]


def march(a, out):
    x = 0
    while x < len(a) and a[x] < 0.92:
        out[x] = 1
        x += 1


def halve_until_small(a, out):
    for i in range(len(a)):
        v = a[i]
        while v > 0.4:
            v /= 2
            out[i] += 1


def _mark(a, out, i):
    if a[i] < 0.4:
        return
    out[i] = 1


def early_return(a, out):
    for i in range(len(a)):
        _mark(a, out, i)


def scatter(a, out):
    for v in a:
        out[int(v * 4)] += 1


def index_set_in_the_branch(a, out):
    for i in range(len(a)):
        if a[i] > 0.92:
            j = i // 2
            out[j] = 1


def skipped_call(a, out):
    for i in range(len(a)):
        if a[i] > 0.92:
            _mark(a, out, i)


def missed(function, influence):
    """For each cell of `out`, its sources and the cells that change it and are not among them."""
    arguments = {"a": A, "out": np.zeros(len(A))}
    changed = influence(function, arguments, ["out"], lambda name, _: (0.0, 0.45, 0.99))
    trace = ml.trace(function, **copy.deepcopy(arguments))
    for (_, cell), causes in changed.items():
        sources = trace.sources("out", cell)
        yield sources, {at for name, at in causes if name == "a"} - sources.get("a", set())


@pytest.mark.parametrize(
    "function",
    [shifting_median, textbook_sort, swapping_sort, march, halve_until_small, early_return],
)
def test_a_skipped_write_is_a_dependency(function, influence):
    assert not any(missing for _, missing in missed(function, influence))


@pytest.mark.parametrize("function", [scatter, index_set_in_the_branch, skipped_call])
def test_or_the_sources_say_that_they_may_be_incomplete(function, influence):
    short = [sources for sources, missing in missed(function, influence) if missing]
    assert short
    for sources in short:
        assert "test_skipped_writes.py:" in sources.incomplete[0]
        assert "may be incomplete" in repr(sources)
        assert type(copy.deepcopy(sources)) is dict


@pytest.mark.parametrize("function", [halve_until_small, early_return])
def test_exact_sources_are_not_doubted(function):
    sources = ml.trace(function, A, np.zeros(len(A))).sources("out", 2)
    assert sources["a"] == {(2,)}
    assert not sources.incomplete


def test_a_cell_that_a_march_has_passed_does_not_depend_on_where_it_stopped():
    assert ml.trace(march, A, np.zeros(len(A))).sources("out", 1) == {"a": {(0,), (1,)}}


def test_locals_shows_the_users_variables_alone():
    def report(a):
        names = []
        for i in range(2):  # noqa: B007
            names.append("{i}".format(**locals()))
        return names, sorted(locals()), dir(), len(vars())

    assert ml.trace(report, A).result == report(A)
