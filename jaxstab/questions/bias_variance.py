"""The bias–variance decomposition of the squared and the 0-1 loss."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxstab import checks
from jaxstab.core.data import Dataset, Sample, average
from jaxstab.core.domain import Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.loss import counted_tokens, decided, per_row
from jaxstab.core.measure import Measure, Quantity
from jaxstab.core.random import Role
from jaxstab.core.trial import Trial
from jaxstab.core.user_code import call_traced, one_array
from jaxstab.engine.run import run
from jaxstab.losses import Squared, ZeroOne
from jaxstab.measures.probing import check_probes, in_proportion, uneven_weights, with_enough_probes
from jaxstab.notes import Note
from jaxstab.results.result import Result

_Points = Float[Array, "n *output"]


class Decomposition(Measure):
    """Unbiased terms from two fits f and g, on independent samples with independent seeds.

    E(f − g)²/2 is the variance, and E(f − y)(g − y) is (Ef − y)². Squaring the mean of many fits
    would overstate that, and would leave no independent trials to take an interval over.
    """

    probes: int = eqx.field(static=True)
    conditional_mean: Callable[[Array], Array] | None = eqx.field(static=True)

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        if type(experiment.loss) not in (Squared, ZeroOne):
            raise ValueError(
                f"Only the squared and the 0-1 loss split into bias and variance, and this "
                f"experiment scores with {experiment.loss!r}. Give it loss=Squared() or "
                "loss=ZeroOne()."
            )
        few_probes = check_probes(self, experiment, self.probes, 2 * experiment.n)
        most = experiment.loss_range.high
        positive = Range(0.0, most)
        # One trial's product can be negative, though its mean cannot.
        signed = Range(-most, most) if most < math.inf else Range()
        described = {
            "risk": Quantity("variance + bias_and_noise", range=positive, caveat=few_probes),
            "variance": Quantity("what the chance in sample and seed adds", range=positive),
            "bias_and_noise": Quantity("the risk of the average model", range=signed),
        }
        if self.conditional_mean is not None:
            described["bias"] = Quantity("squared distance from the average model to E[y | x]")
            described["noise"] = Quantity("squared distance from E[y | x] to the label")
        return described

    def notes(self, experiment: Experiment) -> list[Note]:
        return uneven_weights(experiment, self.probes, "probes")

    def _sized_for(self, experiment: Experiment) -> Measure:
        return with_enough_probes(self, self.probes, experiment)

    def __call__(self, trial: Trial) -> dict[str, Array]:
        probes = in_proportion(trial, trial.probes(self.probes, samples=2), 2)
        fits = trial.fit, trial.train(trial.replica_sample, trial.key(Role.ANALYSIS))
        scores = [fit.scores(probes) for fit in fits]
        f, g = (each.prediction for each in scores)
        if isinstance(trial.experiment.loss, ZeroOne):
            f, g = (
                Dataset(probes.x, decided(each, probes.y), domain=probes.domain).targets()
                for each in scores
            )
        y = probes.targets()
        two_outputs = probes.domain.binary and f.ndim > y.ndim  # which need not sum to 1

        def per_output(ones: _Points) -> _Points:
            return jnp.stack([1 - ones, ones], -1) if two_outputs else ones

        def product(a: _Points, b: _Points) -> Float[Array, ""]:
            terms = (a * b).sum(-1) / 2 if probes.domain.multiclass or two_outputs else a * b
            return average(per_row(terms, counted_tokens(probes.y, probes.domain)), probes)

        shape, y = y.shape, per_output(y)
        terms = {
            "risk": average(scores[0].loss + scores[1].loss, probes) / 2,
            "variance": product(f - g, f - g) / 2,
            "bias_and_noise": product(f - y, g - y),
        }
        if self.conditional_mean is not None:
            best = per_output(self._best(probes, shape))
            terms |= {"bias": product(f - best, g - best), "noise": product(best - y, best - y)}
        return terms

    def _best(self, probes: Sample, shape: tuple[int, ...]) -> _Points:
        assert self.conditional_mean is not None
        name = "conditional_mean"
        best = one_array(name, call_traced(name, self.conditional_mean, probes.x))
        if best.shape != shape:
            raise ValueError(
                f"Your conditional_mean function returned shape {best.shape} for {len(probes)} "
                f"rows. It must return {shape}: E[y | x], or for many classes their probabilities."
            )
        return best


def bias_variance(
    experiment: Experiment,
    trials: int = 1000,
    seed: int = 0,
    *,
    probes: int = 256,
    conditional_mean: Callable[[Array], Array] | None = None,
    **options: Any,
) -> Result:
    """Split the risk into `variance` and `bias_and_noise`, each unbiased and with an interval.

    For two fits f and g on independent samples, `variance` is E(f − g)²/2, and `bias_and_noise` is
    E(f − y)(g − y) = E(Ef − y)².

    For the 0-1 loss this is the decomposition of Kohavi and Wolpert (1996): `variance` is half the
    chance that two independent fits decide differently.

    Args:
        experiment: Its loss must be `Squared()` or `ZeroOne()`.
        trials: How many trials to run. Each fits twice.
        seed: From 0 to 2⁶⁴ − 1. It fixes every draw.
        probes: The number of fresh rows at which each trial compares its fits.
        conditional_mean: `conditional_mean(x)`, which gives E[y | x] for a batch of rows, or with
            more than two classes their probabilities. With it the result also has `bias` (the
            squared bias) and `noise`. Rows alone cannot tell the two apart.
        **options: Those of `run`, such as `level` and `progress`.

    Returns:
        A `Result` with those quantities.

    Examples:
        The mean of n fair coins has variance 1/4n.

        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> 1 / 32 in js.bias_variance(experiment, trials=200)["variance"]
        True

    References:
        Kohavi and Wolpert, "Bias Plus Variance Decomposition for Zero-One Loss Functions", 1996.
    """
    if conditional_mean is not None:
        checks.function("conditional_mean", conditional_mean, "conditional_mean(x) -> E[y | x]")
    measure = Decomposition(checks.whole_number("probes", probes), conditional_mean)
    return run(experiment, measure, trials, seed, **options)
