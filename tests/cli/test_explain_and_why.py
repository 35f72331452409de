import json
from pathlib import Path

LOOPS = Path(__file__).parents[1] / "analysis" / "loops_basic.py"


def words(text):
    return " ".join(text.split())


def test_explain_puts_a_verdict_beside_each_loop(cli):
    status, out, _ = cli("explain", f"{LOOPS}:matmul")
    assert status == 0
    beside = [line.rpartition("<- ")[2] for line in out.splitlines() if " in range(" in line]
    assert beside == [f"{x}, proved" for x in ("parallel", "reduction", "parallel")]
    assert "k=0 writes c[0, 0] on line 46; k=1 reads it on line 46. Distance 1." in words(out)
    assert "c[y, x] <- a[y, 0 .. 3]" in out
    assert "Work: 180 operations. Critical path: 9. Ratio: 20.0." in words(out)


def test_explain_as_json(cli):
    status, out, _ = cli("explain", f"{LOOPS}:histogram", "--json")
    (loop,) = json.loads(out)["loops"]
    assert (status, loop["verdict"], loop["for_this_input"]) == (0, "scatter", True)
    assert loop["dependences"][0]["variable"] == "bins"


def test_explain_marks_loops_that_show_nothing_and_keeps_text_as_text(cli, tmp_path):
    path = tmp_path / "odd.py"
    path.write_text(
        "def f(a):\n"
        "    for i in range(0):\n        a[i] = len('[bold]x[/]')\n"
        "    for i in range(len(a) - 2):\n        a[i] = a[i - 1]\n"
    )
    _, out, _ = cli("explain", f"{path}:f", "--arg", "a=f32[3]")
    assert "<- not run" in out
    assert "<- unknown (ran only once)" in out
    assert "[bold]x[/]" in out
    assert "index -1 wraps around to 2" in words(out)


def test_why_gives_statements_iterations_and_values(cli):
    status, out, _ = cli("why", f"{LOOPS}:pool", "--of", "filters", "--at", "0,1")
    assert status == 0
    assert "filters[0, 1] = 22 line 20, y=1, x=3: filters[fy][fx] += weights[y][x]" in words(out)
    assert "earlier, filters[0, 1] = 14" in out
    assert "weights[0, 2] = 3  (input)" in out
    assert "4 cells of weights" in out


def test_why_tells_indices_and_conditions_apart(cli):
    _, out, _ = cli("why", f"{LOOPS}:compact", "--of", "out", "--at", "2")
    assert "as an index: n = 2" in out

    assert "in a condition: a[1] = 0" in out


def test_why_keeps_to_its_steps(cli):
    _, out, _ = cli("why", f"{LOOPS}:prefix", "--of", "out", "--at", "11", "--steps", "3")
    assert "--steps shows more" in out
    assert "out[2] =" not in out
    assert "11 cells of a" in out


def test_why_forward(cli):
    status, out, _ = cli("why", f"{LOOPS}:blur", "--from", "src", "--at", "0,0")
    assert status == 0
    assert "4 cells of dst: dst[0,0], dst[0,1], dst[1,0], dst[1,1]" in out
    assert out.count("[*]") == 4


def test_why_goes_through_a_kernel(cli):
    blur = Path(__file__).parents[2] / "examples" / "blur.py"
    _, out, _ = cli("why", f"{blur}:gpu_blur", "--of", "return", "--at", "0,0")
    assert "blur.wgsl:27: dst[y * size.width + x] = total / 9.0;" in words(out)
    assert "src[1, 1] = " in out


def test_why_names_what_is_wrong_with_a_cell(cli):
    status, _, err = cli("why", f"{LOOPS}:pool", "--of", "filters", "--at", "2,0")
    assert status == 2
    assert "shape (2, 2)" in err
    assert "--at 0,0" in cli("why", f"{LOOPS}:pool", "--of", "filters")[2]
