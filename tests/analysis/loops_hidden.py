"""Loops whose state is easy to miss, beside parallel loops that look like them (model-labelled).

`# expect: V` is the verdict on that line. Arguments come from `inputs`, by name.
"""

# The forms that these rules would replace are what is being tested.
# ruff: noqa: C416

import cmath
import contextlib
import io
import itertools
import math
import types
from collections import OrderedDict, defaultdict, deque

import numpy as np

N = 12


def inputs(rng):
    a = rng.permutation(N) / N + 0.04
    a[:4] = 0.45, 0.1, 0.7, 0.75  # Both arms of every test run, whatever the seed.
    rows = rng.random((N, 3))
    rows[1] = 0.5
    keys = rng.permutation(N) % 4
    keys[:4] = 1, 1, 1, 2
    return {
        "a": a,
        "long": rng.random(4 * N),
        "keys": keys,
        "rows": rows,
        "out": np.zeros(N),
        "bins": np.zeros(4),
    }


# Iterators and generators


def takes_a_second_item_sometimes(a, long, out):
    items = iter(long)
    for i in range(N):  # expect: scan
        out[i] = next(items)
        if a[i] > 0.5:
            out[i] += next(items)


def takes_one_item_each(long, out):
    items = iter(long)
    for i in range(N):  # expect: parallel
        out[i] = next(items)


def takes_two_items_each(long, out):
    items = iter(long)
    for i in range(N):  # expect: parallel
        out[i] = sum(itertools.islice(items, 2))


def takes_as_many_as_the_data_says(keys, long, out):
    items = iter(long)
    for i in range(N):  # expect: scan
        out[i] = sum(itertools.islice(items, keys[i]))


def takes_a_growing_number(long, out):
    items = iter(long)
    for i in range(6):  # expect: scan
        out[i] = sum(v for _, v in zip(range(i), items, strict=False))


def hands_out_slots(a, out):
    slot = itertools.count()
    for i in range(N):  # expect: scan
        if a[i] > 0.5:
            out[next(slot)] = a[i]


def hands_out_slots_by_key(keys, out):
    slots = [itertools.count() for _ in range(4)]
    for i in range(N):  # expect: scan
        out[i] = next(slots[keys[i]])


def cycles_on_demand(a, out):
    signs = itertools.cycle((1, -1))
    for i in range(N):  # expect: scan
        out[i] = a[i] * (signs.__next__() if a[i] > 0.5 else 1)


def resumes_an_inner_loop(long, out):
    items = iter(long)
    for i in range(3):  # expect: scan|sequential
        for v in items:
            if v > 0.5:
                out[i] = v
                break


def consumes_its_own_iterator(a, out):
    items = enumerate(a)
    for i, v in items:  # expect: scan|sequential
        out[i] = v
        if v > 0.5:
            next(items, None)


def _numbers():
    yield from range(100)


def asks_a_generator_sometimes(a, out):
    numbers = _numbers()
    for i in range(N):  # expect: scan
        if a[i] > 0.5:
            out[i] = next(numbers)


def _noise():
    state = 1
    while True:
        state = state * state % 1009 + 3
        yield state


def draws_from_a_generator(a, out):
    for (i, v), noise in zip(enumerate(a), _noise(), strict=False):  # expect: sequential
        out[i] = v + noise


def _smoother():
    level = 0.0
    while True:
        level = 0.5 * level + (yield level)


def sends_to_a_coroutine(a, out):
    smooth = _smoother()
    next(smooth)
    for i in range(N):  # expect: sequential
        out[i] = smooth.send(a[i])


def loops_over_a_named_generator(a, out):
    doubled = (2 * v for v in a)
    for i, v in enumerate(doubled):  # expect: parallel
        out[i] = v


def makes_its_own_iterator(rows, out):
    for i in range(N):  # expect: parallel
        items = iter(rows[i])
        out[i] = next(items)
        if out[i] > 0.5:
            out[i] += next(items)


def loops_over_compress(a, out):
    for i, v in enumerate(itertools.compress(a, a > 0.5)):  # expect: unknown
        out[i] = v


def loops_over_groupby(keys, out):
    for i, (key, _) in enumerate(itertools.groupby(keys)):  # expect: unknown
        out[i] = key


# Exceptions


def first_come_by_remove(keys, out):
    free = {0, 1, 2, 3}
    for i in range(N):  # expect: scan|sequential
        try:
            free.remove(keys[i])
            out[i] = 1
        except KeyError:
            out[i] = 0


def first_come_by_del(keys, out):
    free = dict.fromkeys(range(4))
    for i in range(N):  # expect: scan|sequential
        try:
            del free[keys[i]]
        except KeyError:
            out[i] = 1


def first_come_suppressed(keys, out):
    free = dict.fromkeys(range(4))
    for i in range(N):  # expect: scan|sequential
        with contextlib.suppress(KeyError):
            free.pop(keys[i])
            out[i] = 1


def seen_before_by_lookup(keys, out):
    seen = {}
    for i in range(N):  # expect: scan|sequential
        try:
            seen[keys[i]]
            out[i] = 1
        except KeyError:
            seen[keys[i]] = None


def runs_out_of_tokens(a, out):
    tokens = [None, None]
    for i in range(N):  # expect: scan|sequential
        try:
            if a[i] > 0.5:
                tokens.pop()
        except IndexError:
            out[i] = 1


def first_come_in_a_list(keys, out):
    free = [0, 1, 2, 3]
    for i in range(N):  # expect: scan|sequential
        try:
            free.remove(keys[i])
        except ValueError:
            out[i] = 1


def looks_up_a_fixed_table(keys, out):
    table = {1: 0.5, 3: 2.0}
    for i in range(N):  # expect: parallel
        try:
            out[i] = table[keys[i]]
        except KeyError:
            out[i] = -1


def counts_by_exception(keys):
    counts = {}
    for key in keys:  # expect: scatter
        try:
            counts[key] += 1
        except KeyError:
            counts[key] = 1
    return counts


def catches_a_domain_error(a, out):
    for i in range(N):  # expect: parallel
        try:
            out[i] = math.sqrt(a[i] - 0.5)
        except ValueError:
            out[i] = 0


# Variables that hold something other than a number


def switches_function(a, out):
    f = math.sin
    for i in range(N):  # expect: sequential
        out[i] = f(a[i])
        f = math.cos if a[i] > 0.5 else math.sin


def switches_numpy_function(a, rows, out):
    f = np.sum
    for i in range(N):  # expect: scan|sequential
        out[i] = f(rows[i])
        if a[i] > 0.5:
            f = np.max


def switches_type(a, out):
    kind = float
    for i in range(N):  # expect: scan|sequential
        out[i] = kind(a[i])
        if a[i] > 0.5:
            kind = int


def switches_module(a, out):
    library = math
    for i in range(N):  # expect: sequential
        out[i] = library.sin(a[i]).real
        library = cmath if a[i] > 0.5 else math


def switches_attribute(a, out):
    state = types.SimpleNamespace(f=math.sin)
    for i in range(N):  # expect: scan|sequential
        out[i] = state.f(a[i])
        if a[i] > 0.5:
            state.f = math.cos


def swaps_functions(a, out):
    f, g = abs, math.exp
    for i in range(N):  # expect: sequential
        out[i] = f(a[i])
        if a[i] > 0.5:
            f, g = g, f


def chooses_a_function_each_time(a, out):
    for i in range(N):  # expect: parallel
        f = math.cos if a[i] > 0.5 else math.sin
        out[i] = f(a[i])


# Attributes that come and go


class _Bag:
    pass


def remembers_by_hasattr(a, out):
    bag = _Bag()
    for i in range(N):  # expect: scan|sequential
        out[i] = hasattr(bag, "seen")
        if a[i] > 0.5:
            bag.seen = True


def remembers_by_getattr(a, out):
    bag = _Bag()
    bag.fresh = None
    for i in range(N):  # expect: scan|sequential
        out[i] = getattr(bag, "fresh", 0) is None
        if a[i] > 0.5 and i < 3:
            del bag.fresh


def remembers_by_attribute_error(a, out):
    bag = _Bag()
    for i in range(N):  # expect: scan|sequential
        try:
            _ = bag.mark
        except AttributeError:
            out[i] = 1
        if a[i] > 0.5:
            bag.mark = []


def remembers_in_dunder_dict(a, out):
    bag = _Bag()
    bag.level = 0.0
    for i in range(N):  # expect: sequential
        out[i] = bag.level
        bag.__dict__["level"] = math.sin(out[i] + a[i])


def counts_attributes(keys, out):
    bag = _Bag()
    for i in range(N):  # expect: scan|sequential
        setattr(bag, f"k{keys[i]}", 1)
        out[i] = len(vars(bag))


def asks_hasattr_of_a_constant(a, out):
    bag = _Bag()
    bag.scale = 2.0
    for i in range(N):  # expect: parallel
        out[i] = a[i] * vars(bag)["scale"] + hasattr(bag, "offset")


# The order of a dict


def lists_keys_as_first_seen(keys):
    seen = {}
    for key in keys:  # expect: scan
        seen[key] = True
    return list(seen)


def compacts_through_a_dict(a, out):
    kept = {}
    for i in range(N):  # expect: scan
        if a[i] > 0.5:
            kept[i] = a[i]
    for j, v in enumerate(kept.values()):
        out[j] = v


def compacts_through_a_comprehension(a):
    kept = {}
    for i in range(N):  # expect: scan
        if a[i] > 0.5:
            kept[i] = a[i]
    return [v for v in kept.values()]


def folds_in_dict_order(a, keys):
    totals = defaultdict(float)
    for i in range(N):  # expect: scan
        totals[keys[i]] += a[i]
    level = 0.0
    for v in totals.values():  # expect: sequential
        level = 0.5 * level + v
    return level


def ignores_dict_order(a, keys, bins):
    totals = defaultdict(float)
    for i in range(N):  # expect: scatter
        totals[keys[i]] += a[i]
    for key, v in totals.items():  # expect: parallel
        bins[key] = v
    return sorted(totals.items()), sum(totals.values()), max(totals.values())


def reads_the_oldest_key(keys, out):
    recent = dict.fromkeys(range(4))
    for i in range(N):  # expect: scan|sequential
        recent[keys[i]] = recent.pop(keys[i])
        out[i] = next(iter(recent))


def moves_keys_to_the_end(keys, out):
    recent = OrderedDict.fromkeys(range(4))
    for i in range(N):  # expect: scan|sequential
        recent.move_to_end(keys[i])
        out[i] = next(iter(recent))


def rotates_a_queue(a, out):
    ring = deque([1, 2, 3])
    for i in range(N):  # expect: scan|sequential
        if a[i] > 0.5:
            ring.rotate()
        out[i] = ring[0]


# Scratch containers


def clears_a_dict_first(a, keys, out):
    scratch = {}
    for i in range(N):  # expect: parallel
        scratch.clear()
        scratch[keys[i]] = a[i]
        out[i] = sum(scratch.values()) + scratch.get(1, 0.0) + (2 in scratch)


def clears_a_set_last(rows, out):
    scratch = set()
    for i in range(N):  # expect: parallel
        for v in rows[i]:
            scratch.add(int(3 * v))
        out[i] = len(scratch)
        scratch.clear()


def empties_a_list_first(rows, out):
    scratch = []
    for i in range(N):  # expect: parallel
        del scratch[:]
        for v in rows[i]:
            if v > 0.3:
                scratch.append(v)
        out[i] = sum(scratch)


def clears_a_dict_sometimes(a, keys, out):
    scratch = {}
    for i in range(N):  # expect: scan|sequential
        if a[i] > 0.5:
            scratch.clear()
        scratch[keys[i]] = a[i]
        out[i] = len(scratch)


# Grouping


def groups_into_lists(a, keys):
    groups = [[] for _ in range(4)]
    for i in range(N):  # expect: scan
        groups[keys[i]].append(a[i])
    return groups


def groups_by_defaultdict(a, keys):
    groups = defaultdict(list)
    for i in range(N):  # expect: scan
        groups[keys[i]].append(a[i])
    return groups


def groups_by_setdefault(a, keys):
    groups = {}
    for i in range(N):  # expect: scan
        groups.setdefault(keys[i], []).append(a[i])
    return groups


def groups_after_a_test(a, keys):
    groups = {}
    for i in range(N):  # expect: scan
        if keys[i] not in groups:
            groups[keys[i]] = []
        groups[keys[i]].append(a[i])
    return groups


def groups_in_two_arms(a, keys):
    groups = {}
    for i in range(N):  # expect: scan
        if keys[i] in groups:
            groups[keys[i]].append(a[i])
        else:
            groups[keys[i]] = [a[i]]
    return groups


def _nearest_groups(a, centres):
    groups = [[] for _ in range(len(centres))]
    for i, v in enumerate(a):  # expect: scan
        groups[int(np.argmin(np.abs(centres - v)))].append(i)
    return groups


def groups_again_and_again(a):
    centres = np.array([0.1, 0.5, 0.9])
    for _ in range(5):  # expect: sequential
        means = np.array([np.mean(a[members]) for members in _nearest_groups(a, centres)])
        if (means == centres).all():
            break
        centres = means
    return centres


def marks_first_occurrences_while_counting(keys, out):
    counts = {}
    for i in range(N):  # expect: scan|sequential
        if keys[i] not in counts:
            counts[keys[i]] = 0
            out[i] = 1
        counts[keys[i]] += 1
    return counts


# Running extremes


def sinks_the_least(a):
    a[0] = 0.0
    for i in range(N - 1):  # expect: scan|sequential
        if a[i] < a[i + 1]:
            a[i], a[i + 1] = a[i + 1], a[i]


def marks_records(a, out):
    best = 0.0
    for i in range(N):  # expect: scan
        if a[i] > best:
            best = a[i]
            out[i] = 1
    return best


def marks_the_only_record(a, out):
    a[0], best = 9.0, 0.0
    for i in range(N):  # expect: scan
        if a[i] > best:
            best = a[i]
            out[i] = 1
    return best


def marks_records_by_key(a, keys, bins):
    best = 0.0
    for i in range(N):  # expect: scan
        if a[i] > best:
            best = a[i]
            key = keys[i]
            bins[key] = i
    return best


def remembers_the_last_loser(a):
    best, loser = 0.0, -1
    for i in range(N):  # expect: scan
        if a[i] > best:
            best = a[i]
        else:
            loser = i
    return best, loser


def remembers_the_last_loser_by_choice(a):
    best, loser = 0.0, -1
    for i in range(N):  # expect: scan
        wins = a[i] > best
        best, loser = (a[i] if wins else best), (loser if wins else i)
    return best, loser


def remembers_the_winner_by_choice(a):
    best, winner = 0.0, -1
    for i in range(N):  # expect: reduction
        wins = a[i] > best
        best, winner = (a[i] if wins else best), (i if wins else winner)
    return best, winner


def draws_only_what_is_nearest_so_far(a, keys, out):
    depth = np.full(4, np.inf)
    for i in range(N):  # expect: scan
        if a[i] < depth[keys[i]]:
            depth[keys[i]] = a[i]
            out[i] = 1
    return depth


def depth_test_copies_a_row(a, keys, rows):
    depth, image = np.full(4, np.inf), np.zeros((4, 3))
    for i in range(N):  # expect: scatter
        if a[i] < depth[keys[i]]:
            depth[keys[i]] = a[i]
            image[keys[i]] = rows[i]
    return image


def depth_test_copies_channels(a, keys, rows):
    depth, image = np.full(4, np.inf), np.zeros((4, 3))
    for i in range(N):  # expect: scatter
        if a[i] >= depth[keys[i]]:
            continue
        depth[keys[i]] = a[i]
        for c in range(3):  # expect: parallel
            image[keys[i], c] = 0.5 * rows[i, c]
    return image


def depth_test_blends(a, keys, rows):
    depth, image = np.full(4, np.inf), np.zeros((4, 3))
    for i in range(N):  # expect: scan|sequential
        if a[i] < depth[keys[i]]:
            depth[keys[i]] = a[i]
            image[keys[i]] += rows[i]
    return image


def keeps_a_copy_of_the_best_row(a, rows):
    best, kept = 0.0, None
    for i in range(N):  # expect: reduction
        if a[i] > best:
            best, kept = a[i], rows[i].copy()
    return kept


# Folds of whole rows


def maximum_under_a_mask(rows):
    best, which = np.zeros(3), np.zeros(3, int)
    for i, row in enumerate(rows):  # expect: reduction
        better = row > best
        best[better] = row[better]
        which[better] = i
    return best, which


def minimum_by_where(rows):
    best, which = np.ones(3), np.zeros(3, int)
    for i, row in enumerate(rows):  # expect: reduction
        better = row < best
        best = np.where(better, row, best)
        which = np.where(better, i, which)
    return best, which


def maximum_by_copyto(rows):
    best = np.zeros(3)
    for row in rows:  # expect: reduction
        np.copyto(best, row, where=row > best)
    return best


def maximum_by_where_in_place(rows):
    best = np.zeros(3)
    for row in rows:  # expect: reduction
        best[:] = np.where((row > best) & (row < 0.9), row, best)
    return best


def counts_records_under_a_mask(rows):
    best, records = np.zeros(3), np.zeros(3)
    for row in rows:  # expect: scan
        better = row > best
        best[better] = row[better]
        records += better
    return best, records


def keeps_every_mask(rows):
    best, masks = np.zeros(3), []
    for row in rows:  # expect: scan
        better = row > best
        best = np.where(better, row, best)
        masks.append(better)
    return masks


def sum_under_a_mask(rows):
    total, count = np.zeros(3), np.zeros(3)
    for row in rows:  # expect: reduction
        valid = row > 0.3
        total[valid] += row[valid]
        count[valid] += 1
    return total, count


def sum_by_where(rows):
    total = np.zeros(3)
    for row in rows:  # expect: reduction
        total = np.where(row > 0.3, total + row, total)
    return total


def sum_by_ufunc_where(rows):
    total = np.zeros(3)
    for row in rows:  # expect: reduction
        np.add(total, row, out=total, where=row > 0.3)
    return total


def sum_up_to_a_cap(rows):
    total = np.zeros(3)
    for row in rows:  # expect: sequential
        total = np.where(total < 2, total + row, total)
    return total


def last_valid_by_where(rows):
    last = np.zeros(3)
    for row in rows:  # expect: reduction
        last = np.where(row > 0.3, row, last)
    return last


def last_valid_under_a_mask(rows):
    last = np.zeros(3)
    for row in rows:  # expect: reduction
        last[row > 0.3] = row[row > 0.3]
    return last


# Rarer forms of all these


def numbers_keys_as_they_come(keys, out):
    d = defaultdict(itertools.count().__next__)
    for i in range(N):  # expect: scan|sequential
        out[i] = d[keys[i]]


def writes_to_a_string(a):
    f = io.StringIO()
    for i in range(N):  # expect: scan|sequential|unknown
        if a[i] > 0.5:
            f.write(str(i))
    return f.getvalue()


def keeps_the_previous_row(rows, out):
    prev = rows[0]
    for i in range(N):  # expect: scan|sequential
        out[i] = prev[0]
        prev = rows[i]


def shortens_a_view(a, long, out):
    rest = long
    for i in range(N):  # expect: scan|sequential
        out[i] = len(rest)
        if a[i] > 0.5:
            rest = rest[1:]


def switches_ufunc(a, rows, out):
    u = np.add
    for i in range(N):  # expect: scan|sequential
        out[i] = u.reduce(rows[i])
        u = np.multiply if a[i] > 0.5 else np.add


def runs_an_iterator_dry(a, out):
    it = iter((None, None))
    for i in range(N):  # expect: scan|sequential
        try:
            if a[i] > 0.5:
                next(it)
        except StopIteration:
            out[i] = 1


def switches_exception_class(a, out):
    kind = ValueError
    for i in range(N):  # expect: scan|sequential
        try:
            raise ValueError
        except kind:
            out[i] = 1
        except Exception:
            out[i] = 2
        kind = KeyError if a[i] > 0.5 else ValueError


def pops_the_newest_key(a, keys, out):
    d = {}
    for i in range(N):  # expect: scan|sequential
        d[keys[i]] = 1
    out[0] = d.popitem()[0]


def lists_a_copy_of_a_dict(keys):
    d = {}
    for i in range(N):  # expect: scan|sequential
        d[keys[i]] = 1
    return list(dict(d))


def joins_keys(keys):
    d = {}
    for i in range(N):  # expect: scan|sequential
        d[str(keys[i])] = 1
    return "".join(d)


def keeps_only_some_winners(a):
    best = 0.0
    k = -1
    for i in range(N):  # expect: scan|sequential
        if a[i] > best:
            best = a[i]
            if i % 2:
                k = i
    return k


def clears_last_in_a_while(a, out):
    t = {}
    i = 0
    while i < N:  # expect: parallel
        t[i % 3] = a[i]
        out[i] = sum(t.values())
        t.clear()
        i += 1


def labels_beside_a_minimum(a, rows):
    d = np.full(N, 9.0)
    c = np.zeros(N)
    for k in range(4):  # expect: reduction
        e = np.abs(a - a[k])
        c[e < d] = k
        d = np.minimum(d, e)
    return c


def depth_test_on_a_patch(a, keys, rows):
    d = np.full(6, 9.0)
    im = np.zeros((6, 3))
    for n in range(N):  # expect: scatter
        p = keys[n]
        m = a[n] < d[p : p + 2]
        d[p : p + 2][m] = a[n]
        im[p : p + 2][m] = rows[n]
    return im


def copies_rows_under_a_mask(a, rows):
    d = np.full(N, 9.0)
    c = np.zeros((N, 3))
    for k in range(4):  # expect: reduction
        e = np.abs(a - a[k])
        m = e < d
        n = rows * k
        d[m] = e[m]
        c[m] = n[m]
    return c


def groups_into_sets(a, keys):
    g = defaultdict(set)
    for i in range(N):  # expect: scatter|scan
        g[keys[i]].add(i)
    return g


def groups_by_adding_lists(a, keys):
    g = [[] for _ in range(4)]
    for i in range(N):  # expect: scatter|scan
        g[keys[i]] += [i]
    return g


def groups_by_exception(a, keys):
    g = {}
    for i in range(N):  # expect: scatter|scan
        try:
            g[keys[i]].append(i)
        except KeyError:
            g[keys[i]] = [i]
    return g


def marks_records_beside_a_minimum(a, out):
    lo = 9.0
    for i in range(N):  # expect: scan|sequential
        if a[i] < lo:
            out[i] = 1
        lo = min(lo, a[i])
    return lo


def tests_whether_an_array_was_made(a, out):
    made = None
    for i in range(N):  # expect: scan
        out[i] = made is None
        if a[i] > 0.5:
            made = np.zeros(2)


def makes_its_accumulator_on_first_use(rows):
    total = None
    for row in rows:  # expect: reduction
        if total is None:
            total = np.zeros(3)
        total += row
    return total


def deletes_a_variable(a, out):
    token = 1
    for i in range(N):  # expect: scan|sequential
        try:
            if a[i] > 0.5:
                del token
        except NameError:
            out[i] = 1


def reshapes_in_place(a, out):
    pair = np.zeros(2)
    for i in range(N):  # expect: scan|sequential
        out[i] = pair.shape[0]
        pair.shape = (1, 2) if a[i] > 0.5 else (2,)


def finds_the_iterator_used_up(a):
    items, table = enumerate(a), np.zeros((3, N))
    for i in range(3):  # expect: scan|sequential
        for j, v in items:
            table[i, j] = v
    return table


def truncates_each_step(a):
    total = np.zeros(1, int)
    for v in a:  # expect: sequential
        total[0] += 5 * v - 2
    return total
