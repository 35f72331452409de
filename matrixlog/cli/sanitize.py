"""Run an unchanged wgpu-py program, and report its kernels' races, stray indices, divergent
barriers, uses of unset memory, host mistakes, and what may differ on other GPUs.

Everything after SCRIPT.py goes to the script. Each finding is printed when it is first seen. The
status is 1 if errors were found. Otherwise it is 2 if the script failed, made no dispatch, or made
one that could not be logged.
"""

import argparse
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from matrixlog.analysis.accesses.summary import Summary
from matrixlog.cli.output import Output
from matrixlog.model.errors import MatrixlogError
from matrixlog.model.evidence import Evidence
from matrixlog.model.findings import Finding
from matrixlog.model.recording import Source
from matrixlog.render.phrases import count, paragraph
from matrixlog.render.report import statement
from matrixlog.support.process import CLEAN, COULD_NOT_RUN, FOUND_ERRORS

EXAMPLE = "matrixlog sanitize simulate.py --steps 3"
_GLANCE = 0.02  # Seconds between looks at the script's report, and so the most that its end waits.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument(
        "--all-repeats", action="store_true", help="check every repeat of a dispatch, however long"
    )
    parser.add_argument("script", metavar="SCRIPT.py", help="the program to run")
    parser.add_argument("arguments", metavar="ARGS", nargs=argparse.REMAINDER, help="its arguments")


def run(args: argparse.Namespace, output: Output) -> int:
    if not Path(args.script).is_file():
        raise MatrixlogError(f"there is no file {args.script}")
    summary, status = _follow(args, output)
    errors = sum(finding.severity == "error" for _, finding in summary.findings)
    fails = bool(summary.findings if args.strict else errors)
    problem = _problem(summary, status)
    output.json(
        {
            "ok": not fails and not problem,
            "findings": [{**each.to_json(), "shader": of.path} for of, each in summary.findings],
            "dispatches": summary.dispatches,
            "unchecked_repeats": summary.passed_over,
            "accesses": summary.accesses,
            "gaps": list(summary.gaps),
            **({"error": problem} if problem else {}),
        }
    )
    if not args.json:
        _print_totals(summary, errors, output)
    if problem:
        output.note(f"matrixlog: {problem}")
    return FOUND_ERRORS if fails else COULD_NOT_RUN if problem else CLEAN


def _follow(args: argparse.Namespace, output: Output) -> tuple[Summary, int]:
    """Run the script, showing each new finding, and return all that it reported and its status."""
    with tempfile.TemporaryDirectory(prefix="matrixlog-") as folder:
        path = Path(folder) / "report.jsonl"
        path.touch()
        # -P keeps the working folder off the path, as it is for `python SCRIPT.py`.
        command = [sys.executable, "-P", "-m", "matrixlog.gpu.sanitize", str(path)]
        command += ["all" if args.all_repeats else "sparse", args.script, *args.arguments]
        sys.stdout.flush()
        with (
            subprocess.Popen(command, stdout=2 if args.json else None) as child,
            path.open("rb") as events,
        ):
            summary = Summary()

            def until_it_ends() -> None:
                status = None
                while status is None:
                    with suppress(subprocess.TimeoutExpired):
                        status = child.wait(_GLANCE)
                    for source, finding in summary.read(events):
                        _show(source, finding, output, args.json)

            try:
                until_it_ends()
            except KeyboardInterrupt:
                # The terminal interrupted the script too. That is how an endless one is ended.
                until_it_ends()
    return summary, child.returncode


def _show(source: Source, finding: Finding, output: Output, beside_json: bool) -> None:
    text = statement(
        Evidence(**vars(finding), source=source if source.text else None), output.width
    )
    if beside_json:
        print(text.plain, file=sys.stderr, flush=True)
    else:
        output.print(text)
        output.print()
        sys.stdout.flush()


def _problem(summary: Summary, status: int) -> str:
    if status < 0:
        return f"the script was ended by a signal: {signal.strsignal(-status)}"
    if status:
        return f"the script exited with status {status}"
    if summary.skipped:
        return f"{summary.skipped:,} of the dispatches could not be checked"
    if summary.gaps and not summary.accesses:
        return "none of the dispatches' accesses could be followed"
    return "" if summary.dispatches else "the script submitted no compute dispatch"


def _print_totals(summary: Summary, errors: int, output: Output) -> None:
    output.print(
        f"{count(errors, 'error')} and {count(len(summary.findings) - errors, 'warning')} "
        f"in {count(summary.dispatches, 'dispatch')}; accesses checked: {summary.accesses:,}"
    )
    if summary.passed_over:
        total = summary.dispatches + summary.skipped + summary.passed_over
        sparsely = (
            f"Checked {summary.dispatches:,} of {total:,} dispatches; the others repeat these with "
            "the same sizes. --all-repeats checks every one."
        )
        output.print(paragraph(sparsely, output.width))
