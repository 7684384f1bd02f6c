"""The generalization gap."""

import dataclasses
import math
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxstab import checks
from jaxstab.core import sizes
from jaxstab.core.domain import Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.fit import Fit
from jaxstab.core.learner import Watch
from jaxstab.core.measure import Measure, Quantity
from jaxstab.core.model import Model
from jaxstab.core.trial import Trial
from jaxstab.measures.probing import uneven_weights
from jaxstab.measures.steps import kept_steps, stepping
from jaxstab.notes import Note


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
        experiment.require_rows(experiment.n + 1, f"Scoring on {experiment.domain.unit}s left out")
        usual = sizes.larger(math.ceil(1024 * experiment.domain.weight_spread), 4 * experiment.n)
        return experiment.spare_rows(self.test_size or usual, experiment.n)  # type: ignore[arg-type]


class RiskMeasure(TestedMeasure):
    """A measure that needs the population risk."""

    def _test_rows(self, experiment: Experiment) -> int:
        """How many rows the risk is scored on: 0 if it is exact."""
        experiment.require_loss(f"{type(self).__name__}()")
        return 0 if experiment.risk_formula else self._spare_test_rows(experiment)

    def notes(self, experiment: Experiment) -> list[Note]:
        if self.test_size is None or experiment.risk_formula:
            return []
        return uneven_weights(experiment, self.test_size, "test_size")

    def _risk(self, trial: Trial) -> Float[Array, ""]:
        fit = trial.fit
        return self._risk_in(trial)(fit)

    def _risk_in(self, trial: Trial) -> Callable[[Fit], Float[Array, ""]]:
        """The risk of any fit of this trial, always on the same rows."""
        if (formula := trial.experiment.risk_formula) is not None:
            return lambda fit: fit.guard(formula(fit))
        rows = trial.test_rows(self._test_rows(trial.experiment))
        return lambda fit: fit.risk(rows)


class Gap(RiskMeasure):
    """The generalization gap: how much more a model loses on new rows than on its own.

    It yields `train_risk` = Lₙ(A(S)), `risk` = L(A(S)), `gap` = L − Lₙ, and `abs_gap` = |L − Lₙ|.

    A positive gap is overfitting. Test rows leave `risk` and `gap` unbiased, but their noise raises
    `abs_gap`, which is then labelled an upper bound.

    Args:
        test_size: The number of test rows where risk is not exact. By default max(1024, 4n), and
            more if weights are uneven. A table drawn without replacement gives the rows left, if
            fewer.
        prefix: Put before each quantity's name, so that one run can hold two such measures.
        every: If given, it also yields `step_train_risk[t]`, `step_risk[t]` and `step_gap[t]` for
            the model after t steps: each multiple of this, and the last.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> result = js.run(experiment, js.measures.Gap(), trials=200)
        >>> list(result)
        ['train_risk', 'risk', 'gap', 'abs_gap']
        >>> 1 / 16 in result["gap"]  # 1/2n, for the mean of n fair coins
        True
    """

    every: int | None = eqx.field(default=None, static=True, kw_only=True)
    _takes_padding: ClassVar = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.every is not None:
            self.every = checks.whole_number("every", self.every)

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        test_rows, losses = self._test_rows(experiment), experiment.loss_range
        unit = f"{experiment.domain.unit}s"
        where = f"{test_rows:,} {unit} not trained on" if test_rows else "the population, exact"
        bias = (
            f"Risk is scored on {test_rows:,} {unit}, whose noise raises {self.prefix}abs_gap by "
            f"up to the loss's standard deviation over √{test_rows}."
        )
        described = {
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
        if self.every is None:
            return described
        stepping(experiment, "Gap(every=…)")
        steps = kept_steps(experiment, self.every, "Gap(every=…)", curves=3)
        return described | {
            f"step_{name}": dataclasses.replace(
                described[name], meaning=f"{name} after that many steps", points=steps
            )
            for name in ("train_risk", "risk", "gap")
        }

    @property
    def _reads_steps(self) -> bool:
        return self.every is not None

    def watch(self, trial: Trial) -> Watch | None:
        if self.every is None:
            return None
        sample, risk_of = trial.scored_sample, self._risk_in(trial)

        def read(model: Model, *others: Model) -> tuple[Array, Array]:
            fit = Fit(trial.experiment, model, sample)
            return fit.risk(sample), risk_of(fit)

        return Watch(self.every, read)

    def __call__(self, trial: Trial) -> dict[str, Array]:
        if self.every is None:
            return _with_gap(trial.fit.risk(trial.scored_sample), self._risk(trial))
        train_risks, risks = trial.readings(self)
        along = {
            "step_train_risk": train_risks,
            "step_risk": risks,
            "step_gap": risks - train_risks,
        }
        return _with_gap(train_risks[-1], risks[-1]) | along


def _with_gap(train_risk: Float[Array, ""], risk: Float[Array, ""]) -> dict[str, Array]:
    gap = risk - train_risk
    return {"train_risk": train_risk, "risk": risk, "gap": gap, "abs_gap": jnp.abs(gap)}
