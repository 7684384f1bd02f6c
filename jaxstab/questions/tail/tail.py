"""`tail`."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxstab import checks
from jaxstab.bounds.tails import tail_bounds
from jaxstab.core import random
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure
from jaxstab.core.memo import copied
from jaxstab.core.overrides import has_users_class
from jaxstab.core.trial import Trial
from jaxstab.distributions.table.table import Table, unit_count
from jaxstab.engine import hardware, resolution
from jaxstab.engine.diagnosis import cause_of_failure
from jaxstab.engine.errors import on_ctrl_c
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan, Recipe
from jaxstab.engine.progress import Progress, Reporter, reporting
from jaxstab.engine.ranges import with_ranges
from jaxstab.engine.task import Task, Values, joined
from jaxstab.identity.computation import cache_key
from jaxstab.measures.excess import ExcessRisk
from jaxstab.measures.gap import Gap
from jaxstab.measures.score import Score
from jaxstab.notes import FailedTrialsWarning, Note
from jaxstab.questions.tail.chains import scores
from jaxstab.questions.tail.curves import Counted, Curve, Scores, Split
from jaxstab.questions.tail.draws import Draws, Layout, obstacle
from jaxstab.questions.tail.report import Tail
from jaxstab.questions.tail.splitting import NO_LEVELS, Goal, Splitting, Unsupported, capacity_for
from jaxstab.questions.targets import measure_of, quantity_named
from jaxstab.results.estimates import chance_of
from jaxstab.results.result import Subject
from jaxstab.stats.estimate import Estimate
from jaxstab.stats.events import Event, rounding_at
from jaxstab.tracing import Scope

_COMMON = 1 / 300  # no splitting is worth trying for a likelier event
_FEWEST_HITS = 5  # on which plain trials may answer
_DRAWS_OF_A_ROW = 50  # fits for each row of a table, from which none is too rare to be drawn
_MOST_INFLATION = 1.5  # of a chance, by the noise of test rows
_POINTS = 100  # of a curve


def tail(
    experiment: Experiment,
    measures: Measure | Iterable[Measure],
    quantity: str | None = None,
    above: float | None = None,
    *,
    below: float | None = None,
    probability: float | None = None,
    fits: int = 1_000_000,
    seed: int = 0,
    level: float = 0.95,
    batch_size: int | None = None,
    devices: hardware.Devices = None,
    progress: Progress = None,
) -> Tail:
    """Estimate P[quantity ≥ t] far beyond the reach of plain trials, or the t of a probability.

    It climbs through rising levels by drawing some rows again, and refusing a move that falls
    below the level. A common event is counted in plain trials, which are those of `run`. The
    interval is approximate, and certifies nothing.

    Args:
        experiment: What to run. Its rows must be independent, or be dealt from a table.
        measures: What yields the quantity.
        quantity: Its name, if the measures yield several.
        above: Estimate P[quantity ≥ above]. Unlike in `certify`, a tie counts.
        below: Or estimate P[quantity ≤ below].
        probability: Or estimate the largest t at which P[quantity ≥ t] is at least this.
        fits: The most times that the quantity is computed, tuning included.
        seed: From 0 to 2⁶⁴ − 1. It fixes every draw.
        level: The confidence level of the interval.
        batch_size: Trials or chains computed side by side. By default it suits the device.
        devices: JAX devices, or a platform such as "cpu". By default all local ones.
        progress: True, False, or a function of (done, total). By default a long run shows it.

    Returns:
        A `Tail`, with the `estimate`, the whole `curve` and its `plot`, and a `sample` on which the
        event happens.

    Raises:
        ValueError: If no number can be supported, with the cause: the moves do not mix, the event
            is not reached, the quantity is 0 or 1, or the tail comes from the learner's seed or
            from too few test rows.
        Interrupted: On Ctrl-C, with the `Tail` as far as it had come.

    Examples:
        The mean of 40 fair coins has a risk of ½ or more only if they all agree.

        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=40)
        >>> found = js.tail(experiment, js.measures.Gap(), "risk", above=0.5, fits=400_000)
        >>> 2 / 2**40 in found.estimate, len(set(found.sample.y.tolist()))
        (True, 1)

    References:
        Au and Beck, "Estimation of Small Failure Probabilities in High Dimensions by Subset
        Simulation", 2001.

        Dau and Chopin, "Waste-Free Sequential Monte Carlo", 2022.
    """
    asked, number = Event.of(above=above, below=below, probability=probability)
    if asked == "probability":
        checks.real_number("probability", number, least=1e-100, below=1)
    fits = checks.whole_number("fits", fits, least=100, most=10**9)
    level = checks.real_number("level", level, above=0, below=1)
    plan, name = _plan_for(experiment, measures, quantity)
    executor = Executor(batch_size, devices, progress=False)  # whose trials are whole chains
    with executor, reporting(progress, lambda: executor.device) as report:
        question = _Question(plan, name, asked, number, level)
        runs = _Runs(executor, random.checked_seed(seed), fits, report)
        with on_ctrl_c(lambda: (question.so_far(runs), f"{runs.done:,} fits had finished.")):
            found = question.answer(runs)
        report(runs.done, runs.done)
    return found


def _plan_for(
    experiment: Experiment, measures: Measure | Iterable[Measure], name: str | None
) -> tuple[Plan, str]:
    """Of the quantity's own measure alone, unless that may read another's perturbation."""
    plan = Plan.of(experiment, measures)
    name = quantity_named(plan, name)
    if len(plan.names) > 1 and not has_users_class(owner := measure_of(plan, name)):
        plan = Plan.of(experiment, owner)
    return with_ranges(plan), name


@dataclasses.dataclass
class _Runs:
    """Runs tasks, and counts their fits against the budget."""

    executor: Executor
    seed: int
    fits: int
    report: Reporter
    done: int = 0

    def stream(self, task: Task, start: int, stop: int, each: int = 1) -> Iterable[Values]:
        for values in self.executor.stream(task, self.seed, start, stop):
            self.done += each * len(jax.tree.leaves(values)[0])
            yield values
            self.report(self.done, self.fits)

    def __call__(self, task: Task, trials: int, each: int) -> Values:
        return joined(list(self.stream(task, 0, trials, each)))


class _Question:
    """Chooses between plain trials and splitting, and reads the answer off the curve."""

    def __init__(self, plan: Plan, name: str, asked: str, number: float, level: float) -> None:
        self._plan, self._name, self._level = plan, name, level
        self._quantity, self._sign = plan.quantities[name], -1.0 if asked == "below" else 1.0
        self._limit = max(self._sign * end for end in self._quantity.limits)
        self._probability = number if asked == "probability" else 0.0
        self._score = self._limit if self._probability else self._sign * number
        self._plain, self._spread = list[Scores](), math.inf
        self._splitting: Splitting | None = None
        if self._score - rounding_at(self._score, self._quantity.range.width) > self._limit:
            raise ValueError(
                f"The event cannot be reached: {name} lies in {self._quantity.limits}, so it is "
                f"never {asked} {number:g}. Ask about a value in that range."
            )

    def answer(self, runs: _Runs) -> Tail:
        first = self._first_trials(runs)
        goal = Goal(self._cut(self._score), self._probability, self._sign, self._rounding)
        refusal = None
        try:
            if max((first >= goal.cut).mean(), goal.probability) < _COMMON and (
                curve := self._split(goal, first, runs)
            ):
                return self._report(curve, runs)
        except Unsupported as error:
            refusal, self._splitting = str(error), None
        if not 0 < goal.probability * runs.fits < _FEWEST_HITS or refusal is None:
            self._count(runs, runs.fits - runs.done)
        counted = Counted(np.concatenate(self._plain), self._level)
        hits = int((counted.seen >= goal.cut).sum())
        if max(hits, goal.probability * len(counted.seen)) >= _FEWEST_HITS:
            runs.executor.note([refusal and f"Plain trials were used. {refusal}"])
            return self._report(counted, runs)
        most = counted.at(np.array([goal.cut])).high[0]
        seen = f"It happened in {hits} of {len(counted.seen):,} plain trials, so its probability is"
        raise ValueError(
            f"No estimate of this tail can be supported. {refusal or 'Raise fits.'}"
            + f" {seen} at most {most:.2g}." * (not goal.probability)
        )

    def so_far(self, runs: _Runs) -> Tail | None:
        """The tail at the furthest level that was reached, which no check of mixing has passed."""
        if not self._plain:
            return None
        curve: Curve = Counted(np.concatenate(self._plain), self._level)
        furthest = curve.seen[-min(_FEWEST_HITS, len(curve.seen))]
        if self._splitting and (stages := self._splitting.stages):
            curve = Split(stages, self._level)
            furthest = curve.seen[curve.seen >= stages[-1].following][0]
        if not math.isfinite(furthest):
            return None
        self._probability, self._score = 0.0, min(self._score, float(furthest))
        stopped = "It was stopped, so this is the tail only as far as it had come, unchecked."
        return self._report(curve, runs).with_notes([stopped])

    def _first_trials(self, runs: _Runs) -> Scores:
        plan, executor = self._plan, runs.executor
        executor.note(plan.notes())
        watch = resolution.FirstTrials(plan, runs.seed, executor)
        trials = min(runs.fits - runs.done, max(1000, runs.fits // 50))
        self._count(runs, trials, watch.while_resolved)
        if why := watch.unresolved:
            self._plan, self._plain = plan.in_float64(why), []
            runs.fits += runs.done * (runs.fits < 2 * runs.done)  # or too few would be left
            return self._first_trials(runs)
        first = np.concatenate(self._plain)
        if (first == np.inf).all():
            cause = cause_of_failure(plan.recipe, runs.seed, 0, executor, executor.failures)
            raise ValueError(f"Every trial fails, from the first. {cause.text}")
        if (first == -np.inf).all():
            raise ValueError(f"{self._name} has no value in any of {len(first):,} trials. Raise n.")
        finite = first[np.isfinite(first)]
        self._spread = float(finite.std(dtype=float)) if len(finite) else math.inf
        return first

    def _count(self, runs: _Runs, trials: int, through: Callable = iter) -> None:
        """Further plain trials."""
        start, column = sum(map(len, self._plain)), self._plan.columns.index(self._name)
        stream = runs.stream(self._plan.task(), start, start + trials) if trials > 0 else ()
        for values in through(stream):
            self._plain.append(scores(values[:, column], self._sign))

    def _split(self, goal: Goal, first: Scores, runs: _Runs) -> Split | None:
        """None if plain trials would do about as well."""
        noise = self._test_noise(first, runs)
        experiment, left = self._plan.experiment, runs.fits - runs.done
        law, column = experiment.distribution, self._plan.columns.index(self._name)
        if not left:
            return None
        if self._quantity.summary == "probability":
            raise Unsupported(NO_LEVELS)
        if why := obstacle(law):
            raise Unsupported(f"No move keeps the law of a sample: {why}.")
        if 40 * capacity_for(runs.fits) * experiment.n > hardware.free_host_memory():
            raise Unsupported("The chains' samples are too large for memory. Lower n.")
        self._splitting = Splitting(self._recipe, column, goal, first, runs.seed, runs, left)
        steps, chance = self._splitting.pilot()
        # Variances for one fit. The pilot's short chains understate that of splitting.
        of_splitting = 3 * sum(math.sqrt(step.variance) for step in steps) ** 2
        chance = max(chance, goal.probability)
        if 1 / chance < min(of_splitting, left / (1.5 * _FEWEST_HITS)):
            return None
        # In a normal tail, the logarithm of a chance is in inverse proportion to the variance.
        if (excess := -math.log(chance) * noise) > math.log(_MOST_INFLATION):
            rows = self._noisy_test_rows()
            enough = 1000 * math.ceil(rows * excess / math.log(_MOST_INFLATION) / 1000)
            raise ValueError(
                f"The noise of {rows:,} test rows would make this event about "
                f"{math.exp(min(excess, 50)):.2g} times as likely as on the population. Give the "
                f"measure test_size={enough}, or test_size={rows} to count that noise in."
            )
        is_small = isinstance(law, Table) and unit_count(law) * _DRAWS_OF_A_ROW <= runs.fits
        return self._splitting.estimate(steps, self._level, all_rows_seen=is_small)

    def _test_noise(self, first: Scores, runs: _Runs) -> float:
        """The share of the quantity's variance that a default number of test rows adds.

        Leaving out half of those rows changes a trial by just as much as that noise.
        """
        experiment, trials = self._plan.experiment, min(len(first), (runs.fits - runs.done) // 10)
        measure: Any = measure_of(self._plan, self._name)
        if (rows := self._noisy_test_rows()) < 2 or measure.test_size or not trials:
            return 0.0
        population = copied(measure, test_size=2**30)._spare_test_rows(experiment)
        halved = Plan.of(experiment, copied(measure, test_size=rows // 2))
        values = runs(halved.task(), trials, 1)[:, halved.columns.index(self._name)]
        pairs = np.array([first[:trials], scores(values, self._sign)], float)
        changes = np.subtract(*pairs[:, np.isfinite(pairs).all(0)])
        if not (len(changes) and self._spread):
            return 0.0
        return (1 - rows / population) * float(changes.var()) / self._spread**2

    @property
    def _recipe(self) -> Recipe:
        """With no shortcut, since a move needs the rows."""
        return dataclasses.replace(self._plan.recipe, experiment=self._plan.experiment)

    def _rounding(self, score: float) -> float:
        """As for any event, but never a noticeable part of how much the quantity varies."""
        width = self._quantity.range.width
        size = max(abs(score), width if width < math.inf else 0)
        least = 8 * float(np.finfo(self._plain[0].dtype).eps) * size
        return max(1e-30, min(rounding_at(score, width), max(least, self._spread / 1000)))

    def _cut(self, score: float) -> float:
        """The least score that counts as this one."""
        return score - self._rounding(score) if score < math.inf else score

    def _report(self, curve: Curve, runs: _Runs) -> Tail:
        score, sign, plain = self._score, self._sign, np.concatenate(self._plain)
        if self._probability:
            score, low, high = self._crossings(curve)
        marks = curve.spaced(self._cut(score), _POINTS)
        chances = curve.at(np.array([*map(self._cut, marks.tolist()), self._cut(score)]))
        figures = [float(each[-1]) for each in chances]
        probability = self._probability or figures[0]
        if self._probability:
            deviations = 2 * float(scipy.special.ndtri(0.5 + self._level / 2))
            figures = [score, low, high, (high - low) / deviations]
        kind = chance_of(Event("at_least" if sign > 0 else "at_most", 0), self._quantity).kind
        failed, undefined = int((plain == np.inf).sum()), int((plain == -np.inf).sum())
        failed += sum(int((each.records == np.inf).sum()) for each in getattr(curve, "stages", ()))
        estimate = Estimate(*figures, runs.done, failed, kind, curve.method, undefined)  # type: ignore[arg-type, call-arg]
        runs.executor.note(self._notes(curve, estimate))
        deltas = probability ** (np.linspace(0, 1, 17)[1:] ** 2)  # at evenly spaced bounds
        mean = float(plain[np.isfinite(plain)].mean(dtype=float)) if not failed else math.nan
        about = self._plan.experiment, measure_of(self._plan, self._name), self._name
        theory = tail_bounds(*about, deltas, mean, self._limit) if sign > 0 else [[]]
        subject = Subject.of(self._plan.experiment)
        return Tail(
            f"{subject.learner} on {subject.distribution}, n = {subject.n:,}{subject.scoring}",
            self._name,
            "≥" if sign > 0 else "≤",
            sign * score,
            probability,
            "threshold" if self._probability else "probability",
            estimate,
            self._level,
            runs.done,
            {"threshold": sign * np.array([*marks.tolist(), score]), **chances._asdict()},
            theory[-1],
            [bound for each in theory for bound in each if bound.applies],
            self._example(curve, self._cut(score), runs.seed),
        ).with_notes(runs.executor.notes)

    def _crossings(self, curve: Curve) -> tuple[float, float, float]:
        """The threshold and its interval. An end that lies beyond all that was seen is open."""
        score, low, high = curve.crossings(self._probability)
        if not math.isfinite(score):
            raise ValueError("No threshold has this probability, since too many trials fail.")
        return score, low, max(high, self._limit) if high >= curve.seen[-1] else high

    def _notes(self, curve: Curve, estimate: Estimate) -> Iterable[str]:
        if estimate.failed:
            chance = curve.at(np.array([np.inf])).value[0]
            yield Note(
                f"{estimate.failed:,} fits gave NaN or blew up. They count as part of the event, "
                f"and add about {chance:.2g} to its probability.",
                FailedTrialsWarning,
            )
        if estimate.undefined:
            yield f"The estimate leaves out the trials in which {self._name} was undefined."
        if getattr(curve, "allowance", 1) > 1.2:
            yield "The event rests partly on rare rows, so the interval has more room above."
        if rows := self._noisy_test_rows():
            yield f"It is scored on {rows:,} test rows, whose noise is part of this tail."

    def _noisy_test_rows(self) -> int:
        """How many rows stand for the population in the quantity, if any do."""
        experiment, measure = self._plan.experiment, measure_of(self._plan, self._name)
        if not isinstance(measure, Gap | ExcessRisk | Score) or "train_" in self._name:
            return 0
        is_score = isinstance(measure, Score)
        rows = (measure._spare_test_rows if is_score else measure._test_rows)(experiment)  # type: ignore[union-attr]
        if rows and isinstance(measure, Gap | Score):
            *_, is_noisy = measure._in_words(experiment)
            return rows * is_noisy
        return rows

    def _example(self, curve: Curve, cut: float, seed: int) -> Callable[[], Trial]:
        """The first trial or state in the event, but not one that failed if there are others."""

        def first(found: Scores) -> int:
            return int(np.where(found == np.inf, 1, 2 * (found >= min(cut, found.max()))).argmax())

        if not isinstance(curve, Split) or self._splitting is None:
            return functools.partial(self._plan.replay, seed, first(np.concatenate(self._plain)))
        draws, found = self._splitting.ends
        held = jax.tree.map(lambda each: each[first(found)].copy(), draws)
        return functools.partial(_replayed, self._recipe, held)


def _replayed(recipe: Recipe, draws: Draws) -> Trial:
    with Scope(recipe.experiment.dtype, cache_key(recipe).code).entered():
        return Layout(recipe).trial(jax.tree.map(jnp.asarray, draws))
