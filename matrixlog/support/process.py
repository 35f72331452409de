"""How a command ends: its exit status, also after Ctrl-C or a closed pipe."""

import os
import signal
import sys
import threading
from collections.abc import Callable

CLEAN, FOUND_ERRORS, COULD_NOT_RUN = 0, 1, 2
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # What a shell reports for SIGINT and SIGPIPE.


def exit_status(program: str, command: Callable[[], int], owns_process: bool) -> int:
    """Run `command` and return its status, or that of a Ctrl-C or a closed pipe, with no traceback.

    `owns_process` says that the process exists for this command, so its handlers may be changed.
    """
    if owns_process:
        sys.unraisablehook = _interrupt_again
    try:
        status = command()
        sys.stdout.flush()
    except KeyboardInterrupt:
        if owns_process:  # All is tidy, so a second Ctrl-C may end the process at once.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        print(f"\n{program}: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output once more as it exits, which would fail again.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        return _PIPE_CLOSED
    return status


def _interrupt_again(lost: "sys.UnraisableHookArgs") -> None:
    """A Ctrl-C that lands in a finaliser would be printed with a traceback, and then ignored."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(lost)
