import copy

import numpy as np
import pytest

import matrixlog as ml


def _same(a, b):
    """Equal in type and in every bit."""
    if type(a) is not type(b):
        return False
    if isinstance(a, np.ndarray | np.generic):
        return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    if isinstance(a, dict):
        return list(a) == list(b) and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if hasattr(a, "__dict__"):
        return _same(vars(a), vars(b))
    return repr(a) == repr(b)


@pytest.fixture(scope="session")
def traced():
    """Traces a call on copies of the arguments, and checks it against a plain call."""

    def run(function, *args, gaps=(), **kwargs):
        plain, own = copy.deepcopy((args, kwargs)), copy.deepcopy((args, kwargs))
        expected = function(*plain[0], **plain[1])
        trace = ml.trace(function, *own[0], **own[1])
        assert _same(trace.result, expected)
        assert _same(own, plain)
        found = [note.message for note in trace.recording.notes if note.kind == "gap"]
        assert len(found) == len(gaps), found
        assert all(name in message for name, message in zip(gaps, found, strict=True)), found
        return trace

    return run


@pytest.fixture(scope="session")
def influence():
    """Which output cells each input cell changes, found by changing it and calling again."""

    def outputs(function, arguments, names):
        arguments = copy.deepcopy(arguments)
        result = function(**arguments)
        found = dict(arguments, **{"return": result})
        if isinstance(result, tuple):
            found |= {f"return[{i}]": item for i, item in enumerate(result)}
        return {name: np.array(found[name]) for name in names}

    def run(function, arguments, names, others):
        """`others(name, value)` gives the values to try in place of a cell's."""
        base = outputs(function, arguments, names)
        changed = {(out, cell): set() for out in names for cell in np.ndindex(base[out].shape)}
        for name, array in arguments.items():
            for cell in np.ndindex(array.shape):
                for value in others(name, array[cell]):
                    trial = copy.deepcopy(arguments)
                    trial[name][cell] = value
                    for out, now in outputs(function, trial, names).items():
                        if now.shape[1:] != base[out].shape[1:]:
                            continue
                        shared = (slice(min(len(now), len(base[out]))),) if now.ndim else ()
                        old, new = base[out][shared], now[shared]
                        differs = (old != new) & ((old == old) | (new == new))
                        if old.dtype.kind in "fc":
                            differs &= ~np.isclose(old, new, rtol=1e-11, atol=1e-11)
                        for at in np.argwhere(differs):
                            changed[out, tuple(at.tolist())].add((name, cell))
        return changed

    return run
