"""How much of a scene each device's decimation keeps.

    python benchmarks/decimate_quality.py SCENE.ply

Each result is drawn from six sides, without perspective and in its base colours, and compared with
the same drawings of the whole scene. Keeping the heaviest splats unmerged is shown for scale.
"""

import sys

import numpy as np
from scipy.spatial import KDTree

import matrixlog as ml
from gpu_ports.decimate import decimate, read_ply
from gpu_ports.edge_cost.cpu import covariance, geometry
from gpu_ports.edge_cost.reference import CENTRE, COLOUR, GEOMETRY

PIXELS = 256
BASE_HARMONIC = 0.28209479


def columns(splats, names):
    return np.column_stack([splats[name] for name in names]).astype(np.float32)


def draw(splats, depth_axis, low, size):
    """The views along an axis and against it."""
    centres, scales, axes, _ = geometry(columns(splats, GEOMETRY))
    across = [axis for axis in range(3) if axis != depth_axis]
    places = (centres[across].T - low[across]) * PIXELS / size
    # Renderers widen every splat by 0.3 square pixels against aliasing.
    spreads = covariance(axes, scales**2)[across][:, across].T * (PIXELS / size) ** 2
    spreads += 0.3 * np.eye(2)
    inverses, reaches = np.linalg.inv(spreads), 3 * np.sqrt(np.diagonal(spreads, axis1=1, axis2=2))
    starts, stops = np.clip([places - reaches, places + reaches + 1], 0, PIXELS).astype(int)
    colours = np.clip(0.5 + BASE_HARMONIC * columns(splats, COLOUR[:3]), 0, None)
    opacities = 1 / (1 + np.exp(-splats["opacity"]))

    front, back = np.zeros((2, PIXELS, PIXELS, 3))
    clear = np.ones((PIXELS, PIXELS, 1))
    for row in np.argsort(centres[depth_axis]):
        window = tuple(map(slice, starts[row], stops[row]))
        u, v = (grid - at for grid, at in zip(np.ogrid[window], places[row], strict=True))
        (a, b), (_, c) = inverses[row]
        alpha = opacities[row] * np.exp(-0.5 * (a * u * u + 2 * b * u * v + c * v * v))[..., None]
        front[window] += clear[window] * alpha * colours[row]
        clear[window] *= 1 - alpha
        back[window] += alpha * (colours[row] - back[window])
    return np.clip([front, back], 0, 1)


def main(path):
    scene = read_ply(path)
    centres = columns(scene, CENTRE)
    low, size = centres.min(axis=0), np.ptp(centres, axis=0).max()

    def views(splats):
        return np.array([draw(splats, axis, low, size) for axis in range(3)])

    def masses(splats):
        return geometry(columns(splats, GEOMETRY))[3]

    truth = views(scene)
    print(f"{len(scene):,} splats; {ml.device().name}")
    print("keep  method    splats  PSNR dB  mass change  centres that the CPU has too")
    for keep in ("50%", "10%"):
        results = {device: decimate(scene, keep, device=device) for device in ("cpu", "gpu")}
        results["heaviest"] = scene[np.argsort(-masses(scene))[: len(results["cpu"])]]
        on_the_cpu = KDTree(columns(results["cpu"], CENTRE))
        for name, splats in results.items():
            psnr = -10 * np.log10(np.mean((views(splats) - truth) ** 2))
            change = masses(splats).sum() / masses(scene).sum() - 1
            same = np.mean(on_the_cpu.query(columns(splats, CENTRE))[0] < 1e-6 * size)
            print(f"{keep:5} {name:8} {len(splats):7,} {psnr:8.2f} {change:+12.2%} {same:9.2%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
