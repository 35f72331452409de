"""Drafts of sample programs at a realistic size, against Numba and against ports by hand.

python benchmarks/drafts.py FOLDER [NAME ...] [-o FOLDER] [--profile]

Each file of FOLDER has `reference`, `inputs(rng, size)`, its `KIND`, small `SIZES` and a `LARGE`
size. Those of the kinds `trap` and `refuse` are left out. The contenders are:

  numba   the same source under `numba.njit` on one core (see drafts_peers.py)
  prange  that with `prange` on all cores, where it is legal
  host    the draft, from NumPy to NumPy
  device  the draft with its data on the device, and the wait for it
  cuda    a port by hand to Numba CUDA, likewise (hand_ports.py)

A contender is timed only if its results are those of `numba`. Times are medians by the wall clock,
without compiling. Programs are prepared side by side, each in a process of its own so that a crash
or a hang costs only that one, and then timed one at a time. Exits with 1 if any failed.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import drafts_program
import drafts_report

ON_CPU, ON_GPU = ["numba", "prange"], ["cuda", "host", "device"]
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


class Worker:
    """The process of one program, and the row of results that it fills."""

    def __init__(self, path: Path, kind: str, options: argparse.Namespace) -> None:
        self.row = {"name": path.stem, "kind": kind, "seconds": {}, "runs": {}, "faults": {}}
        self._options = options
        self._pipe, self._far_end = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("spawn").Process(
            target=drafts_program.serve, args=(self._far_end, path, options.small), daemon=True
        )

    def _ask(self, step: str, seconds: float, *request):
        """The answer, or None with a fault noted for this step."""
        if not self._process.is_alive():
            return None
        try:
            self._pipe.send(request)
            if self._pipe.poll(seconds):
                answer, fault = self._pipe.recv()
            else:
                answer, fault = None, f"no answer in {seconds:g} s"
                self.stop()
        except (EOFError, OSError):
            self._process.join()
            answer, fault = None, f"its process ended with {self._process.exitcode}"
        if fault:
            self.row["faults"][step] = fault
        return answer

    def prepare(self, earlier: list[dict]) -> None:
        """`earlier` has rows whose times on the CPU need not be measured again."""
        old = next((row["seconds"] for row in earlier if row["name"] == self.row["name"]), {})
        self.row["seconds"] = {name: old[name] for name in ON_CPU if name in old}
        contenders = ON_CPU * ("numba" not in old) + ON_GPU
        self._process.start()
        self._far_end.close()
        self.row |= self._ask("preparing", self._options.timeout, "prepare", contenders) or {}

    def measure(self) -> None:
        row, seconds = self.row, self._options.timeout / 6
        for name in row.pop("contenders", []):
            if times := self._ask(name, seconds, "time", name):
                row["seconds"][name], row["runs"][name] = statistics.median_low(times), len(times)
        if self._options.profile and row["seconds"].keys() >= {"host", "device"}:
            row["profile"] = self._ask("profile", seconds, "profile")

    def stop(self) -> None:
        self._process.kill()
        self._process.join()


def kind_of(path: Path) -> str:
    """From its text, so that a program which cannot be imported fails in its own process."""
    found = re.search(r"^KIND *= *[\"'](\w+)", path.read_text(), re.MULTILINE)
    return found[1] if found else "?"


def hold_the_clock() -> bool:
    """Open a CUDA context, without which an NVIDIA card lowers its clock between programs."""
    import hand_ports

    return hand_ports.cuda.is_available() and hand_ports.cuda.current_context() is not None


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path, help="of sample programs")
    add("names", nargs="*", help="default: all")
    add("-o", "--output", type=Path, default=Path(), help="for drafts.json and drafts.png")
    add("--profile", action="store_true", help="also say where the drafts' time goes")
    add("--small", action="store_true", help="use each program's last small size, as a dry run")
    add("--peers", type=Path, metavar="JSON", help="take the CPU's times from an earlier run")
    add("--timeout", type=float, default=120, help="seconds to prepare one program")
    options = parser.parse_args()
    options.paths = sorted(options.folder.glob("*.py"))
    if unknown := set(options.names) - {path.stem for path in options.paths}:
        parser.error(f"{options.folder} has no {', '.join(sorted(unknown))}")
    if not options.paths:
        parser.error(f"{options.folder} has no programs")
    return options


def main() -> int:
    options, start = parse(), time.perf_counter()
    options.output.mkdir(parents=True, exist_ok=True)
    earlier = json.loads(options.peers.read_text())["programs"] if options.peers else []
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"  # One core means one.
    workers = [
        Worker(path, kind, options)
        for path in options.paths
        if path.stem in (options.names or [path.stem])
        and (kind := kind_of(path)) not in ("trap", "refuse")
    ]
    with ThreadPoolExecutor(CORES) as pool:
        prepared = pool.map(lambda each: each.prepare(earlier), workers)
        holds_clock = hold_the_clock()
        list(prepared)
    print(f"Prepared in {time.perf_counter() - start:.0f} s.\n{drafts_report.HEADING}", flush=True)
    for worker in workers:
        worker.measure()
        worker.stop()
        print(drafts_report.line(worker.row), flush=True)
    rows = [each.row for each in workers]
    run = {
        "adapter": next((row["adapter"] for row in rows if "adapter" in row), None),
        "cores": CORES,
        "clock_held_by_cuda": holds_clock,
        "peers_from_this_run": not earlier,
        "targets": drafts_report.targets(rows),
        "programs": rows,
    }
    (options.output / "drafts.json").write_text(json.dumps(run, indent=1))
    print(drafts_report.summary(run), flush=True)
    drafts_report.plot(run, options.output / "drafts.png")
    print(f"Wrote drafts.json and drafts.png in {options.output}.")
    return any(row["faults"] for row in rows)


if __name__ == "__main__":
    sys.exit(main())
