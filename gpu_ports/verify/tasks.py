"""The checks of the chosen ports as a list of tasks, run in this process or in several."""

import multiprocessing
import signal
import time
from collections.abc import Generator, Iterable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Literal, NamedTuple

import matrixlog as ml
from gpu_ports.common.selection import module_of
from gpu_ports.verify.runner import Outcome, run_case, run_fault, run_gpu_form


class Task(NamedTuple):
    """Names a case or a fault by its place, since its functions cannot go to another process."""

    port: str
    kind: Literal["case", "gpu form", "fault"]
    place: int


def tasks_of(ports: Iterable[str]) -> list[Task]:
    tasks = []
    for port in ports:
        checks = module_of(port, "checks")
        for place in range(len(checks.CASES)):
            tasks += [Task(port, "case", place), Task(port, "gpu form", place)]
        tasks += [Task(port, "fault", place) for place in range(len(checks.FAULTS))]
    return tasks


def run_task(task: Task, seed: int) -> Outcome:
    checks, start = module_of(task.port, "checks"), time.perf_counter()
    if task.kind == "fault":
        outcome = run_fault(checks.FAULTS[task.place], seed)
    else:
        run = run_case if task.kind == "case" else run_gpu_form
        outcome = run(checks.CASES[task.place], seed)
    outcome.seconds = time.perf_counter() - start
    return outcome


def outcomes(tasks: list[Task], seed: int, jobs: int) -> Generator[Outcome, None, None]:
    """The outcome of each task in turn. Most of the time goes in compiling and tracing."""
    run = partial(run_task, seed=seed)
    if jobs == 1:
        yield from map(run, tasks)
        return
    # A forked process cannot use the device. Ctrl-C is left to this process, which ends the others.
    context, deaf = multiprocessing.get_context("spawn"), (signal.SIGINT, signal.SIG_IGN)
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(jobs, context, signal.signal, deaf) as pool:
        try:
            yield from pool.map(run, tasks)
        except BrokenProcessPool:
            raise ml.MatrixlogError("A process of `verify` died. Try --jobs 1.") from None
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            raise
