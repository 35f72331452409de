import subprocess
import sys

import pytest

SCRIPT = """
import atexit, signal, sys, time
import {command} as command
from {package}.cli import main

# A job in the background inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)

class Doomed:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def run(*_):
    {act}
    for _ in range(3000):
        time.sleep(0.01)
    return 0

command.run, sys.argv[1:] = run, ["{name}"]
sys.exit(main())
"""
COMMANDS = [
    {"package": "matrixlog", "command": "matrixlog.cli.doctor", "name": "doctor"},
    {"package": "gpu_ports", "command": "gpu_ports.verify.command", "name": "verify"},
]
TWICE = "atexit.register(signal.raise_signal, signal.SIGINT); signal.raise_signal(signal.SIGINT)"


@pytest.mark.parametrize("command", COMMANDS, ids=lambda each: each["package"])
@pytest.mark.parametrize(
    ("act", "status"), [("Doomed()", 130), (TWICE, -2)], ids=["in a finaliser", "twice"]
)
def test_ctrl_c_stops_a_command_without_a_traceback(command, act, status):
    script = SCRIPT.format(act=act, **command)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr.split()[1:]) == (status, ["interrupted"])
