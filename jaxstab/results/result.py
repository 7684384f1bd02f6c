"""What a run found."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Float

from jaxstab import checks
from jaxstab.bounds.bound import Bound, tightest
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Quantity
from jaxstab.core.trial import Trial
from jaxstab.notes import FailedTrialsWarning, Note, background
from jaxstab.results import archive, diagnostics, display
from jaxstab.results.estimates import (
    ASSUMED,
    UNADJUSTED,
    at_any_time,
    chance_of,
    kind_per_trial,
    quantile_of,
    row_of,
    summarise,
    treatment_of_failures,
    value_of_failure,
)
from jaxstab.results.report import Report
from jaxstab.results.samples import ByName, Values, with_nan
from jaxstab.stats.estimate import Estimate
from jaxstab.stats.events import Event
from jaxstab.stats.intervals import Samples
from jaxstab.stats.summary import Accumulator, Summary, is_provisional

_ENTRIES_SHOWN = 5


class Origin(Protocol):
    """The run behind a result. It holds code, so a result that was loaded has none."""

    @property
    def experiment(self) -> Experiment: ...
    @property
    def described(self) -> Mapping[str, Quantity]: ...
    @property
    def quantities(self) -> Mapping[str, Quantity]: ...
    @property
    def events(self) -> Mapping[str, Quantity]: ...
    @property
    def shortcuts(self) -> tuple[str, ...]: ...
    def notes(self) -> Sequence[str]: ...
    def bounds(self) -> list[Bound]: ...
    def why_failed(self, trial: int | None) -> str: ...
    def unresolved(self, collected: Accumulator) -> str | None: ...
    def replay(self, trial: int) -> Trial: ...
    def recompute(self, trials: int, entries: Sequence[str]) -> np.ndarray: ...


class Subject(NamedTuple):
    """An experiment in words."""

    learner: str
    distribution: str
    n: int
    loss: str | None
    dtype: str

    @classmethod
    def of(cls, experiment: Experiment) -> "Subject":
        scored = experiment.learner.declaration.predicts and experiment.has_loss
        loss = display.brief(experiment.loss) if scored else None
        parts = display.brief(experiment.learner), display.brief(experiment.distribution)
        return cls(*parts, experiment.n, loss, experiment.dtype)

    @property
    def scoring(self) -> str:
        """What follows the size in a heading."""
        loss = "" if self.loss is None else f", loss {self.loss}"
        return loss if self.dtype == "float32" else f"{loss}, in {self.dtype}"


class Result(Report, Mapping[str, Estimate]):
    """The estimates of a run, by the name of their quantity. `jaxstab.run` builds it.

    Each entry of an array is a quantity of its own, such as "p[3]".

    Args:
        origin: The run behind it.
        collected: The values of its trials.
        seed: The seed.
        level: The confidence level of each interval.
        device: What it ran on.
        seconds: How long the trials took.
        sequential: Whether the run could stop early.
        guaranteed: Whether each mean's main interval is the guaranteed one.

    Attributes:
        meanings: What each quantity is, in a phrase.
        diagnostics: How often each event that the learner reports happened.
        experiment: What was run. None in a result that was loaded, since it is code.
        trials: How many trials finished.
        seed: The seed.
        level: The confidence level of each interval.
        device: What it ran on.
        shortcuts: The names of any shortcuts by which samples were drawn.
        seconds: How long the trials took, without compiling.
        sequential: Whether the run could stop early. Its intervals are then confidence sequences.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> result = js.run(experiment, js.measures.Stability(), trials=200)
        >>> list(result)
        ['prediction_change', 'loss_change', 'max_prediction_change', 'max_loss_change']
        >>> result.samples["prediction_change"].shape
        (200,)
        >>> 0.5 in result.tail("prediction_change", above=0)  # the new coin differs from the old
        True
    """

    _saved = (
        *("trials", "seed", "level", "device", "seconds", "sequential", "shortcuts"),
        *("diagnostics", "_bounds", "_subject", "_described", "_ranges", "_estimates", "_kept"),
    )
    _origin: Origin | None = None
    _guaranteed = False
    experiment: Any = None

    def __init__(
        self,
        origin: Origin,
        collected: Accumulator,
        *,
        seed: int,
        level: float,
        device: str,
        seconds: float,
        sequential: bool = False,
        guaranteed: bool = False,
    ) -> None:
        self._origin, self.experiment, self.shortcuts = origin, origin.experiment, origin.shortcuts
        self.trials, self.seed, self.level = collected.trials, seed, level
        self.device, self.seconds, self.sequential = device, seconds, sequential
        self._guaranteed = guaranteed
        self._subject, self._described = Subject.of(origin.experiment), dict(origin.described)
        self._ranges = {name: quantity.range for name, quantity in origin.quantities.items()}
        self._bounds = origin.bounds()
        self._estimates, self.diagnostics = (
            {
                name: self._summarise(name, each, collected.summary(name))
                for name, each in group.items()
            }
            for group in (origin.quantities, origin.events)
        )
        self._kept = {}
        for name, quantity in self._described.items():
            values = (
                collected.array(quantity.columns(name))
                if quantity.shape
                else collected.samples(name)
            )
            if values is not None:
                self._kept[name] = values.reshape(self.trials, *quantity.shape)
        self.with_notes(self._notes_on(origin, collected))

    def __getitem__(self, name: str) -> Estimate:
        if name in self._estimates:
            return self._estimates[name]
        if name in self._described:
            first = self._described[name].columns(name)[0]
            raise KeyError(
                f"{name!r} is an array. Ask for an entry, such as {first!r}, or for all their "
                f"estimates with array({name!r})."
            )
        raise KeyError(f"No quantity {name!r}. {checks.suggestion(name, self._described)}")

    def __contains__(self, name: object) -> bool:
        return name in self._estimates

    def __iter__(self) -> Iterator[str]:
        return iter(self._estimates)

    def __len__(self) -> int:
        return len(self._estimates)

    @functools.cached_property
    def samples(self) -> dict[str, Float[np.ndarray, "trials *shape"]]:
        """Each quantity's float64 value in every trial, in order. NaN where it has none.

        Arrays are kept while they take under 256 MB in all, or with `keep_samples=True`. One entry
        of a larger array is computed again when it is asked for.
        """
        return ByName(self._values, with_nan)

    @functools.cached_property
    def valid(self) -> dict[str, np.ndarray]:
        """Like `samples`, but True where the value is defined and its trial did not fail."""
        return ByName(self._values, np.isfinite)

    @functools.cached_property
    def meanings(self) -> dict[str, str]:
        """What each quantity is, in a phrase."""
        places = self._values.places.items()
        return {column: self._described[name].meaning for column, (name, _) in places}

    def array(self, name: str, field: str = "value") -> np.ndarray:
        """One field of each entry's estimate, such as "low", in the quantity's shape.

        Args:
            name: The quantity, without an index.
            field: A field of `Estimate`.

        Returns:
            An array with that field of each entry.
        """
        checks.one_of("field", field, (each.name for each in dataclasses.fields(Estimate)[:-1]))
        quantity = self._described[checks.one_of("quantity", name, self._described)]
        entries = [getattr(self[column], field) for column in quantity.columns(name)]
        return np.reshape(entries, quantity.shape)

    def series(self, name: str) -> dict[int, Estimate]:
        """The estimates `name[t]` of a quantity that has a value per step, by t.

        Args:
            name: The quantity, such as "step_distance".

        Returns:
            An `Estimate` for each step that was kept.
        """
        quantity = self._described.get(name)
        if quantity is None or len(quantity.shape) != 1:
            raise KeyError(
                f"No quantity {name!r} has a value per step. Use Trajectory() or Gap(every=…)."
            )
        points = quantity.points or range(quantity.shape[0])
        return {point: self[f"{name}[{point}]"] for point in points}

    def layers(self, name: str = "step_distance") -> dict[str, dict[int, Estimate]]:
        """The `series` of each layer, by its name, as `Trajectory(by="layer")` gives them.

        Args:
            name: The quantity, with its prefix if it has one.

        Returns:
            For each layer, an `Estimate` for each step that was kept.
        """
        parts = [each for each in self._described if each.startswith(f"{name}/")]
        if not parts:
            raise KeyError(f'No quantity {name!r} has layers. Use Trajectory(by="layer").')
        return {each.removeprefix(f"{name}/"): self.series(each) for each in parts}

    def tail(
        self,
        name: str,
        above: float | None = None,
        *,
        at_least: float | None = None,
        below: float | None = None,
        at_most: float | None = None,
    ) -> Estimate:
        """The probability that one trial's value lies beyond a threshold; give exactly one.

        A value within float32 rounding of the threshold counts as equal to it, and a failed trial
        as above every threshold, or below it where higher is better, as for AUC.

        Args:
            name: The quantity.
            above: For P[value > above].
            at_least: For P[value ≥ at_least].
            below: For P[value < below].
            at_most: For P[value ≤ at_most].

        Returns:
            The probability, with its interval.
        """
        event = Event.of(above=above, at_least=at_least, below=below, at_most=at_most)
        failed = self[name].failed
        values = self._values[name]
        # NaN is above every threshold, whereas infinity would mark the trial as undefined.
        is_lowest = np.isnan(values) & (value_of_failure(self._quantity(name)) < 0)
        happened = event.happened(np.where(is_lowest, -np.inf, values), self._ranges[name].width)
        happened = np.where(is_provisional(values), values, happened)
        chance = self._summarise(name, chance_of(event, self._quantity(name)), happened)
        return dataclasses.replace(chance, failed=failed)

    def quantile(self, name: str, q: float) -> Estimate:
        """The value that a share q of trials stay at or below. A failed trial is the worst.

        Args:
            name: The quantity.
            q: The share, between 0 and 1.

        Returns:
            The quantile, with its interval. One beyond all the trials is only a bound: the largest
            of them is a lower bound on it, or the smallest an upper bound.

        Raises:
            ValueError: If it lies beyond the trials, and each trial is a bound the other way.
        """
        q = checks.real_number("q", q, above=0, below=1)
        values = self._values[name]
        quantity = dataclasses.replace(self._quantity(name), range=self._ranges[name])
        found = quantile_of(quantity, values, q, self.level)
        if kind_per_trial(quantity) not in ("estimate", found.kind):
            raise ValueError(
                f"The {q:.12g} quantile lies beyond all {found.trials:,} trials, and each trial's "
                f"{name} is only a bound, the other way. Run at least "
                f"{math.ceil(1 / min(q, 1 - q) - 1e-3):,} trials."
            )
        return found

    @property
    def bounds(self) -> list[Bound]:
        """What the theorems say of these quantities, or why they do not apply."""
        return self._bounds

    def bound(self, name: str) -> Bound | None:
        """The tightest bound on a quantity, if any applies.

        Args:
            name: The quantity.

        Returns:
            The `Bound`, which may be vacuous; or None.
        """
        return tightest(bound for bound in self.bounds if bound.quantity == name)

    def replay(self, trial: int) -> Trial:
        """The trial at this position of `samples`, with its samples and models in hand.

        Args:
            trial: Its number, from 0.

        Returns:
            The `Trial`.

        Raises:
            ValueError: If the result was loaded, and so holds no code, or if the code has changed.
        """
        checks.whole_number("trial", trial, least=0, most=self.trials - 1)
        if self._origin is None:
            raise ValueError(
                "A saved result holds no code. Build its experiment again, and call "
                f"jaxstab.replay(experiment, {trial}, seed={self.seed})."
            )
        return self._origin.replay(trial)

    def to_rows(self) -> list[dict[str, Any]]:
        """One dictionary per quantity: quantity, value, low, high, stderr, trials, failed, kind.

        Returns:
            The dictionaries, in a list. `to_pandas` gives them as a frame.
        """
        return [row_of(name, estimate) for name, estimate in self.items()]

    @classmethod
    def _restored(cls, state: dict[str, Any]) -> Self:
        result = super()._restored(state)
        archive.require([*result._values.places] == [*result._estimates] == [*result._ranges])
        for name, values in result._kept.items():
            archive.require(values.shape == (result.trials, *result._described[name].shape))
        archive.require(all(e.trials + e.undefined == result.trials for e in result.values()))
        return result

    @functools.cached_property
    def _values(self) -> Values:
        recompute = self._origin and functools.partial(self._origin.recompute, self.trials)
        return Values(self._described, self._kept, self.trials, recompute or None)

    def _quantity(self, name: str) -> Quantity:
        return self._described[self._values.places[name][0]]

    def _summarise(self, name: str, quantity: Quantity, samples: Samples | Summary) -> Estimate:
        if self.sequential:
            return at_any_time(name, quantity, samples, self.level)
        return summarise(quantity, samples, self.level, self._guaranteed)

    def _notes_on(self, origin: Origin, collected: Accumulator) -> Iterator[str | None]:
        if broken := [*diagnostics.broken_bounds(self.bounds, origin.quantities, self, collected)]:
            yield diagnostics.broken_bound_note([how for _, how in broken])
        if outside := [*diagnostics.broken_ranges(origin.quantities, self, collected)]:
            yield diagnostics.broken_range_note(outside)
        if rounded := origin.unresolved(collected):
            yield Note(f"{rounded} Leave dtype out, to compute in float64.", RuntimeWarning)
        if heavy := diagnostics.heavy_tailed(self):
            yield diagnostics.heavy_tail_note(heavy)
        yield self._failure_note(origin)
        if any(estimate.undefined for estimate in self.values()):
            yield "Each estimate leaves out the trials in which its quantity was undefined."
        for name, estimate in self.diagnostics.items():
            text = f"In {estimate.value:.1%} of trials {origin.events[name].meaning}."
            yield text if estimate.value else background(text)
        if self.sequential:
            unbounded = [name for name, each in self.items() if UNADJUSTED in each.method]
            exception = f", except for the unbounded {', '.join(unbounded)}" if unbounded else ""
            text = f"The intervals are valid at any stopping time{exception}."
            yield text if unbounded else background(text)
        if assumed := [name for name, each in self.items() if ASSUMED in each.method]:
            yield (
                f"The interval of {diagnostics.listed(assumed)} holds only {ASSUMED}, which the "
                "learner does not declare. Give it a prediction_range, or give ranges=."
            )
        yield from origin.notes()
        yield from display.interval_notes(self.items())
        yield from display.bound_notes(self.bounds)

    def _failure_note(self, origin: Origin) -> Note | None:
        worst = max(self, key=lambda name: self[name].failed, default=None)
        if worst is None or not self[worst].failed:
            return None
        owner = self._values.places[worst][0]
        first = int(np.isnan(self._values[worst]).argmax()) if owner in self._kept else None
        where = "" if first is None else f", first trial {first}"
        if len({self[each].failed for each in self._described[owner].columns(owner)}) > 1:
            where += f", for the entry {worst}"
            cause = "It was NaN or infinite. If it is only undefined there, return measures.Masked."
        else:
            cause = origin.why_failed(first)
        count = f"{self[worst].failed:,} of {self.trials:,} trials failed{where}"
        return Note(f"{count}. {treatment_of_failures(self.values())} {cause}", FailedTrialsWarning)

    def _blocks(self) -> list[display.Block]:
        subject = self._subject
        heading = [
            f"{subject.learner} on {subject.distribution}, n = {subject.n:,}{subject.scoring}",
            f"{self.trials:,} trials, seed {self.seed}, {self.seconds:.2f} s on {self.device}",
        ]
        shown: dict[str, Estimate] = {}
        for name, quantity in self._described.items():
            entries = quantity.columns(name)
            largest = entries[np.nan_to_num(np.abs([self[e].value for e in entries])).argmax()]
            is_part = "/" in name and name.partition("/")[0] in self._described  # such as a layer
            stride = len(entries) if is_part else max(1, len(entries) // _ENTRIES_SHOWN)
            chosen = {*entries[::-stride], largest}
            shown |= {entry: self[entry] for entry in entries if entry in chosen}
        notes = []
        if len(shown) < len(self):
            notes.append(
                "Only some entries are shown, with the largest; `series`, `array` and `to_pandas` "
                "have all."
            )
        table = display.TextTable.of_estimates(heading, shown, self.meanings, self.level, notes)
        return [table.with_bounds(self.bounds)]
