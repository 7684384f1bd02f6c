"""Which rows of one fixed table a learner depends on most."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxstab import checks, startup
from jaxstab.core import random
from jaxstab.core.distribution import Distribution
from jaxstab.core.experiment import Experiment
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Loss
from jaxstab.core.overrides import is_plain
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.trial import stands_last
from jaxstab.distributions import Table
from jaxstab.distributions.table.table import all_rows, unit_count
from jaxstab.engine import hardware
from jaxstab.engine.errors import on_ctrl_c
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan, one_row_unresolved
from jaxstab.engine.progress import Progress
from jaxstab.engine.ranges import with_ranges
from jaxstab.engine.resolution import OVERFLOW, gives_huge, may_overflow, unresolved_effect
from jaxstab.identity.computation import cache_key
from jaxstab.intake.rows import as_distribution, as_table, as_whole_table, with_new_rows
from jaxstab.notes import Note
from jaxstab.perturbations import FlipLabel, RemoveOne, ReplaceOne
from jaxstab.questions.ranking import Influence
from jaxstab.questions.row_effects import FINGERPRINT, RowEffects, RowRecipe
from jaxstab.results.estimates import wants_guarantee
from jaxstab.tracing import Scope

_CHANGE = "prediction_change"
_VANISHED = "In float32 every change of a prediction was rounded to 0."
_TRIALS_IF_RANDOM = 32
_SEEDS_TRIED = 8  # for code on the host, which may have randomness of its own


def influence(
    learner: Learner,
    table: Any,
    perturbation: Perturbation | None = None,
    *,
    probes: Any = None,
    replacements: Any = None,
    rows: Iterable[int] | None = None,
    loss: Loss | None = None,
    trials: int | None = None,
    seed: int = 0,
    level: float = 0.95,
    batch_size: int | None = None,
    devices: hardware.Devices = None,
    progress: Progress = None,
    dtype: str | None = None,
    intervals: str = "approximate",
) -> Influence:
    """Train on the whole table, change each row in turn, train again, and rank the rows.

    These are real refits, not first-order estimates. The two fits of a pair share their
    randomness. Memory does not grow with the number of rows asked about.

    For each row it yields `prediction_change`, the mean size of the change at the probes. With a
    loss it also yields `risk_change`, the rise of the mean loss there, and `own_loss_change`, the
    rise of the loss at the row itself.

    Args:
        learner: The algorithm under study.
        table: The training rows: a `Table`, what `read_table` returns, or the pair (x, y). If it
            has groups, each is changed in turn, and is shown by your own label. Its position is
            its place in their sorted list, or in the order in which `read_table` met them.
        perturbation: `RemoveOne()`, the default; `ReplaceOne()`; or `FlipLabel()`.
        probes: Where the two fits are compared, such as a test set. By default, at all the table's
            other rows.
        replacements: Where `ReplaceOne()` draws from. By default, the table's other rows.
        rows: The positions to ask about, from 0. By default all.
        loss: By default the learner's training loss, or else `Absolute()`.
        trials: Repeats for each row, each with new randomness. By default 32, or one if nothing is
            random.
        seed: From 0 to 2⁶⁴ − 1. It fixes every draw.
        level: The chance that the intervals of one quantity hold for all the rows together.
        batch_size: Trials computed side by side. By default it suits the device.
        devices: JAX devices, or a platform such as "cpu". By default all local ones.
        progress: True, False, or a function of (done, total). By default a long run shows it.
        dtype: As for `Experiment`.
        intervals: With "guaranteed", each mean's interval holds for any law on its range.

    Returns:
        An `Influence`, which has an array over the rows for each quantity, and their `ranking`.

    Raises:
        Interrupted: On Ctrl-C, with the repeats that had finished, or else the rows.

    Examples:
        Without the outlier, the mean label falls from 3 to 1.

        >>> found = js.influence(js.learners.Mean(), (np.zeros(4), [0.0, 1.0, 9.0, 2.0]))
        >>> int(found.ranking()[0]), round(found.estimate(2).value, 4)
        (2, 2.0)
    """
    seed, level = random.checked_seed(seed), checks.real_number("level", level, above=0, below=1)
    table, perturbation = as_whole_table(table, "table"), perturbation or RemoveOne()
    if table.stratify:  # nothing is drawn
        table = dataclasses.replace(table, stratify=False)
    if table.groups is not None and replacements is not None:
        raise ValueError("A group is replaced by another of the table's. Leave replacements out.")
    startup.require_jax()
    experiment = Experiment(learner, table, unit_count(table), loss, dtype=dtype)
    if probes is not None:
        experiment, probes = _beside(experiment, "probes", as_table(probes, "probes", new=True))
    if replacements is not None:
        if not isinstance(perturbation, ReplaceOne):
            raise ValueError("replacements are drawn only by ReplaceOne(). Give it, or drop them.")
        drawn = as_distribution(replacements, "replacements")
        experiment, replacements = _beside(experiment, "replacements", drawn)
    positions = _positions(rows, experiment.n)
    if trials is not None:
        trials = checks.whole_number("trials", trials, most=random.MOST_TRIALS // len(positions))
    asked = Asked(perturbation, positions, probes, replacements, trials, seed, level)
    where = {"batch_size": batch_size, "devices": devices, "progress": progress}
    return measure_rows(experiment, asked, wants_guarantee(intervals), **where)


class Asked(NamedTuple):
    """The checked arguments of `influence`."""

    perturbation: Perturbation
    positions: Int[np.ndarray, " r"]
    probes: Table | None
    replacements: Distribution | None
    trials: int | None
    seed: int
    level: float


def measure_rows(
    experiment: Experiment, asked: Asked, guaranteed: bool = False, **options: Any
) -> Influence:
    """The options are an `Executor`'s. It starts again in float64 if the effects are rounding."""
    perturbation, positions, probes, replacements, trials, seed, level = asked
    learner = experiment.learner
    if experiment.may_widen and (why := one_row_unresolved(experiment)):
        experiment = experiment.in_float64(why)
    with Scope(experiment.dtype, cache_key(experiment).code).entered():
        plan = _plan(experiment, perturbation, positions, probes, replacements)
    quantities = {name: each for name, each in plan.quantities.items() if name != FINGERPRINT}
    chunks, exact = list[np.ndarray](), False
    labels = experiment.distribution._metadata.group_labels  # type: ignore[attr-defined]

    def finished() -> Influence | None:
        if not chunks:
            return None
        values = np.concatenate(chunks, dtype=float)
        done = positions[: len(values)]
        columns = (
            values[: len(values) - len(values) % len(done)]
            .reshape(-1, len(done), values.shape[1])
            .T
        )
        samples = {name: columns[plan.columns.index(name)] for name in quantities}
        alike = exact and _alike(columns.T.reshape(columns.shape[-1], -1))
        return Influence(
            experiment,
            perturbation,
            done,
            quantities,
            samples,
            alike,
            level,
            guaranteed,
            executor.failures.text(),
            None if labels is None else labels[done],
        ).with_notes(executor.notes)

    executor = Executor(**options)
    with on_ctrl_c(lambda: (finished(), f"{sum(map(len, chunks)):,} refits had finished.")):
        quietly: dict[str, Any] = options | {"quiet": True}
        with Executor(**quietly) as trying:
            exact = _is_exact(plan, seed, trying)
        refits = is_plain(learner, "fit_pair")
        if refits and not exact and isinstance(perturbation, RemoveOne):
            require_same_draws(experiment)
            plan = _with_the_row_last(plan)
        elif refits and not exact and changed_last(experiment, perturbation):
            plan = _with_the_row_last(plan)
        trials = trials or (1 if exact else _TRIALS_IF_RANDOM)
        with executor:
            for chunk in executor.stream(plan.recipe, seed, 0, trials * len(positions)):
                chunks.append(chunk.copy())  # a view would keep the loop's whole buffer
    values, at = np.concatenate(chunks), plan.columns.index(_CHANGE)
    failed = np.flatnonzero(np.isnan(values).any(1))
    may_be_huge = len(failed) and may_overflow(experiment) and not executor.failures.text()
    if may_be_huge and gives_huge(lambda: _in_float64(experiment, asked, int(failed[0]), quietly)):
        return measure_rows(experiment.in_float64(OVERFLOW), asked, guaranteed, **options)
    is_smooth = learner.declaration.hypotheses and not experiment.domain.classes
    may_have_vanished = is_smooth and experiment.may_widen and not values[:, at].any()
    if may_have_vanished and _in_float64(experiment, asked, 0, quietly)[at] > 0:
        return measure_rows(experiment.in_float64(_VANISHED), asked, guaranteed, **options)
    if learner.declaration.row_edits is None:
        changes = np.ma.masked_invalid(values[:, at])
        means = changes.reshape(-1, len(positions)).mean(0, dtype=float).filled(np.nan)
        if why := unresolved_effect(experiment, means):
            if experiment.may_widen:
                return measure_rows(experiment.in_float64(why), asked, guaranteed, **options)
            executor.note([Note(why, RuntimeWarning)])
    found = finished()
    assert found is not None
    executor.note(found.notes)
    return found.with_notes(executor.notes)


def _in_float64(
    experiment: Experiment, asked: Asked, trial: int, options: dict[str, Any]
) -> Float[np.ndarray, " values"]:
    """One trial again, to see what float32 has lost of it."""
    wide = experiment.in_float64("")
    with Scope(wide.dtype, cache_key(wide).code).entered():
        plan = _plan(wide, asked.perturbation, asked.positions, asked.probes, asked.replacements)
    with Executor(**options) as executor:
        return executor.gather(plan.recipe, asked.seed, trial, trial + 1, few=True)[0]


def require_same_draws(experiment: Experiment) -> None:
    """Raise `ValueError` if the learner draws all anew once a row is removed, even the last."""
    changed_last(experiment, RemoveOne())
    with Executor(quiet=True) as executor:
        executor.require_same_draws(experiment, last=True)


def changed_last(experiment: Experiment, change: Perturbation) -> bool:
    """`stands_last` for an experiment on a table, outside any trial."""
    with Scope(experiment.dtype, cache_key(experiment).code).entered():
        rows = all_rows(experiment.distribution).within(experiment.domain)  # type: ignore[arg-type]
        return stands_last(experiment, change, rows)


def _is_exact(plan: Plan, seed: int, executor: Executor) -> bool:
    """Whether neither the change nor the learner is random."""
    (effects,) = plan.recipe.measures
    assert isinstance(effects, RowEffects)
    flips_two = isinstance(effects.perturbation, FlipLabel) and plan.experiment.domain.binary
    if not (flips_two or isinstance(effects.perturbation, RemoveOne)):
        return False
    if effects.prepared is not None or not executor.program(plan.recipe).reads_seed:
        return True
    ignores_seed, table = (
        plan.experiment.learner.declaration.ignores_seed,
        plan.experiment.distribution,
    )
    if ignores_seed is None or not ignores_seed(all_rows(table).within(plan.experiment.domain)):  # type: ignore[arg-type]
        return False
    starts = range(0, _SEEDS_TRIED * len(effects.rows), len(effects.rows))
    return _alike(np.concatenate([executor.gather(plan.recipe, seed, at, at + 1) for at in starts]))


def _with_the_row_last(plan: Plan) -> Plan:
    effects = dataclasses.replace(plan.recipe.measures[0], last=True)  # type: ignore[call-arg]
    return dataclasses.replace(plan, recipe=dataclasses.replace(plan.recipe, measures=(effects,)))


def _alike(repeats: Float[np.ndarray, "repeats values"]) -> bool:
    """Repeats fall at different places in a batch, where rounding can differ."""
    size = np.nan_to_num(np.abs(repeats)).max()
    return np.allclose(repeats, repeats[0], rtol=1e-5, atol=1e-6 * size, equal_nan=True)


def _plan(
    experiment: Experiment,
    perturbation: Perturbation,
    positions: Int[np.ndarray, " r"],
    probes: Table | None,
    replacements: Distribution | None,
) -> Plan:
    experiment.require_predictions("influence")
    _check_perturbation(experiment, perturbation)
    rows = None if probes is None else all_rows(probes).within(experiment.domain)
    prepared = None
    prepare = experiment.learner.declaration.row_edits
    if prepare is not None and not experiment.domain.grouped:
        prepared = prepare(all_rows(experiment.distribution).within(experiment.domain), rows)  # type: ignore[arg-type]
    effects = RowEffects(perturbation, jnp.asarray(positions), rows, replacements, prepared)
    plan = with_ranges(Plan.of(experiment, effects, shortcuts=False), theorems=False)
    return dataclasses.replace(plan, recipe=RowRecipe(experiment, (effects,), plan.recipe.shapes))


def _check_perturbation(experiment: Experiment, perturbation: Perturbation) -> None:
    checks.instance("perturbation", perturbation, Perturbation, "RemoveOne()")
    one_row = isinstance(perturbation, RemoveOne | ReplaceOne | FlipLabel)
    if not one_row or perturbation.index is not None:  # type: ignore[attr-defined]
        raise ValueError(
            f"influence changes each row in turn, so it takes RemoveOne(), ReplaceOne() or "
            f"FlipLabel() with no index, not {perturbation!r}. Choose rows with rows=[…]."
        )
    if experiment.n < 2:
        raise ValueError("The table has one row. influence needs at least two.")
    perturbation.check(experiment.domain, experiment.n)
    try:
        experiment.require_trainable(experiment.n - perturbation.removed_rows)
    except ValueError as error:
        raise ValueError(f"After {perturbation!r}: {error}") from None


def _beside(experiment: Experiment, name: str, rows: Distribution) -> tuple[Experiment, Any]:
    table = experiment.distribution
    assert isinstance(table, Table)
    table, rows = with_new_rows(table, rows, name, experiment.domain.classes)
    return dataclasses.replace(experiment, distribution=table), rows


def _positions(rows: Any, n: int) -> Int[np.ndarray, " r"]:
    if rows is None:
        return np.arange(n, dtype=np.int32)
    listed = rows if isinstance(rows, Iterable) else [rows]
    checked = [checks.whole_number("Each of rows", row, least=0, most=n - 1) for row in listed]
    if not checked:
        raise ValueError("rows is empty. List some positions, or leave it out to ask about all.")
    return np.unique(np.array(checked, np.int32))
