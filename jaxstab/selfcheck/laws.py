"""Random draws against their laws, and runs against the means that theory gives exactly."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import stats

import jaxstab as js
from jaxstab.core import random
from jaxstab.core.measure import Measure
from jaxstab.selfcheck import references
from jaxstab.selfcheck.readings import read
from jaxstab.selfcheck.verdicts import close, equal, has_law, has_mean, require

_PAIRS, _SPAN, _SHUFFLED = 2001, 1_000_003, 101
_ROWS, _CHANCE = 10**8, 0.3


def random_draws() -> str:
    experiment = js.Experiment(js.learners.Mean(), js.distributions.LinearGaussian(1), 1)
    trials = read(experiment, _draws)
    for key, bits, integers, normals, shuffled in trials:
        counters = np.arange(_PAIRS, dtype=np.uint32)
        high, low = references.threefry(key, np.ones_like(counters), counters)
        equal("random bits", bits, np.column_stack([high, low]))
        fractions = high.astype(object) * 2**32 + low.astype(object)
        equal("random integers", integers, fractions * _SPAN // 2**64)
        squares = -2 * np.log((high + 0.5) / 2**32)  # of Box and Muller's radius
        close("normal draws", np.square(normals).sum(1), squares, 1e-4)
        require(np.sort(shuffled) == np.arange(_SHUFFLED), "a shuffle is no permutation")
    *_, normals, shuffles = map(np.array, zip(*trials, strict=True))
    has_law("normal draws", np.floor(1000 * stats.norm.cdf(normals)), stats.randint(0, 1000))
    require((shuffles == np.arange(_SHUFFLED)).mean() < 0.05, "a shuffle leaves entries in place")
    return "bits and integers are equal, and normal draws follow their law"


def binomials() -> str:
    bits = js.distributions.RandomBits(8191, _CHANCE)
    counts = np.array(read(js.Experiment(js.learners.StatisticalQueries(), bits, _ROWS), _counts))
    has_law("binomial counts", counts, stats.binom(_ROWS, _CHANCE))
    return f"{counts.size:,} counts of {_ROWS:,} rows follow their law"


def _draws(trial: js.Trial) -> tuple[Array, ...]:
    key = trial.algorithm_key
    return (
        jax.random.key_data(key),
        random.bits(key, (_PAIRS, 2)),
        random.integers(key, (_PAIRS,), _SPAN),
        random.normal(key, (_PAIRS, 2)),
        random.shuffled(key, _SHUFFLED, jnp.arange(_SHUFFLED)),
    )


def _counts(trial: js.Trial) -> Array:
    return trial.sample.feature_sums()


def query_gap() -> str:
    experiment = js.Experiment(js.learners.QueryLearner(), js.distributions.RandomBits(4000), 400)
    return _has_mean(experiment, js.measures.Gap(), "gap", 10_000, 0.380503)


def replicability() -> str:
    learner, bit = js.learners.ReplicableQueries(width=0.001), js.distributions.RandomBits(1, 0.3)
    experiment = js.Experiment(learner, bit, 10**8)
    return _has_mean(experiment, js.measures.Replicability(), "replicability", 10**6, 0.948291)


def neighbours_gap() -> str:
    """With labels that are coin flips it is 1/(2k)."""
    coins = js.distributions.GaussianClasses(2, separation=0.0)
    experiment = js.Experiment(js.learners.KNN(5), coins, 30)
    return _has_mean(experiment, js.measures.Gap(64), "gap", 20_000, 1 / 10)


def least_squares_risk() -> str:
    """On its own rows it is noise²·(1 − d/n)."""
    experiment = js.Experiment(js.learners.Ridge(), js.distributions.LinearGaussian(5), 40)
    return _has_mean(experiment, js.measures.Gap(), "train_risk", 50_000, 1 - 5 / 40)


def _has_mean(
    experiment: js.Experiment, measure: Measure, quantity: str, trials: int, exact: float
) -> str:
    return has_mean(js.run(experiment, measure, trials, progress=False).samples[quantity], exact)
