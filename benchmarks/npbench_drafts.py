"""Drafts the NumPy kernels of NPBench, and compares each draft with NumPy at two other sizes.

python benchmarks/npbench_drafts.py CHECKOUT [NAME ...] [--quick] [--jobs N] [--show]

CHECKOUT is a copy of https://github.com/spcl/npbench. Its `bench_info/*.json` name each kernel's
function, initialiser and parameters. The exit status is 1 if any verdict is in capitals.

    right     It gives what NumPy does, within 32-bit rounding, at both sizes.
    rounding  It differs by more, as after a close call, and the draft in doubles does not.
    declined  There is no draft, for the reason given.
    guarded   The draft raises DraftError at one of the sizes.
    WRONG     It differs, and rounding is not the cause.
    FAILED    Drafting raised another error, or took too long.
"""

import argparse
import copy
import json
import multiprocessing
import runpy
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from multiprocessing.connection import wait
from pathlib import Path

import numpy as np

import matrixlog as ml
from matrixlog.draft.compose import compose
from matrixlog.draft.errors import Declined
from matrixlog.loading.functions import load_function
from matrixlog.program import describe

# Each table has a value for the example, and then one for each size at which the draft is judged.
FIRST_LENGTH = (5, 11, 70)
"""Later lengths are one more each, so that swapped axes show. 70 is past a workgroup's edge."""
STEPS = (2, 3, 5)
STEP_COUNTS = {"TSTEPS", "TMAX", "nt", "nit", "maxiter"}
OWN_SIZES = {
    "azimint_hist": {"N": (24, 300, 5000), "npt": (3, 7, 20)},
    "azimint_naive": {"N": (24, 300, 5000), "npt": (3, 7, 20)},
    "channel_flow": {"ny": (4, 7, 12), "nx": (5, 8, 13), "nu": (3.0, 1.0, 0.3)},
    "contour_integral": {"slab_per_bc": (1, 2, 2), "num_int_pts": (2, 3, 5)},
    "conv2d_bias": {"N": (2, 3, 4), "C_in": (2, 3, 5), "C_out": (3, 4, 6), "K": (2, 3, 2)}
    | {"H": (3, 9, 20), "W": (4, 8, 21)},
    "doitgen": {"NR": (2, 7, 20), "NQ": (3, 8, 21)},
    "gramschmidt": {"M": (6, 14, 90), "N": (4, 9, 40)},
    "jacobi_1d": {"TSTEPS": (3, 4, 6)},
    "lenet": {"N": (1, 2, 3), "H": (16, 20, 28), "W": (16, 24, 28)},
    "mandelbrot1": {"maxiter": (4, 6, 9)},
    "mandelbrot2": {"maxiter": (4, 6, 9)},
    "nbody": {"tEnd": (0.1, 0.15, 0.25)},
    "resnet": {"N": (2, 3, 4), "W": (2, 5, 9), "H": (3, 6, 9), "C1": (2, 4, 8), "C2": (2, 3, 5)},
    "scattering_self_energies": dict.fromkeys(("Nkz", "Nqz", "Nw", "N3D", "NB"), (2, 2, 3))
    | {"NE": (2, 3, 4), "NA": (3, 4, 6), "Norb": (2, 3, 4)},
    "softmax": {"N": (2, 3, 4), "H": (2, 4, 3), "SM": (3, 11, 70)},
    "spmv": {"nnz": (12, 50, 900)},
    "stockham_fft": {"R": (2, 3, 2), "K": (3, 4, 9)},
}
"""For parameters that are no lengths, that depend on each other, or whose product is large."""

TOLERANCE = 1e-4
"""Of an array's largest cell: about a thousand roundings to 32 bits, all the same way."""
DOUBLES_TOLERANCE = 1e-9
NOISE_FACTOR = 30
"""A kernel that amplifies rounding may differ by this many times what rounding its inputs does."""


class Kernel:
    """One entry of the checkout."""

    def __init__(self, checkout, name):
        self.name = name
        self.info = json.loads((checkout / "bench_info" / f"{name}.json").read_text())["benchmark"]
        self.stem = checkout / "npbench/benchmarks" / self.info["relative_path"]
        self.stem /= self.info["module_name"]
        self.function = runpy.run_path(f"{self.stem}_numpy.py")[self.info["func_name"]]

    def arguments(self, size):
        """Size 0 is the example's."""
        values, own = dict(self.info["parameters"]["S"]), OWN_SIZES.get(self.name, {})
        for position, (key, value) in enumerate(values.items()):
            if key in own:
                values[key] = own[key][size]
            elif key in STEP_COUNTS:
                values[key] = STEPS[size]
            elif isinstance(value, int):
                values[key] = FIRST_LENGTH[size] + position
        if init := self.info.get("init"):
            np.random.seed(0)  # Some initialisers draw from the global generator.
            initialise = runpy.run_path(f"{self.stem}.py")[init["func_name"]]
            made = initialise(*(values[key] for key in init["input_args"]))
            names = init["output_args"]
            values |= zip(names, made if len(names) > 1 else [made], strict=True)
        return [values[key] for key in self.info["input_args"]]


def outputs(function, args):
    """Everything that a call returns or could change."""
    args = copy.deepcopy(args)
    result = function(*args)
    results = result if isinstance(result, tuple) else (result,)
    named = {f"result {k}": each for k, each in enumerate(results)}
    return named | {f"argument {k}": each for k, each in enumerate(args)}


def jostled(value, rng):
    """The value, moved by about one rounding to 32 bits."""
    if np.asarray(value).dtype.kind not in "fc":
        return value
    moved = value * (1 + 2.0**-23 * rng.choice([-1, 1], np.shape(value)))
    return moved.astype(value.dtype) if isinstance(value, np.ndarray) else type(value)(moved)


def distance(want, got):
    """The largest difference. It is infinite if they differ in which cells are not finite."""
    want, got = np.asarray(want, complex), np.asarray(got, complex)
    is_same = (want == got) | (np.isnan(want) & np.isnan(got))
    return np.nan_to_num(abs(want - got)[~is_same], nan=np.inf, posinf=np.inf).max(initial=0)


def difference(function, fast, args, *, float64=False):
    """How the draft differs from the function on these arguments, or None."""
    wanted, found = outputs(function, args), outputs(fast, args)
    if wanted.keys() != found.keys():
        return "another number of results"
    rng = np.random.default_rng(0)
    for name, want in wanted.items():
        got = found[name]
        forms = [(type(x), np.asarray(x).dtype, np.shape(x)) for x in (want, got)]
        if forms[0] != forms[1]:
            return f"{name} is {forms[1]}, not {forms[0]}"
        if want is None:
            continue
        allowed, cells, error = 0, np.asarray(want), distance(want, got)
        if cells.dtype.kind in "fc":
            peak = abs(cells[np.isfinite(cells)]).max(initial=0)
            allowed = peak * (DOUBLES_TOLERANCE if float64 else TOLERANCE)
            if error > allowed and not float64:
                noisy = outputs(function, [jostled(each, rng) for each in args])[name]
                noise = distance(want, noisy)
                allowed += NOISE_FACTOR * noise if np.isfinite(noise) else 0
        if error > allowed:
            return f"{name} is off by {error:.2g}, where {allowed:.2g} is allowed"
    return None


def unchecked_draft(function, args, folder, *, float64=False):
    composed = compose(describe(function, args, {}), float64=float64)
    folder = Path(tempfile.mkdtemp(dir=folder))
    (folder / f"{composed.name}.wgsl").write_text(composed.wgsl)
    (folder / "host.py").write_text(composed.python)
    return composed, load_function(folder / "host.py", composed.name).function


def judge(name, options, folder):
    """A verdict, and what there is to say about it."""
    kernel = Kernel(options.checkout, name)
    function, example = kernel.function, kernel.arguments(0)
    try:
        if options.quick:
            composed, fast = unchecked_draft(function, example, folder)
        else:
            fast = ml.draft(function, *example)
            composed = fast.composed
    except Declined as declined:
        return "declined", declined.reason
    if options.show:
        print(composed.python, composed.wgsl, sep="\n", flush=True)
    verdict = "right", f"kernels: {len(composed.launches)}"
    for size in (1, 2):
        try:
            fault = difference(function, fast, kernel.arguments(size))
        except ml.DraftError as error:
            return "guarded", f"at size {size}: {error}"
        if fault:
            _, exact = unchecked_draft(function, example, folder, float64=True)
            if difference(function, exact, kernel.arguments(size), float64=True):
                return "WRONG", f"at size {size}, {fault}"
            verdict = "rounding", f"at size {size}, {fault}"
    return verdict


def work(name, options, pipe):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        try:
            pipe.send(judge(name, options, Path(folder)))
        except Exception as error:
            if options.show:
                traceback.print_exc()
            pipe.send(("FAILED", f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"))


def verdicts(names, options):
    """Judges each kernel in a process of its own, which a time limit or a driver may end."""
    # Forking saves the imports. It is safe, since this process never opens the device.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    waiting, running = list(names), {}
    while waiting or running:
        while waiting and len(running) < options.jobs:
            ours, theirs = context.Pipe(duplex=False)
            name = waiting.pop(0)
            process = context.Process(target=work, args=(name, options, theirs))
            process.start()
            theirs.close()
            running[ours] = name, process, time.monotonic()
        ready = wait(list(running), timeout=1)
        for pipe, (name, process, start) in list(running.items()):
            seconds = time.monotonic() - start
            if pipe in ready:
                try:
                    verdict = pipe.recv()
                except EOFError:
                    verdict = "FAILED", "its process died"
            elif seconds > options.limit:
                verdict = "FAILED", f"it ran past {options.limit:g} s"
            else:
                continue
            process.join(1)
            process.kill()
            del running[pipe]
            yield name, *verdict, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help="the default is all of them")
    parser.add_argument("--quick", action="store_true", help="skip each draft's own check")
    parser.add_argument("--jobs", type=int, default=1, help="kernels at a time")
    parser.add_argument("--limit", type=float, default=600, help="seconds for each kernel")
    parser.add_argument("--show", action="store_true", help="print each draft")
    options = parser.parse_intermixed_args()
    known = sorted(path.stem for path in options.checkout.glob("bench_info/*.json"))
    if not known:
        parser.error(f"{options.checkout} has no bench_info/*.json: it is no checkout of NPBench")
    if unknown := sorted(set(options.names) - set(known)):
        parser.error(f"the checkout has no kernel called {', '.join(unknown)}")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    tally = Counter()
    for name, verdict, detail, seconds in verdicts(options.names or known, options):
        tally[verdict] += 1
        print(f"{name:<25}{verdict:<9}{seconds:>5.0f} s  {detail}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in tally.most_common()))
    return 1 if tally["WRONG"] or tally["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main())
