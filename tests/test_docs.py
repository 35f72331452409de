"""Runs what the manual shows, and compares what it prints.

In a `console` block, each `$ matrixlog` line must print the lines below it; a line of `...` stands
for any lines. The `python` blocks of a page run in order, and one that is directly followed by a
`text` block must print that text.
"""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import matrixlog as ml
from gpu_ports.decimate import write_ply
from gpu_ports.edge_cost.reference import random_splats

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", *sorted(str(p.relative_to(ROOT)) for p in ROOT.glob("docs/**/*.md"))]
BODY = r"((?:(?!```).*\n)*)"


def found(pattern):
    return [
        pytest.param(*match.groups(), id=f"{page}:{text.count(chr(10), 0, match.start()) + 1}")
        for page in PAGES
        for text in [(ROOT / page).read_text("utf-8")]
        for match in re.finditer(pattern, text, re.MULTILINE)
    ]


def assert_shows(printed, shown):
    lines = [line.rstrip() for line in shown.strip("\n").splitlines()]
    pattern = "".join(r"(?:.*\n)*" if line == "..." else re.escape(line) + "\n" for line in lines)
    printed = "".join(line.rstrip() + "\n" for line in printed.strip("\n").splitlines())
    assert re.fullmatch(pattern, printed), printed


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    for folder in ("examples", "tests/cases"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "gpu_ports").symlink_to(ROOT / "gpu_ports")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.mark.parametrize("session", found(rf"^```console\n{BODY}```"))
def test_commands(cli, session):
    for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        line, _, shown = step.partition("\n")
        program, *args = shlex.split(line)
        assert program == "matrixlog"
        status, out, err = cli(*args)
        assert status != 2, err
        assert_shows(out, shown)


def a_scene(rng):
    write_ply("scene.ply", random_splats(rng, 300))
    return {}


def a_painted_image(rng):
    image = rng.random((24, 24), np.float32)
    table, model = (
        image.reshape(-1, 2),
        pytest.importorskip("sklearn.tree").DecisionTreeClassifier(),
    )
    model.fit(table, table[:, 0] > 0.5)
    return {"image": image, "labels": 1 + (image > 0.5), "model": model, "table": table}


def a_flag_with_a_race(rng):
    def any_set(values, found):
        for value in values:
            if value:
                found[0] = 1

    kernel = """
        @group(0) @binding(0) var<storage, read> values: array<u32>;
        @group(0) @binding(1) var<storage, read_write> found: array<u32>;
        @compute @workgroup_size(8) fn main(@builtin(local_invocation_index) i: u32) {
    """
    kernel += "\n" * 7 + "if values[i] != 0u { found[0] = 1u; } }"
    arrays = {"values": np.ones(8, np.uint32), "found": np.zeros(1, np.uint32)}
    return {"any_set": any_set, "gpu_any_set": ml.Launch(kernel, 1), **arrays}


def a_generated_test(rng):
    return {"Path": Path, "pytest": pytest, "__file__": str(Path("tests/test_blur.py").resolve())}


def a_blur(rng):
    return {"blur": runpy.run_path("examples/blur.py")["gpu_blur"], "image": rng.random((4, 5))}


# What a page takes its reader to have.
GIVEN = {
    "docs/findings.md": a_flag_with_a_race,
    "docs/generated-tests.md": a_generated_test,
    "docs/sanitize.md": a_blur,
    "docs/ports/decimate.md": a_scene,
    "docs/ports/edge-cost.md": a_scene,
    "docs/ports/forest.md": a_painted_image,
    "docs/ports/knn.md": lambda rng: {
        name: rng.random((50, 3), np.float32) for name in ("points", "queries")
    },
}


def blocks(page):
    text = (ROOT / page).read_text("utf-8")
    return re.findall(rf"^```python\n{BODY}```(?:\n\n```text\n{BODY}```)?", text, re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_code(capsys, page):
    names = {"__name__": "snippet"}
    if page in GIVEN:
        names |= {"ml": ml, **GIVEN[page](np.random.default_rng(0))}
    for number, (code, shown) in enumerate(blocks(page)):
        path = Path(f"snippet_{number}.py").resolve()
        path.write_text(code, encoding="utf-8")
        exec(compile(code, path, "exec"), names)
        printed = capsys.readouterr().out
        if shown:
            assert_shows(printed, shown)


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        text = re.sub(r"```.*?```|`.*?`", "", (ROOT / page).read_text("utf-8"), flags=re.DOTALL)
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            target = (ROOT / page).parent / name if name else ROOT / page
            assert target.exists(), f"{page} links to {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
                ]
                assert anchor in slugs, f"{page} links to {name}#{anchor}"


def test_the_readme_shows_a_loop_and_the_kernel_that_is_drafted_from_it():
    readme = (ROOT / "README.md").read_text("utf-8")
    for language, path in (("python", "smooth.py"), ("wgsl", "drafts/smooth.wgsl")):
        shown = re.search(rf"^```{language}\n{BODY}```", readme, re.MULTILINE)[1]
        assert shown in (ROOT / "examples" / path).read_text("utf-8")
