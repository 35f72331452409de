"""Describes the clock that a GPU lowers when it is idle, which makes the next calls slow."""

import subprocess

_QUERY = ("nvidia-smi", "--query-gpu=name,clocks.sm,clocks.max.sm", "--format=csv,noheader,nounits")
_SECONDS = 5  # nvidia-smi answers in well under one, unless the driver hangs.
_EFFECT = (
    "falls within seconds when the card is idle and rises under sustained work, so the first calls "
    "after a pause can take up to four times as long. Warm up before you time anything"
)


def nvidia_clocks() -> dict[str, tuple[int, int]]:
    """By card name, its SM clock now and at most, in MHz. Empty without a working nvidia-smi."""
    try:
        lines = subprocess.run(_QUERY, capture_output=True, text=True, timeout=_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return {}
    rows = [line.rsplit(", ", 2) for line in lines.splitlines()]
    numeric = (row for row in rows if len(row) == 3 and row[1].isdigit() and row[2].isdigit())
    return {name: (int(now), int(most)) for name, now, most in numeric}


def describe_clock(name: str, clocks: dict[str, tuple[int, int]]) -> str:
    """What to know about the clock of the GPU `name`, given what `nvidia_clocks` found."""
    if name not in clocks:
        return f"The shader clock of most GPUs {_EFFECT}."
    now, most = clocks[name]
    return (
        f"The SM (graphics) clock was at {now:,} of {most:,} MHz. It {_EFFECT}, or hold it with "
        f"`sudo nvidia-smi --lock-gpu-clocks={most}`."
    )
