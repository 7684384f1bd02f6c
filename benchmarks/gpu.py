"""What the benchmarks would do on an H100, as counts from XLA's compiler.

Nothing is run or timed. `scripts/gpu-check` sets up the environment that this needs.
"""

import argparse
import dataclasses
import json
import sys
from typing import Any

import jax
import numpy as np

import jaxstab as js
from benchmarks import (
    everyday,
    gpu_compiler,
    heads,
    jobs,
    membership,
    privacy,
    refits,
    tails,
    workloads,
)
from jaxstab.engine import hardware, local
from jaxstab.engine.plan import Plan
from jaxstab.engine.program import Program
from jaxstab.engine.task import Task
from jaxstab.questions.privacy.distinguish import pair_of
from jaxstab.questions.refits.attack import levels
from jaxstab.questions.refits.blocks import Block, Reader
from jaxstab.questions.refits.record import Recorder
from jaxstab.questions.refits.refit import setup_of, source_of
from jaxstab.questions.worst import race
from jaxstab.tracing import Scope

LIMITS = {
    "query": {"unknown_loops": 0},
    "replicable": {"unknown_loops": 0},
    "knn": {"unknown_loops": 0, "sorts": 0},
    "sgd": {"unknown_loops": 0, "launches": 1000, "bytes_per_trial": 1_000_000},
    "mlp": {"unknown_loops": 0, "launches": 1558},
    "ridge": {"solver_calls": 0},
    "logistic": {"solver_calls": 0},
    "gd": {},
    "knn_table": {"bytes_per_trial": 1_000_000, "sorts": 0},
    "knn_gap": {"bytes_per_trial": 1_500_000, "sorts": 0},
    "query_stability": {"launches": 150, "bytes_per_trial": 500_000},
    "refit_logistic": {"solver_calls": 0, "sorts": 0},
    "refit_lasso": {"solver_calls": 0, "sorts": 0},
    "refit_memorization": {"unknown_loops": 0},
    "refit_memory": {"solver_calls": 0, "sorts": 0},
    "refit_logistic:block": {},
    "membership": {"solver_calls": 0, "sorts": 0},
    "membership:block": {},
    "min_norm": {"solver_calls": 0},
    "wide_ridge": {"solver_calls": 0},
    "wide_logistic": {"solver_calls": 0},
    "wide_softmax": {"unknown_loops": 0},
    "wide_knn": {"sorts": 0},
    "multinomial": {"solver_calls": 0, "sorts": 0},
    "cosine_knn": {"sorts": 0},
    "kernel_ridge": {"solver_calls": 0, "sorts": 0},
    "convolution": {"unknown_loops": 0},
    "tail": {"unknown_loops": 1, "sorts": 0, "solver_calls": 0},  # the loop over its moves
    "worst_law": {"unknown_loops": 0, "sorts": 0, "solver_calls": 0},
    **{name: {"unknown_loops": 0, "sorts": 0, "solver_calls": 0} for name in privacy.AUDITS},
    # The job "tables" has the program of "first_run".
    **{name: {"solver_calls": 0, "sorts": 0} for name in jobs.JOBS if name != "tables"},
    **{f"{name}:second": {} for name in ("query", "knn", "ridge", "logistic", "knn_table")},
    **{f"{name}:float64": {} for name in ("knn", "sgd", "ridge", "logistic")},
}
_LONG_RUN = 2**31  # trials, so that the run's length does not cut the batch short
_BLOCK = 8192  # refits


def compiled(task: Task, trials: int, second: bool) -> tuple[Any, int]:
    """A pass as the engine would compile it, and the trials or refits of one batch."""
    program, device = Program.of(task), gpu_compiler.h100()
    trace = program.trace("gpu", exact=second)
    if second:
        trials = local._SECOND_PASS_MATRICES if trace.cost.matrices else local._SECOND_PASS_BATCH
    batch = 1 if isinstance(task, Block) else hardware.batch_size_for(device, trace.cost, trials)
    with Scope(task.experiment.dtype).entered():
        lowered = trace.loop(batch).lower(*trace.arguments(device))
        options = hardware.compiler_options(device, trace.cost)
        try:
            code = lowered.compile(options)
        except jax.errors.JaxRuntimeError:  # without a card, XLA can configure only some products
            code = lowered.compile(options | {"xla_gpu_enable_triton_gemm": False})
    return code, task.size if isinstance(task, Block) else batch


def task_of(name: str, variant: str) -> tuple[Task, int]:
    """With the trials of its run."""
    if name.startswith("refit_"):
        learner, table, design = refits.call_for(name.removeprefix("refit_"))
        source, table = source_of(learner, table, design)
        if variant != "block":
            return source.task, _LONG_RUN
        reader = Recorder(setup_of(source, design, table, 0.95), _LONG_RUN, 0, None).reader
        sizes = {"first": np.uint32(0), "size": _BLOCK, "batch_size": _BLOCK}
        return Block(**vars(source.task), reader=reader, **sizes), _LONG_RUN
    if name == "membership":
        fits = js.refit(*membership.call_for(), progress=False)
        if variant != "block":
            return fits._source.task, _LONG_RUN
        reader = Reader(levels, fits._inference(membership.FPR).attack)
        sizes = {"first": np.uint32(0), "size": _BLOCK, "batch_size": _BLOCK}
        return Block(**vars(fits._source.task), reader=reader, **sizes), _LONG_RUN
    if audit := privacy.AUDITS.get(name):  # a turn is an eighth of the trials
        return pair_of(audit.learner(js), *audit.tables()).tasks[0], audit.trials // 8
    if job := jobs.JOBS.get(name):
        (experiment, *_), measures, axes, _ = job.call(js)
        plan = Plan.of(experiment, measures)
        return plan.task(job.trials) if axes else plan.task(), job.trials
    if name == "tail":
        return tails.chains()
    if name == "worst_law":  # one candidate of the search for projected SGD's largest gap
        law = js.distributions.Atoms(np.resize(np.eye(10), (1600, 10)), np.arange(1600) % 2)
        sgd = js.learners.SGD(js.losses.Logistic(), 100, 0.1, radius=2)
        plan = Plan.of(js.Experiment(sgd, law, 100), js.measures.Gap())
        return race.Balanced.of(plan, "gap"), race.JOB
    if name == "convolution":
        experiment, measure = _convolution()
    elif case := (everyday.CASES | heads.CASES).get(name):
        experiment, measure, *_ = case()
    else:
        experiment, measure, _ = workloads.call_for(workloads.Case(name))
    if variant == "float64":
        experiment = dataclasses.replace(experiment, dtype=variant)
    return Plan.of(experiment, measure).task(), _LONG_RUN


def _convolution() -> tuple[Any, Any]:
    """The network of `jaxstab reproduce`: a convolution, batch normalisation and a dense layer."""
    from jaxstab.reproductions.network import Network

    x, y = refits.digits()
    images = js.distributions.Table(x.reshape(-1, 1, 8, 8), y, classes=10)
    sgd = js.learners.SGD(js.losses.CrossEntropy(), 80, 0.1, batch_size=20, model=Network)
    return js.Experiment(sgd, images, 200), js.measures.ParameterChange()


def report(name: str) -> dict[str, Any]:
    case, _, variant = name.partition(":")
    program, batch = compiled(*task_of(case, variant), second=variant == "second")
    counts = gpu_compiler.counts(program.as_text())
    return {
        "workload": name,
        "batch": batch,
        "launches": counts["launches"],
        "bytes_per_trial": round(counts["bytes"] / batch),
        "unknown_loops": counts["unknown_loops"],
        "temp_bytes": program.memory_analysis().temp_size_in_bytes,
        "sorts": counts["sorts"],
        "solver_calls": counts["solver_calls"],
    }


def excesses(row: dict[str, Any]) -> list[str]:
    return [
        f"{row['workload']}: {count} is {row[count]:,}, and its limit is {limit:,}."
        for count, limit in LIMITS[row["workload"]].items()
        if row[count] > limit
    ]


def table(rows: list[dict[str, Any]]) -> str:
    def line(name: str, *cells: Any) -> str:
        return f"{name:22}" + "".join(f"{cell:>17{',' * isinstance(cell, int)}}" for cell in cells)

    return "\n".join([*(line(*row) for row in rows[:1]), *(line(*row.values()) for row in rows)])


def main() -> int:
    known = [*LIMITS]
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no {', '.join(unknown)}. Choose from {', '.join(known)}.")
    rows, complaints = [], []
    for name in options.names or known:
        try:
            rows.append(report(name))
        except jax.errors.JaxRuntimeError as error:
            complaints.append(f"{name} does not compile: {str(error)[:200]}")
    print(json.dumps(rows, indent=2) if options.json else table(rows))
    complaints += [complaint for row in rows for complaint in excesses(row)]
    for complaint in complaints:
        print(complaint, file=sys.stderr)
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())
