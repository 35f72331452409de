"""Measures how many mechanical faults `check` catches, and how many right kernels it doubts.

python benchmarks/mutations.py [CASE ...] [--most N] [--seed S] [--jobs J]

Each right kernel and its reorganized twin are checked on several inputs, and should get no finding.
Each mutant of the right kernel is checked on one input. A mutant that gets no error is then judged
without `check`: it and the right kernel run on further inputs, and their outputs are compared.
"""

import argparse
import multiprocessing
import sys
import time
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, groupby
from operator import itemgetter

import numpy as np
from mutation_cases import CASES
from mutation_edits import mutants, with_bounded_loops

import matrixlog as ml
from matrixlog.check.errors import CheckError
from matrixlog.model.gpu_errors import ShaderError
from matrixlog.wgsl.types import DTYPES, leaves

RIGHT_INPUTS = 3
JUDGED_INPUTS = 20
ROUNDING = 16
"""A survivor's float equals the right kernel's if it is within this many ULPs of it."""
BATCH = 12  # Mutants in one task, so that processes share a large case.
OUTCOMES = ("caught", "equal", "identity", "warned", "MISSED", "invalid")
IDENTITIES = {
    # The deviations from a mean sum to zero, so (x + mean) (x - mean) sums as (x - mean)**2 does.
    "layer_norm": ("+= (x[row + k] [[- => +]] mean) *", "* (x[row + k] [[- => +]] mean); }"),
    # Any number can stand in for the peak, short of an overflow.
    "log_sum_exp": ("[[< => >]] 6u; k++) { peak", "[[peak = max(", "[[max => min]]"),
}
"""Edits that change the rounding, but not the function in exact arithmetic, by a part of the label.

They were found among the survivors, and are still listed with how much they differ.
"""


def inputs(case, seed):
    return case.inputs(np.random.default_rng(seed))


def checked(case, text, seed):
    return ml.check(
        case.reference, ml.Launch(ml.Kernel(text), case.workgroups), **inputs(case, seed)
    )


def outputs(case, kernel, seed):
    """What a plain run leaves in the writable bindings."""
    given, result = inputs(case, seed), np.asarray(case.reference(**inputs(case, seed)))
    for each in kernel.used_bindings:
        if each.name not in given:
            count = result.size * (2 if result.dtype.kind == "c" else 1)
            given[each.name] = np.zeros(count, DTYPES[next(leaves(each.type)).scalar.name])
    kernel({x.name: given[x.name] for x in kernel.used_bindings}, workgroups=case.workgroups)
    return [given[each.name] for each in kernel.used_bindings if each.writable]


def differences(case, text, seed):
    """Compare a mutant with the right kernel on the checked input and on further ones.

    Returns on how many inputs an output differs, and the largest difference as a share of the cell.
    """
    right, mutant = ml.Kernel(case.right), ml.Kernel(text)
    count, largest = 0, 0.0
    for each in range(seed, seed + JUDGED_INPUTS):
        pairs = zip(outputs(case, right, each), outputs(case, mutant, each), strict=True)
        shares = []
        for a, b in pairs:
            allowed = ROUNDING * np.spacing(np.abs(a)) if a.dtype == np.float32 else 0
            gap = np.nan_to_num(np.abs(a.astype(float) - b), nan=np.inf)
            shares += (gap / np.maximum(np.abs(a.astype(float)), gap + 1e-300))[
                gap > allowed
            ].tolist()
        count, largest = count + bool(shares), max([largest, *shares])
    return count, largest


def outcome(case, text, seed):
    """One of OUTCOMES, and a remark."""
    try:
        text = with_bounded_loops(text)
        report = checked(case, text, seed)
    except (ShaderError, CheckError):  # It does not compile, or no longer has an output.
        return "invalid", ""
    if not report.ok:
        return "caught", ""
    count, largest = differences(case, text, seed)
    if not count:
        return "equal", ""
    remark = f"differs on {count} of {JUDGED_INPUTS} inputs, by up to {largest:.0e}"
    return "warned" if report.findings else "MISSED", remark


def run(task):
    """Check some mutants of a case or else its correct kernels, and return counts and remarks."""
    name, batch, seed = task
    case, counts, lines = CASES[name], Counter(), []
    for mutant in batch:
        result, remark = outcome(case, mutant.text, seed)
        if result == "MISSED" and any(each in mutant.label for each in IDENTITIES.get(name, ())):
            result = "identity"
        counts[result] += 1
        lines += [f"{result} {name}, {remark}: {mutant.label}"] * bool(remark)
    for kind in () if batch else ("right", "reorganized"):
        for each in range(seed, seed + RIGHT_INPUTS):
            counts["correct"] += 1
            for finding in checked(case, getattr(case, kind), each).findings:
                counts[finding.severity] += 1
                lines.append(f"{finding.severity} on {kind} {name}, seed {each}: {finding.message}")
    return name, counts, lines


def tasks(names, most, seed):
    for name in names:
        yield name, [], seed
        every = list(mutants(CASES[name].right))
        order = np.random.default_rng([seed, zlib.crc32(name.encode())]).permutation(len(every))
        chosen = [every[at] for at in sorted(order[:most])]
        yield from ((name, chosen[at : at + BATCH], seed) for at in range(0, len(chosen), BATCH))


def row(name, counts):
    return f"{name:<18}" + "".join(f"{counts[each]:>9}" for each in OUTCOMES)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"some of {', '.join(CASES)}")
    parser.add_argument("--most", type=int, help="mutants of each kernel, drawn at random")
    parser.add_argument("--seed", type=int, default=0, help="picks the inputs and that draw")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)}")
    names, start = options.cases or list(CASES), time.perf_counter()
    print(ml.device().name)
    print(row("", {each: each for each in OUTCOMES}))
    total = Counter()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        apply = pool.map if options.jobs > 1 else map
        results = apply(run, tasks(names, options.most, options.seed))
        for name, parts in groupby(results, key=itemgetter(0)):
            _, counts, remarks = zip(*parts, strict=True)
            print(row(name, sum(counts, Counter())), *chain(*remarks), sep="\n  ", flush=True)
            total = sum(counts, total)
    print(row("all", total))
    print(
        f"{total['correct']} checks of correct kernels: {total['error']} errors and "
        f"{total['warning']} warnings. {time.perf_counter() - start:.0f} s."
    )
    return int(total["MISSED"] > 0 or total["error"] > 0 or total["warning"] > 2)


if __name__ == "__main__":
    sys.exit(main())
