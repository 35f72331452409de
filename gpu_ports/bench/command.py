"""Time each port beside its peers, and check the results that are timed.

Device time runs from data on the device to a result left there. Wall time is
the same call and the wait for it, Python included. Host-to-host time runs from
NumPy to NumPy, transfers included. All are medians after a warm-up.
Peers that are not installed are listed as such.
"""

import argparse
import json
import os
import platform
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from rich.console import Console

import matrixlog as ml
from gpu_ports import PORTS
from gpu_ports.bench.measure import hold_cuda, measure, missing
from gpu_ports.bench.plan import Benchmark
from gpu_ports.bench.report import Report
from gpu_ports.common.files import whole_file
from gpu_ports.common.selection import module_of, refuse_unknown, spelled
from gpu_ports.common.terminal import console, progress
from matrixlog.support.process import CLEAN, FOUND_ERRORS

EXAMPLE = """gpu-ports bench scan sort -o results
gpu-ports bench sort --sizes 1e6,2^24 --profile"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"a benchmark or a port: {', '.join(PORTS)}")
    sizes = parser.add_mutually_exclusive_group().add_argument
    sizes("--quick", action="store_true", help="small sizes, as on a software adapter")
    sizes("--sizes", type=_sizes, metavar="N,N", help="sizes such as 5000, 1e6 or 2^20")
    add("--only", action="append", metavar="CONTENDER", help="time only this one; repeatable")
    add("--profile", action="store_true", help="add the device time of each entry point, in ms")
    add("-o", "--out", type=Path, metavar="FOLDER", help="write bench.txt, bench.json and plots")
    add("--json", action="store_true", help="print JSON, and the tables on standard error")


def _sizes(text: str) -> list[int]:
    sizes = []
    for word in text.split(","):
        base, _, power = word.partition("^")
        try:
            size = float(base) ** int(power or 1)
        except (ValueError, ArithmeticError):
            size = 0.0
        if not (1 <= size <= 2**32 and size.is_integer()):
            raise argparse.ArgumentTypeError(f"{word!r} is not a whole number from 1 to 2^32")
        sizes.append(int(size))
    return sorted(set(sizes))


def run(args: argparse.Namespace) -> int:
    benchmarks = _chosen(args.names)
    contenders = dict.fromkeys(each.name for one in benchmarks for each in one.contenders)
    refuse_unknown("contender", args.only or (), contenders)
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
    device, terminal = ml.device(), console(stderr=args.json)
    heading = f"{device.name} ({device.backend}), {os.cpu_count()} CPU cores"
    if device.software:
        heading += ". This adapter is software: its times say nothing about a GPU."
    elif hold_cuda():
        heading += ". A CUDA context is held, which keeps the card's clock up."
    terminal.print(heading)

    reports = []
    for benchmark in benchmarks:
        quick = args.quick or device.software
        sizes = args.sizes or (benchmark.quick_sizes if quick else benchmark.sizes)
        with progress() as show:
            reports.append(time_all(benchmark, sizes, args.only, args.profile, show))
        reports[-1].show(terminal)
        if args.out:  # After each, so that an interrupted run keeps what it has.
            _write(args.out, heading, reports)
    if args.out and (reason := missing(["matplotlib"])):
        console(stderr=True).print(f"No plots: {reason}. pip install 'matrixlog[bench]' adds it.")
    if args.json:
        print(_json(reports))
    return CLEAN if _all_right(reports) else FOUND_ERRORS


def _chosen(names: Sequence[str]) -> list[Benchmark]:
    wanted = {spelled(name) for name in names}
    ports = [port for port in PORTS if port in wanted] if wanted and wanted <= {*PORTS} else PORTS
    offered = [(port, each) for port in ports for each in module_of(port, "bench").BENCHMARKS]
    known = dict.fromkeys([*PORTS, *(each.name for _, each in offered)])
    refuse_unknown("port or benchmark", names, known)
    return [each for port, each in offered if not wanted or wanted & {port, spelled(each.name)}]


def time_all(
    benchmark: Benchmark,
    sizes: Sequence[int],
    only: Sequence[str] | None = None,
    profile: bool = False,
    show: Callable[[str, float], None] = lambda doing, done: None,
) -> Report:
    report, present = Report(benchmark), []
    for contender in benchmark.contenders:
        if only and spelled(contender.name) not in map(spelled, only):
            continue
        if reason := missing([*benchmark.needs, *contender.needs]):
            report.absent[contender.name] = reason
        elif contender.max_size is not None and contender.max_size < min(sizes):
            report.absent[contender.name] = f"it runs on at most {contender.max_size:,}"
        else:
            present.append(contender)
    for index, size in enumerate(sizes if present else ()):
        problem = benchmark.make(np.random.default_rng(size), size)
        for turn, contender in enumerate(present):
            if contender.max_size is None or size <= contender.max_size:
                doing = f"{benchmark.name}, {size:,} {benchmark.unit}: {contender.name}"
                show(doing, (index + turn / len(present)) / len(sizes))
                report.results.append(measure(benchmark, contender, problem, size, profile))
    report.set_ratios()
    return report


def _all_right(reports: list[Report]) -> bool:
    return all(each.status == "right" for report in reports for each in report.results)


def _json(reports: list[Report]) -> str:
    device = ml.device()
    document = {
        "ok": _all_right(reports),
        "adapter": {"name": device.name, "backend": device.backend, "software": device.software},
        "host": {"cores": os.cpu_count(), "python": platform.python_version()},
        "benchmarks": [report.to_json() for report in reports],
    }
    return json.dumps(document, indent=2, default=float)


def _write(folder: Path, heading: str, reports: list[Report]) -> None:
    with whole_file(folder / "bench.json") as draft:
        draft.write_text(_json(reports) + "\n", encoding="utf-8")
    with whole_file(folder / "bench.txt") as draft, draft.open("w", encoding="utf-8") as file:
        page = Console(file=file, width=400, markup=False, emoji=False, color_system=None)
        page.print(heading)
        for report in reports:
            report.show(page)
    if reports[-1].results and not missing(["matplotlib"]):
        with whole_file(folder / f"{reports[-1].benchmark.name}.png") as draft:
            reports[-1].plot(draft, ml.device().name)
