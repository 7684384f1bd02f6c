"""The most influential rows of a table, for as many refits as an audit can afford."""

import dataclasses
import math

import numpy as np
from jaxtyping import Float, Int

from jaxstab.audit.candidates import AuditedLearner
from jaxstab.audit.inputs import Inputs
from jaxstab.audit.refitted import MOST_ROWS
from jaxstab.core.experiment import Experiment
from jaxstab.core.learner import Learner
from jaxstab.distributions import Table
from jaxstab.losses import Squared
from jaxstab.perturbations import RemoveOne, ReplaceOne
from jaxstab.questions.influence import Asked, measure_rows, require_same_draws
from jaxstab.questions.ranking import Influence
from jaxstab.scaling import standardized
from jaxstab.stats.estimate import Estimate
from jaxstab.tables import TableData

_SEEDS = 8  # for each row, if the learner is random
_SHOWN = 5
_TIED = 1e-4


@dataclasses.dataclass(frozen=True)
class Influential:
    """One learner's most influential rows.

    Attributes:
        found: The effects of the rows that were tried.
        trained_on: The rows of the table that the fits had, which `found` numbers from 0.
        rounding: A change that float32 could make by itself.
        replaced: Whether each row was replaced by another, and not removed.
    """

    found: Influence
    trained_on: Int[np.ndarray, " rows"]
    rounding: float
    replaced: bool = False

    def top(self) -> list[tuple[int, Estimate, Estimate]]:
        """For each, its position in the table, its prediction_change and its risk_change.

        A row that does no more than the first one left out is not named: the choice is arbitrary.
        """
        estimate, ranked = self.found.estimate, self.found.ranking()
        bar = estimate(ranked[_SHOWN]).value if len(ranked) > _SHOWN else 0.0
        return [
            (int(self.trained_on[row]), change, estimate(row, "risk_change"))
            for row in ranked[:_SHOWN]
            if not (change := estimate(row)).value <= bar * (1 + _TIED) + self.rounding
        ]


class RowSearch:
    """Prepares one table, and then finds each learner's most influential rows in it."""

    def __init__(self, data: TableData, seed: int) -> None:
        self._data, self._seed = data, seed
        self._classes = len(data.classes) if data.classes else None
        scaled = np.nan_to_num(standardized(data.x))
        targets = np.eye(self._classes)[data.y.astype(int)] if self._classes else data.y[:, None]
        suspects = np.argsort(-_suspicion(scaled, targets), kind="stable")
        lead = MOST_ROWS // 10
        others = np.random.default_rng(seed).permutation(suspects[lead:])[: MOST_ROWS - lead]
        self._rows = np.sort(np.concatenate([suspects[:lead], others]))
        self._suspects = np.searchsorted(self._rows, suspects[np.isin(suspects, self._rows)])
        x = data.x[self._rows]
        self._raw = np.where(np.isnan(x), np.nanmean(data.x, 0), x), data.y[self._rows]
        self._scaled = scaled[self._rows]

    def run(self, candidate: AuditedLearner, learner: Learner, random: bool) -> Influential:
        """Remove each of the likeliest rows in turn, and refit `learner`."""
        x, y = self._raw
        if candidate.built_in:
            x, y = self._scaled, y if self._classes else y - y.mean()
        inputs = Inputs(self._data, candidate)
        trials = _SEEDS if random else 1
        affordable = None if math.isinf(candidate.refits) else int(candidate.refits) // trials
        table = (
            inputs.table(self._rows)
            if candidate.as_read
            else Table(x, y, groups=False, **inputs.coding)
        )
        positions = np.sort(self._suspects[:affordable]).astype(np.int32)
        experiment, replaced = Experiment(learner, table, len(y), Squared()), False
        try:
            require_same_draws(experiment)
        except ValueError:
            replaced = True
        change = ReplaceOne() if replaced else RemoveOne()
        asked = Asked(change, positions, None, None, trials, self._seed, 0.95)
        found = measure_rows(experiment, asked, quiet=True, once=True)
        rounding = 1e-7 * (1 if self._classes else np.abs(y).max())
        return Influential(found, self._rows, rounding, replaced)


def _suspicion(
    x: Float[np.ndarray, "rows d"], targets: Float[np.ndarray, "rows outputs"]
) -> Float[np.ndarray, " rows"]:
    """How far removing each row moves a ridge fit's predictions: Cook's distance, unscaled."""
    basis, singular, _ = np.linalg.svd(np.pad(x, ((0, 0), (0, 1)), constant_values=1), False)
    shrinkage = singular**2 / (singular**2 + 1)
    centred = targets - targets.mean(0)
    residuals = centred - basis @ (shrinkage[:, None] * (basis.T @ centred))
    leverage, reach = basis**2 @ shrinkage, np.sqrt(basis**2 @ shrinkage**2)
    return np.linalg.norm(residuals, axis=1) * reach / np.maximum(1 - leverage, 1e-9)
