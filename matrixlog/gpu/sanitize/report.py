"""What the sanitized process tells its parent: a line of JSON for each event.

Lines are written as they come, so the parent can show a finding at once, and a script that crashes
still leaves what was found until then.
"""

import json
import threading
from dataclasses import asdict
from pathlib import Path

from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.gpu.sanitize.listener import Listener
from matrixlog.model.findings import Finding
from matrixlog.model.recording import Source


class Writer(Listener):
    def __init__(self, path: Path, sparse: bool) -> None:
        super().__init__(sparse)
        self._path = path
        self._lock = threading.RLock()
        self._sources: dict[Source, int] = {}

    def write(self, **event: object) -> None:
        """Append an event. Each carries the count of repeats that were not checked."""
        with self._lock, self._path.open("a", encoding="utf-8") as file:
            print(json.dumps({**event, "passed_over": self.passed_over}), file=file)

    def found(self, source: Source, finding: Finding) -> None:
        with self._lock:
            if source not in self._sources:
                self._sources[source] = len(self._sources)
                self.write(path=source.path, text=source.text)
            self.write(source=self._sources[source], finding=asdict(finding))

    def checked(self, dispatch: Dispatch) -> None:
        for finding in dispatch.findings:
            self.found(dispatch.source, finding)
        self.write(accesses=dispatch.accesses, gaps=dispatch.gaps)

    def skipped(self, reason: str) -> None:
        self.write(skipped=reason)
