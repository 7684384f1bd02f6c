"""`run` and `replay`."""

import contextlib
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.experiment import Experiment
from jaxstab.core.host_calls import Failures
from jaxstab.core.measure import Measure
from jaxstab.core.trial import Trial
from jaxstab.engine import hardware, resolution, stopping
from jaxstab.engine.errors import on_ctrl_c
from jaxstab.engine.executor import Executor
from jaxstab.engine.origin import Run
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
    options: dict[str, Any] = {"keep": checks.flag("keep_samples", keep_samples)}
    options["guaranteed"] = wants_guarantee(intervals)
    options["if_short"] = "The precision was not reached within {trials:,} trials. Raise trials."
    return execute(plan, trials, seed, level, batch_size, devices, progress, enough, **options)[0]


def execute(
    plan: Plan,
    trials: int,
    seed: int,
    level: float,
    batch_size: int | None = None,
    devices: hardware.Devices = None,
    progress: Progress = None,
    enough: stopping.Rule | None = None,
    *,
    watched: Collection[str] = (),
    keep: bool = False,
    guaranteed: bool = False,
    forgiving: bool = False,
    if_short: str | None = None,
    executor: Executor | None = None,
) -> tuple[Result, Accumulator]:
    """Run a plan's trials, or only as many as the rule `enough` asks for.

    If no dtype was chosen and the first trials are largely rounding, it starts again in float64.

    With `forgiving`, a mistake that fails every trial is reported like any other failure.
    `if_short` is the note to give if the trials run out before they are enough. An `executor` is
    one that several plans share, made with the same `batch_size`, `devices` and `progress`.
    """
    trials = checks.whole_number("trials", trials, most=random.MOST_TRIALS)
    level = checks.real_number("level", level, above=0, below=1)
    seed = random.checked_seed(seed)
    if not plan.quantities:
        raise ValueError("There is nothing to measure. Give a measure, such as measures.Gap().")
    closing = contextlib.nullcontext() if executor else Executor(batch_size, devices, progress)
    driver: Executor = executor or closing  # type: ignore[assignment]
    driver.notes, driver.failures = [], Failures()  # a result has those of its own plan alone
    tally = _tally_for(plan, trials, watched, keep)
    origin, began = Run(plan, seed, level, batch_size, devices), time.perf_counter()

    def result() -> Result:
        facts: dict = {
            "seed": seed,
            "level": level,
            "device": driver.device,
            "sequential": bool(enough),
            "guaranteed": guaranteed,
        }
        return Result(origin, tally, seconds=time.perf_counter() - began, **facts)

    def collect() -> str | None:
        """Fill the tally, unless the first trials give a reason to start again."""
        nonlocal began
        stream = driver.stream(plan.recipe, seed, 0, trials)
        origin.stamp(driver)
        began, first = time.perf_counter(), resolution.FirstTrials(plan, seed, devices)
        with contextlib.closing(stream):
            chunks = stream if forgiving else _unless_all_fail(stream, plan, origin, trials)
            stopping.collect(first.while_resolved(chunks), tally, enough)
        return first.unresolved

    with on_ctrl_c(lambda: (result(), f"{tally.trials:,} trials had finished.")), closing:
        if why := collect():
            plan, driver.failures = plan.in_float64(why), Failures()
            tally = _tally_for(plan, trials, watched, keep)
            origin = Run(plan, seed, level, batch_size, devices)
            collect()
    if if_short and enough and not enough(tally):
        driver.note([Note(if_short.format(trials=tally.trials), RuntimeWarning)])
    finished = result()
    driver.note(finished.notes)
    return finished, tally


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
    chunks: Iterable[Values], plan: Plan, origin: Run, trials: int
) -> Iterator[Values]:
    """Pass the chunks on, but raise if a mistake has failed each of the first trials."""
    left, names = min(trials, _FAIL_FAST_TRIALS), plan.columns
    failing = np.array([name in plan.described for name in names])  # entries fail by themselves
    for chunk in chunks:
        if left > 0:
            failing &= np.isnan(chunk[:left]).all(0)
            left -= len(chunk)
            if left <= 0 and failing.any() and (cause := origin.cause(0)).mistake:
                raise ValueError(f"Every trial fails, from the first. {cause.text}")
        yield chunk


def _tally_for(plan: Plan, trials: int, watched: Collection[str], keep: bool) -> Accumulator:
    needed = Accumulator.bytes_for(len(plan.columns), len(plan.entries), trials, keep)
    if needed > (free := hardware.free_host_memory()):
        raise ValueError(
            f"The values of {trials:,} trials need {needed / 1e9:,.1f} GB of memory, and "
            f"{free / 1e9:,.1f} GB is free. Lower trials, or ask for fewer measures."
        )
    return Accumulator(plan.columns, trials, plan.entries, watched, keep)
