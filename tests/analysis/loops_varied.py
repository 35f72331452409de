"""More loops with known verdicts (model-labelled). `# expect: V` is the verdict on that line.

Each function gets the arguments that its parameters name, from `inputs`.
"""

# The forms that these rules would replace are what is being tested.
# ruff: noqa: C400, SIM108, SIM113

import heapq
import itertools
import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

import numpy as np

N = 12
TOTAL = 0.0


def inputs(rng):
    return {
        "a": rng.random(N) + 0.1,
        "b": rng.random(N) + 0.1,
        "signed": rng.permutation(N) - N / 2 + 0.25,
        "keys": rng.integers(0, 4, N),
        "order": rng.permutation(N),
        "m": rng.random((6, 6)) + 6 * np.eye(6),
        "rows": rng.random((5, 4)).tolist(),
        "starts": np.array([0, 3, 5, 9, 12]),
        "out": np.zeros(N),
        "grid": np.zeros((6, 6)),
        "bins": np.zeros(4),
    }


def counted_while(a, out):
    i = 0
    while i < len(a):  # expect: parallel
        out[i] = 2 * a[i]
        i += 1


def counted_while_sum(a):
    i, total = 0, 0.0
    while i < len(a):  # expect: reduction
        total = total + a[i]
        i = i + 1
    return total


def float_counter(a, out):
    t = 0.0
    for i in range(N):  # expect: parallel
        out[i] = a[i] * math.sin(t)
        t += 0.1


def counter_with_stride_from_data(a, starts, out):
    k, stride = 0, starts[1]
    for i in range(4):  # expect: parallel
        out[k] = a[i]
        k += stride


def nested_counter(m, out):
    k = 0
    for y in range(3):  # expect: parallel
        for x in range(4):  # expect: parallel
            out[k] = m[y, x]
            k += 1


def triangular_counter(m, out):
    k = 0
    for y in range(4):  # expect: scan
        for x in range(y + 1):  # expect: parallel
            out[k] = m[y, x]
            k += 1


def sum_of_equal_values(out):
    total = 0.0
    for value in out + 1:  # expect: reduction
        total += value
    return total


def count_if(signed):
    count = 0
    for value in signed:  # expect: reduction
        if value > 0:
            count += 1
    return count


def compact_everything(a, out):
    n = 0
    for value in a:  # expect: scan
        if value > 0:
            out[n] = value
            n += 1


def skip_then_count(signed, out):
    k = 0
    for value in signed:  # expect: parallel
        k += 1
        if value < 0:
            continue
        out[k - 1] = value


def continue_then_count(signed, out):
    k = 0
    for value in signed:  # expect: scan
        if value < 0:
            continue
        out[k] = value
        k += 1


def differences_and_products(a, b):
    left, product, quotient = 10.0, 1.0, 1.0
    for i in range(N):  # expect: reduction
        left -= a[i]
        product *= b[i]
        quotient /= a[i]
    return left, product, quotient


def alternating(a):
    s = 0.0
    for value in a:  # expect: sequential
        s = value - s
    return s


def horner(a):
    s = 0.0
    for value in a:  # expect: sequential
        s = s * 0.5 + value
    return s


def checksum(keys):
    h, parity = 0, 0
    for key in keys:  # expect: reduction
        h = (h + int(key)) % 7
        parity ^= int(key)
    return h, parity


def random_numbers(out):
    state = 1
    for i in range(N):  # expect: sequential
        state = (state * 75 + 74) % 65537
        out[i] = state


def fibonacci(out):
    x, y = 0, 1
    for i in range(N):  # expect: sequential
        out[i] = x
        x, y = y, x + y


def two_back(out):
    out[:2] = 1
    for i in range(2, N):  # expect: sequential
        out[i] = out[i - 1] + out[i - 2]


def tree_depths(out):
    for i in range(1, N):  # expect: sequential
        out[i] = out[(i - 1) // 2] + 1


def previous_value(a, out):
    previous = 0.0
    for i in range(N):  # expect: sequential
        out[i] = a[i] - previous
        previous = a[i]


def forward_fill(signed, out):
    last = 0.0
    for i in range(N):  # expect: scan
        if signed[i] > 0:
            last = signed[i]
        out[i] = last


def forward_fill_by_expression(signed, out):
    last = 0.0
    for i in range(N):  # expect: scan
        last = signed[i] if signed[i] > 0 else last
        out[i] = last


def segmented_sum(a, keys, out):
    s = 0.0
    for i in range(N):  # expect: scan
        if keys[i] == 0:
            s = 0.0
        s += a[i]
        out[i] = s


def last_positive(signed):
    found = -1
    for i in range(N):  # expect: reduction
        if signed[i] > 0:
            found = i
    return found


def any_negative(signed):
    flag = False
    for value in signed:  # expect: reduction
        if value < 0:
            flag = True
    return flag


def all_positive(a):
    ok = True
    for value in a:  # expect: reduction
        ok = ok and value > 0
    return ok


def unused_last_value(a, out):
    t = 0.0
    for i in range(N):  # expect: parallel
        t = a[i] * 2
        out[i] = t


def used_last_value(a, out):
    for i in range(N):  # expect: reduction
        t = a[i] * 2
        out[i] = t
    return t


def same_cell(a, out):
    for i in range(N):  # expect: reduction
        out[0] = a[i]


def count_into_cell(out):
    for _ in range(N):  # expect: reduction
        out[0] += 1


def argmin(signed):
    best, where = math.inf, -1
    for i in range(N):  # expect: reduction
        if abs(signed[i]) < best:
            best, where = abs(signed[i]), i
    return where


def argmax_by_index(a):
    best = 0
    for i in range(1, N):  # expect: reduction
        if a[i] > a[best]:
            best = i
    return best


def nearest_by_index(a):
    best = 0
    for i in range(1, N):  # expect: reduction
        if abs(a[i] - 0.5) < abs(a[best] - 0.5):
            best = i
    return best


def maximum_by_expression(a):
    best = a[0]
    for value in a:  # expect: reduction
        best = value if value > best else best
    return best


def maximum_from_none(a):
    best = None
    for value in a:  # expect: reduction
        if best is None or value > best:
            best = value
    return best


def maximum_from_first(a):
    for i in range(N):  # expect: reduction
        if i == 0:
            best = a[i]
        else:
            best = max(best, a[i])
    return best


def filtered_maximum(signed):
    best = -math.inf
    for value in signed:  # expect: reduction
        if value < 0 and value > best:
            best = value
    return best


def extremes_of_matrix(m):
    low, high = math.inf, -math.inf
    for row in m:  # expect: reduction
        for value in row:  # expect: reduction
            if value < low:
                low = value
            if value > high:
                high = value
    return high - low


def column_maxima(m, out):
    for y in range(6):  # expect: reduction
        for x in range(6):  # expect: parallel
            if m[y, x] > out[x]:
                out[x] = m[y, x]


def maximum_by_key(a, keys, bins):
    for i in range(N):  # expect: scatter
        if a[i] > bins[keys[i]]:
            bins[keys[i]] = a[i]


def running_maximum(a, out):
    best = 0.0
    for i in range(N):  # expect: scan
        if a[i] > best:
            best = a[i]
        out[i] = best


def running_maximum_in_array(a, out):
    for i in range(1, N):  # expect: scan
        out[i] = a[i] if a[i] > out[i - 1] else out[i - 1]


def records(out):
    best = 0.0
    for i, value in enumerate(np.array([1.0, 3.0, 2.0, 5.0]) + out[:4]):  # expect: scan
        if value > best:
            best = value
            out[i] = 1


def rising_threshold(a):
    limit = 0.0
    for value in np.sort(a):  # expect: sequential
        if value > limit:
            limit = 1.2 * value
    return limit


def dead_band(a, out):
    held = 0.0
    for i in range(N):  # expect: sequential
        if abs(a[i] - held) > 0.2:
            held = a[i]
        out[i] = held


def doubling_while_small(a):
    for i in range(1, N):  # expect: sequential
        if a[i - 1] < 50:
            a[i] = 2 * a[i - 1]


def best_run(signed):
    best = run = 0.0
    for value in signed:  # expect: sequential
        run = max(0.0, run + value)
        best = max(best, run)
    return best


def search(a):
    for i in range(N):  # expect: sequential
        if a[i] == a.max() + 1:
            return i
    return -1


def leave_at_fixed_count(a, out):
    k = 0
    for i in range(N):  # expect: parallel
        if k >= 5:
            break
        out[i] = a[i]
        k += 1


def checked_input(a, out):
    for i in range(N):  # expect: parallel
        if a[i] < 0:
            raise ValueError(f"a[{i}] is negative")
        out[i] = a[i]


def newton(a, out):
    for i in range(N):  # expect: parallel
        x = 5.0
        while abs(x * x - a[i]) > 1e-9:  # expect: sequential
            x = (x + a[i] / x) / 2
        out[i] = x


def halving(a):
    x, steps = a[0] * 1000, 0
    while x > 1:  # expect: sequential
        x /= 2
        steps += 1
    return steps


def permute(a, order, out):
    for i in range(N):  # expect: parallel
        out[order[i]] = a[i]


def colliding_stores(a, keys, bins):
    for i in range(N):  # expect: scatter
        bins[keys[i]] = a[i]


def bin_chosen_by_branch(signed, bins):
    for value in signed:  # expect: scatter
        bins[0 if value < 0 else 1] += value


def bin_chosen_by_index(signed, bins):
    for i in range(N):  # expect: reduction
        if signed[i] > -100:
            j = i % 4
            bins[j] += signed[i]


def rows_by_key(m, keys, bins):
    for y in range(6):  # expect: scatter
        for x in range(6):  # expect: reduction
            bins[keys[y]] += m[y, x]


def counting_sort(keys, out):
    place = np.concatenate([[0], np.cumsum(np.bincount(keys, minlength=4))])
    for key in keys:  # expect: scan
        out[place[key]] = key
        place[key] += 1


def sparse_product(a, order, b, starts, bins):
    for row in range(4):  # expect: parallel
        total = 0.0
        for j in range(starts[row], starts[row + 1]):  # expect: reduction
            total += a[j] * b[order[j]]
        bins[row] = total


def sparse_product_by_while(a, starts, bins):
    for row in range(4):  # expect: parallel
        j = starts[row]
        while j < starts[row + 1]:  # expect: reduction
            bins[row] += a[j]
            j += 1


def pair_forces(a, out):
    for i in range(N):  # expect: reduction
        for j in range(i + 1, N):  # expect: reduction
            force = a[i] - a[j]
            out[i] += force
            out[j] -= force


def transpose_in_place(m):
    for y in range(6):  # expect: parallel
        for x in range(y):  # expect: parallel
            m[y, x], m[x, y] = m[x, y], m[y, x]


def shift_right(a):
    for i in reversed(range(1, N)):  # expect: double-buffer
        a[i] = a[i - 1]


def smear(a):
    for i in range(1, N):  # expect: sequential
        a[i] = a[i - 1]


def smooth_in_place(a):
    for i in range(1, N - 1):  # expect: sequential
        a[i] = (a[i - 1] + a[i + 1]) / 2


def two_statements(a, b, out):
    for i in range(1, N):  # expect: sequential
        b[i] = 2 * a[i]
        out[i] = b[i - 1]


def advect(a):
    for _ in range(4):  # expect: sequential
        a[1:] = a[:-1] + 1


def triangular_solve(m, a):
    for i in range(6):  # expect: sequential
        for j in range(i):  # expect: reduction
            a[i] -= m[i, j] * a[j]
        a[i] /= m[i, i]


def eliminate(m):
    for k in range(6):  # expect: sequential
        for i in range(k + 1, 6):  # expect: parallel
            factor = m[i, k] / m[k, k]
            for j in range(k, 6):  # expect: parallel
                m[i, j] -= factor * m[k, j]


def _divide_row(row, pivot):
    for j in range(len(row)):  # expect: parallel
        row[j] = row[j] / pivot


def pivot_by_value(m):
    _divide_row(m[0], m[0, 3])


def column_sums_running(m, grid):
    for y in range(1, 6):  # expect: scan
        for x in range(6):  # expect: parallel
            grid[y, x] = grid[y - 1, x] + m[y, x]


def integral_image(m, grid):
    for y in range(1, 6):  # expect: sequential
        for x in range(1, 6):  # expect: scan
            grid[y, x] = m[y, x] + grid[y - 1, x] + grid[y, x - 1] - grid[y - 1, x - 1]


def rows_in_place(m):
    total = np.zeros(6)
    for row in m:  # expect: reduction
        total += row * row
    return total


def rows_rebound(m):
    total = np.zeros(6)
    for row in m:  # expect: reduction
        total = total + row
    return total


def rows_running(m, grid):
    total = np.zeros(6)
    for y in range(6):  # expect: scan
        total = np.maximum(total, m[y])
        grid[y] = total


def power_iteration(m):
    v = np.ones(6)
    for _ in range(4):  # expect: sequential
        v = m @ v
        v /= np.linalg.norm(v)
    return v


def swapped_buffers(a, b):
    for _ in range(4):  # expect: sequential
        for i in range(1, N - 1):  # expect: parallel
            b[i] = a[i - 1] + a[i + 1]
        a, b = b, a


def fresh_scratch(m, out):
    for y in range(6):  # expect: parallel
        scratch = np.zeros(6)
        for x in range(6):  # expect: parallel
            scratch[x] += m[y, x]
        out[y] = scratch.sum()


def append_always(a):
    result = []
    for value in a:  # expect: parallel
        result.append(2 * value)
    return result


def extend_always(a):
    result = []
    for value in a:  # expect: parallel
        result += [value, -value]
    return result


def chosen_row_in_place(m, keys, grid):
    row = grid[keys[0]]
    for y in range(6):  # expect: reduction
        row += m[y]


def rebound_list(a):
    for value in a:  # expect: parallel
        pair = [value]
        pair = pair + pair


def append_sometimes(signed):
    result = []
    for value in signed:  # expect: scan
        if value > 0:
            result.append(value)
    return result


def append_running(a):
    result = [0.0]
    for value in a:  # expect: scan
        result.append(result[-1] + value)
    return result


def lists_of_lists(rows):
    result = []
    for row in rows:  # expect: parallel
        new = []
        for value in row:  # expect: parallel
            new.append(value + 1)
        result.append(new)
    return result


def comprehensions(a, signed):
    doubled = [2 * value for value in a]  # expect: parallel
    kept = [value for value in signed if value > 0]  # expect: scan
    total = sum(value * value for value in a)  # expect: reduction
    positive = sum(value for value in signed if value > 0)  # expect: reduction
    largest = max(abs(value) for value in signed)  # expect: reduction
    listed = list(value for value in signed if value > 0)  # expect: scan
    return doubled, kept, total, positive, largest, listed


def zipped(a, b, out):
    for i, (x, y) in enumerate(zip(a, b, strict=True)):  # expect: parallel
        out[i] = x * y


def index_pairs(m, grid):
    for y, x in itertools.product(range(6), range(6)):  # expect: parallel
        grid[y, x] = m[x, y]
    for at in np.ndindex(6, 6):  # expect: parallel
        grid[at] += m[at]


def tally_by_get(keys):
    counts = {}
    for key in keys:  # expect: scatter
        counts[key] = counts.get(key, 0) + 1
    return counts


def tally_by_test(keys):
    counts = {}
    for key in keys:  # expect: scatter
        if key in counts:
            counts[key] += 1
        else:
            counts[key] = 1
    return counts


def tally_by_default(a, keys):
    sums, counts = defaultdict(float), Counter()
    for key, value in zip(keys, a, strict=True):  # expect: scatter
        sums[key] += value
        counts[key] += 1
    return sums, counts


def first_occurrences(keys):
    seen, result = set(), []
    for key in keys:  # expect: sequential
        if key not in seen:
            seen.add(key)
            result.append(key)
    return result


def follow_links(order, out):
    at = 0
    for i in range(N):  # expect: sequential
        at = order[at]
        out[i] = at


def breadth_first(out):
    queue = deque([0])
    while queue:  # expect: sequential
        node = queue.popleft()
        for child in (2 * node + 1, 2 * node + 2):
            if child < N:
                out[child] = out[node] + 1
                queue.append(child)


def smallest_three(a):
    heap = []
    for value in a:  # expect: sequential
        heapq.heappush(heap, -value)
        if len(heap) > 3:
            heapq.heappop(heap)
    return heap


def _plus(x, y):
    return x + y


def one_helper_twice(a, b):
    total = 0.0
    for i in range(N):  # expect: reduction
        total = _plus(total, _plus(a[i], b[i]))
    return total


def through_closure(a):
    total = 0.0

    def add(value):
        nonlocal total
        total += value

    for value in a:  # expect: reduction
        add(value)
    return total


def through_global(a):
    global TOTAL
    for value in a:  # expect: reduction
        TOTAL += value


@dataclass
class _Body:
    mass: float
    speed: float = 0.0


def through_attributes(a):
    bodies = [_Body(mass) for mass in a]  # expect: parallel
    whole = _Body(0.0)
    for body in bodies:  # expect: parallel
        body.speed += 1 / body.mass
    for body in bodies:  # expect: reduction
        whole.mass += body.mass
    return whole.mass


def with_messages(a):
    total = 0.0
    for i, value in enumerate(a):  # expect: reduction
        total += value
        print(f"step {i}: {total}", total)
    return total


def with_unknown_call(a, out):
    rng = np.random.default_rng(0)
    for i in range(N):  # expect: unknown
        out[i] = a[i] + rng.random()


def unknown_call_beforehand(a, out):
    noise = np.random.default_rng(0).random(N)
    for i in range(N):  # expect: parallel
        out[i] = a[i] + noise[i]


def rescued(keys, out):
    for i in range(N):  # expect: parallel
        try:
            value = 1 / int(keys[i])
        except ZeroDivisionError:
            value = 0.0
        out[i] = value


def worst_execution_wins(m):
    for y in range(6):  # expect: parallel
        for x in range(1, 6):  # expect: sequential
            m[y, x] = math.sin(m[y, x - (y == 4)])


def _sum_tree(m, level):
    total = 0.0
    for k in range(2):  # expect: reduction
        total += _sum_tree(m, level - 1) if level else m[level, k]
    return total


def recursion_through_a_loop(m):
    return _sum_tree(m, 3)


def separate_fields(a):
    particles = np.zeros(N, [("x", "f8"), ("v", "f8")])
    particles["v"] = a
    for i in range(1, N):  # expect: parallel
        particles["x"][i] = particles[i - 1]["v"]
    return particles
