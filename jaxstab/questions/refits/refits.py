"""What `refit` gives."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxstab import checks
from jaxstab.core.trial import Trial
from jaxstab.engine.errors import on_ctrl_c
from jaxstab.notes import FailedTrialsWarning, Note
from jaxstab.questions.refits import by_point, by_row, indexes, optimism, record, seeds, sums
from jaxstab.questions.refits.attack import Read
from jaxstab.questions.refits.findings import Findings
from jaxstab.questions.refits.membership import Inference
from jaxstab.questions.refits.record import Places, Record, Recorder, Setup
from jaxstab.questions.refits.selection import Selection
from jaxstab.questions.refits.source import FRESH, Source
from jaxstab.questions.refits.sums import Sides
from jaxstab.questions.refits.task import Refitted, Selected
from jaxstab.results import archive, display
from jaxstab.results.report import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_OF_ROWS = "memorization(), influence(), membership(), out_of_bag()"
_READERS = {
    "Bootstrap": f"instability(), optimism(), {_OF_ROWS}",
    "Coins": f"banzhaf(), {_OF_ROWS}, instability()",
    "Seeds": "seed_variance(), instability()",
    "Blocks": "instability()",
}
_OLD_TIES = (
    "These sums are from jaxstab 0.2.0, and `cii` counts a probability of exactly ½ for the first "
    "class. It now counts for the second."
)


class Refits(Report):
    """Many fits of one learner on samples of one table. Its methods read them.

    A score is 1 for a right decision and 0 for a wrong one; with any other loss, it is −loss.
    Intervals cover the chance in drawing the refits, given this table. Failed refits are left out.

    Attributes:
        failures: A sentence about the refits that failed, if any did.
    """

    _saved = ("_setup", "_record", "failures", "_memory", "_no_information")

    def __init__(self, setup: Setup, found: Record, source: Source, memory: float) -> None:
        self._setup, self._record, self._memory = setup, found, memory
        self._source: Source | None = source
        self.failures = _failure_note(found, source)
        self.with_notes([self.failures, _unfitted_note(found), _class_note(setup)])
        self.with_notes(source.notes)

    @property
    def trials(self) -> int:
        """The number of refits, with those that failed."""
        return len(self._record)

    @property
    def failed(self) -> Bool[np.ndarray, " trials"]:
        """Which refits failed."""
        return self._record.failed

    @property
    def counts(self) -> Int[np.ndarray, "trials rows"]:
        """How often each refit held each row."""
        return self._matrices().counts.astype(np.int32)

    @property
    def predictions(self) -> Float[np.ndarray, "trials points *output"]:
        """Each refit's prediction at each point. NaN for one that failed."""
        self._require(self._setup.whole.predictions is not None, "This learner predicts nothing.")
        return self._matrices().predictions[:, self._setup.at_points]  # type: ignore[index]

    def instability(self, threshold: float | None = None) -> "DataFrame":
        """How far each point's prediction moves between refits.

        `prediction` is that of the fit on the whole table, and `low` and `high` hold 95% of the
        refits' predictions. `mape` is their mean distance from it. `cii` is the share of refits on
        the other side of `threshold`, by default in another class. `class` names the class that a
        probability is of: the second of two, or else the likeliest in the whole table's fit, in
        which case `cii` is the share that name another class than that fit does.

        Args:
            threshold: The prediction at which a decision changes.

        Returns:
            A frame with those columns, and a row for each point.

        References:
            Riley and Collins, "Stability of Clinical Prediction Models Developed Using Statistical
            or Machine Learning Methods", 2023.
        """
        setup = self._setup
        self._require(record.has_one_prediction(setup), "instability needs one prediction a point.")
        self._require_all_tried()
        self._require(not setup.whole.failed[0], "The fit on the whole table failed.")
        if threshold is not None:
            ends = {"least": 0, "most": 1} if setup.classes else {}
            threshold = checks.real_number("threshold", threshold, **ends)
        moves = self._summed("movements", threshold)
        # Of two classes, only refits in format 1 have a whole fit without logits.
        is_old = setup.classes == 2 and setup.whole.logits is None and not setup.decides
        notes = [_OLD_TIES] * (is_old and self._record.sums is not None)
        return self._labelled(by_point.frame(setup, self._record, moves), "instability", *notes)

    def plot_instability(self, threshold: float | None = None) -> "Figure":
        """Riley and Collins's plots: the refits' predictions, MAPE, the index and calibration.

        Args:
            threshold: As for `instability`.

        Returns:
            The matplotlib figure.
        """
        frame = self.instability(threshold)
        cut = record.usual_threshold(self._setup) if threshold is None else threshold
        return by_point.figure(self._setup, self._record, frame, cut)

    def optimism(self, metric: str | Callable[..., Any] | None = None, **options: Any) -> Findings:
        """What to expect of a metric on new rows, and by how much the table flatters it.

        `expected` is the .632+ estimate. It lies between `apparent`, on the table, and
        `out_of_bag`, on the rows that a refit lacks, and is nearer to that the more the learner
        overfits. `optimism` is the mean over refits of the metric on the refit's own sample less
        that on the table. Harrell's `corrected` is `apparent` less that, which is too good for a
        learner that fits its rows closely.

        Args:
            metric: As for `measures.Score`, whose options it takes. By default the mean score.
            **options: Those of `measures.Score` for a metric that is a function, such as
                `decisions`.

        Returns:
            Those estimates by name, which are attributes too.

        References:
            Efron and Tibshirani, "Improvements on Cross-Validation: The .632+ Bootstrap Method",
            1997.
        """
        self._require_design("optimism", "Bootstrap")
        self._require_scores("optimism")
        chance = self._no_information if metric is None else None
        found = optimism.of(self._setup, self._read, metric, options, chance)
        return found.with_notes(self.notes)

    def memorization(self) -> "DataFrame":
        """By row: its mean score in the refits that hold it, less that in the others.

        It is NaN, for unknown, if the row was never left out or never held.

        Returns:
            A frame with `value`, `low` and `high` for each row of the table.

        References:
            Feldman and Zhang, "What Neural Networks Memorize and Why: Discovering the Long Tail via
            Influence Estimation", 2020.
        """
        frame = by_row.differences(self._setup, self._own_scores("memorization"))
        return self._labelled(frame, "memorization")

    def out_of_bag(self) -> "DataFrame":
        """By row: its mean score in the refits that lack it (Kwon and Zou 2023). NaN if none do.

        Returns:
            A frame with `value`, `low` and `high` for each row of the table.
        """
        frame = by_row.left_out(self._setup, self._own_scores("out_of_bag"))
        return self._labelled(frame, "out-of-bag value")

    def banzhaf(self) -> "DataFrame":
        """By row: the mean score at the points with the row, less that without (Wang and Jia 2023).

        A subset of one class on which the learner fails scores as always answering that class. An
        empty one scores 0 right decisions, or under another loss as the points' mean label does.

        It needs `designs.Coins()`.

        Returns:
            A frame with `value`, `low` and `high` for each row. Below 0, the row does harm.
        """
        self._require_design("banzhaf", "Coins")
        self._require_scores("banzhaf", at_points=True)
        sides = self._summed("utilities")
        return self._labelled(by_row.differences(self._setup, sides), "Banzhaf value")

    def influence(self, top: int = 10, trials: int | None = None) -> "DataFrame":
        """The pairs in which holding a row changes the score at another point most.

        The largest of many noisy values are too large. So these refits only choose the pairs, and
        `value` comes from `trials` fresh ones, by default as many. Refits that were loaded choose
        on their first half, and measure on the second. The intervals hold together.

        Args:
            top: How many pairs of a row and a point to give.
            trials: How many fresh refits measure them.

        Returns:
            A frame with each pair's `row`, `point`, `value`, `low` and `high`. `screened` is the
            value by which it was chosen. With groups, the influence is that of the whole `group`,
            and `row` is only its first.

        References:
            Feldman and Zhang, "What Neural Networks Memorize and Why: Discovering the Long Tail via
            Influence Estimation", 2020.
        """
        self._require_rows_left_out("influence")
        self._require_scores("influence", at_points=True)
        top, head = checks.whole_number("top", top), self._record.head
        if self._source is None:
            head, rest = by_row.halves(head)
            fresh: Any = functools.partial(_read_kept, rest)
        else:
            fresh = self._fresh(self.trials if trials is None else trials)
        return self._labelled(by_row.strongest(self._setup, head, fresh, top), "influence")

    def membership(self, fpr: float = 0.01) -> "DataFrame":
        """By row, or by group if there are any: how well an attack tells that a refit held it.

        The attack fits one normal law to the logit of a row's own label in the refits that hold the
        row, and one in the others, and scores a refit by the ratio of their densities. For a
        regression it reads the residual. The first eighth of the refits fit it, and the rest test
        it. A learner that ignores its rows has `tpr` equal to `fpr`, and an `auc` of ½.

        The highest of many rates are too high: see `most_exposed`. A low rate certifies nothing.

        Args:
            fpr: The share of the refits that lack a row in which the attack may claim it.

        Returns:
            A frame with the true-positive rate `tpr`, its `low` and `high`, and the attack's `auc`.
            They are NaN, for unknown, where a row was hardly ever left out or held. A group also
            has its number of `rows`, and its `first_row`.

        Raises:
            ValueError: If too few refits lack a row to show that rate. It says how many are needed.

        References:
            Carlini and others, "Membership Inference Attacks From First Principles", 2022.
        """
        found = self._inference(fpr)
        return self._labelled(found.of_all(), found.quantity, *found.notes)

    def most_exposed(
        self, fpr: float = 0.01, top: int = 10, trials: int | None = None
    ) -> "DataFrame":
        """The rows or groups that `membership` finds most often, measured again on fresh refits.

        Refits that were loaded choose on their first half, and measure on the second. The intervals
        hold together.

        Args:
            fpr: As for `membership`.
            top: How many to give.
            trials: How many fresh refits measure them. By default as many as these, or more if the
                intervals need that.

        Returns:
            A frame like that of `membership`. `screened` is the rate by which a row was chosen.
        """
        found = self._inference(fpr, parts=1 if self._source else 2)
        frame = found.most_exposed(top, self._fresh if self._source else None, trials)
        return self._labelled(frame, found.quantity, *found.notes)

    def plot_membership(self, fpr: float = 0.01, top: int = 3) -> "Figure":
        """The attack's true-positive rate against its false-positive rate, on logarithmic axes.

        It shows the mean over all rows, and the most exposed ones as fresh refits measure them.

        Args:
            fpr: The rate at which those are chosen.
            top: How many.

        Returns:
            The matplotlib figure.
        """
        found = self._inference(fpr, parts=1 if self._source else 2)
        return found.figure(top, self._fresh if self._source else None)

    def selection(self) -> Selection:
        """How often each feature is selected: its weight, or its entry of a summary, is not 0.

        Returns:
            A `Selection`, with each feature's frequency and an index of their stability.
        """
        self._require(
            self._record.selected is not None,
            "selection needs a weight for each feature. Use Lasso, or give the learner a summary "
            "that is one array, as in Sklearn(estimator, summary=lambda fitted: fitted.coef_). "
            "After a selector, give its get_support(), or its inverse_transform of the weights.",
        )
        self._require(
            not self._record.head.selected.strange.any(),  # type: ignore[union-attr]
            "The summary lists features that are no columns of the table. Let it return a mask, or "
            "give the table those columns: read_table encodes text.",
        )
        self._require_all_tried()
        return Selection(self._setup, self._record, self.failures).with_notes(self.notes)

    def seed_variance(self) -> Findings:
        """The variance of the true error between seeds, without the test rows' noise.

        It needs `designs.Seeds()`, and test rows with labels in `at`.

        `variance` is unbiased, and so can be negative. `observed` is that of the error at the
        points, and `noise` is the difference.

        Returns:
            Those estimates by name, which are attributes too.

        References:
            Jordan, "On the Variance of Neural Network Training with respect to Test Sets and
            Distributions", 2024.
        """
        self._require_design("seed_variance", "Seeds")
        self._require(self._setup.at is not None, "seed_variance needs test rows: give at=(x, y).")
        self._require_scores("seed_variance", at_points=True)
        return seeds.of(self._setup, self._read).with_notes(self.notes)

    def extend(self, trials: int) -> "Refits":
        """These refits and `trials` more, as one call for all of them would have given.

        Args:
            trials: How many to add.

        Returns:
            New `Refits`. These stay as they are.
        """
        more = checks.whole_number("trials", trials)
        source = self._live("extend")
        refits = collected(self._setup, source, self.trials + more, self._memory, self)
        source.note([refits.failures])
        return refits

    def replay(self, index: int) -> Trial:
        """One refit, with its `sample` and `model`.

        Args:
            index: Its number, from 0.

        Returns:
            The `Trial`.
        """
        index = checks.whole_number("index", index, least=0, most=self.trials - 1)
        return self._live("replay").replay(index)

    def to_rows(self) -> list[dict[str, Any]]:
        """For each refit, whether it failed, and its mean score at the points.

        Returns:
            A list of dictionaries, with `refit`, `failed` and `score`.
        """
        pairs = zip(self.failed.tolist(), self._record.utility.tolist(), strict=True)
        return [{"refit": i, "failed": no, "score": score} for i, (no, score) in enumerate(pairs)]

    def _blocks(self) -> list[display.Block]:
        setup, kept = self._setup, len(self._record.head.failed)
        lines = [setup.heading, f"{self.trials:,} refits, seed {setup.seed}"]
        if kept < self.trials:
            lines.append(f"The first {kept:,} are kept whole, and sums over all.")
        readers = _READERS.get(setup.design, f"{_OF_ROWS}, instability()") + (
            "" if self._record.selected is None else ", selection()"
        )
        return [display.Sentences([*lines, f"Read: {readers}."])]

    def _tables(self) -> list[display.Block]:
        """What the readers say of all the rows at once, as far as these refits allow them."""
        tables: list[display.Block] = []
        for reader in self.optimism, self.seed_variance:
            with contextlib.suppress(ValueError):
                tables += reader()._shown()
        with contextlib.suppress(ValueError):
            moves = self.instability().filter(["mape", "cii"]).dropna(axis=1, how="all")
            summary = moves.agg(["mean", "median", "max"])
            rows = [[name, *(f"{each:.3g}" for each in summary[name])] for name in summary]
            heading = [] if tables else self._blocks()[0].prose[:-1]
            header = ["instability, over the points", *summary.index]
            tables.append(display.TextTable(heading, header, rows))
        return tables or self._blocks()

    @functools.cached_property
    def _no_information(self) -> float | None:
        """It needs the loss, which is code, and so it is saved."""
        return optimism.no_information(self._setup, self._live("This").task.experiment)

    def _inference(self, fpr: float, parts: int = 1) -> Inference:
        self._require_rows_left_out("membership")
        self._require_scores("membership")
        self._require(not self._setup.whole.failed[0], "The fit on the whole table failed.")
        readable = self.trials if self._source else len(self._record.head.failed)
        lacking = self._summed("own_scores").lacking.finished
        return Inference(self._setup, self._record, self._read, readable, lacking, fpr, parts)

    def _fresh(self, trials: int) -> Read:
        numbers = range(FRESH, FRESH + checked_trials(trials, self._setup.per_draw))
        return functools.partial(self._live("This").read, numbers, self._record.head)

    def _own_scores(self, reader: str) -> Sides:
        self._require_rows_left_out(reader)
        self._require_scores(reader)
        return self._summed("own_scores")

    def _summed(self, name: str, threshold: float | None = None) -> Any:
        is_usual = threshold in (None, record.usual_threshold(self._setup))
        if self._record.sums is not None and is_usual:
            return self._record.sums[name]
        return sums.over(self._read(record.sum_readers(self._setup, threshold)[name]))

    def _read(
        self, reader: Callable[[Refitted], Any], numbers: range | None = None
    ) -> Iterator[Any]:
        """What it gives for each block of refits. Those that were not kept are computed again."""
        head, numbers = self._record.head, range(self.trials) if numbers is None else numbers
        others = range(max(len(head.failed), numbers.start), numbers.stop)
        source = self._live("This") if others else None
        yield from _read_kept(jax.tree.map(lambda a: a[numbers.start : numbers.stop], head), reader)
        if source is not None:
            yield from source.read(others, head, reader)

    def _matrices(self) -> Refitted:
        head = self._record.head
        self._require(
            self._record.sums is None,
            f"Only {len(head.failed):,} of the {self.trials:,} refits fit in memory="
            f"{self._memory:g} bytes, so the whole matrix was not kept. Raise memory, or use the "
            "methods, which read sums over all.",
        )
        return head

    def _labelled(self, frame: "DataFrame", quantity: str, *notes: str) -> "DataFrame":
        frame.attrs.update(quantity=quantity, trials=self.trials, failed=int(self.failed.sum()))
        frame.attrs["notes"] = [*map(str, self.notes), *notes]
        return frame

    def _live(self, purpose: str) -> Source:
        if self._source is None:
            raise ValueError(
                f"{purpose} needs the learner and the table, and a file holds no code. Call "
                "js.refit as before, with resume= set to these refits."
            )
        return self._source

    def _require_all_tried(self) -> None:
        self._require(not self._record.provisional, str(self.failures))

    def _require_design(self, reader: str, design: str) -> None:
        self._require_no_blocks(reader)
        self._require(
            self._setup.design == design,
            f"{reader} is defined for designs.{design}(), and these refits are of "
            f"{self._setup.design}(). Refit with that design.",
        )

    def _require_rows_left_out(self, reader: str) -> None:
        self._require_no_blocks(reader)
        advice = f"{reader} needs refits that lack a row. Refit with designs.Subsample()."
        self._require(self._setup.design != "Seeds", advice)

    def _require_no_blocks(self, reader: str) -> None:
        self._require(
            self._setup.design != "Blocks",
            f"{reader} is not defined for designs.Blocks(): a row comes and goes with its "
            "neighbours, and a refit that lacks it has seen later rows. Use instability(), or "
            "run Gap() on Table(ordered=True) for the score on rows that follow.",
        )

    def _require_scores(self, reader: str, at_points: bool = False) -> None:
        self._require_all_tried()
        setup = self._setup
        scores = setup.whole.scores
        self._require(scores is not None, f"{reader} needs predictions, and labels or a loss.")
        unlabelled = setup.at is not None and scores.shape[1] == len(setup.rows)  # type: ignore[union-attr]
        self._require(not (at_points and unlabelled), f"{reader} needs labels: give at=(x, y).")

    @staticmethod
    def _require(holds: bool, otherwise: str) -> None:
        if not holds:
            raise ValueError(otherwise)

    def _state(self) -> dict[str, Any]:
        setup = self._setup
        rows, at = (
            each and _with_index(each, indexes.plain(each.index)) for each in (setup.rows, setup.at)
        )
        return super()._state() | {"setup": dataclasses.replace(setup, rows=rows, at=at)}  # type: ignore[arg-type]

    @classmethod
    def _restored(cls, state: dict[str, Any]) -> Self:
        refits = super()._restored({"no_information": None} | state)  # which format 1 lacks
        setup = refits._setup
        if "no_information" not in state:  # format 1 names the training loss only in words
            setup = dataclasses.replace(setup, lacks_probabilities="loss=Hinge(" in setup.heading)
        rows, at = (
            each and _with_index(each, indexes.restored(**each.index))
            for each in (setup.rows, setup.at)
        )
        refits._setup, refits._source = dataclasses.replace(setup, rows=rows, at=at), None  # type: ignore[arg-type]
        archive.require(refits._record.agrees_with(refits._setup))
        return refits


KINDS = (Refits, Selection, Findings, Setup, Places, Record, Refitted, Selected, Sides)


def collected(
    setup: Setup, source: Source, trials: int, memory: float, earlier: Refits | None
) -> Refits:
    """`trials` refits, of which the first may be known."""
    trials = checked_trials(trials, setup.per_draw)
    if earlier is not None and earlier.trials > trials:
        raise ValueError(
            f"resume holds {earlier.trials:,} refits. Ask for at least as many trials."
        )
    recorder = Recorder(setup, trials, memory, None if earlier is None else earlier._record)

    def so_far() -> Refits | None:
        found = recorder.record()
        return None if found is None else Refits(setup, found, source, memory)

    with on_ctrl_c(lambda: (so_far(), f"{recorder.done:,} refits had finished.")):
        unkept = range(max(recorder.done, recorder.kept), trials)
        blocks = source.blocks_among(unkept, setup.whole)
        if recorder.done < blocks.start:
            with contextlib.closing(source.chunks(recorder.done, blocks.start)) as chunks:
                recorder.take(chunks)
        with contextlib.closing(source.read_on_device(blocks, recorder.reader)) as readings:
            for reading in readings:
                recorder.add(reading)
    refits = so_far()
    assert refits is not None
    return refits


def _read_kept(refits: Refitted, reader: Callable[[Refitted], Any]) -> Iterator[Any]:
    return map(reader, record.blocks_of(refits))


def checked_trials(trials: int, per_draw: int) -> int:
    trials = checks.whole_number("trials", trials, most=10**8)
    if trials % per_draw:
        raise ValueError(f"Halves() refits in pairs, so trials must be even; got {trials:,}.")
    return trials


def _failure_note(found: Record, source: Source) -> Note | None:
    # Under `Coins()`, a subset that is empty or of one class has a score although it has no fit.
    failed = found.failed & np.isnan(found.utility)
    if not failed.any():
        return None
    cause = source.failures.text() or "a model, prediction or loss was NaN or blew up"
    advice = source.task.experiment.learner.declaration.failure_advice or ""
    count = f"{failed.sum():,} of {len(found):,} refits failed, first number {failed.argmax()}"
    if found.provisional:
        text = f"{count}: {cause}. No mean is given, since the others need not be like them."
        return Note(f"{text} Raise time_limit, or free some memory.", FailedTrialsWarning)
    return Note(f"{count}, and are left out: {cause}. {advice}".strip(), FailedTrialsWarning)


def _class_note(setup: Setup) -> str | None:
    if setup.classes != 2 or setup.whole.predictions is None:
        return None
    return f"Probabilities are of the class {setup.label(1)!r}, which counts as positive."


def _unfitted_note(found: Record) -> str | None:
    if not (count := np.count_nonzero(found.failed & ~np.isnan(found.utility))):
        return None
    return (
        f"{count:,} of {len(found):,} subsets are empty or of one class, and have no fit. "
        "banzhaf() scores them as a constant, and the other readers leave them out."
    )


def _with_index(places: Places, index: Any) -> Places:
    return dataclasses.replace(places, index=index)
