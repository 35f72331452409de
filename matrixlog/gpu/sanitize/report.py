"""What the sanitized process tells its parent: a line of JSON for each event.

Lines are written as they come, so a script that crashes still leaves what was found until then.
"""

import json
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.gpu.logging.findings import merged
from matrixlog.gpu.logging.observer import Observer
from matrixlog.model.findings import Finding
from matrixlog.model.recording import Source


class Writer(Observer):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._sources: dict[Source, int] = {}

    def _write(self, **event: object) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            print(json.dumps(event), file=file)

    def dispatched(self, dispatch: Dispatch) -> None:
        source, findings = dispatch.source, [each.to_json() for each in dispatch.findings]
        with self._lock:
            if source not in self._sources:
                self._sources[source] = len(self._sources)
                self._write(path=source.path, text=source.text)
            self._write(
                source=self._sources[source],
                findings=findings,
                accesses=dispatch.accesses,
                gaps=dispatch.gaps,
            )

    def skipped(self, reason: str) -> None:
        """A dispatch ran without the log."""
        with self._lock:
            self._write(skipped=reason)


@dataclass
class Summary:
    findings: list[tuple[Source, Finding]] = field(default_factory=list)
    gaps: dict[str, None] = field(default_factory=dict)
    dispatches: int = 0
    accesses: int = 0
    skipped: int = 0


def read(path: Path) -> Summary:
    summary, sources = Summary(), []
    # A last line without its end was cut off by a crash.
    for line in path.read_text(encoding="utf-8").split("\n")[:-1]:
        event = json.loads(line)
        if "text" in event:
            sources.append(Source(event["path"], event["text"]))
        elif "skipped" in event:
            summary.skipped += 1
            summary.gaps[event["skipped"]] = None
        else:
            summary.dispatches += 1
            summary.accesses += event["accesses"]
            summary.gaps |= dict.fromkeys(event["gaps"])
            summary.findings += ((sources[event["source"]], _finding(f)) for f in event["findings"])
    summary.findings = merged(summary.findings)
    return summary


def _finding(fields: dict[str, Any]) -> Finding:
    fields |= {"cell": tuple(fields["cell"]), "lines": tuple(fields["lines"])}
    return Finding(**fields)
