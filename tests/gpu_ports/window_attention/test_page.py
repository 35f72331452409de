import re
import runpy
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs/ports/window-attention.md"


def test_the_examples_run_and_print_the_map(tmp_path, capsys):
    text = PAGE.read_text("utf-8")
    script = tmp_path / "page.py"
    script.write_text("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), "utf-8")
    runpy.run_path(str(script))
    assert f"```text\n{capsys.readouterr().out}```" in text
