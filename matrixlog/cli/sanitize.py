"""Run an unchanged wgpu-py program, and report its kernels' races, stray indices, divergent
barriers and reads of unset workgroup memory.

Everything after SCRIPT.py goes to the script. The status is 1 if errors were found. Otherwise it
is 2 if the script failed, made no dispatch, or made one that could not be logged.
"""

import argparse
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from matrixlog.cli.output import Output
from matrixlog.gpu.sanitize import report
from matrixlog.model.errors import MatrixlogError
from matrixlog.model.evidence import Evidence
from matrixlog.render.phrases import count, paragraph
from matrixlog.render.report import statement
from matrixlog.support.process import CLEAN, COULD_NOT_RUN, FOUND_ERRORS

EXAMPLE = "matrixlog sanitize simulate.py --steps 3"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.add_argument("script", metavar="SCRIPT.py", help="the program to run")
    parser.add_argument("arguments", metavar="ARGS", nargs=argparse.REMAINDER, help="its arguments")


def run(args: argparse.Namespace, output: Output) -> int:
    if not Path(args.script).is_file():
        raise MatrixlogError(f"there is no file {args.script}")
    with tempfile.TemporaryDirectory(prefix="matrixlog-") as folder:
        path = Path(folder) / "report.jsonl"
        path.touch()
        # -P keeps the working folder off the path, as it is for `python SCRIPT.py`.
        command = [sys.executable, "-P", "-m", "matrixlog.gpu.sanitize", str(path), args.script]
        sys.stdout.flush()
        with subprocess.Popen(
            [*command, *args.arguments], stdout=2 if args.json else None
        ) as child:
            try:
                child.wait()
            except KeyboardInterrupt:
                # The terminal interrupted the script too. That is how an endless one is ended.
                child.wait()
        summary = report.read(path)

    errors = sum(finding.severity == "error" for _, finding in summary.findings)
    problem = _problem(summary, child.returncode)
    output.json(
        {
            "ok": not errors and not problem,
            "findings": [{**each.to_json(), "shader": of.path} for of, each in summary.findings],
            "dispatches": summary.dispatches,
            "accesses": summary.accesses,
            "gaps": list(summary.gaps),
            **({"error": problem} if problem else {}),
        }
    )
    if not args.json:
        _print(summary, errors, output)
    if problem:
        output.note(f"matrixlog: {problem}")
    return FOUND_ERRORS if errors else COULD_NOT_RUN if problem else CLEAN


def _problem(summary: report.Summary, status: int) -> str:
    if status < 0:
        return f"the script was ended by a signal: {signal.strsignal(-status)}"
    if status:
        return f"the script exited with status {status}"
    if summary.skipped:
        return f"{summary.skipped:,} of the dispatches could not be checked"
    return "" if summary.dispatches else "the script submitted no compute dispatch"


def _print(summary: report.Summary, errors: int, output: Output) -> None:
    for source, finding in summary.findings:
        output.print(statement(Evidence(**vars(finding), source=source), output.width))
        output.print()
    for gap in summary.gaps:
        output.print(paragraph(f"not checked: {gap}", output.width, "yellow"))
    dispatches = count(summary.dispatches, "dispatch")
    output.print(
        f"{count(errors, 'error')} and {count(len(summary.findings) - errors, 'warning')} "
        f"in {dispatches}; accesses checked: {summary.accesses:,}"
    )
