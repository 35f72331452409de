"""The sanitized process: `python -m matrixlog.gpu.sanitize REPORT sparse|all SCRIPT [ARGS]`."""

import atexit
import os
import runpy
import sys
from contextlib import ExitStack
from pathlib import Path

from matrixlog.gpu.adapter import prepare_environment
from matrixlog.gpu.logging.observer import observe_everywhere
from matrixlog.gpu.logging.poison import poison_everywhere
from matrixlog.gpu.sanitize.intercept import intercepting
from matrixlog.gpu.sanitize.report import Writer


def main() -> None:
    writer, sys.argv = Writer(Path(sys.argv[1]), sys.argv[2] == "sparse"), sys.argv[3:]
    script = sys.argv[0]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    prepare_environment()
    # The script's threads and exit handlers may still dispatch after its last line.
    until_exit = ExitStack()
    atexit.register(until_exit.close)
    until_exit.callback(writer.write)
    until_exit.enter_context(intercepting(writer))
    poison_everywhere(writer.found)
    observe_everywhere(writer)
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception as error:
        # Show the traceback as Python would have, from the script's own first frame.
        trace = error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename != script:
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(1)


if __name__ == "__main__":
    main()
