"""The table, the targets and the plot of benchmarks/drafts.py."""

import statistics
from pathlib import Path
from typing import NamedTuple


class Comparison(NamedTuple):
    title: str
    peer: str
    ours: str
    target: float | None = None
    """For the geometric mean."""
    floor: float | None = None
    """For each program."""

    def ratio(self, row: dict) -> float | None:
        seconds = row["seconds"]
        has_both = self.peer in seconds and self.ours in seconds
        return seconds[self.peer] / seconds[self.ours] if has_both else None


COMPARISONS = [
    Comparison("Numba on one core; data on the device", "numba", "device", 100),
    Comparison("Numba on one core; NumPy to NumPy", "numba", "host", 10, 1),
    Comparison("Numba CUDA by hand; data on the device", "cuda", "device", 2, 0.9),
    Comparison("Numba prange; data on the device", "prange", "device"),
    Comparison("Numba prange; NumPy to NumPy", "prange", "host"),
]
_TIMES = ["numba", "prange", "cuda", "host", "device"]
_PEERS = {"source": "", "rewrite": "least rewrite", "numpy": "plain NumPy"}
_SHOWN = 6  # Kernels and methods in a profile. The JSON has all.

HEADING = (
    f"{'':30}{'milliseconds':^45}{'times as fast as':^27}\n{'program':20}{'kind':10}"
    + "".join(f"{name:>9}" for name in _TIMES)
    + f"{'numba/dev':>10}{'/host':>8}{'cuda/dev':>9}  numba is"
)


def _number(value: float | None, scale: float = 1) -> str:
    if value is None:
        return "-"
    return f"{value * scale:,.0f}" if value * scale >= 100 else f"{value * scale:.3g}"


def line(row: dict) -> str:
    times = "".join(f"{_number(row['seconds'].get(name), 1e3):>9}" for name in _TIMES)
    device, host, hand = (_number(each.ratio(row)) for each in COMPARISONS[:3])
    peer = _PEERS.get(row.get("peer"), "")
    return f"{row['name']:20}{row['kind']:10}{times}{device:>10}{host:>8}{hand:>9}  {peer}".rstrip()


def targets(rows: list[dict]) -> list[dict]:
    """A target is met only if every program that has the peer's time, or no time, has ours too."""
    found = []
    for each in COMPARISONS:
        ratios = {row["name"]: ratio for row in rows if (ratio := each.ratio(row))}
        missing = [
            row["name"]
            for row in rows
            if row["name"] not in ratios
            and (each.peer in row["seconds"] | row["faults"] or not row["seconds"])
        ]
        if ratios:
            mean = statistics.geometric_mean(ratios.values())
            below = [name for name, ratio in ratios.items() if ratio < (each.floor or 0)]
            is_met = each.target and mean >= each.target and not below and not missing
            facts = {"mean": mean, "least": min(ratios.values()), "programs": len(ratios)}
            found.append(each._asdict() | facts | {"below": below, "missing": missing})
            found[-1]["met"] = is_met
    return found


def _target_line(found: dict) -> str:
    words = f"{found['title']:40}{_number(found['mean']):>7} x over {found['programs']:2}"
    words += f", least {_number(found['least'])}"
    if found["target"]:
        words += f". Target {found['target']}: {'met' if found['met'] else 'MISSED'}"
    if found["below"]:
        words += f". Below {found['floor']}: {', '.join(found['below'])}"
    return words + f". No time for {', '.join(found['missing'])}" * bool(found["missing"])


def _profile_lines(row: dict) -> list[str]:
    profile = row["profile"]
    counts = ("dispatches", "read-backs", "uploads", "copies", "fills")
    kernels = sorted(profile["kernels"].items(), key=lambda item: -item[1][1])
    methods = sorted(profile["from_numpy"].items(), key=lambda item: -item[1])
    busy = sum(seconds for _, (_, seconds) in kernels)
    return [
        f"{row['name']}: {_number(row['seconds']['device'], 1e3)} ms on the device, "
        f"{_number(busy, 1e3)} in kernels; Python returned after "
        f"{_number(profile['returned'], 1e3)}; "
        + ", ".join(f"{profile[name]} {name}" for name in counts if profile[name]),
        "    " + ", ".join(f"{n} x {k} {_number(s, 1e3)}" for k, (n, s) in kernels[:_SHOWN]),
        f"    {_number(row['seconds']['host'], 1e3)} ms from NumPy: "
        + ", ".join(f"{name} {_number(seconds, 1e3)}" for name, seconds in methods[:_SHOWN]),
    ]


def summary(run: dict) -> str:
    rows = run["programs"]
    lines = [text for row in rows if row.get("profile") for text in _profile_lines(row)]
    lines += [f"{row['name']}, {k}: {fault}" for row in rows for k, fault in row["faults"].items()]
    lines += ["", f"Geometric means, on {run['adapter']} and {run['cores']} cores:"]
    lines += map(_target_line, run["targets"])
    lines += ["The times on the CPU are from an earlier run."] * (not run["peers_from_this_run"])
    return "\n" + "\n".join(lines)


def plot(run: dict, path: Path) -> None:
    """A row for each program, with its speed over each peer's on a log scale."""
    from matplotlib.figure import Figure

    rows = sorted(run["programs"], key=lambda row: COMPARISONS[0].ratio(row) or 0)
    figure = Figure(figsize=(12, 1.8 + 0.22 * len(rows)), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True, width_ratios=[3, 3, 2])
    means = {each["title"]: each["mean"] for each in run["targets"]}
    for axes, each in zip([*panels, *panels[:2]], COMPARISONS, strict=True):
        points = [(ratio, y) for y, row in enumerate(rows) if (ratio := each.ratio(row))]
        if not points:
            continue
        style = {"color": "tab:blue"} if each.target else {"color": "tab:orange", "marker": "x"}
        label = f"{each.title.partition(';')[0]}, mean {_number(means[each.title])} x"
        axes.scatter(*zip(*points, strict=True), label=label, zorder=3, **style)
        if each.target:
            axes.axvline(each.target, color="tab:green", ls="--", label=f"Target: {each.target} x")
            axes.axvline(1, color="black", linewidth=0.8)
            axes.set(xscale="log", title=each.title.replace("; ", ",\n"))
            axes.grid(alpha=0.3)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.25 / (1 + 0.1 * len(rows))))
    marks = {"rewrite": " (rewrite)", "numpy": " (NumPy)"}
    panels[0].set_yticks(range(len(rows)), [r["name"] + marks.get(r.get("peer"), "") for r in rows])
    figure.suptitle(
        f"How many times as fast the drafts are: {run['adapter']}, {run['cores']} cores"
    )
    figure.savefig(path, dpi=110)
