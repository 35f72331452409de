"""The language itself: each function gives what a plain call gives, and the right sources."""

import bisect
import contextlib
import copy
import functools
import heapq
import itertools
import math
import operator
import types
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
import pytest

VALUES = [4.0, 1.0, 3.0, 0.5, 2.0, 6.0]
CASES = []
SCALE = 0.0


def needs(*cells):
    """The function's result depends on just these cells of `a`."""

    def register(function):
        CASES.append(pytest.param(function, set(cells), id=function.__name__))
        return function

    return register


@needs(0, 1, 2, 3)
def math_and_builtins(a):
    return math.hypot(a[0], 1, 2) + int(a[1]) + abs(round(a[2], 1)) + divmod(a[3], 2)[1]


@needs(0, 2, 4)
def extremes(a):
    return max(a[0], a[2], 1) - min([a[4], 9], default=a[5])


@needs(1)
def types_are_unchanged(a):
    return a[1] * isinstance(a[1], float) * (type(len(a)) is int)


@needs(1, 2)
def swaps_and_unpacking(a):
    x, y = a[0], a[1]
    x, y = y, x
    first, *middle, _ = a
    (p, q), r = (middle[1], first), a[5]
    del q, r
    return x + p


@needs(2)
def chained_assignment(a):
    x = y = a[2]
    x = 0
    return y + x


@needs(0, 1)
def walrus(a):
    x = a[0]
    return x + (x := a[1]) + x


@needs(0, 2)
def only_the_arm_taken(a):
    return a[2] if a[0] > 1 else a[3]


@needs(0, 1)
def arm_not_taken(a):
    x = a[1]
    if a[0] < 0:
        x = a[2]
    return x


@needs(1)
def branch_ends(a):
    if a[0] > 0:
        unused = a[2]  # noqa: F841
    return a[1]


@needs(0, 1, 5)
def predicates_chain(a):
    x = 0
    if a[0] > 0:  # noqa: SIM102
        if a[1] > 0:
            x = a[5]
    return x


@needs(0, 1)
def short_circuit(a):
    return a[0] > 0 and (a[1] > 0 or a[2] > 0)


@needs(0, 1)
def chained_comparison(a):
    return 0 < a[0] < a[1] < a[2]


@needs(0, 1, 2, 3)
def break_extends_a_branch(a):
    count = 0
    for value in a:
        if value < 1:
            break
        count += 1
    return count


@needs(2)
def continue_ends_with_the_iteration(a):
    out = [0] * 6
    for i in range(6):
        if a[i] < 2:
            continue
        out[i] = 1
    return out[2]


@needs(3)
def write_that_did_not_happen(a):
    out = [0] * 6
    for i in range(6):
        if a[i] > 1:
            out[i] = 1
    return out[3]


@needs(0, 1)
def early_return(a):
    for i in range(6):
        if a[i] == 1:
            return i
    return -1


@needs(0, 1, 2, 3, 4, 5)
def loop_else(a):
    for value in a:
        if value < 0:
            found = 1
            break
    else:
        found = 0
    return found


@needs(0)
def while_counts(a):
    x, steps = a[0], 0
    while x > 1:
        x, steps = x / 2, steps + 1
    return steps


@needs(2)
def trip_count(a):
    total = 0
    for _ in range(int(a[2])):
        total += 1
    return total


@needs(1, 4)
def comprehensions(a):
    doubled = [2 * x for x in a]
    table = {i: x for i, x in enumerate(a)}  # noqa: C416
    return doubled[1] + table[4]


@needs(0, 1, 2)
def filtered_comprehension(a):
    return [x for x in a if x > 2][1]


@needs(1, 2)
def nested_comprehension(a):
    return [[x * y for x in a] for y in a][1][2]


@needs(5)
def walrus_in_comprehension(a):
    [last := x for x in a]
    return last


@needs(0, 1)
def set_comprehension(a):
    return len({x > 2 for x in a[:2]})


def _pairs(items):
    previous = 0
    for item in items:
        yield previous + item
        previous = item


@needs(2, 3)
def generator(a):
    return list(_pairs(a))[3]


@needs(1, 2)
def generator_by_next(a):
    def both():
        yield from a[:1]
        yield from _pairs(a)

    return next(itertools.islice(both(), 3, None))


@needs(0, 3)
def generator_by_send(a):
    def running():
        total = 0
        while True:
            total += yield total

    totals = running()
    next(totals)
    totals.send(a[0])
    return totals.send(a[3])


@needs(0, 1, 2, 3, 4, 5)
def filtered_sum(a):
    return sum(x for x in a if x > 5)


@needs(0, 1)
def any_stops_early(a):
    return any(x < 2 for x in a)


@needs(1, 4)
def iterators(a):
    pairs = list(zip(a, reversed(a), strict=True))
    return list(map(operator.mul, *zip(*pairs, strict=True)))[1]


@needs(0, 1, 2)
def folds(a):
    return functools.reduce(lambda x, y: x * y, a[:2]) + list(itertools.accumulate(a))[2]


@needs(0, 1, 2)
def filtering(a):
    return list(filter(lambda x: x > 2, a))[1]


@needs(0, 3)
def combinations(a):
    return math.fsum(list(itertools.combinations(a, 2))[2])


@needs(0, 2)
def closures(a):
    total = a[0]

    def add(value, factor=a[2]):
        nonlocal total
        total += value * factor

    add(2)
    return (lambda: total)()


def _adder():
    total = 0.0

    def add(value):
        nonlocal total
        total = value

    return add, lambda: total


_ADD, _GET = _adder()


@needs(4)
def closures_from_before(a):
    _ADD(a[4])
    return _GET()


def _set_scale(value):
    global SCALE
    SCALE = value


@needs(3)
def global_variable(a):
    _set_scale(a[3])
    return SCALE


def _total(a, low, high):
    if high - low == 1:
        return a[low]
    return _total(a, low, (low + high) // 2) + _total(a, (low + high) // 2, high)


@needs(1, 2, 3)
def recursion(a):
    return _total(a, 1, 4)


def _deep(x, depth):
    return _deep(x, depth - 1) if depth else x


@needs(2)
def deep_recursion(a):
    return _deep(a[2], 800)


def _pick(first, /, second=0, *rest, third, **more):
    return rest[1] + more["x"] + third


@needs(1, 3, 4)
def every_kind_of_parameter(a):
    return _pick(*a[:4], third=a[1], **{"x": a[4], "y": a[5]})


@needs(1, 5)
def partial_application(a):
    return functools.partial(_pick, 0, 0, 0, a[5], third=a[1])(x=1)


def _twice(function):
    @functools.wraps(function)
    def wrapper(*args):
        return 2 * function(*args)

    return wrapper


@needs(2)
@_twice
def decorated(a):
    return a[2]


class Vector:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    def __getitem__(self, axis):
        return (self.x, self.y)[axis]

    def __iter__(self):
        yield self.x
        yield self.y

    @property
    def first(self):
        return self.x


class Scaled(Vector):
    def __init__(self, x, y, factor):
        super().__init__(x, y)
        self.__factor = factor

    def __call__(self):
        return self.__factor * self.y

    @classmethod
    def unit(cls, y):
        return cls(0, y, 1)


@needs(0, 2)
def operators_of_objects(a):
    total = Vector(a[0], a[1]) + 2 * Vector(a[2], a[3])
    x, _ = total
    return total.first + total[0] + x


@needs(1, 2, 5)
def inheritance_and_private_names(a):
    return Scaled(a[0], a[1], a[2])() + Scaled.unit(a[5])()


@dataclass
class Body:
    mass: float
    trail: list = field(default_factory=list)


@dataclass
class Disc:
    radius: float
    height: float = 1.0
    area: float = field(init=False)

    def __post_init__(self):
        self.area = math.pi * self.radius**2


Point = namedtuple("Point", "x y")


@needs(0, 1, 3, 4)
def records(a):
    body = Body(mass=a[0])
    body.mass += Point(a[2], y=a[3]).y
    body.trail.append(types.SimpleNamespace(p=a[1], q=a[5]).p)
    return body.mass + body.trail[0] + Disc(a[4], a[5]).area


@needs(2)
def local_class(a):
    class Box:
        def __init__(self, value):
            self.value = value

    return getattr(Box(a[2]), "value", 0)


@needs(0, 3, 5)
def list_methods(a):
    items = list(a)
    items.insert(1, a[5])
    items.reverse()
    del items[1]
    items.extend(a[:2])
    items[2:4] = [a[0]]
    items += [a[1]]
    return items.pop(1) + items[1] + (items * 2 + items)[len(items) + 2]


@needs(1, 4)
def deques(a):
    recent = deque(a[:2], maxlen=3)
    recent.append(a[2])
    recent.append(a[4])
    recent.rotate(1)
    return recent.popleft() + recent[0]


@needs(0, 1, 4)
def dicts(a):
    table = {"p": a[0], **{"q": a[1]}, "r": a[2]}
    table.update(r=a[4])
    table.setdefault("p", a[3])
    table |= dict.fromkeys("q", a[1])
    return sum(value for _, value in dict(table).items()) + table.get("s", 0)


@needs(0, 2)
def key_from_data(a):
    table = defaultdict(list)
    table[a[0]].append(a[2])
    return table[4.0][0]


@needs(0, 1)
def counters(a):
    return Counter(x > 0 for x in a[:2])[True]


@needs(1, 3)
def copies(a):
    nested = [[a[0], a[1]], [a[2], a[3]]]
    twin = copy.deepcopy(nested)
    nested[0][1] = a[5]
    return twin[0][1] + copy.copy(nested)[1][1]


@needs(0, 1, 2)
def sorting(a):
    items = [(a[0], a[3]), (a[1], 1), (a[2], a[5])]
    items.sort(key=lambda item: item[0])
    return items[0][1] + min(items, key=operator.itemgetter(0))[1]


@needs(0, 1, 2)
def heaps(a):
    heap = []
    for value in a[:3]:
        heapq.heappush(heap, value)
    return heapq.heappop(heap)


@needs(4, 5)
def binary_search(a):
    return bisect.bisect([a[3], a[4]], a[5])


@needs(1)
def exceptions(a):
    try:
        x = 1 / (float(a[1]) - 1)
    except ZeroDivisionError:
        x = 0
    finally:
        y = 1
    return x + y


@needs(0, 4)
def raised_by_a_branch(a):
    def checked(value):
        if value > 1:
            raise ValueError(f"{value} is too large")

    try:
        checked(a[0])
    except ValueError:
        return a[4]
    return 0


class Doubling:
    def __init__(self, value):
        self.value = value

    def __enter__(self):
        return 2 * self.value

    def __exit__(self, *error):
        return True


@needs(2)
def context_managers(a):
    with np.errstate(all="ignore"), contextlib.suppress(KeyError), Doubling(a[2]) as x:
        raise KeyError
    return x


@needs(0, 1)
def matching(a):
    match (a[0], a[1]):
        case (x, _) if x < 0:
            return 0
        case (_, y):
            return y


@needs(0, 1)
def text_and_fractions(a):
    return float(f"{a[0]:.{1}f}$ {'{'}"[:3]) + float(Fraction(a[1]) / 3)


@needs(3)
def builtins_hidden_by_variables(a):
    type = id = len = tuple = a[3]
    return type + id + len + tuple


@needs(2)
def huge_and_complex_numbers(a):
    return (int(a[2]) * 10**400 // 10**399 + complex(a[2], 1)).real


@needs(1)
def nested_empty_lists(a):
    rows = [[], []]
    return a[1] + len(rows)


@needs(1)
def non_ascii(a):
    größe = "é"; maß = a[1]  # fmt: skip  # noqa: E702
    return maß * len(größe)


@pytest.mark.parametrize("container", [np.array, list])
@pytest.mark.parametrize(("function", "cells"), CASES)
def test_sources(function, cells, container, traced):
    trace = traced(function, container(VALUES))
    assert trace.sources("return", ()) == {"a": {(cell,) for cell in cells}}
