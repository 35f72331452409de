"""Check the kernels that ship against the traces of their reference loops.

Every cell's value and dependencies are compared, and every access is checked
for races and bounds, at sizes that cross workgroup borders. Then faults are
planted in the same kernels, to show that the check can fail. Each case also
runs for values as it does on a GPU, with full tiles and unrolled loops. A
check that is skipped, or an entry point that no case dispatches, is a failure.
"""

import argparse
import json
import os
from contextlib import closing
from dataclasses import asdict

from rich import box
from rich.table import Table

import matrixlog as ml
from gpu_ports import PORTS
from gpu_ports.common.selection import refuse_unknown, spelled
from gpu_ports.common.terminal import console, print_table, progress
from gpu_ports.verify.cases import Size
from gpu_ports.verify.coverage import shipped
from gpu_ports.verify.runner import Outcome
from gpu_ports.verify.tasks import outcomes, tasks_of
from matrixlog.support.process import CLEAN, FOUND_ERRORS

EXAMPLE = "gpu-ports verify scan sort"
_MOST_JOBS = 8  # By default. Each process opens the device, and holds traces of up to a gigabyte.


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("ports", nargs="*", metavar="PORT", help=f"by default all: {', '.join(PORTS)}")
    add("--seed", type=_seed, default=0, metavar="N", help="of the inputs (default 0)")
    add("--jobs", type=_jobs, metavar="N", help="processes (default: several for several ports)")
    add("--json", action="store_true", help="print JSON, and the table on standard error")


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def _jobs(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def run(args: argparse.Namespace) -> int:
    refuse_unknown("port", args.ports, PORTS)
    device, terminal = ml.device(), console(stderr=args.json)
    terminal.print(f"{device.name} ({device.backend})\n")
    ports = list(dict.fromkeys(map(spelled, args.ports or PORTS)))
    tasks = tasks_of(ports)
    jobs = args.jobs or (min(_MOST_JOBS, os.cpu_count() or 1) if len(ports) > 1 else 1)

    rows: list[tuple[str, Outcome]] = []
    with progress() as show, closing(outcomes(tasks, args.seed, jobs)) as coming:
        for task in tasks:
            show(task.port, len(rows) / len(tasks))
            rows.append((task.port, next(coming)))
    rows += _never_dispatched(ports, rows)

    print_table(terminal, _table(rows))
    failures = [(port, outcome) for port, outcome in rows if not outcome.ok]
    for port, outcome in failures:
        terminal.print(f"\n{port}: {outcome.name}", style="bold")
        terminal.print(outcome.details or outcome.remark, soft_wrap=True)
    statuses = [outcome.status for _, outcome in rows]
    tally = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
    terminal.print(f"\n{tally}.")
    if args.json:
        checked = [{"port": port, **asdict(outcome)} for port, outcome in rows]
        print(json.dumps({"ok": not failures, "adapter": device.name, "checks": checked}, indent=2))
    return FOUND_ERRORS if failures else CLEAN


def _never_dispatched(
    ports: list[str], rows: list[tuple[str, Outcome]]
) -> list[tuple[str, Outcome]]:
    """A failure for each entry point of these ports that none of their cases ran."""
    dispatched = {point for _, outcome in rows for point in outcome.entry_points}
    folders = [*ports, "common"] if set(ports) == set(PORTS) else ports
    remark = "no case dispatches this entry point"
    return [
        (folder, Outcome(f"{point.file}: {point.name}", [], "failed", remark=remark))
        for folder in folders
        for point in shipped(folder)
        if point not in dispatched
    ]


def _table(rows: list[tuple[str, Outcome]]) -> Table:
    table = Table("port", "check", "sizes", box=box.MARKDOWN, show_edge=False)
    table.add_column("cells", justify="right", no_wrap=True)
    table.add_column("accesses", justify="right", no_wrap=True)
    table.add_column("result")
    for port, outcome in rows:
        planted = outcome.status in ("caught", "missed")
        table.add_row(
            port,
            f"planted: {outcome.name}" if planted else outcome.name,
            " ".join(map(_size, outcome.sizes)),
            f"{outcome.cells:,}",
            f"{outcome.accesses:,}",
            outcome.status + (f": {outcome.remark}" if outcome.remark else ""),
            style=None if outcome.ok else "bold red",
        )
    return table


def _size(size: Size) -> str:
    if size is None:
        return "default"
    return "x".join(map(str, size)) if isinstance(size, tuple) else str(size)
