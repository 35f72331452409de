"""The import path under which `NoSource` was released."""

from matrixlog.program.source import NoSource, find_definition

__all__ = ["NoSource", "find_definition"]
