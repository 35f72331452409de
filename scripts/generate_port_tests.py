"""Writes tests/generated/ with `matrixlog gen-tests`, from the ports' cases.

    python scripts/generate_port_tests.py [--check] [PORT ...]

With --check nothing is written, and the status is 1 if a file is stale, missing or left over.
"""

import argparse
import inspect
import os
import re
import sys
from pathlib import Path

from gpu_ports import PORTS
from gpu_ports.common.selection import module_of
from matrixlog.cli import main as matrixlog

FOLDER = Path("tests", "generated")


def target(function):
    return f"{os.path.relpath(inspect.getfile(function))}:{function.__name__}"


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("ports", nargs="*", default=PORTS)
    parser.add_argument("--check", action="store_true")
    args = parser.parse_args()
    os.chdir(Path(__file__).resolve().parent.parent)
    FOLDER.mkdir(exist_ok=True)

    status = 0
    for port in args.ports:
        left_over = set(FOLDER.glob(f"test_{port}_*.py"))
        for case in module_of(port, "checks").CASES:
            if case.generate is not None:
                path = FOLDER / f"test_{port}_{re.sub('[^a-z0-9]+', '_', case.name.lower())}.py"
                left_over.discard(path)
                pair = target(case.reference), target(case.port)
                flags = [*case.generate, *["--check"] * args.check]
                status = max(status, matrixlog(["gen-tests", *pair, "-o", str(path), *flags]))
        for path in sorted(left_over):
            print(f"{path} belongs to no case.")
            if args.check:
                status = max(status, 1)
            else:
                path.unlink()
    return status


if __name__ == "__main__":
    sys.exit(main())
