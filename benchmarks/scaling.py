"""Time and memory at ten times one size, as multiples of the usual workload's."""

import time

from benchmarks import timing
from benchmarks.workloads import SIZES, Case, call_for

GROWN = {
    "query": ("n", "d"),
    "replicable": ("n", "d"),
    "knn": ("n", "d"),
    "sgd": ("n", "d", "steps"),
}


def of(workload: str, seconds: float) -> list[dict]:
    sizes = GROWN[workload]
    cases = [Case(workload), *(Case(workload, {key: 10 * SIZES[workload][key]}) for key in sizes)]
    runs = [timing.jaxstab_for(case) for case in cases]
    trials = [timing.trials_in(run, seconds / 2, 64) for run in runs]
    runs, trials = [*runs, runs[0]], [*trials, 10 * trials[0]]
    turns = [[*map(_seconds, runs, trials)] for _ in range(2)]
    per_trial = [min(each) / count for *each, count in zip(*turns, trials, strict=True)]
    memory = [*map(_bytes_per_trial, cases)]
    rows = [
        {"workload": workload, "ten times": key}
        | {"time ×": per_trial[i] / per_trial[0], "memory ×": memory[i] / memory[0]}
        for i, key in enumerate(sizes, 1)
    ]
    # A run's trials share the working memory. Each adds 8 bytes per quantity to the result.
    more = {"time ×": 10 * per_trial[-1] / per_trial[0], "memory ×": None}
    return [*rows, {"workload": workload, "ten times": "trials"} | more]


def _seconds(run, trials: int) -> float:
    began = time.perf_counter()
    run(trials)
    return time.perf_counter() - began


def _bytes_per_trial(case: Case) -> float:
    """The working memory that the compiler reserves for one trial of a batch."""
    from jaxstab.engine.local import Runner
    from jaxstab.engine.plan import Plan
    from jaxstab.engine.program import Program, Sizing

    runner = Runner(Program.of(Plan.of(*call_for(case)[:2]).task()), Sizing())
    return runner.executable().working_memory / runner.executable().batch_size
