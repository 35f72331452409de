import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.cli import COMMANDS

LOOP = """\
import numpy as np

def shift(größe, out, by=1):
    for i in range(len(out)):
        out[i] = größe[i + by]

def inputs(rng, size=4):
    return {"größe": rng.random(size + 1), "out": np.zeros(size)}
"""


@pytest.fixture
def loop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "loop.py").write_text(LOOP, encoding="utf-8")
    return tmp_path / "loop.py"


def start(*args, env=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    command = [sys.executable, "-m", "matrixlog", *args]
    return subprocess.Popen(command, env=os.environ | (env or {}), **options)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_an_example(cli, command):
    status, out, _ = cli(command, "--help")
    assert status == 0
    assert f"example:\n  matrixlog {command}" in out
    assert f"\n  {command} " in cli("--help")[1]


def test_a_saved_trace_shows_like_a_fresh_one(cli, loop):
    status, out, _ = cli("trace", "loop.py:shift", "-o", "a b.mlog")
    assert status == 0
    assert "out    float64[4]  argument, written" in out
    fresh = cli("show", "loop.py:shift")
    assert "out <- größe: 1 pattern in 4 cells" in fresh[1]
    loop.unlink()
    assert cli("show", "a b.mlog") == fresh


def test_inputs_combine(cli, loop):
    np.savez("in.npz", größe=np.ones(9))
    options = ["--inputs", "in.npz", "--arg", "by=2", "--size", "6"]
    assert cli("trace", "loop.py:shift", *options, "-o", "t.mlog")[0] == 0
    assert ml.load("t.mlog").sources("out", (5,))["größe"] == {(7,)}


@pytest.mark.parametrize("at", ["2", "(2,)", "[2]", "x=2", "y=0, x=2", "-2"])
def test_ways_to_name_a_cell(cli, loop, at):
    assert cli("show", "loop.py:shift", f"--at={at}")[1].startswith("out x=2,y=0 ")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("shwo", "did you mean 'show'"),
        ("show", "required: TARGET"),
        ("show loop.py:shfit", "did you mean 'shift'"),
        ("show loop.py", "name the function too"),
        ("show absent.py:f", "cannot read absent.py"),
        ("show absent.mlog", "cannot read absent.mlog"),
        ("show absent.mlog --arg by=1", "inputs need FILE.py:FUNC"),
        ("show loop.py:shift --of uot", "mean 'out'"),
        ("show loop.py:shift --from groesse", "größe"),
        ("show loop.py:shift --max-accesses 3", "too large to trace"),
        ("show loop.py:shift --at 9", "no cell"),
        ("show loop.py:shift --at x=1,x=2", "expected a cell"),
        ("show loop.py:shift --inputs loop.py", "not an .npz"),
        ("show loop.py:shift --html absent/a.html", "cannot write absent/a.html"),
        ("trace loop.py:shift -o loop.py", "looks like an input"),
        ("trace loop.py:shift -o absent/a.mlog", "cannot write absent/a.mlog"),
    ],
)
def test_mistakes_give_status_2_and_no_traceback(cli, loop, line, message):
    status, out, err = cli(*line.split())
    assert (status, out) == (2, "")
    assert message in err
    assert "Traceback" not in err


def test_a_function_that_raises_gives_its_traceback_and_the_trace_so_far(cli, loop):
    status, out, err = cli("show", "loop.py:shift", "--arg", "by=3")
    assert status == 2
    assert "out: 2 of 4 cells never written" in out
    assert [line.strip() for line in err.splitlines() if "File" in line] == [
        f'File "{loop}", line 5, in shift'
    ]
    assert "IndexError: index 5" in err
    assert cli("trace", "loop.py:shift", "--arg", "by=3", "-o", "t.mlog")[0] == 2
    assert ml.load("t.mlog").sources("out", (1,))["größe"] == {(4,)}


@pytest.mark.parametrize(
    ("text", "shown"),
    [("def shift(:", "SyntaxError"), (LOOP.replace("rng.random", "rng.nope"), "line 8, in inputs")],
)
def test_other_user_code_that_raises_is_shown_without_our_frames(cli, loop, text, shown):
    loop.write_text(text, encoding="utf-8")
    status, _, err = cli("show", "loop.py:shift")
    assert status == 2
    assert shown in err
    assert err.count("File ") == 1


def test_a_bom_crlf_tabs_and_spaces_in_the_path_change_nothing(cli, loop):
    options = ["--arg", "by=-1"]
    plain = cli("show", "loop.py:shift", *options)
    odd = loop.parent / "mön dossier" / "loop.py"
    odd.parent.mkdir()
    odd.write_bytes(LOOP.replace("    ", "\t").replace("\n", "\r\n").encode("utf-8-sig"))
    assert "note: loop.py:5:" in plain[1]
    assert cli("show", f"{odd}:shift", *options) == plain


def test_json_is_alone_on_stdout_whatever_the_user_prints(loop):
    noise = "import atexit, os\nprint('a')\nos.write(1, b'b')\natexit.register(print, 'c')\n"
    loop.write_text(noise + LOOP, encoding="utf-8")
    out, err = start("explain", "loop.py:shift", "--json").communicate()
    assert json.loads(out)
    assert sorted(err.replace(b"\n", b"")) == list(b"abc")


def test_a_plain_loop_is_shown_without_wgpu(loop):
    spy = "import atexit, sys\natexit.register(lambda: print('wgpu' in sys.modules))"
    loop.write_text(LOOP + spy, encoding="utf-8")
    assert start("show", "loop.py:shift").communicate()[0].endswith(b"False\n")


def test_json_when_the_command_cannot_run(cli, loop):
    status, out, _ = cli("explain", "absent.py:f", "--json")
    assert (status, json.loads(out)["ok"]) == (2, False)
    assert "absent.py" in json.loads(out)["error"]


def test_a_closed_pipe_ends_quietly(loop):
    with start("show", "loop.py:shift", "--all", "--size", "3000") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_ctrl_c_leaves_no_traceback_and_no_file(loop):
    loop.write_text("import time\ndef f():\n    print('go', flush=True)\n    time.sleep(60)\n")
    with start(
        *("trace", "loop.py:f", "-o", "t.mlog"),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read().strip(), process.wait()) == (b"matrixlog: interrupted", 130)
    assert not list(loop.parent.glob("*.mlog"))


def test_an_ascii_only_stream_is_survived(loop):
    process = start("show", "loop.py:shift", env={"PYTHONIOENCODING": "ascii"})
    assert b"gr\\xf6\\xdfe" in process.communicate()[0]


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal_unless_refused(loop, no_color, coloured):
    ours, theirs = pytest.importorskip("pty").openpty()
    env = {"NO_COLOR": no_color, "TERM": "xterm"}
    start("show", "loop.py:shift", env=env, stdout=theirs).communicate()
    text = os.read(ours, 10_000)
    os.close(ours)
    os.close(theirs)
    assert (b"\x1b[" in text) == coloured


def test_no_colour_in_a_pipe_and_columns_sets_the_width(cli, loop, monkeypatch):
    monkeypatch.setenv("COLUMNS", "44")
    out = cli("show", "loop.py:shift", "--size", "500")[1]
    assert "\x1b" not in out
    assert max(map(len, out.splitlines())) <= 44
