"""Eight sample programs, of all seven kinds, ported by hand to Numba CUDA.

They are written as a careful user would: float32, coalesced, fast math, shared memory and atomics
where they pay, and every buffer and launch configuration made ahead of the timed call. Each port
takes the program's arguments, and returns that call and a function that fetches its results as
`(returned value, changed arguments)`.
"""

import math

import numpy as np

# Numba's CUDA target still asks for this name, which NumPy 2.5 has dropped.
np.row_stack = np.vstack

from numba import cuda, float32, int32  # noqa: E402

BLOCK = 256
STRIDING_BLOCKS = 1056
"""For loops that stride over the grid: eight blocks for each of an H100's multiprocessors."""


def _floats(array):
    return cuda.to_device(np.ascontiguousarray(array, np.float32))


def _blocks(count, size):
    return -(-count // size)


def _over(kernel, rows, cols):
    return kernel[(_blocks(cols, 32), _blocks(rows, 8)), (32, 8)]


@cuda.jit(fastmath=True)
def _accelerations(pos, mass, acc):
    tile = cuda.shared.array((64, 4), float32)
    i, lane, n = cuda.grid(1), cuda.threadIdx.x, pos.shape[0]
    own = min(i, n - 1)
    x, y, z = pos[own, 0], pos[own, 1], pos[own, 2]
    ax = ay = az = float32(0)
    for start in range(0, n, 64):
        j = min(start + lane, n - 1)
        tile[lane, 0], tile[lane, 1], tile[lane, 2] = pos[j, 0], pos[j, 1], pos[j, 2]
        tile[lane, 3] = mass[j] if start + lane < n else float32(0)
        cuda.syncthreads()
        for k in range(64):  # A body's pull on itself is zero, thanks to the softening.
            dx, dy, dz = tile[k, 0] - x, tile[k, 1] - y, tile[k, 2] - z
            inverse = float32(1) / float32(math.sqrt(dx * dx + dy * dy + dz * dz + float32(0.01)))
            pull = tile[k, 3] * inverse * inverse * inverse
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        cuda.syncthreads()
    if i < n:
        acc[i, 0], acc[i, 1], acc[i, 2] = ax, ay, az


def nbody_accel(pos, mass):
    """Bodies in shared memory. Blocks are small, so that 6,000 bodies reach most of the chip."""
    pos, mass, acc = _floats(pos), _floats(mass), cuda.device_array(pos.shape, np.float32)
    launch = _accelerations[_blocks(len(pos), 64), 64]
    return lambda: launch(pos, mass, acc), lambda: (acc.copy_to_host(), {})


@cuda.jit(fastmath=True)
def _heat_step(old, new, r):
    i, j = cuda.grid(2)
    if 0 < j < old.shape[0] - 1 and 0 < i < old.shape[1] - 1:
        around = old[j, i + 1] + old[j, i - 1] + old[j + 1, i] + old[j - 1, i]
        new[j, i] = old[j, i] + r * (around - float32(4) * old[j, i])


def heat_swap(T0, kappa, dt, dx, nsteps):
    start, plates = _floats(T0), [_floats(T0), _floats(T0)]
    launch, r = _over(_heat_step, *T0.shape), np.float32(kappa * dt / dx**2)

    def run():
        for plate in plates:
            plate.copy_to_device(start)
        for step in range(nsteps):
            launch(plates[step % 2], plates[1 - step % 2], r)

    return run, lambda: (plates[nsteps % 2].copy_to_host(), {})


@cuda.jit(fastmath=True)
def _product(alpha, A, B, beta, C):
    a = cuda.shared.array((32, 32), float32)
    b = cuda.shared.array((32, 32), float32)
    j, i = cuda.grid(2)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    (rows, inner), cols = A.shape, B.shape[1]
    total = float32(0)
    for start in range(0, inner, 32):
        a[y, x] = A[i, start + x] if i < rows and start + x < inner else float32(0)
        b[y, x] = B[start + y, j] if start + y < inner and j < cols else float32(0)
        cuda.syncthreads()
        for k in range(32):
            total += a[y, k] * b[k, x]
        cuda.syncthreads()
    if i < rows and j < cols:
        C[i, j] = beta * C[i, j] + alpha * total


def matmul_ikj(alpha, A, B, beta, C):
    """Tiles of both factors in shared memory."""
    launch = _product[(_blocks(C.shape[1], 32), _blocks(C.shape[0], 32)), (32, 32)]
    alpha, A, B, beta, C = np.float32(alpha), _floats(A), _floats(B), np.float32(beta), _floats(C)
    return lambda: launch(alpha, A, B, beta, C), lambda: (None, {"C": C.copy_to_host()})


@cuda.jit
def _moments(values, weights, found):
    shared, lane = cuda.shared.array((5, BLOCK), float32), cuda.threadIdx.x
    sw = swx = swxx = float32(0)
    lo, hi = float32(np.inf), float32(-np.inf)
    for i in range(cuda.grid(1), len(values), cuda.gridsize(1)):
        x, w = values[i], weights[i]
        sw += w
        swx += w * x
        swxx += w * x * x
        lo, hi = min(lo, x), max(hi, x)
    shared[0, lane], shared[1, lane], shared[2, lane] = sw, swx, swxx
    shared[3, lane], shared[4, lane] = lo, hi
    stride = BLOCK // 2
    while stride:
        cuda.syncthreads()
        if lane < stride:
            for row in range(3):
                shared[row, lane] += shared[row, lane + stride]
            shared[3, lane] = min(shared[3, lane], shared[3, lane + stride])
            shared[4, lane] = max(shared[4, lane], shared[4, lane + stride])
        stride //= 2
    if lane == 0:
        for row in range(5):
            found[row, cuda.blockIdx.x] = shared[row, 0]


def weighted_moments(values, weights):
    """One pass that strides over the grid, a tree in each block, and one small read-back."""
    blocks = min(STRIDING_BLOCKS, _blocks(len(values), BLOCK))
    values, weights = _floats(values), _floats(weights)
    found, launch = cuda.device_array((5, blocks), np.float32), _moments[blocks, BLOCK]
    host, result = cuda.pinned_array((5, blocks), np.float32), []

    def run():
        launch(values, weights, found)
        found.copy_to_host(host)
        sw, swx, swxx = host[:3].sum(axis=1, dtype=np.float64)
        result[:] = swx / sw, swxx / sw - (swx / sw) ** 2, host[3].min(), host[4].max()

    return run, lambda: (tuple(result), {})


@cuda.jit
def _count_levels(gray, hist):
    bins, lane = cuda.shared.array(256, int32), cuda.threadIdx.x
    bins[lane] = 0
    cuda.syncthreads()
    for i in range(cuda.grid(1), len(gray), cuda.gridsize(1)):
        cuda.atomic.add(bins, gray[i], 1)
    cuda.syncthreads()
    cuda.atomic.add(hist, lane, bins[lane])


@cuda.jit
def _make_table(hist, pixels, lut):
    total = 0
    for level in range(cuda.threadIdx.x + 1):
        total += hist[level]
    lut[cuda.threadIdx.x] = total * 255 // pixels


@cuda.jit
def _map_levels(gray, lut, out):
    for i in range(cuda.grid(1), len(gray), cuda.gridsize(1)):
        out[i] = lut[gray[i]]


def equalize_hist(gray):
    """Bins in shared memory. The pixels stay bytes, and the table is made on the device."""
    pixels, out = cuda.to_device(gray.ravel()), cuda.device_array(gray.size, np.uint8)
    zeros, hist = (cuda.to_device(np.zeros(256, np.int32)) for _ in range(2))
    lut, blocks = cuda.device_array(256, np.uint8), min(STRIDING_BLOCKS, _blocks(gray.size, BLOCK))
    count, table = _count_levels[blocks, BLOCK], _make_table[1, 256]
    apply = _map_levels[blocks, BLOCK]

    def run():
        hist.copy_to_device(zeros)
        count(pixels, hist)
        table(hist, gray.size, lut)
        apply(pixels, lut, out)

    return run, lambda: ((out.copy_to_host().reshape(gray.shape), hist.copy_to_host()), {})


RUN = 15
"""Cells that a thread scans in turn. An odd number keeps shared memory free of bank conflicts."""
SPAN = RUN * BLOCK


@cuda.jit(device=True, fastmath=True)
def _scan_steps(scale, shift, a, b):
    """Leave in `scale` and `shift` each thread's `x -> a * x + b` after the earlier threads'."""
    lane = cuda.threadIdx.x
    scale[lane], shift[lane] = a, b
    reach = 1
    while reach < BLOCK:
        cuda.syncthreads()
        if lane >= reach:
            a, b = a * scale[lane - reach], a * shift[lane - reach] + b
        cuda.syncthreads()
        scale[lane], shift[lane] = a, b
        reach *= 2
    cuda.syncthreads()


@cuda.jit(fastmath=True)
def _smooth_tiles(series, alpha, tiles, smooth, is_last_pass):
    cells = cuda.shared.array(SPAN, float32)
    scale = cuda.shared.array(BLOCK, float32)
    shift = cuda.shared.array(BLOCK, float32)
    lane, tile, keep = cuda.threadIdx.x, cuda.blockIdx.x, float32(1) - alpha
    for turn in range(RUN):
        k = turn * BLOCK + lane
        cells[k] = series[tile * SPAN + k] if tile * SPAN + k < len(series) else float32(0)
    cuda.syncthreads()
    a, b = float32(1), float32(0)
    for k in range(RUN):
        a, b = keep * a, keep * b + alpha * cells[lane * RUN + k]
    _scan_steps(scale, shift, a, b)
    if not is_last_pass:
        if lane == BLOCK - 1:
            tiles[0, tile], tiles[1, tile] = scale[lane], shift[lane]
        return
    x = tiles[2, tile]
    if lane:
        x = scale[lane - 1] * x + shift[lane - 1]
    for k in range(RUN):
        x = keep * x + alpha * cells[lane * RUN + k]
        cells[lane * RUN + k] = x
    cuda.syncthreads()
    for turn in range(RUN):
        k = turn * BLOCK + lane
        if tile * SPAN + k < len(series):
            smooth[tile * SPAN + k] = cells[k]


@cuda.jit(fastmath=True)
def _carry_over_tiles(series, tiles):
    scale = cuda.shared.array(BLOCK, float32)
    shift = cuda.shared.array(BLOCK, float32)
    lane, count = cuda.threadIdx.x, tiles.shape[1]
    each = (count + BLOCK - 1) // BLOCK
    a, b = float32(1), float32(0)
    for k in range(lane * each, min(count, (lane + 1) * each)):
        a, b = tiles[0, k] * a, tiles[0, k] * b + tiles[1, k]
    _scan_steps(scale, shift, a, b)
    x = series[0]  # As if it came before itself, which gives smooth[0] = series[0].
    if lane:
        x = scale[lane - 1] * x + shift[lane - 1]
    for k in range(lane * each, min(count, (lane + 1) * each)):
        tiles[2, k] = x
        x = tiles[0, k] * x + tiles[1, k]


def ema(series, span):
    """Reduce each tile to `x -> a * x + b`, scan those, then scan each tile from its carry."""
    count, alpha = _blocks(len(series), SPAN), np.float32(2 / (span + 1))
    series, smooth = _floats(series), cuda.device_array(len(series), np.float32)
    tiles = cuda.device_array((3, count), np.float32)
    over_tiles, carry = _smooth_tiles[count, BLOCK], _carry_over_tiles[1, BLOCK]

    def run():
        over_tiles(series, alpha, tiles, smooth, False)
        carry(series, tiles)
        over_tiles(series, alpha, tiles, smooth, True)

    return run, lambda: (smooth.copy_to_host(), {})


SIDE = 64
RIMMED = SIDE + 2
"""A tile with the row and column before it, and one more to keep diagonals in different banks."""


@cuda.jit
def _warp_borders(cost):
    k = cuda.grid(1)
    if k < cost.shape[0]:
        cost[k, 0] = np.inf if k else 0
    if 0 < k < cost.shape[1]:
        cost[0, k] = np.inf


@cuda.jit
def _warp_tiles(s, t, cost, diagonal, first):
    tile, lane = cuda.shared.array((RIMMED, RIMMED), float32), cuda.threadIdx.x
    top = (first + cuda.blockIdx.x) * SIDE
    left = diagonal * SIDE - top
    rows, cols = min(SIDE, len(s) - top), min(SIDE, len(t) - left)
    if lane < rows:
        tile[lane + 1, 0] = cost[top + lane + 1, left]
    if lane == 0:
        tile[0, 0] = cost[top, left]
    if lane < cols:
        tile[0, lane + 1] = cost[top, left + lane + 1]
        x, y, z = t[left + lane, 0], t[left + lane, 1], t[left + lane, 2]
        for i in range(rows):
            near = abs(s[top + i, 0] - x) + abs(s[top + i, 1] - y) + abs(s[top + i, 2] - z)
            tile[i + 1, lane + 1] = near
    for wave in range(rows + cols - 1):
        cuda.syncthreads()
        i = wave - lane
        if 0 <= i < rows and lane < cols:
            tile[i + 1, lane + 1] += min(tile[i, lane + 1], tile[i + 1, lane], tile[i, lane])
    cuda.syncthreads()
    if lane < cols:
        for i in range(rows):
            cost[top + i + 1, left + lane + 1] = tile[i + 1, lane + 1]


def dtw(s, t):
    """A launch for each diagonal of tiles, and a block that sweeps each tile in shared memory."""
    s, t, cost = _floats(s), _floats(t), cuda.device_array((len(s) + 1, len(t) + 1), np.float32)
    down, across = _blocks(len(s), SIDE), _blocks(len(t), SIDE)
    borders, launches = _warp_borders[_blocks(max(cost.shape), BLOCK), BLOCK], []
    for diagonal in range(down + across - 1):
        first = max(0, diagonal - across + 1)
        launches.append((_warp_tiles[min(down, diagonal + 1) - first, SIDE], diagonal, first))

    def run():
        borders(cost)
        for launch, diagonal, first in launches:
            launch(s, t, cost, diagonal, first)

    def fetch():
        table = cost.copy_to_host()
        return (table[-1, -1], table[1:, 1:]), {}

    return run, fetch


@cuda.jit(fastmath=True)
def _react(old, new, feed, kill):
    x, y = cuda.grid(2)
    _, rows, cols = old.shape
    if y < rows and x < cols:
        up, down = y - 1 if y else rows - 1, y + 1 if y + 1 < rows else 0
        left, right = x - 1 if x else cols - 1, x + 1 if x + 1 < cols else 0
        u, v, four = old[0, y, x], old[1, y, x], float32(4)
        lu = old[0, up, x] + old[0, down, x] + old[0, y, left] + old[0, y, right] - four * u
        lv = old[1, up, x] + old[1, down, x] + old[1, y, left] + old[1, y, right] - four * v
        reaction = u * v * v
        new[0, y, x] = u + float32(0.16) * lu - reaction + feed * (float32(1) - u)
        new[1, y, x] = v + float32(0.08) * lv + reaction - (feed + kill) * v


@cuda.jit(fastmath=True)
def _clip(fields):
    x, y = cuda.grid(2)
    if y < fields.shape[1] and x < fields.shape[2]:
        fields[1, y, x] = min(max(fields[1, y, x], float32(0)), float32(1))


def gray_scott(U, V, feed, kill, steps):
    """One fused kernel a step. Both fields lie in one array, as each argument slows a launch."""
    start, *fields = (_floats(np.stack([U, V])) for _ in range(3))
    react, clip = _over(_react, *U.shape), _over(_clip, *U.shape)
    feed, kill = np.float32(feed), np.float32(kill)

    def run():
        for step in range(steps):
            react(fields[1 - step % 2] if step else start, fields[step % 2], feed, kill)
        clip(fields[1 - steps % 2])

    return run, lambda: (tuple(fields[1 - steps % 2].copy_to_host()), {})
