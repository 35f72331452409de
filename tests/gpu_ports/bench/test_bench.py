import json

import pytest

from gpu_ports import PORTS
from gpu_ports.bench import Benchmark, Contender, Run, measure
from gpu_ports.bench.command import time_all
from gpu_ports.common.selection import module_of
from gpu_ports.scan import bench


@pytest.mark.parametrize(
    "benchmark_plan",
    [each for port in PORTS for each in module_of(port, "bench").BENCHMARKS],
    ids=lambda each: each.name,
)
def test_each_benchmark_runs_and_its_results_are_right(benchmark_plan, monkeypatch):
    monkeypatch.setattr(measure, "_MOST_RUNS", 1)
    report = time_all(benchmark_plan, benchmark_plan.quick_sizes[:1])
    if not report.results:
        pytest.skip(", ".join(set(report.absent.values())))
    assert [each for each in report.results if each.status != "right"] == []


def taking(name, seconds, answer=lambda size: 2 * size, **options):
    """A contender whose clock always says `seconds`."""

    def prepare(size):
        return Run(device=lambda: answer(size), clock=lambda work: (seconds, work()))

    return Contender(name, prepare, **options)


@pytest.fixture
def doubling(gpu_ports, monkeypatch):
    def run(contenders, *flags):
        plan = Benchmark(
            name="doubling",
            description="twice [bold]a[/bold] number",
            unit="things",
            sizes=[10, 100],
            quick_sizes=[10, 100],
            make=lambda rng, size: size,
            check=lambda size, result: result == 2 * size,
            contenders=contenders,
            baselines=("absent", "peer"),
        )
        monkeypatch.setattr(bench, "BENCHMARKS", [plan])
        return gpu_ports("bench", "scan", *flags)

    return run


def test_table_json_and_plot(doubling, tmp_path):
    contenders = [
        taking("ours", 0.003),
        taking("peer", 0.002, max_size=10),
        taking("absent", 1, needs=["no_such_module"]),
    ]
    status, out, table = doubling(contenders, "--json", "-o", tmp_path / "new")
    [report] = json.loads(out)["benchmarks"]
    assert status == 0
    assert [(r["contender"], r["size"], r["device_ratio"]) for r in report["results"]] == [
        ("ours", 10, 1.5),
        ("peer", 10, 1),
        ("ours", 100, None),
    ]
    assert (tmp_path / "new/bench.json").read_text() == out
    for text in (table, (tmp_path / "new/bench.txt").read_text()):
        assert "absent: not timed, no_such_module is not installed" in text
        assert "twice [bold]a[/bold] number" in text
    assert (tmp_path / "new/doubling.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("answer", "verdict"), [(abs, "wrong"), (len, "failed")])
def test_a_bad_contender_gets_no_ratio_and_stops_no_other(doubling, answer, verdict):
    status, out, _ = doubling(
        [taking("ours", 1, answer), taking("peer", 2)], "--json", "--sizes=2^3"
    )
    ours, peer = json.loads(out)["benchmarks"][0]["results"]
    assert status == 1
    assert (ours["size"], ours["status"], ours["device_ratio"]) == (8, verdict, None)
    assert peer["status"] == "right"


def test_a_profile_names_the_entry_points(gpu_ports):
    flags = "--sizes", 100, "--only", "naive", "--profile", "--json"
    status, out, _ = gpu_ports("bench", "scan", *flags)
    [result] = json.loads(out)["benchmarks"][0]["results"]
    assert status == 0
    assert list(result["profile"]) == ["start", "double_runs"]
    assert result["device"] > 0 and result["host"] > 0
