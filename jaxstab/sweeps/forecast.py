"""A dry run: each cell's compilation, time and memory, without computing the sweep."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxstab.engine.cost import Cost
from jaxstab.engine.errors import explain
from jaxstab.engine.executor import Executor
from jaxstab.engine.program import Sizing
from jaxstab.engine.task import Job
from jaxstab.results import display
from jaxstab.sweeps.driver import SweepPlan
from jaxstab.sweeps.grid.cells import Cell
from jaxstab.sweeps.store import resuming
from jaxstab.sweeps.store.folder import Store
from jaxstab.sweeps.work import Shard

_SECONDS_TO_SPEND = 10.0  # on compiling and timing; what is left is scaled from those
_SECONDS_PER_TIMING = 0.3
_SLOWEST_TRIAL_TO_TIME = 2.0  # seconds
_MOST_WORK_TO_TIME, _WORK_PER_SECOND = 2e10, 1e9  # array elements of one trial, on a core


class _Price(NamedTuple):
    trial_seconds: float = math.nan
    compile_seconds: float = math.nan
    memory: float = math.nan  # bytes
    basis: str = ""


def forecast(request: SweepPlan, store: Store, shard: Shard) -> list[dict[str, Any]]:
    """A row per cell. A compilation's time is counted in its first cell that has work to do."""
    store.check_is_ours()
    resuming.migrate(store, request.cells, dry_run=True)
    work = request.work(store, shard)
    examples: dict[str, Cell] = {}
    left: dict[str, int] = {}
    for cell, job in work:
        examples.setdefault(cell.program, cell)
        left[cell.id] = left.get(cell.id, 0) + job.stop - job.start
    prices = _prices(examples, request.executor(shard), Sizing(request.batch_size, request.trials))
    numbers: dict[str, int] = {}
    uncompiled, rows = set(examples), []
    for cell in request.cells:
        trials = left.pop(cell.id, 0)
        price = prices[cell.program] if trials else _Price(0, 0, 0, "nothing to do")
        seconds = trials * price.trial_seconds
        if trials and cell.program in uncompiled:
            uncompiled.remove(cell.program)
            seconds += price.compile_seconds
        number = numbers.setdefault(cell.program, len(numbers) + 1)
        own: dict[str, Any] = {"compilation": number, "trials": trials, "seconds": seconds}
        own |= {"memory": price.memory, "basis": price.basis}
        rows.append({"axis." * (k in own) + k: v for k, v in cell.labels.items()} | own)
    return rows


def forecast_table(rows: Sequence[dict[str, Any]]) -> display.TextTable:
    due = [row for row in rows if row["trials"]]
    priced = [row for row in due if not math.isnan(row["seconds"])]
    totals = {
        "cell": len(rows),
        "compilation": len({row["compilation"] for row in due}),
        "trial": sum(row["trials"] for row in due),
    }
    cells, compilations, trials = (f"{n:,} {word}{'s' * (n != 1)}" for word, n in totals.items())
    seconds = sum(row["seconds"] for row in priced)
    memory = max((row["memory"] for row in priced), default=0)
    summary = (
        f"{cells}, with {compilations} and {trials} to do: about {_duration(seconds)} on this "
        f"machine, and {_size(memory)} of memory beyond what JAX itself takes."
    )
    if len(priced) < len(due):
        summary += f" That leaves out {len(due) - len(priced):,} of the cells."
    shown = {"trials": "{:,}".format, "seconds": _duration, "memory": _size}
    return display.TextTable(
        [summary],
        [{"seconds": "time", "trials": "trials to do"}.get(key, key) for key in rows[0]],
        [[shown.get(key, str)(value) for key, value in row.items()] for row in rows],  # type: ignore[operator]
        ["Nothing was run or written."],
    )


def _prices(examples: dict[str, Cell], executor: Executor, sizing: Sizing) -> dict[str, _Price]:
    prices: dict[str, _Price] = {}
    costs: dict[str, Cost] = {}
    tracing: dict[str, float] = {}
    for compilation in examples:
        began = time.perf_counter()
        try:
            costs[compilation] = executor.program(examples[compilation].task).cost
        except Exception as error:
            prices[compilation] = _failing(error)
        tracing[compilation] = time.perf_counter() - began
    # The cheapest is safe to try, and tells whether the costliest, which matters most, is too.
    cheapest_first = sorted(costs, key=lambda each: costs[each].work)
    timed: dict[str, _Price] = {}
    deadline = time.perf_counter() + _SECONDS_TO_SPEND
    for compilation in cheapest_first[:1] + cheapest_first[:0:-1]:
        guess = _scaled(costs[compilation], timed, costs).trial_seconds
        if math.isnan(guess) and (work := costs[compilation].work) > _MOST_WORK_TO_TIME:
            memory = costs[compilation].largest_array
            prices[compilation] = _Price(work / _WORK_PER_SECOND, 0, memory, "guessed")
            continue
        if timed and (time.perf_counter() > deadline or guess > _SLOWEST_TRIAL_TO_TIME):
            continue
        try:
            timed[compilation] = _timed(
                examples[compilation], executor, sizing, tracing[compilation]
            )
        except Exception as error:
            prices[compilation] = _failing(error)
    prices |= timed
    return {each: prices.get(each) or _scaled(costs[each], timed, costs) for each in examples}


def _timed(cell: Cell, executor: Executor, sizing: Sizing, tracing: float) -> _Price:
    began = time.perf_counter()
    runner = executor.runner(executor.program(cell.task), sizing)
    compiling, done = time.perf_counter() - began, 0
    jobs = [Job(cell.task, cell.seed, 0, sizing.trials)] * 1000  # as many as fill the time
    for seconds in (0, _SECONDS_PER_TIMING):  # the first call of a loop is slower
        began, done = time.perf_counter(), 0
        for chunk in runner.chunks(jobs, seconds):
            if isinstance(chunk.values, Exception):
                raise chunk.values
            done += len(chunk.values)
    seconds = (time.perf_counter() - began) / done
    return _Price(
        seconds, tracing + compiling, runner.executable().memory * len(runner.threads), "timed"
    )


def _scaled(cost: Cost, timed: dict[str, _Price], costs: dict[str, Cost]) -> _Price:
    """The price of the timed compilation that is nearest in work, in proportion."""
    alike = [each for each in timed if not costs[each].calls_host]
    if cost.calls_host or not alike:  # a trace does not show the work on the host
        return _Price(basis="not timed")
    nearest = min(alike, key=lambda each: abs(math.log((1 + cost.work) / (1 + costs[each].work))))
    price, known = timed[nearest], costs[nearest]
    seconds = price.trial_seconds * (1 + cost.work) / (1 + known.work)
    memory = price.memory * max(1, cost.largest_array / max(1, known.largest_array))
    return _Price(seconds, price.compile_seconds, memory, "scaled")


def _failing(error: Exception) -> _Price:
    return _Price(basis=f"will fail: {explain(error).splitlines()[0]}")


def _duration(seconds: float) -> str:
    unit, size = ("h", 3600) if seconds >= 5400 else ("min", 60) if seconds >= 90 else ("s", 1)
    return "" if math.isnan(seconds) else f"{float(f'{seconds / size:.2g}'):,g} {unit}"


def _size(size: float) -> str:
    unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6)
    return "" if math.isnan(size) else f"{size / scale:,.1f} {unit}"
