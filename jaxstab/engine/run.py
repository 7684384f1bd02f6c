"""`run` and `replay`."""

import contextlib
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure
from jaxstab.core.trial import Trial
from jaxstab.engine import hardware, resolution, stopping
from jaxstab.engine.errors import on_ctrl_c
from jaxstab.engine.executor import Executor
from jaxstab.engine.origin import RunOrigin
from jaxstab.engine.plan import Plan
from jaxstab.engine.progress import Progress
from jaxstab.engine.ranges import Ranges, with_ranges
from jaxstab.engine.task import Values
from jaxstab.notes import Note
from jaxstab.results.estimates import wants_guarantee
from jaxstab.results.result import Result
from jaxstab.stats.summary import Accumulator

_FAIL_FAST_TRIALS = 32  # a learner that fails only often, as on a rare class, still runs


def run(
    experiment: Experiment,
    measures: Measure | Iterable[Measure],
    trials: int | None = None,
    seed: int = 0,
    *,
    level: float = 0.95,
    batch_size: int | None = None,
    devices: hardware.Devices = None,
    progress: Progress = None,
    shortcuts: bool = True,
    precision: float | Mapping[str, float] | None = None,
    ranges: Ranges | None = None,
    intervals: str = "approximate",
    keep_samples: bool = False,
) -> Result:
    """Run independent trials of an experiment, and estimate what the measures yield.

    Args:
        experiment: The learner, the distribution and n.
        measures: One measure or several. They share each trial's samples and fits.
        trials: How many trials to run, by default 1,000. With `precision` it is the most to run, by
            default a million.
        seed: From 0 to 2⁶⁴ − 1. It fixes trial i's draws, whatever the other arguments are; only
            `shortcuts` changes them.
        level: The confidence level of each interval.
        batch_size: Trials computed side by side on one core or accelerator. By default it is chosen
            to suit the device and fit its memory.
        devices: JAX devices, or a platform such as "cpu". By default all local ones.
        progress: True or False, or a function that is called with (done, total). By default, a run
            that lasts over two seconds shows its progress on stderr.
        shortcuts: Whether a sample may be drawn as a sufficient statistic with the same law.
        precision: Stop once every interval is at most this wide, or those named in a mapping. The
            intervals are then confidence sequences, which are valid at any stopping time.
        ranges: The values that a quantity can take, by its name, where you know better than the
            learner and the loss declare. `precision` needs a finite range for each mean.
        intervals: With "guaranteed", each mean's interval holds for any law on its range.
        keep_samples: Whether to keep every trial's arrays however large they are. Otherwise, beyond
            256 MB, they are summarised as they come.

    Returns:
        A `Result`, which maps each quantity's name to its `Estimate`, and prints as a table.

    Raises:
        ValueError: For any mistake in the arguments, or one that fails every trial.
        Interrupted: On Ctrl-C, with the finished trials.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> result = js.run(experiment, js.measures.Stability(), trials=200, seed=0)
        >>> print(f"{result['prediction_change']:.2f}")  # the truth is 1/16
        0.06 [0.05, 0.07]
        >>> result["max_prediction_change"].value  # 1/n
        0.125
    """
    plan = with_ranges(Plan.of(experiment, measures, shortcuts), ranges)
    enough = None if precision is None else stopping.narrower_than(precision, plan, level)
    if trials is None:
        trials = stopping.USUAL_CAP if enough else 1000
    keep, guaranteed = checks.flag("keep_samples", keep_samples), wants_guarantee(intervals)
    with Executor(batch_size, devices, progress) as executor:
        result, collected = execute(
            executor, plan, trials, seed, level, enough, keep=keep, guaranteed=guaranteed
        )
        if enough and not enough(collected):
            short = f"The precision was not reached within {result.trials:,} trials. Raise trials."
            executor.note([Note(short, RuntimeWarning)])
    return result.with_notes(executor.notes)


def execute(
    executor: Executor,
    plan: Plan,
    trials: int,
    seed: int,
    level: float,
    enough: stopping.Rule | None = None,
    *,
    watched: Collection[str] = (),
    keep: bool = False,
    guaranteed: bool = False,
    forgiving: bool = False,
    padded: bool = False,
) -> tuple[Result, Accumulator]:
    """Run a plan's trials, or only as many as the rule `enough` asks for.

    If no dtype was chosen and the first trials are largely rounding, it starts again in float64.
    With `forgiving`, a mistake that fails every trial is reported like any other failure.
    With `padded`, other sizes are to follow, and may share its program: see `Plan.task`.
    """
    trials = checks.whole_number("trials", trials, most=random.MOST_TRIALS)
    level = checks.real_number("level", level, above=0, below=1)
    seed = random.checked_seed(seed)
    if not plan.quantities:
        raise ValueError("There is nothing to measure. Give a measure, such as measures.Gap().")
    executor.start_afresh()  # a result has the notes and failures of its own plan alone
    collected = _accumulator(plan, trials, watched, keep)
    task = plan.task(trials) if padded else plan.task()
    executor.note(plan.recipe.notes())
    origin = RunOrigin(plan, task, seed, level, executor)
    first, began = resolution.FirstTrials(plan, seed, executor), time.perf_counter()

    def result() -> Result:
        return Result(
            origin,
            collected,
            seed=seed,
            level=level,
            device=executor.device,
            seconds=time.perf_counter() - began,
            sequential=bool(enough),
            guaranteed=guaranteed,
        )

    with on_ctrl_c(lambda: (result(), f"{collected.trials:,} trials had finished.")):
        with contextlib.closing(executor.stream(task, seed, 0, trials)) as stream:
            origin.stamp(executor.program(task))
            began = time.perf_counter()  # now that it is compiled
            values = first.while_resolved(stream)
            values = values if forgiving else _unless_all_fail(values, plan, origin, first, trials)
            stopping.collect(values, collected, enough)
        why = first.unresolved
    if why:
        same: Any = {"watched": watched, "keep": keep, "guaranteed": guaranteed, "padded": padded}
        plan = plan.in_float64(why)
        return execute(executor, plan, trials, seed, level, enough, forgiving=forgiving, **same)
    finished = result()
    executor.note(finished.notes)
    return finished, collected


def replay(experiment: Experiment, trial: int, seed: int = 0, *, shortcuts: bool = True) -> Trial:
    """One trial of the run with this seed, by itself, with its samples and models in hand.

    Its parts are computed when first read: `sample`, `model`, `replica_sample`, `replica_model`,
    and `neighbour(perturbation)` with its own `sample`, `model` and `edits`.

    Args:
        experiment: What was run.
        trial: Its number, from 0: the position in a result's `samples`.
        seed: The seed of the run.
        shortcuts: As in that run, since it changes the draws.

    Returns:
        The `Trial`.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> result = js.run(experiment, js.measures.Stability(), trials=200)
        >>> trial = js.replay(experiment, int(result.samples["prediction_change"].argmax()))
        >>> abs(float(trial.neighbour().model) - float(trial.model))
        0.125
    """
    return Plan.of(experiment, (), shortcuts).replay(seed, trial)


def _unless_all_fail(
    chunks: Iterable[Values],
    plan: Plan,
    origin: RunOrigin,
    first: resolution.FirstTrials,
    trials: int,
) -> Iterator[Values]:
    """Pass the chunks on, but raise if a mistake has failed each of the first trials."""
    left, names = min(trials, _FAIL_FAST_TRIALS), plan.columns
    failing = np.array([name in plan.described for name in names])  # entries fail by themselves
    for chunk in chunks:
        if left > 0:
            failing &= np.isnan(chunk[:left]).all(0)
            left -= len(chunk)
            if left <= 0 and failing.any() and (cause := origin.cause(0)).mistake:
                if first.unresolved:
                    return
                raise ValueError(f"Every trial fails, from the first. {cause.text}")
        yield chunk


def _accumulator(plan: Plan, trials: int, watched: Collection[str], keep: bool) -> Accumulator:
    needed = Accumulator.bytes_for(len(plan.columns), len(plan.entries), trials, keep)
    if needed > 2**20 and needed > (free := hardware.free_host_memory()):
        raise ValueError(
            f"The values of {trials:,} trials need {needed / 1e9:,.1f} GB of memory, and "
            f"{free / 1e9:,.1f} GB is free. Lower trials, or ask for fewer measures."
        )
    return Accumulator(plan.columns, trials, plan.entries, watched, keep)
