"""The generalization gap."""

import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxstab import checks
from jaxstab.core.domain import Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure, Quantity
from jaxstab.core.trial import Trial
from jaxstab.measures.probing import uneven_weights


class TestedMeasure(Measure):
    """A measure that needs a population value: exact if possible, and else from test rows.

    Attributes:
        test_size: The number of test rows, by default max(1024, 4n), and more if weights
            are uneven. A table drawn without replacement gives the rows left, if those are fewer.
    """

    test_size: int | None = eqx.field(default=None, static=True)

    def __post_init__(self) -> None:
        if self.test_size is not None:
            self.test_size = checks.whole_number("test_size", self.test_size)

    def _spare_test_rows(self, experiment: Experiment) -> int:
        experiment.require_rows(experiment.n + 1, "Scoring on rows left out")
        usual = max(math.ceil(1024 * experiment.domain.weight_spread), 4 * experiment.n)
        return experiment.spare_rows(self.test_size or usual, experiment.n)


class RiskMeasure(TestedMeasure):
    """A measure that needs the population risk."""

    def _test_rows(self, experiment: Experiment) -> int:
        """How many rows the risk is scored on: 0 if it is exact."""
        experiment.require_loss(f"{type(self).__name__}()")
        return 0 if experiment.risk_formula else self._spare_test_rows(experiment)

    def cautions(self, experiment: Experiment) -> list[str]:
        if self.test_size is None or experiment.risk_formula:
            return []
        return uneven_weights(experiment, self.test_size, "test_size")

    def _risk(self, trial: Trial) -> Float[Array, ""]:
        formula = trial.experiment.risk_formula
        if formula is not None:
            return trial.fit.guard(formula(trial.fit))
        return trial.fit.risk(trial.test_rows(self._test_rows(trial.experiment)))


class Gap(RiskMeasure):
    """`train_risk`, `risk`, `gap` = risk − train_risk, and `abs_gap`.

    A positive gap is overfitting. Test rows leave `risk` and `gap` unbiased, but their noise raises
    `abs_gap`, which is then labelled an upper bound.
    """

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        test_rows, losses = self._test_rows(experiment), experiment.loss_range
        where = f"{test_rows:,} rows not trained on" if test_rows else "the population, exact"
        bias = (
            f"Risk is scored on {test_rows:,} rows, whose noise raises {self.prefix}abs_gap by up "
            f"to the loss's standard deviation over √{test_rows}."
        )
        return {
            "train_risk": Quantity("mean loss on the training rows", range=losses),
            "risk": Quantity(f"mean loss on {where}", range=losses),
            "gap": Quantity(
                "risk − train_risk; positive means overfitting",
                range=Range(-losses.width, losses.width),
                worst="size",
            ),
            "abs_gap": Quantity(
                "mean size of one trial's gap",
                range=Range(0.0, losses.width),
                kind="upper bound" if test_rows else "estimate",
                caveat=bias if test_rows else None,
            ),
        }

    def __call__(self, trial: Trial) -> dict[str, Array]:
        train_risk, risk = trial.fit.risk(trial.sample), self._risk(trial)
        gap = risk - train_risk
        return {"train_risk": train_risk, "risk": risk, "gap": gap, "abs_gap": jnp.abs(gap)}
