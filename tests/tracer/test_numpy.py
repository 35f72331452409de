"""Every NumPy rule against an oracle that knows nothing of it: change a cell, see what changes."""

import runpy

import numpy as np
import pytest

# The traced sources are exactly the cells that have an influence.
EXACT = """
a + b
a - v
-a * 2.5 / b ** 2
abs(a - 0.5)
np.add(a, b, out=a)
np.multiply(a[:, :1], v, out=(b,))
np.arctan2(a, b)
np.modf(a)[0]
np.clip(a, 0.2, b + 0.5) + b
a.astype(np.float32).astype(complex)
np.float32(a)
a.T
a[1:, ::-2]
a[..., None, 1]
a[1][2]
a[[2, 0]]
a[:, np.array([[0, 1], [3, 3]])]
t[[0, 1], :, [2, 0]]
t[:, [0, 1], [2, 0]]
t[1, ..., [3, 1]]
a[np.ix_([0, 2], [1, 3])]
a.flat[5]
a.flat[2:7]
a.reshape(2, 6)
a.T.reshape(-1)
a.T.ravel("K")
a.T.flatten(order="F")
a.T.copy()
np.swapaxes(t, 0, 2)
np.flip(a, 0)
np.roll(a, 1, axis=1)
np.rot90(a)
np.repeat(a, [1, 0, 2], axis=0)
np.tile(v, (2, 2))
np.triu(a, 1)
np.diag(v)
np.diagonal(t, 1, 1, 2)
np.delete(a, 1, axis=1)
np.insert(v, 2, a[0, 0])
np.append(a, b, axis=0)
np.resize(v, 7)
np.broadcast_to(v, (2, 4))
np.split(a, 2, axis=1)[1]
np.concatenate([a, b, v[None]])
np.concatenate(t, axis=1)
np.stack((a, b), axis=-1)
np.hstack([v, a[0, 1], [1.0]])
np.column_stack([v, a[1]])
np.block([[a, b], [b, a]])
np.meshgrid(v, a[0], indexing="ij")[1]
np.pad(a, 1)
np.pad(a, 2, mode="reflect")
np.pad(v, (1, 2), mode="wrap")
np.pad(v, 1, constant_values=a[0, 0])
np.lib.stride_tricks.sliding_window_view(v, 2).sum(axis=1)
np.lib.stride_tricks.as_strided(v, (3, 2), (8, 8)) * 1
np.array([[a[0, 0], 2.0], [v[1], b[2, 3]]])
np.array([a[0], v], ndmin=3)
np.asarray(a.tolist())
np.array(list(v))
np.fromiter((2 * x for x in v), float)
np.full((2, 2), a[1, 1])
np.full_like(a, v)
np.zeros_like(a) + v
np.linspace(v[0], v[1], 4)[1:3]
a.item(1, 2)
a.sum()
a.sum(0)
np.sum(t, axis=(0, 2), keepdims=True)
np.sum(a, axis=1, where=np.array([True, False, True, True]))
np.sum(a, axis=0, initial=v[0])
np.sum([a[0, 0], v[1]])
a.prod(axis=-1)
a.max(axis=1)
np.amin(t, 1)
a.argmax(axis=0)
a.mean(axis=0)
np.average(a, axis=1, weights=v)
a.std(axis=1, ddof=1)
np.var(t, axis=(1, 2))
np.median(a, axis=1)
np.percentile(a, [25, 75], axis=0)
np.nansum(a, axis=1)
np.ptp(a, axis=0)
np.linalg.norm(a, axis=1)
np.trace(a)
np.trapezoid(a, axis=0)
np.add.reduce(a)
np.maximum.accumulate(a, axis=1)
np.add.reduceat(a, [0, 3], axis=1)
np.subtract.outer(v, a[0])
np.cumsum(a)
a.cumprod(axis=0)
np.diff(a, 2)
np.gradient(a)[1]
np.gradient(v)
np.cross(a[:, :3], b[:, 1:])
np.polyval(v, a)
a @ b.T
a @ v
v @ a.T
v @ v
t @ a.T
np.matmul(a, b.T, out=s)
np.dot(t, a.T)
a.dot(v)
np.dot(a, 2.0)
np.inner(a, b)
np.vdot(a, b)
np.vecdot(a, v)
np.outer(v, a)
np.kron(a[:2, :2], v[:2])
np.tensordot(t, a, axes=2)
np.tensordot(t, a, axes=([1], [0]))
np.einsum("ij,kj->ki", a, b)
np.einsum("ij,ij->i", a, b)
np.einsum("ij,kj,j", a, b, v)
np.einsum("...j,j->...", t, v)
np.einsum("ii->i", s)
np.einsum("ii", s)
np.einsum("bij->jb", t)
np.einsum(a, [0, 1], b, [2, 1], [2, 0])
np.einsum(a, [0, 1], v, [1])
np.convolve(a.ravel(), v)
np.convolve(a.ravel(), v, "same")
np.convolve(v, a.ravel(), "same")
np.convolve(v, a.ravel()[:5], "valid")
np.correlate(a.ravel(), v, "same")
np.correlate(v, a.ravel(), "same")
np.correlate(v[:3], a.ravel(), "full")
np.cov(a)
np.cov(a, rowvar=False)
np.linalg.inv(s)
np.linalg.det(s)
np.linalg.solve(s, a)
np.linalg.cholesky(s + 9 * np.eye(3))
np.linalg.eigvalsh(s)
np.linalg.svd(a)[1]
np.fft.fft(a, axis=0)
np.fft.rfft2(t)
np.fft.fftshift(v)
np.sort(a, axis=0)
np.partition(v, 1)
np.where(a > 0.5, a, b)
np.where(a > b, 1, 0)
np.select([a > 0.5], [b], v)
v[k]
a[k[:2], k[1:]]
np.take(a, k, axis=1)
np.take_along_axis(a, k[:, None], axis=1)
np.choose(k, [a[:, 0], b[:, 0], t[0, :, 0]])
np.apply_along_axis(lambda lane: lane[:2] * lane[-1], 0, a)
((a + 1j * b) * (v + 1j)).real
np.exp(1j * a).view(float)
a.view(np.uint32)[:, 1::2] + 0
np.vectorize(lambda x, y: x if x > 0.5 else x * y)(a.T, v[:3]) + v[:3]
np.vectorize(lambda x, y: (x, y))(a, v)[1]
np.r_[v[1:], a[0, 0], 0:2]
np.c_[v, a.T]
np.linalg.matrix_power(s, 4)
sum(a)
max(v)
sorted(v)
"""

# Nothing with an influence is missing from the traced sources.
SAFE = """
a[a > 0.5]
a[:, v > 0.5]
a[a > 0.5].sum()
len(v[v > 0.5])
v[v > 0.5][-1:]
np.flip(v[v > 0.3])
np.concatenate([v[v > 0.3], a[0]])
np.nonzero(a > 0.5)[1]
np.argwhere(a > 0.5)
np.flatnonzero(v > 0.3)
np.compress(v > 0.3, a, axis=1)
np.argsort(a)
np.lexsort((v, a[0]))
np.unique(k, return_counts=True)[1]
np.searchsorted(np.sort(v), a)
np.digitize(a, [0.3, 0.6])
np.isin(k, k[:1])
np.interp(a, [0, 0.5, 0.8, 1], v)
np.bincount(k, v[:3], 3)
np.histogram(a, 3, weights=b)[0]
np.histogram(a, 3)[1]
np.histogram(v, [0, 0.5, 1])[0]
np.unravel_index(k, (2, 2))[0]
np.ravel_multi_index((k, k[::-1]), (3, 3))
v[k[0] : k[1] + 2].sum()
v[k[0] :]
a.sum(axis=k[0] % 2)[:3]
np.roll(v, k[0])
np.repeat(v[:3], k + 1)
np.arange(k[0], 5)
np.ones(k[0] + 1).sum()
np.allclose(a, a + (b > 1.5))
np.count_nonzero(a > 0.5, axis=0)
(a > 0.5).any(axis=1)
np.round(a, 1)
np.mgrid[k[0] : k[0] + 2, 0:2]
"""

# Statements, after which all the arguments are compared.
EXACT_WRITES = """
a[1] = v
a[:, 1:] = a[:, :-1]
a[1:] += b[:-1]
a[0, ::2] *= v[0]
a[...] = v[0]
a[[0, 0, 2], [1, 1, 3]] = v[:3]
a[[0, 2]] += v
a.T[1] = s[0]
a.reshape(-1)[3] = v[0]
row = a[1]; row[2] = v[0]; row *= 2
a.flat[::5] = v[:3]
a[a > 0.5] = 0
a[b > 0.5] += v[0]
m = b > 0.5; a[m] = np.sqrt(t[0][m]) * 2 + t[1][m]
a[:, v > 0.5] = 0
a.fill(v[0])
np.copyto(a, v, where=b > 0.5)
np.putmask(a, b > 0.5, v)
np.add(a, v, out=a, where=b > 0.5)
np.put(a, [1, 7], v[:2])
np.put_along_axis(a, np.array([[1], [0], [3]]), s[:, :1], 1)
np.fill_diagonal(s, v[:3])
np.add.at(v, [0, 0, 2], s[0])
np.add.at(a, ([0, 0], [1, 1]), v[0])
np.cumsum(a, axis=0, out=b)
a.sum(axis=0, out=v)
np.concatenate([a[:1], a[1:]], out=b)
a.sort()
a.shape = (4, 3); a[1] = s[0]; a.shape = (3, 4)
z = a.view(complex); z[0] = b[0, :2] * (1 + 1j); z[1] *= 1 + 2j
p = np.zeros(4, "f8,2f8"); p["f0"] = v; p["f1"] = a[:2].T; p[0] = p[3]; b[:2] = p["f1"].T
p = np.zeros(4, "f8,f4"); p[1] = (v[0], v[1]); q = p[[1, 1]]; a[0, :2] = q["f0"]; a[1] = q[1]["f1"]
p = np.zeros(4, "f8,f8").view(np.recarray); p.f1 = v; b[0] = np.concatenate([p, p])["f1"][2:6]
"""


def lines(text):
    return text.strip().splitlines()


def arguments():
    rng = np.random.default_rng(5)
    shapes = {"a": (3, 4), "b": (3, 4), "v": (4,), "t": (2, 3, 4), "s": (3, 3)}
    made = {name: rng.uniform(0.1, 1, shape) for name, shape in shapes.items()}
    return made | {"k": np.array([1, 2, 0])}


def others(name, value):
    if name == "k":
        return [other for other in range(3) if other != value]
    return [value + 0.013, -1.5, 1.75]


def compare(body, traced, influence, tmp_path):
    """For each output cell, the traced sources and the cells that have an influence."""
    given = {
        name: x
        for name, x in arguments().items()
        if name in compile(body.removeprefix("return "), "", "exec").co_names
    }
    path = tmp_path / "case.py"
    path.write_text(f"import numpy as np\ndef f({', '.join(given)}):\n    {body}\n")
    function = runpy.run_path(str(path))["f"]
    trace = traced(function, **given)
    names = ["return"] if body.startswith("return") else list(given)
    with np.errstate(all="ignore"):
        changed = influence(function, given, names, others)
    assert any(changed.values())
    for (name, cell), expected in changed.items():
        sources = trace.sources(name, cell)
        yield {(source, at) for source, cells in sources.items() for at in cells}, expected


@pytest.mark.parametrize("body", [f"return {line}" for line in lines(EXACT)] + lines(EXACT_WRITES))
def test_sources_are_exact(body, traced, influence, tmp_path):
    for found, expected in compare(body, traced, influence, tmp_path):
        assert found == expected


@pytest.mark.parametrize("body", [f"return {line}" for line in lines(SAFE)])
def test_no_source_is_missing(body, traced, influence, tmp_path):
    for found, expected in compare(body, traced, influence, tmp_path):
        assert found >= expected
