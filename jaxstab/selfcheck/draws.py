"""Random words against the cipher in NumPy, and what is made of them against its law."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import stats

import jaxstab as js
from jaxstab.core import random
from jaxstab.selfcheck import references
from jaxstab.selfcheck.readings import read
from jaxstab.selfcheck.verdicts import close, equal, has_law, require

_PAIRS, _SPAN, _SHUFFLED = 2001, 1_000_003, 101
_ROWS, _CHANCE = 10**8, 0.3


def random_draws() -> str:
    experiment = js.Experiment(js.learners.Mean(), js.distributions.LinearGaussian(1), 1)
    trials = read(experiment, _draws)
    for key, words, integers, normals, shuffled in trials:
        counters = np.arange(_PAIRS, dtype=np.uint32)
        high, low = references.threefry(key, np.ones_like(counters), counters)
        equal("random words", words, np.column_stack([high, low]))
        fractions = high.astype(object) * 2**32 + low.astype(object)
        equal("random integers", integers, fractions * _SPAN // 2**64)
        squares = -2 * np.log((high + 0.5) / 2**32)  # of Box and Muller's radius
        close("normal draws", np.square(normals).sum(1), squares, 1e-4)
        require(np.sort(shuffled) == np.arange(_SHUFFLED), "a shuffle is no permutation")
    *_, normals, shuffles = map(np.array, zip(*trials, strict=True))
    has_law("normal draws", np.floor(1000 * stats.norm.cdf(normals)), stats.randint(0, 1000))
    require((shuffles == np.arange(_SHUFFLED)).mean() < 0.05, "a shuffle leaves entries in place")
    return "words and integers are equal, and normal draws follow their law"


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
