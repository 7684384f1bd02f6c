"""`distinguish`."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxstab import checks
from jaxstab.bounds.promises import promised_epsilon
from jaxstab.core import random
from jaxstab.core.data import row_count
from jaxstab.core.declarations import AddedNoise, Declaration
from jaxstab.core.experiment import Experiment
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Loss, NoLoss
from jaxstab.core.memo import copied
from jaxstab.designs import Seeds
from jaxstab.distributions.table.resampled import Resampled
from jaxstab.distributions.table.table import Table
from jaxstab.engine import hardware
from jaxstab.engine.errors import on_ctrl_c
from jaxstab.engine.executor import Executor
from jaxstab.engine.progress import Progress
from jaxstab.hosted.estimators import is_pairwise
from jaxstab.intake import choices, neighbours
from jaxstab.intake.padding import learners_in
from jaxstab.intake.rows import as_table, as_whole_table, with_new_rows
from jaxstab.learners.host.learner import HostLearner
from jaxstab.learners.private.dpsgd import with_public_rows
from jaxstab.notes import FailedTrialsWarning, Note, background
from jaxstab.questions.privacy import attack as attacks
from jaxstab.questions.privacy.report import PrivacyAudit
from jaxstab.questions.privacy.task import Observed, Streams
from jaxstab.results.display import brief
from jaxstab.tracing import in_float32

_MOST_TRIALS = 10**9  # so that the pilot and both tables have seeds of their own
_TURNS = 8
_POINTS, _CHANGED_POINTS = 32, 8  # to predict at, and of those the most from each table's own
_WIDE, _MANY_NUMBERS = 64, 2**26  # of one model and of all, to be worth scoring on the device
_RESOLVED = 2.0**-11  # of a number's size, which is at least 4,096 steps of float32


class Pair(NamedTuple):
    """Two tables as one learner takes them.

    Attributes:
        whole: On the rows of both, with the n of the larger.
    """

    tasks: Sequence[Observed]
    whole: Experiment
    difference: neighbours.Difference
    heading: str
    notes: list[Note]


def distinguish(
    learner: Learner,
    first: Any,
    second: Any,
    trials: int = 100_000,
    seed: int = 0,
    delta: float = 0.0,
    at: Any = None,
    score: Callable[[Any], Any] | None = None,
    *,
    promised: float | None = None,
    pilot: int | None = None,
    level: float = 0.95,
    loss: Loss | None = None,
    dtype: str | None = None,
    batch_size: int | None = None,
    devices: hardware.Devices = None,
    progress: Progress = None,
    client: Any = None,
) -> PrivacyAudit:
    """Fit many times on each of two tables, and bound how well one model tells which it was.

    Pilot fits choose a score and its thresholds. Fresh fits, each with a seed of its own, then give
    Clopper–Pearson limits on that test's errors, and so lower bounds on the total variation and on
    ε. An audit can refute a promise, and can never certify one. Memory does not grow with `trials`.

    Args:
        learner: Any learner. It need not predict.
        first: A `Table`, what `read_table` returns, the pair (x, y), or features alone.
        second: The same with a row or a group added, removed or replaced, as by `neighbour`.
        trials: The fresh fits on each table.
        seed: From 0 to 2⁶⁴ − 1. It fixes every draw.
        delta: The δ at which to bound ε, from 0 to below 1.
        at: Points, for an attack that sees only the predictions there. By default it sees the
            model or its summary, and the predictions at the changed rows and some others.
        score: `score(model)` gives the number, or the few numbers, that the attack reads. With
            `at` it is given the predictions, and for a learner on the host otherwise the fitted
            object. Its sign does not matter.
        promised: An ε that is claimed for one row or group at this δ. By default the learner's.
        pilot: The pilot fits on each table. By default an eighth of `trials`, and more of a few.
        level: The confidence level of each bound.
        loss: Only says how labels are read, where they could be classes or numbers.
        dtype: As for `Experiment`.
        batch_size: Trials computed side by side. By default it suits the device.
        devices: JAX devices, or a platform such as "cpu". By default all local ones.
        progress: True, False, or a function of (done, total). By default a long run shows it.
        client: A `distributed.Client`, or a scheduler's address, to fit on its workers.

    Returns:
        A `PrivacyAudit`, with the estimates "tv", "epsilon" and "auc", whose `low` is guaranteed.

    Raises:
        Interrupted: On Ctrl-C, with the bounds from the fresh fits that had finished.

    Examples:
        Laplace noise of scale 1 on a sum of bits has ε = 1.

        >>> count = js.learners.from_functions(lambda key, x, y: y.sum() + jax.random.laplace(key))
        >>> table = np.zeros(10), np.zeros(10)
        >>> found = js.distinguish(count, table, js.neighbour(table, "add"))
        >>> found.relation, 0.95 < found["epsilon"].low < 1
        ('add', True)
    """
    checks.instance("learner", learner, Learner, "Noisy(Mean(), 0.1) or from_functions(fit)")
    trials = checks.whole_number("trials", trials, most=_MOST_TRIALS)
    if pilot is None:
        pilot = max(trials // _TURNS, math.ceil(10 * math.sqrt(trials)))
    pilot = checks.whole_number("pilot", pilot, least=4, most=_MOST_TRIALS)
    seed, delta = random.checked_seed(seed), checks.real_number("delta", delta, least=0, below=1)
    level = checks.real_number("level", level, above=0, below=1)
    promised = None if promised is None else checks.proven("promised", promised)
    executor = Executor(batch_size, devices, progress, client=client)
    pair = pair_of(learner, first, second, at, score, loss, dtype)
    attack, counts = None, np.zeros((2, 0), np.int64)

    def so_far() -> PrivacyAudit | None:
        if attack is None or not counts.any(1).all():
            return None
        found = attacks.estimates(attack, counts, delta, level)
        about = attack.name, pair.difference.relation, delta, level, promised
        audit = PrivacyAudit(pair.heading, found, attack.ranked(counts), *about)
        return audit.with_notes([*audit.verdict(), *executor.notes, _failures(counts, executor)])

    with on_ctrl_c(lambda: (so_far(), f"{counts.sum():,} fresh fits had finished.")), executor:
        executor.note(pair.notes)
        executor.compile_together(pair.tasks, pilot)  # since an accountant can take seconds
        if promised is None:
            promised = _promise(pair, delta)
            executor.note(
                [_needs_delta(pair, delta) if promised is None else _limit_of_promise(pair.whole)]
            )
        elif pair.difference.relation == "several":
            executor.note([f"The promise of ε = {promised:g} is for neighbours, and is left out."])
            promised = None
        fits, held = _pilot(Streams(executor, pair.tasks, seed), pilot, trials)
        chosen = attacks.chosen(fits, held, pilot, trials, delta)
        attack, counts = chosen, np.zeros((2, len(chosen.ranks)), np.int64)
        executor.expect(2 * trials)
        # In turns, so that Ctrl-C leaves fits of both. Turns of one length share a batch size.
        turns = min(max(1, trials // pilot), _TURNS)
        for start, stop in itertools.pairwise(trials * turn // turns for turn in range(turns + 1)):
            for side in range(2):
                offset = 2 * pilot + side * trials
                attack.tally(fits, side, offset + start, offset + stop, counts)
    audit = so_far()
    assert audit is not None
    executor.note(audit.notes)
    return audit


def pair_of(
    learner: Learner,
    first: Any,
    second: Any,
    at: Any = None,
    score: Callable[[Any], Any] | None = None,
    loss: Loss | None = None,
    dtype: str | None = None,
) -> Pair:
    """All that the intake chooses is chosen once, for the rows of both, or it would part them."""
    tables = as_whole_table(first, "first"), as_whole_table(second, "second")
    sizes, both = [row_count(each.x) for each in tables], neighbours.both_of(*tables)
    difference, given = neighbours.difference(both, *tables), learner
    if any(
        is_pairwise(each.estimator) for each in learners_in(learner) if hasattr(each, "estimator")
    ):
        raise ValueError(
            "A precomputed kernel or distance has a column for each row, so two tables of those "
            "cannot have the same columns. Let the estimator compute it from the features."
        )
    notes = _notes_on(difference, tables[0].domain.unit)
    if (learner := with_public_rows(given, sizes[0])) is not given and sizes[0] != sizes[1]:
        text = "Steps on both tables divide by the first's expected batch size, which is public."
        notes.append(background(text))
    if score is not None:
        checks.function("score", score, "score(model)")
        if isinstance(learner, HostLearner) and at is None:  # the model cannot leave the host
            learner = copied(learner, summary=score)
    learner, both, usual = choices.choose(learner, both, max(sizes), loss)  # type: ignore[assignment]
    whole = Experiment(learner, both, max(sizes), usual, dtype=dtype)
    if at is None:
        points = _usual_points(both, difference, sizes[0])
    elif not learner.declaration.predicts:
        raise ValueError(f"at needs predictions, and {type(learner).__name__} makes none.")
    else:
        points = as_table(at, "at", new=True)
        both, points = with_new_rows(both, points, "points", whole.domain.classes, scored=False)
    tasks = []
    for table, rows in zip(tables, np.split(np.arange(sum(sizes)), sizes[:1]), strict=True):
        own = Resampled.of(neighbours.part_of(both, rows, table), Seeds())
        experiment = Experiment(learner, own, own.size, loss or NoLoss(), dtype=dtype)
        tasks.append(Observed(experiment, points, at is not None, score))
    reasons = (each.experiment._defaults.why_float64 for each in tasks)
    if why := next(filter(None, reasons), None):
        tasks = _in_float64(tasks, why)
    change = _in_words(difference, tables[0].domain.unit)
    heading = f"{brief(given)} on {sizes[0]:,} rows. The second table {change}."
    return Pair(tasks, whole, difference, heading, notes)


def _usual_points(both: Table, difference: neighbours.Difference, n: int) -> Table:
    """The changed rows first. Predictions at the others show the noise that those share."""
    changed = [*difference.added[:_CHANGED_POINTS], *difference.removed[:_CHANGED_POINTS]]
    rows = dict.fromkeys([*changed, *np.linspace(0, n - 1, _POINTS - len(changed)).astype(int)])
    return neighbours.part_of(both, np.array([*rows]))


def _in_float64(tasks: Sequence[Observed], why: str) -> list[Observed]:
    return [dataclasses.replace(each, experiment=each.experiment.in_float64(why)) for each in tasks]


def _pilot(fits: Streams, pilot: int, trials: int) -> tuple[Streams, list[attacks.Parts]]:
    """The first fits. They are made again in float64 if rounding is a fair part of their law."""
    executor, experiment = fits.executor, fits.tasks[0].experiment
    executor.expect(2 * (pilot + trials))
    held = attacks.first_fits(fits, pilot)
    first, second = map(attacks.side_by_side, held)
    if all(np.isnan(each).any(1).all() for each in (first, second)):
        cause = executor.failures.text() or "Its model, predictions or score hold NaN or infinity"
        raise ValueError(f"Every pilot fit fails, on both tables. {cause}.")
    if in_float32(experiment.dtype) and (why := _unresolved(first, second)):
        if experiment.may_widen:
            return _pilot(
                dataclasses.replace(fits, tasks=_in_float64(fits.tasks, why)), pilot, trials
            )
        executor.note([Note(f"{why} Leave dtype out, to compute in float64.", RuntimeWarning)])
    is_wide = first.shape[1] > _WIDE and first.shape[1] * trials > _MANY_NUMBERS
    return dataclasses.replace(fits, on_device=is_wide), held


def _unresolved(first: np.ndarray, second: np.ndarray) -> str | None:
    if first.shape != second.shape:
        return None
    both = np.stack([first, second], dtype=float)
    both = both[:, ~np.isnan(both).any((0, 2))]
    if not both.size or not (spread := (both - both[0, 0]).std((0, 1))).any():
        return None
    resolved = spread > _RESOLVED * np.abs(both).mean((0, 1))
    # Numbers that are resolved make up for the others only if they show nearly as much.
    shown = np.abs((both[1] - both[0]).mean(0)) / np.where(spread, spread, 1)
    if resolved.any() and 2 * shown[resolved].max() >= shown.max():
        return None
    return "The fits differ by too little for float32, whose rounding would blur or part them."


def _promise(pair: Pair, delta: float) -> float | None:
    """The learner's, for as many rows as differ."""
    removed, added = len(pair.difference.removed), len(pair.difference.added)
    if removed == added:
        return promised_epsilon(pair.whole, "replace", delta, added) if added else None
    if removed + added > pair.whole.n:
        return None
    return promised_epsilon(pair.whole, "add or remove", delta, removed + added)


def _needs_delta(pair: Pair, delta: float) -> str | None:
    """Gaussian noise has no finite ε at the default δ."""
    if delta or _promise(pair, 1e-5) is None:
        return None
    return "The learner promises no ε at δ = 0. To test its promise, give a δ, as in delta=1e-5."


def _limit_of_promise(whole: Experiment) -> str | None:
    declared = whole.learner.declaration
    is_noisy = isinstance(declared.dependence(whole.domain, whole.n), AddedNoise)
    if not is_noisy or declared.privacy is not Declaration.privacy:
        return None
    return (
        "The promise rests on ranges that were read from these two tables. It does not cover a row "
        "beyond them, so it is a guarantee only if your rows are clipped to such ranges."
    )


def _in_words(difference: neighbours.Difference, unit: str) -> str:
    if difference.relation == "several":
        return "lacks {1:,} of its {0}s, and has {2:,} others".format(unit, *difference.units)
    if difference.relation == "same":
        return f"has the same {unit}s"
    return f"{difference.relation}s one {unit}"


def _notes_on(difference: neighbours.Difference, unit: str) -> list[Note]:
    several = (
        f"The tables differ in more than one {unit}: the second {_in_words(difference, unit)}. "
        f"The bounds are for that whole change, and say less about one {unit}."
    )
    reordered = (
        "The rows that both tables have stand in another order. If the learner depends on their "
        "order, the bounds include that."
    )
    found = [(several, difference.relation == "several"), (reordered, difference.reordered)]
    return [Note(text, UserWarning) for text, applies in found if applies]


def _failures(counts: attacks.Counts, executor: Executor) -> Note | None:
    if not counts[:, -1].any():
        return None
    (ours, theirs), (first, second), cause = counts[:, -1], counts.sum(1), executor.failures.text()
    text = (
        f"{ours:,} of {first:,} fits on the first table failed, and {theirs:,} of {second:,} on "
        f"the second{f': {cause}' * bool(cause)}. An observer would see a failure, so it counts as "
        "one more outcome."
    )
    return Note(text, FailedTrialsWarning)
