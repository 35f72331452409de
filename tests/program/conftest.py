import itertools
import linecache
import textwrap

import pytest

_numbers = itertools.count()


@pytest.fixture(scope="session")
def define():
    """Runs source text as a module whose source can be found, and gives its `f`."""

    def run(source, **names):
        path = f"<program {next(_numbers)}>"
        text = "import math; import numpy as np\n" + textwrap.dedent(source).lstrip("\n")
        linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
        exec(compile(text, path, "exec"), names)
        return names["f"]

    return run
