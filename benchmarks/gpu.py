"""What each workload and everyday case would do on an H100, as counts from XLA's compiler.

Nothing is run or timed. `scripts/gpu-check` sets up the environment that this needs.
"""

import argparse
import json
import sys
from typing import Any

from benchmarks import everyday, gpu_compiler, refits, workloads
from jaxstab.engine import hardware
from jaxstab.engine.plan import Plan
from jaxstab.engine.program import Program
from jaxstab.engine.task import Task
from jaxstab.questions.refits.refit import source_of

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
    "query_stability": {"bytes_per_trial": 1_000_000},
    "refit_logistic": {"solver_calls": 0, "sorts": 0},
    "refit_lasso": {"solver_calls": 0, "sorts": 0},
    "refit_memorization": {"unknown_loops": 0},
    "refit_memory": {"solver_calls": 0, "sorts": 0},
}
_LONG_RUN = 2**31  # trials, so that the run's length does not cut the batch short


def compiled(task: Task) -> tuple[Any, int]:
    """The first pass of a long run as the engine would compile it, and its batch size."""
    loops = Program.of(task).trace("gpu")
    device = gpu_compiler.h100()
    batch = hardware.batch_size_for(device, loops.cost, _LONG_RUN)
    lowered = loops.loop(batch).lower(*loops.arguments(device))
    return lowered.compile(hardware.compiler_options(device, loops.cost)), batch


def task_of(name: str) -> Task:
    if name.startswith("refit_"):
        return source_of(*refits.call_for(name.removeprefix("refit_")))[0].task
    if name in everyday.CASES:
        experiment, measure, *_ = everyday.CASES[name]()
    else:
        experiment, measure, _ = workloads.call_for(workloads.Case(name))
    return Plan.of(experiment, measure).recipe


def report(name: str) -> dict[str, Any]:
    program, batch = compiled(task_of(name))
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
        return f"{name:20}" + "".join(f"{cell:>17{',' * isinstance(cell, int)}}" for cell in cells)

    return "\n".join([line(*rows[0]), *(line(*row.values()) for row in rows)])


def main() -> int:
    known = [*LIMITS]
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no {', '.join(unknown)}. Choose from {', '.join(known)}.")
    rows = [report(name) for name in options.names or known]
    print(json.dumps(rows, indent=2) if options.json else table(rows))
    complaints = [complaint for row in rows for complaint in excesses(row)]
    for complaint in complaints:
        print(complaint, file=sys.stderr)
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())
