"""The page, in a real browser."""

import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.render.html import data
from matrixlog.render.html.pages import trace_page
from matrixlog.render.show import Selection

EXAMPLES = Path(__file__).parents[2] / "examples"
CASES = Path(__file__).parents[1] / "cases"
# Keeps, on each canvas, the texts of its latest drawing.
RECORD_TEXTS = """
const { clearRect, fillText } = CanvasRenderingContext2D.prototype;
Object.assign(CanvasRenderingContext2D.prototype, {
  clearRect(...rest) { this.canvas.texts = []; clearRect.apply(this, rest); },
  fillText(...all) { this.canvas.texts.push(String(all[0])); fillText.apply(this, all); },
});
"""


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "chrome"])), None)
    if path is None:
        pytest.skip("no Chromium on the PATH (Debian: apt-get install chromium)")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page's text. The test fails if the page throws, warns or asks for anything."""
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    page.set_default_timeout(60_000)
    page.add_init_script(RECORD_TEXTS)
    path, trouble = tmp_path / "visited.html", []
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))

    def visit(text):
        path.write_text(text, encoding="utf-8")
        page.goto(path.as_uri())
        frame = page.frames[-1]
        frame.wait_for_selector("body[data-ready]")
        return frame

    yield visit
    page.close()
    assert trouble == []


def page_of(function, *args, **selection):
    return trace_page(ml.trace(function, *args).graph, Selection(**selection)).html()


def cells(page, name):
    return page.locator(f"figure[data-name='{name}'] canvas.cells").first


def drawn(page, name, side=-1):
    """The rulers' numbers, the signs and the values on one side's drawing of an array."""
    canvas = page.locator(f"figure[data-name='{name}'] canvas.cells").nth(side)
    return canvas.evaluate("canvas => canvas.texts")


def go_to(page, text):
    page.fill("#cell", text)
    page.press("#cell", "Enter")


@functools.cache
def case_page(name, kernel):
    workgroups = json.loads((CASES / name / "case.json").read_text())["workgroups"]
    launch = ml.Launch(f"{kernel}.wgsl", workgroups)
    return ml.Pair("cpu.py:reference", launch, root=CASES / name).check().page().html()


def middle(y, x):
    """Where a cell of a small array is."""
    return {"x": 14 + 44 * x + 22, "y": 16 + 34 * y + 17}


def status(page):
    return [line.strip() for line in page.inner_text("#status").splitlines()]


def lit(page):
    return [line.strip() for line in page.locator(".line.lit").all_text_contents()]


def pool(weights, filters):
    for y in range(4):
        for x in range(4):
            filters[y // 2, x // 2] += weights[y, x]


@pytest.fixture
def pooling(visit):
    return visit(page_of(pool, np.arange(1, 17).reshape(4, 4), np.zeros((2, 2), int)))


def test_pointing_at_an_output_lights_its_inputs_and_line(pooling):
    before = cells(pooling, "weights").screenshot()
    cells(pooling, "filters").hover(position=middle(0, 1))
    head, needs = status(pooling)
    assert head == f"filters[0, 1] = 22, written at test_html.py:{pool.__code__.co_firstlineno + 3}"
    assert needs == "needs filters[0, 1], weights[0..1, 2..3] (4 cells)"
    assert lit(pooling) == ["filters[y // 2, x // 2] += weights[y, x]"]
    assert cells(pooling, "weights").screenshot() != before


def test_pointing_at_an_input_lights_what_it_reaches(pooling):
    cells(pooling, "weights").hover(position=middle(3, 1))
    assert status(pooling) == ["weights[3, 1] = 14, not written", "reaches filters[1, 0]"]


def test_a_click_holds_a_cell_until_escape(pooling):
    cells(pooling, "filters").click(position=middle(1, 1))
    cells(pooling, "weights").hover(position=middle(0, 0))
    assert status(pooling)[0].startswith("filters[1, 1]")
    pooling.page.keyboard.press("Escape")
    cells(pooling, "weights").hover(position=middle(0, 1))
    assert status(pooling)[0].startswith("weights[0, 1]")


def test_the_slider_replays_the_writes(pooling):
    pooling.locator(".replay input").fill("5")
    assert status(pooling)[0].startswith("filters[0, 0] = 8,")
    assert status(pooling)[1] == "needs filters[0, 0], weights[0, 0], weights[0, 1], weights[1, 0]"
    cells(pooling, "filters").hover(position=middle(1, 1))
    assert status(pooling) == ["filters[1, 1] = 0, not written"]
    pooling.locator(".replay input").fill("14")
    pooling.click(".replay button")
    pooling.wait_for_selector("#status:has-text('filters[1, 1] = 54')")


def test_keys_move_through_cells_and_layers(visit):
    def flip(a):
        return a[::-1] + 1

    page = visit(page_of(flip, np.zeros((5, 40, 40)), at=(0, 0, 0)))
    for key in ["Tab"] * 4 + ["PageDown", "Shift+ArrowDown", "End", "ArrowLeft"]:
        page.page.keyboard.press(key)
    assert status(page)[0].startswith("return[1, 10, 38] = 1")
    assert status(page)[1] == "needs a[3, 10, 38]"
    assert page.locator(".layers output").all_inner_texts() == ["z=1", "z=3"]
    page.locator(".layers input").last.fill("4")
    cells(page, "a").press("Enter")
    assert status(page)[0].startswith("a[4, ")


def test_the_page_agrees_with_sources_through_indices_and_branches(visit):
    def compact(a, keep, out):
        n = 0
        for i in range(len(a)):
            if keep[i]:
                out[n] = a[i]
                n += 1

    trace = ml.trace(compact, np.arange(6.0), np.array([0, 1, 1, 0, 1, 0]), np.zeros(3))
    page = visit(trace_page(trace.graph, Selection(at=(0,))).html())
    for cell in range(3):
        needs = [
            f"{name}[{min(found)[0]}..{max(found)[0]}] ({len(found)} cells)"
            if len(found) > 1
            else f"{name}[{min(found)[0]}]"
            for name, found in trace.sources("out", (cell,)).items()
        ]
        assert status(page)[1] == "needs " + ", ".join(needs)
        cells(page, "out").press("ArrowRight")


def test_names_and_source_stay_text(visit):
    markup = "</script><img src=x onerror=alert(1)><!-- {{script}} &amp;"

    def fill(arrays):
        # </script><b id="bold">größe</b>
        arrays[markup][0] = 1

    page = visit(page_of(fill, {markup: np.zeros(2)}))
    assert markup in page.inner_text("figcaption")
    assert '# </script><b id="bold">größe</b>' in page.inner_text("#files")
    assert page.locator("img, #bold").count() == 0


def test_odd_shapes_and_an_empty_trace(visit):
    def total(a, none):
        return a.sum()

    page = visit(page_of(total, np.ones((2, 3, 2, 2)), np.ones((0, 3))))
    assert status(page)[1] == "needs a[0..1, 0..2, 0..1, 0..1] (24 cells)"

    def idle():
        pass

    assert status(visit(page_of(idle))) == ["Point at a cell."]


def test_a_trace_displays_itself_in_a_notebook(visit):
    trace = ml.trace(pool, np.ones((4, 4)), np.zeros((2, 2)))
    assert status(visit(trace._repr_html_()))[0].startswith("filters[0, 0] = 4,")
    assert visit(ml.explain(trace)._repr_html_()).locator(".item").count() == 2


def test_a_trace_too_large_for_a_page(monkeypatch):
    monkeypatch.setattr(data, "MAX_NODES", 10)
    trace = ml.trace(pool, np.ones((4, 4)), np.zeros((2, 2)))
    assert trace._repr_html_() is None
    with pytest.raises(ml.MatrixlogError, match="trace smaller inputs"):
        trace_page(trace.graph, Selection()).html()


def test_a_verdict_leads_to_its_cell_and_lines(visit, cli, tmp_path):
    path = tmp_path / "explain.html"
    assert cli("explain", f"{EXAMPLES}/pool.py:pool", "--html", path)[0] == 0
    page = visit(path.read_text("utf-8"))
    assert "weights[2y .. 2y+1, 2x .. 2x+1]" in page.inner_text("#summary")
    assert page.locator(".line .badge").all_inner_texts() == ["reduction, proved"] * 2
    page.locator(".item summary").last.press("Enter")
    assert "x=0 writes filters[0, 0]" in page.locator(".item[open] pre").inner_text()
    assert lit(page) == [
        "for x in range(4):reduction, proved",
        "filters[y // 2, x // 2] += weights[y, x]",
    ]
    assert status(page)[0].startswith("filters[0, 0] = 14")


def test_proofs_counterexamples_and_array_statements_are_shown(visit):
    def three(a, out):
        a[1:] = a[:-1] * 2
        for i in range(len(a)):
            out[i] = a[i]
        for i in range(len(a)):
            out[i % 16] = a[i]

    page = visit(ml.explain(ml.trace(three, np.ones(8), np.zeros(8)))._repr_html_())
    texts = " ".join(page.locator(".item").all_text_contents())
    assert "do not overlap" in texts and "len(a) = 17" in texts and "double-buffer" in texts
    assert page.locator(".item .badge.good").all_inner_texts() == ["parallel, proved"]


def test_a_finding_leads_to_both_sides_and_both_sources(visit, cli, tmp_path):
    path = tmp_path / "check.html"
    pair = [f"{EXAMPLES}/pool.py:pool", EXAMPLES / "pool_wrong.wgsl", "--workgroups", "1,1,1"]
    assert cli("check", *pair, "--html", path)[0] == 1
    page = visit(path.read_text("utf-8"))
    assert page.locator(".side h2").all_inner_texts() == ["CPU", "GPU"]
    cpu, _, gpu, _, *differences = status(page)
    assert cpu == "CPU: filters[0, 1] = 22, written at pool.py:9"
    assert gpu.startswith("GPU: filters[0, 1]")
    assert gpu.endswith("written at pool_wrong.wgsl:9, wrong")
    assert differences == [
        "misses weights[0..1, 3] (2 cells)",
        "also reads weights[0..1, 1] (2 cells)",
    ]
    assert [line.split(" +=")[0] for line in lit(page)] == [
        "filters[y // 2, x // 2]",
        "filters[id.y * 2 + id.x]",
    ]
    cells(page, "filters").hover(position=middle(1, 0))
    assert "wrong" not in page.inner_text("#status").replace("pool_wrong", "")
    assert "misses" not in page.inner_text("#status")


def test_a_report_without_a_gpu_run_displays_itself_in_a_notebook(visit):
    launch = ml.Launch(EXAMPLES / "pool.wgsl", workgroups=(1, 1, 1))
    report = ml.check(pool, launch, np.ones((4, 4), np.int32), np.zeros((2, 2), np.int32))
    page = visit(report._repr_html_())
    assert page.inner_text("h1").startswith("FAILED")
    assert page.locator(".item .badge").first.inner_text() == "layout"
    assert any("@binding" in line for line in lit(page))


def test_a_pass_has_no_red_for_what_is_unconfirmed(visit):
    page = visit(case_page("row_argmax", "good"))
    assert page.inner_text("h1.good").startswith("PASSED")
    assert "misses" not in page.inner_text("#status") and "no changed input" in status(page)[-1]
    assert not {"-", "+", "X"} & set(drawn(page, "scores"))
    assert "only" not in page.inner_text("#legend")


def test_a_race_marks_the_wrong_cells_and_draws_the_workgroup_array(visit):
    page = visit(case_page("tiled_matmul", "bad"))
    wrong = drawn(page, "c").count("X")
    assert f"wrong in {wrong} cells" in page.inner_text("#notes")
    go_to(page, "c[3, 3]")
    page.click(".item summary")
    assert status(page) == ["GPU: tiles.lhs[0, 0], at fault"]
    assert drawn(page, "tiles.lhs").count("!") == 1 and "!" not in drawn(page, "tiles.rhs")


def test_equal_values_that_depend_on_the_wrong_cells_are_not_called_wrong(visit):
    page = visit(case_page("peak_envelope", "bad"))
    assert drawn(page, "peaks").count("?") == 59 and "X" not in drawn(page, "peaks")
    assert any(
        line.endswith("equal here, but differs with a changed input") for line in status(page)
    )
    assert "misses audio[0, 9]" in status(page)


def test_both_sides_show_the_same_cells_at_any_width(visit):
    page = visit(case_page("peak_envelope", "bad"))
    for width, cell in [(1400, "peaks[2, 17]"), (950, "peaks[1, 9]"), (420, "peaks[2, 19]")]:
        page.page.set_viewport_size({"width": width, "height": 900})
        page.evaluate("() => new Promise(done => requestAnimationFrame(done))")
        go_to(page, cell)
        cpu, gpu = ([x for x in drawn(page, "audio", side) if x.isdigit()] for side in (0, 1))
        assert cpu == gpu and "-" in drawn(page, "audio")
        for side in page.locator(".side").all():
            room = side.bounding_box()
            for canvas in side.locator("canvas:visible").all():
                box = canvas.bounding_box()
                assert box["x"] + box["width"] <= room["x"] + room["width"] <= width


def test_a_rewound_side_is_not_compared_with_a_finished_one(visit):
    page = visit(case_page("peak_envelope", "bad"))
    go_to(page, "peaks[0, 1]")
    page.locator(".replay input").first.fill("2")
    assert status(page)[0].startswith("CPU after 2 writes: peaks[0, 1]")
    assert "GPU at the end: peaks[0, 1]" in page.inner_text("#status")
    assert "misses" not in page.inner_text("#status") and "?" not in drawn(page, "peaks")


def test_numbers_keep_their_digits(visit):
    def copy(floats, words, huge):
        return floats + 0

    floats = np.array([3006, 3006.4, 0.12345, 16777216, np.nan], np.float32)
    page = visit(page_of(copy, floats, np.array([4_000_000_001]), np.array([2**63 + 1], np.uint64)))
    assert {"3006", "3006.4", "0.123", "16777216", "nan"} <= set(drawn(page, "floats"))
    assert "4000000001" in drawn(page, "words")
    for cell, value in [("floats[2]", "0.12345"), ("3", "16777216"), ("huge", "\u22489.2233")]:
        go_to(page, cell)
        assert status(page)[0].split(" = ")[1].startswith(value)


def test_a_cell_is_typed_or_held_with_enter_and_the_replay_leaves_it(pooling):
    for text, words in [("filters[2, 0]", "has shape [2, 2]"), ("<b>[0]", "no array named <b>")]:
        go_to(pooling, text)
        assert words in pooling.inner_text("#cell-error")
    go_to(pooling, "filters[-1, 0]")
    pooling.locator(".replay input").fill("10")
    assert status(pooling)[0].startswith("filters[1, 0] = 19,")
    pooling.locator(".replay input").fill("3")
    assert status(pooling) == ["filters[1, 0] = 0, not written"]
    for key in ["Enter", "ArrowRight", "Enter"]:
        cells(pooling, "filters").press(key)
    cells(pooling, "weights").hover(position=middle(0, 0))
    assert pooling.inner_text("#status.held").startswith("filters[1, 1]")


@pytest.mark.sweep
def test_an_image_is_drawn_by_rows_and_columns_with_its_channels_as_layers(visit):
    def swap(image):
        return image[..., ::-1] + 1

    page = visit(page_of(swap, np.zeros((10, 12, 3)), at=(4, 5, 0)))
    assert page.locator(".layers output").all_inner_texts() == ["[:, :, 0]", "[:, :, 2]"]
    cells(page, "return").press("ArrowRight")
    assert status(page)[1] == "needs image[4, 6, 2]"


def test_warnings_and_checks_of_values_alone_have_pages(visit):
    def count(a, counts):
        for x in a:
            counts[int(x * 10)] += 1

    def narrow(a, counts):
        np.add.at(counts, (a.astype(np.float32) * 10).astype(int), 1)

    check = ml.Checker(values_only=True).check
    page = visit(check(count, narrow, np.array([0.7 - 1e-12]), np.zeros(10, int)).page().html())
    assert page.inner_text("h1.warning").startswith("PASSED with 1 warning")
    assert page.inner_text(".item .badge.warning") == "inconclusive"
    assert drawn(page, "counts").count("~") == 2
    page = visit(check(count, narrow, np.zeros(0), np.zeros(10, int)).page().html())
    assert "No cell was compared" in page.inner_text(".item[open]")
