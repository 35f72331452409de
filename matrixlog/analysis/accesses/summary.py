"""Adds up the events that a sanitized process reports, while it still runs.

`gpu/sanitize/report.py` writes them. This side stays out of `gpu`, so that the command need not
load wgpu, which takes as long as a small simulation.
"""

import json
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from matrixlog.analysis.accesses.merging import inconclusive, merged
from matrixlog.model.findings import Finding
from matrixlog.model.recording import Source

NO_SOURCE = Source("", "")
"""That of a finding about a dispatch whose WGSL could not be read."""


@dataclass
class Summary:
    findings: list[tuple[Source, Finding]] = field(default_factory=list)
    """One for each fault, in the order in which they were first seen."""
    gaps: dict[str, None] = field(default_factory=dict)
    dispatches: int = 0
    """Those that were checked."""
    accesses: int = 0
    skipped: int = 0
    """Dispatches that could not be logged."""
    passed_over: int = 0
    """Repeats that were not checked."""
    _sources: list[Source] = field(default_factory=list)
    _unfinished: bytes = b""

    def read(self, events: BinaryIO) -> list[tuple[Source, Finding]]:
        """Take in what has been written since the last call, and return the new faults."""
        known = len(self.findings)
        *lines, self._unfinished = (self._unfinished + events.read()).split(b"\n")
        for line in lines:
            self._add(json.loads(line))
        self.findings = merged(self.findings)
        return self.findings[known:]

    def _add(self, event: dict[str, Any]) -> None:
        self.passed_over = event["passed_over"]
        if "text" in event:
            self._sources.append(Source(event["path"], event["text"]))
        elif fields := event.get("finding"):
            fields |= {"cell": tuple(fields["cell"]), "lines": tuple(fields["lines"])}
            self.findings.append((self._sources[event["source"]], Finding(**fields)))
        elif reason := event.get("skipped"):
            self.skipped += 1
            self.gaps[reason] = None
            self.findings.append((NO_SOURCE, inconclusive(f"A dispatch was not checked: {reason}")))
        elif "accesses" in event:
            self.dispatches += 1
            self.accesses += event["accesses"]
            self.gaps |= dict.fromkeys(event["gaps"])
