"""Check the kernels that ship against the traces of their reference loops.

Every cell's value and dependencies are compared, and every access is checked
for races and bounds, at sizes that cross workgroup borders. Then faults are
planted in the same kernels, to show that the check can fail.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from rich import box
from rich.table import Table

import matrixlog as ml
from gpu_ports import PORTS
from gpu_ports.common.selection import module_of, refuse_unknown, spelled
from gpu_ports.common.terminal import console, print_table, progress
from gpu_ports.verify.cases import Size
from gpu_ports.verify.runner import Outcome, run_case, run_fault
from matrixlog.support.process import CLEAN, FOUND_ERRORS

EXAMPLE = "gpu-ports verify scan sort"
_STYLES = {"failed": "bold red", "missed": "bold red", "skipped": "dim"}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("ports", nargs="*", metavar="PORT", help=f"by default all: {', '.join(PORTS)}")
    add("--seed", type=_seed, default=0, metavar="N", help="of the inputs (default 0)")
    add("--json", action="store_true", help="print JSON, and the table on standard error")


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def run(args: argparse.Namespace) -> int:
    refuse_unknown("port", args.ports, PORTS)
    device, terminal = ml.device(), console(stderr=args.json)
    terminal.print(f"{device.name} ({device.backend})\n")
    work: list[tuple[str, Callable[[Any, int], Outcome], Any]] = []
    for port in dict.fromkeys(map(spelled, args.ports or PORTS)):
        checks = module_of(port, "checks")
        work += [(port, run_case, case) for case in checks.CASES]
        work += [(port, run_fault, fault) for fault in checks.FAULTS]

    rows: list[tuple[str, Outcome]] = []
    with progress() as show:
        for port, runner, item in work:
            show(f"{port}: {item.name}", len(rows) / len(work))
            rows.append((port, runner(item, args.seed)))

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
            style=_STYLES.get(outcome.status),
        )
    return table


def _size(size: Size) -> str:
    if size is None:
        return "default"
    return "x".join(map(str, size)) if isinstance(size, tuple) else str(size)
