"""A benchmark's results, as a table, as JSON and as a plot."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from gpu_ports.bench.measure import Result
from gpu_ports.bench.plan import Benchmark
from gpu_ports.common.errors import require
from gpu_ports.common.terminal import print_table

_TIMES = {"device": "device", "wall": "wall", "host": "host to host"}


@dataclass
class Report:
    benchmark: Benchmark
    results: list[Result] = field(default_factory=list)
    absent: dict[str, str] = field(default_factory=dict)
    """The contenders that could not run here, and why."""

    def baseline(self, time: str) -> str | None:
        """The contender to whose "device", "wall" or "host" time the ratios are."""
        having = {each.contender for each in self.results if _valid(each, time)}
        return next((name for name in self.benchmark.baselines if name in having), None)

    def set_ratios(self) -> None:
        for time in _TIMES:
            name = self.baseline(time)
            base = {
                each.size: _valid(each, time) for each in self.results if each.contender == name
            }
            for each in self.results:
                if (seconds := _valid(each, time)) and (other := base.get(each.size)):
                    setattr(each, f"{time}_ratio", seconds / other)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.benchmark.name,
            "description": self.benchmark.description,
            "unit": self.benchmark.unit,
            "baselines": {time: self.baseline(time) for time in _TIMES},
            "results": [asdict(each) for each in self.results],
            "absent": self.absent,
        }

    def show(self, console: Console) -> None:
        console.print(f"\n{self.benchmark.name}: {self.benchmark.description}", style="bold")
        if self.results:
            print_table(console, self._table())
        for name, reason in self.absent.items():
            console.print(f"{name}: not timed, {reason}")

    def _table(self) -> Table:
        table = Table(box=box.MARKDOWN, show_edge=False)
        table.add_column(self.benchmark.unit, justify="right")
        table.add_column("contender")
        for time, title in _TIMES.items():
            table.add_column(f"{title}, ms", justify="right")
            table.add_column(f"/ {self.baseline(time) or 'peer'}", justify="right")
        table.add_column("result")
        for each in self.results:
            figures = [_ms(each.device), _figure(each.device_ratio)]
            figures += [_ms(each.wall), _figure(each.wall_ratio)]
            figures += [_ms(each.host), _figure(each.host_ratio)]
            remarks = [
                each.status,
                *(f"{name} {_figure(value)}" for name, value in each.notes.items()),
                *(f"{entry} {_ms(seconds)}" for entry, seconds in each.profile.items()),
            ]
            style = None if each.status == "right" else "red"
            table.add_row(
                f"{each.size:,}", each.contender, *figures, ", ".join(remarks), style=style
            )
        return table

    def plot(self, path: Path, adapter: str) -> None:
        """Each of the three times against size. Wrong results are left out."""
        figure = require("matplotlib.figure", "bench").Figure((14, 4.5), layout="constrained")
        figure.suptitle(f"{self.benchmark.name} on {adapter}", parse_math=False)
        lines = {}
        for axes, (time, title) in zip(
            figure.subplots(1, len(_TIMES)), _TIMES.items(), strict=True
        ):
            axes.set(title=title, xlabel=self.benchmark.unit, ylabel="ms")
            for index, contender in enumerate(self.benchmark.contenders):
                points = [
                    (each.size, 1e3 * seconds)
                    for each in self.results
                    if each.contender == contender.name and (seconds := _valid(each, time))
                ]
                if points:
                    style = "o--" if contender.name in self.benchmark.baselines else "o-"
                    [lines[contender.name]] = axes.loglog(
                        *zip(*points, strict=True), style, color=f"C{index}", markersize=4
                    )
            axes.grid(alpha=0.3)
            axes.tick_params(which="minor", labelbottom=False)
        figure.legend(lines.values(), lines.keys(), loc="outside right center")
        figure.savefig(path, dpi=90)


def _valid(result: Result, time: str) -> float | None:
    return getattr(result, time) if result.status == "right" else None


def _ms(seconds: float | None) -> str:
    return _figure(None if seconds is None else 1e3 * seconds)


def _figure(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
