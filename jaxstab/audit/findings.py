"""Runs an audit, and holds what it found."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Int

from jaxstab import checks
from jaxstab.audit.candidates import Candidate, candidates
from jaxstab.audit.influential import Influential, RowSearch
from jaxstab.audit.preprocessing import Preprocessed, mark_gaps
from jaxstab.core.experiment import Experiment
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Loss
from jaxstab.core.measure import Measure
from jaxstab.core.random import MOST_TRIALS, checked_seed
from jaxstab.distributions import Table
from jaxstab.engine.entry import Engine
from jaxstab.engine.plan import Plan
from jaxstab.engine.ranges import with_ranges
from jaxstab.engine.run import execute
from jaxstab.losses import Squared, ZeroOne
from jaxstab.measures import Churn, Gap, SampleChange, SeedChange, Stability
from jaxstab.questions.compare import Comparison, comparable
from jaxstab.results.result import Result
from jaxstab.scaling import standardized
from jaxstab.tables import TableData

FEWEST_ROWS = 10
_MOST_TRAINING_ROWS = 2000  # unless asked for more
_TEST_ROWS = 2000
_LEVEL = 0.95
_COMPARED = ("risk", "gap", "prediction_change", "sample_prediction_change")


@dataclasses.dataclass(frozen=True)
class Findings:
    """All that an audit measured.

    Attributes:
        duplicates: The groups of rows that are equal in every column used.
        influential: For each learner that could be fitted, its most influential rows.
    """

    data: TableData
    duplicates: list[Int[np.ndarray, " copies"]]
    candidates: list[Candidate]
    comparison: Comparison
    influential: dict[str, Influential]


def audit(
    data: TableData,
    learners: Sequence[str] = (),
    *,
    n: int | None = None,
    trials: int = 200,
    seed: int = 0,
    announce: Callable[[str], None] = lambda step: None,
) -> Findings:
    """Run each learner on the same splits of a table, and find its most influential rows.

    Args:
        data: The table. Its missing features may be NaN.
        learners: Names of built-in learners, or `module:object`. By default all the built-ins.
        n: Training rows in each trial.
        trials: How many splits to draw.
        seed: As for `run`.
        announce: Is told of each step as it begins.
    """
    n, seed = _training_rows(len(data.y), n), checked_seed(seed)
    trials = checks.whole_number("trials", trials, least=2, most=MOST_TRIALS)
    chosen = candidates(learners, bool(data.classes), n)
    loss: Loss = ZeroOne() if data.classes else Squared()
    measures: list[Measure] = [Gap(_TEST_ROWS), Stability(), SampleChange(), SeedChange()]
    if data.classes:
        measures.insert(2, Churn())
    tables = {ours: _table(data, ours) for ours in {each.built_in for each in chosen}}
    plans = {}
    for each in chosen:
        table, incomplete = tables[each.built_in]
        learner = Preprocessed(each.learner, incomplete, each.built_in)
        try:
            plans[each.name] = with_ranges(Plan.of(Experiment(learner, table, n, loss), measures))
        except ValueError as error:
            raise ValueError(f"For the learner {each.name}: {error}") from error

    results, influential, search = {}, {}, RowSearch(data, seed)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # they are in the notes
        if len(plans) > 1:
            announce(f"Compiling {len(plans)} learners")
            Engine().compile_together([plan.recipe for plan in plans.values()], trials)
        for each in chosen:
            announce(f"{each.name}: {trials:,} trials, then its most influential rows")
            result, _ = execute(plans[each.name], trials, seed, _LEVEL, forgiving=True)
            results[each.name] = result
            if result["risk"].failed < trials:
                influential[each.name] = search.run(each, _on_whole_table(each), is_random(result))
    comparison = Comparison(results, comparable(plans, _COMPARED))
    return Findings(data, data.duplicates(), chosen, comparison, influential)


def is_random(result: Result) -> bool:
    """Whether the seed moves the predictions by more than rounding does."""
    seed, sample = (result[f"{cause}_prediction_change"].value for cause in ("seed", "sample"))
    return seed > 1e-4 * sample


def _training_rows(rows: int, asked: int | None) -> int:
    if rows < FEWEST_ROWS:
        raise ValueError(
            f"The table has {rows} usable rows, and an audit needs at least {FEWEST_ROWS}: two "
            "training samples, and rows to test on."
        )
    if asked is None:
        return min(2 * rows // 5, _MOST_TRAINING_ROWS)
    n, most = checks.whole_number("n", asked, least=2), (rows - 1) // 2
    if n > most:
        raise ValueError(
            f"n = {n:,} is too many: each trial takes two separate samples of n from the "
            f"{rows:,} rows, and at least one more. Use at most {most:,}."
        )
    return n


def _table(data: TableData, built_in: bool) -> tuple[Table, tuple[int, ...]]:
    x, y = data.x, data.y
    if built_in:
        # This only guards float32's digits: each fit standardizes again, which undoes any shift
        # and scale, so nothing leaks.
        x, y = standardized(x).astype(np.float32), y if data.classes else y - y.mean()
    x, incomplete = mark_gaps(x)
    return Table(x, y, classes=len(data.classes) if data.classes else None), incomplete


def _on_whole_table(candidate: Candidate) -> Learner:
    """The learner to refit without each row. A quick way to that holds only on a fixed scale."""
    refits = candidate.learner.declaration.row_edits is None
    return Preprocessed(candidate.learner, (), standardize=candidate.built_in and refits)
