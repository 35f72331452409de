"""The peers on the CPU: a sample program under Numba, on one core and on all.

A variant of a program is its source with a few replacements, so what was changed is listed here.
"""

import inspect
import types
from pathlib import Path

import numba

_MIXTURE = [
    (
        "class Mixture:",
        "from numba import float64 as f8, int64\n"
        "from numba.experimental import jitclass\n"
        "@jitclass({'weights': f8[::1], 'means': f8[::1], 'sigmas': f8[::1], 'floor': f8,"
        " 'n_components': int64})\n"
        "class Mixture:",
    )
]
REWRITES = {"mixture_density": _MIXTURE}
"""The least rewrite of a source that Numba refuses. Without one, plain NumPy stands in."""


def _spread(*loops):
    return [(f"for {loop}", f"for {loop.replace('range(', 'prange(')}") for loop in loops]


PARALLEL = {
    "conv_layer": _spread("i in range(H)"),
    "equalize_hist": _spread("y in range("),
    "escape_time": _spread("row in range("),
    "fdtd_slices": [],  # Numba spreads whole-array statements itself.
    "floyd_warshall": _spread("i in range("),  # Legal while no diagonal cell is negative.
    "game_of_life": _spread("r in range("),
    "gram_schmidt": _spread("j in range("),
    "hash_buckets": _spread("i in range("),
    "heat_swap": _spread("j in range("),
    "jacobi_until": _spread("i in range("),
    "matmul_ikj": [*_spread("i in range("), ("assert K == K2", "K == K2")],
    "median_filter": [
        ("    window = np.empty(9, dtype=src.dtype)\n", ""),
        ("for y in range(h):", "for y in prange(h):\n        window = np.empty(9, src.dtype)"),
    ],
    "mixture_density": [
        *_MIXTURE,
        (
            "return np.array([math.log(model.pdf(x)) for x in samples])",
            "out = np.empty(len(samples))\n"
            "    for i in prange(len(samples)):\n"
            "        out[i] = math.log(model.pdf(samples[i]))\n"
            "    return out",
        ),
    ],
    "nbody_accel": [*_spread("i in range("), ("if i == j", "if np.int64(i) == j")],
    "pairwise_dist": _spread("i in range("),
    "rotate_bilinear": _spread("r in range("),
    "row_nanmean": _spread("r in range("),
    "sobel_u8": _spread("y in range("),
    "structure_factor": [
        (
            "for m, q in enumerate(q_vectors):",
            "for m in prange(len(q_vectors)):\n        q = q_vectors[m]",
        )
    ],
    "thomas_columns": _spread("c in range("),
    "weighted_moments": [
        (
            "for x, w in zip(values, weights):",
            "for i in prange(len(values)):\n        x, w = values[i], weights[i]",
        )
    ],
}
"""Where `prange` is legal. The other programs carry a dependence or write to colliding cells."""


def load(path: Path, replacements=()) -> types.ModuleType:
    text = path.read_text()
    for old, new in replacements:
        if old not in text:
            raise ValueError(f"{path.name} has changed: {old!r} is not in it")
        text = text.replace(old, new)
    module = types.ModuleType(path.stem)
    module.prange = numba.prange
    exec(compile(text, str(path), "exec"), vars(module))
    return module


def _jitted(path: Path, replacements=(), *, parallel: bool = False):
    """The program's `reference` under `njit`, with its helpers, as a function of a dict."""
    module = load(path, replacements)
    own = {
        name: value
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == path.stem and name != "inputs"
    }
    spread = {name for name, value in own.items() if "prange" in value.__code__.co_names}
    for name, function in own.items():
        is_spread = parallel and name in (spread or own)
        setattr(module, name, numba.njit(function, parallel=is_spread))

    def own_class(value):
        """An object as an instance of this module's class, which may be a `jitclass`."""
        kind = getattr(module, type(value).__name__, None) if hasattr(value, "__dict__") else None
        if not hasattr(kind, "class_type"):
            return value
        _, *names = inspect.signature(type(value).__init__).parameters
        return kind(*(getattr(value, name) for name in names))

    return lambda given: module.reference(**{k: own_class(v) for k, v in given.items()})


def one_core(path: Path, example: dict):
    """The peer on one core, compiled, and what it is: "source", "rewrite" or "numpy"."""
    is_rewritten = path.stem in REWRITES
    run = _jitted(path, REWRITES.get(path.stem, ()))
    try:
        run(example)
    except Exception:  # Not always a NumbaError: a mask of two axes fails an `assert` there.
        if is_rewritten:
            raise
        reference = load(path).reference
        return (lambda given: reference(**given)), "numpy"
    return run, "rewrite" if is_rewritten else "source"


def all_cores(path: Path):
    """The peer with `prange`, or None where that is not known to be legal."""
    return _jitted(path, PARALLEL[path.stem], parallel=True) if path.stem in PARALLEL else None
