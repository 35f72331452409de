"""Imports z3 so that it works beside a graphics driver. Import it from here, and never directly.

Mesa's drivers load LLVM, and with it the system's own, older z3. Python's z3 would then call into
that one, and the process would abort. Loading ours first with its own symbols preferred avoids it.
"""

import ctypes
import importlib.util
import os
from pathlib import Path

_spec = importlib.util.find_spec("z3")
if _spec and _spec.origin and hasattr(os, "RTLD_DEEPBIND"):
    for _path in Path(_spec.origin).with_name("lib").glob("libz3.so.*"):
        ctypes.CDLL(str(_path), os.RTLD_NOW | os.RTLD_DEEPBIND)

import z3 as z3  # noqa: E402
