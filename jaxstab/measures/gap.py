"""The generalization gap."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxstab import checks
from jaxstab.core import sizes
from jaxstab.core.data import Sample
from jaxstab.core.distribution import RiskFormula
from jaxstab.core.domain import Domain, Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.fit import Fit
from jaxstab.core.learner import Watch
from jaxstab.core.measure import Measure, Quantity
from jaxstab.core.memo import copied
from jaxstab.core.model import Model
from jaxstab.core.trial import Trial
from jaxstab.intake.shift import Shifted, as_distribution
from jaxstab.measures.probing import uneven_weights
from jaxstab.measures.steps import kept_steps, stepping
from jaxstab.notes import Note, background

_SHIFT = "overfitting or shift"
_UNEVEN = 0.04  # the relative variance of a part's weight, whose root bounds the bias of its mean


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
        n = experiment.n
        usual = experiment.distribution._horizon(n) or _usual_size(experiment.domain, n)
        return experiment.spare_rows(usual if self.test_size is None else self.test_size, n)

    def _test_sample(self, trial: Trial) -> Sample:
        return trial.test_rows(self._spare_test_rows(trial.experiment))


class ShiftedMeasure(TestedMeasure):
    """One whose test rows may come from another distribution or table than its training rows."""

    on: Any = eqx.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.on is not None:
            self.on = as_distribution(self.on)

    def notes(self, experiment: Experiment) -> list[Note]:
        other = self._other(experiment)
        return super().notes(experiment) if other is None else other.notes_for(experiment)

    def _sized_for(self, experiment: Experiment) -> Measure:
        other = self._other(experiment)
        return self if other is self.on else copied(self, on=other)

    def _other(self, experiment: Experiment) -> Shifted | None:
        is_ready = self.on is None or isinstance(self.on, Shifted)
        return self.on if is_ready else Shifted.of(experiment, self.on)

    def _as_tested(self, experiment: Experiment) -> Experiment:
        """With the ranges that hold for the test rows too."""
        return (
            experiment if (other := self._other(experiment)) is None else other.beside(experiment)
        )

    def _spare_test_rows(self, experiment: Experiment) -> int:
        if (other := self._other(experiment)) is None:
            return super()._spare_test_rows(experiment)
        if other.count:
            return min(self.test_size or other.count, other.count)
        return self.test_size or _usual_size(other.rows.domain, experiment.n)

    def _test_sample(self, trial: Trial) -> Sample:
        if (other := self._other(trial.experiment)) is None:
            return super()._test_sample(trial)
        return other.test_rows(trial, self._spare_test_rows(trial.experiment))

    def _fitted(self, trial: Trial) -> tuple[Fit, Sample]:
        """The fit on S, and S to take means over."""
        other = self._other(trial.experiment)
        return (trial.fit, trial.scored_sample) if other is None else other.fitted(trial)

    def _in_words(self, experiment: Experiment) -> tuple[str, str, bool]:
        """The test rows, what a positive gap means, and whether they stand for other rows."""
        size, other = self._spare_test_rows(experiment), self._other(experiment)
        if other is not None:
            whole, kind = size == other.count, "table" if other.count else "distribution"
            return f"{'the ' * whole}{size:,} rows of the other {kind}", _SHIFT, not whole
        if (horizon := experiment.distribution._horizon(experiment.n)) is not None:
            where = f"the next {size:,} rows" + ", or those left" * (size > horizon)
            return where, "overfitting or drift", False
        cause = _cause(experiment.domain, min(size, experiment.n))
        return f"{size:,} {experiment.domain.unit}s not trained on", cause, True


class RiskMeasure(TestedMeasure):
    """A measure that needs the population risk."""

    def _test_rows(self, experiment: Experiment) -> int:
        """How many rows the risk is scored on: 0 if it is exact."""
        experiment.require_loss(f"{type(self).__name__}()")
        return 0 if self._formula(experiment) else self._spare_test_rows(experiment)

    def _formula(self, experiment: Experiment) -> RiskFormula | None:
        return experiment.risk_formula

    def notes(self, experiment: Experiment) -> list[Note]:
        if self.test_size is None or experiment.risk_formula:
            return []
        return uneven_weights(experiment, self.test_size, "test_size")

    def _risk_in(self, trial: Trial) -> Callable[[Fit], Float[Array, ""]]:
        """The risk of any fit of this trial, always on the same rows."""
        if (formula := self._formula(trial.experiment)) is not None:
            return lambda fit: fit.guard(formula(fit))
        rows = self._test_sample(trial)
        return lambda fit: fit.risk(rows)


class Gap(ShiftedMeasure, RiskMeasure):
    """The generalization gap: how much more a model loses on new rows than on its own.

    It yields `train_risk` = Lₙ(A(S)), `risk` = L(A(S)), `gap` = L − Lₙ, and `abs_gap` = |L − Lₙ|.

    A positive gap is overfitting. Test rows leave `risk` and `gap` unbiased, but their noise raises
    `abs_gap`, which is then labelled an upper bound.

    Args:
        test_size: The number of test rows where risk is not exact. By default max(1024, 4n), and
            more if weights are uneven. A table drawn without replacement gives the rows left, if
            fewer. An ordered one gives the next n, up to a quarter of its rows.
        prefix: Put before each quantity's name, so that one run can hold two such measures.
        on: Another distribution, or a table in any form, to take the risk on. Its columns and
            labels are matched by name, and coded as the training table's are. A table is scored
            whole, unless `test_size` is given. No theorem on the gap applies.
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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.every is not None:
            self.every = checks.whole_number("every", self.every)

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        test_rows, losses = self._test_rows(experiment), experiment.loss_range
        risks, unit = self._as_tested(experiment).loss_range, f"{experiment.domain.unit}s"
        where, noisy = "the population, exact", False
        cause = _cause(experiment.domain, experiment.n)
        if test_rows:
            where, cause, noisy = self._in_words(experiment)
        elif self.on is not None:
            where, cause = "the other distribution, exact", _SHIFT
        gaps = Range(risks.low - losses.high, risks.high - losses.low)
        bias = (
            f"Risk is scored on {test_rows:,} {unit}, whose noise raises {self.prefix}abs_gap by "
            f"up to the loss's standard deviation over √{test_rows}."
        )
        described = {
            "train_risk": Quantity("mean loss on the training rows", range=losses),
            "risk": Quantity(f"mean loss on {where}", range=risks),
            "gap": Quantity(
                f"risk − train_risk; positive means {cause}",
                range=gaps,
                worst="size",
            ),
            "abs_gap": Quantity(
                "mean size of one trial's gap",
                range=Range(0.0, max(map(abs, gaps))),
                kind="upper bound" if noisy else "estimate",
                caveat=background(bias) if noisy else None,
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

    def _formula(self, experiment: Experiment) -> RiskFormula | None:
        other = self._other(experiment)
        return experiment.risk_formula if other is None else other.exact_risk(experiment)

    @property
    def _takes_padding(self) -> bool:
        return self.on is None or sizes.takes_padding(self.on)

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
            fit, sample = self._fitted(trial)
            return _with_gap(fit.risk(sample), self._risk_in(trial)(fit))
        train_risks, risks = trial.readings(self)
        along = {
            "step_train_risk": train_risks,
            "step_risk": risks,
            "step_gap": risks - train_risks,
        }
        return _with_gap(train_risks[-1], risks[-1]) | along


def _cause(domain: Domain, size: int) -> str:
    """Of a positive gap. In a mean over few groups, the large ones count for less."""
    if domain.weight_spread - 1 <= _UNEVEN * size:
        return "overfitting"
    return f"overfitting or uneven {'groups' if domain.grouped else 'weights'}"


def _usual_size(tested: Domain, n: int) -> int:
    each = 100 if tested.grouped else 1024  # a group has many rows
    return sizes.larger(max(1024, math.ceil(each * tested.weight_spread)), 4 * n)  # type: ignore[return-value]


def _with_gap(train_risk: Float[Array, ""], risk: Float[Array, ""]) -> dict[str, Array]:
    gap = risk - train_risk
    return {"train_risk": train_risk, "risk": risk, "gap": gap, "abs_gap": jnp.abs(gap)}
