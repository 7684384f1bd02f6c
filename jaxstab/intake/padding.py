"""Whether a user's own learner trains as if a sample's padding were not there."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxstab.core import random, trees
from jaxstab.core.data import Dataset, only
from jaxstab.core.experiment import Experiment
from jaxstab.core.learner import Learner
from jaxstab.core.model import parameters
from jaxstab.identity.computation import cache_key, split
from jaxstab.tracing import Scope

_ROUNDING = 2e-3  # of the spread of the predictions


def require_padding_skipped(experiment: Experiment) -> None:
    """A learner that takes weights may still scale its columns, or count its rows, without them."""
    learner = experiment.learner
    if not experiment.domain.padded or learner.declaration.skips_padding:
        return
    if not any(map(is_users, learners_in(learner))):
        return
    known_as = cache_key(experiment)
    numbers, rebuilt = split(experiment)
    with Scope(experiment.dtype, known_as.code).entered():
        key = random.trial_key(jnp.asarray(random.seed_words(0)), jnp.uint32(0))
        fits = _four_fits(_Structure(known_as.digest, rebuilt), numbers, key)
    padded, otherwise_padded, bare, reseeded = np.asarray(fits)
    room = _ROUNDING * np.nan_to_num(bare.std()) + 1e-5 * np.nan_to_num(np.abs(bare)).max()

    def alike(one: np.ndarray, other: np.ndarray) -> bool:
        return np.allclose(one, other, rtol=0, atol=room, equal_nan=True)

    # A random learner may rightly draw otherwise for a longer array.
    if not alike(padded, otherwise_padded) or (alike(bare, reseeded) and not alike(padded, bare)):
        raise ValueError(
            "Samples vary in size here, so they are padded with rows of weight 0, and those change "
            f"what {type(learner).__name__} learns. Use the weights in all that fit computes from "
            "the rows, means and counts too, or fit on the host: "
            "from_functions(fit, predict, host=True)."
        )


@dataclasses.dataclass(frozen=True)
class _Structure:
    """An experiment without its numbers, so that the cells of a sweep share a compilation."""

    digest: str
    rebuilt: Callable[[list[Any]], Experiment] = dataclasses.field(compare=False)


@functools.partial(jax.jit, static_argnums=0)
def _four_fits(structure: _Structure, numbers: list[Any], key: PRNGKeyArray) -> Array:
    experiment = structure.rebuilt(numbers)
    drawn = trees.widened(experiment.distribution.sample(key, experiment.n)).within(
        experiment.domain
    )
    size, _ = experiment.distribution.lengths(experiment.n)
    first = jnp.argsort(~drawn.present, stable=True)[:size]  # type: ignore[operator]
    weights = jnp.ones(size) if experiment.domain.weights is None else drawn.take(first).weights
    real = dataclasses.replace(drawn.take(first), weights=trees.as_float(weights), present=None)

    def padded_with(row: int) -> Dataset:
        places = jnp.append(jnp.arange(size), jnp.full(size, row))
        return only(real.take(places), jnp.arange(2 * size) < size)

    def learnt(sample: Dataset, key: PRNGKeyArray) -> PyTree:
        learner = experiment.learner
        model = learner.fit(key, sample)
        said = learner.predict(model, real.x) if learner.declaration.predicts else parameters(model)
        return jnp.concatenate([trees.as_float(each).ravel() for each in trees.numbers(said)])

    fits = [learnt(each, key) for each in (padded_with(0), padded_with(size - 1), real)]
    return jnp.stack([*fits, learnt(real, random.fold(key, 1))])


def learners_in(learner: Learner, *, within_users: bool = True) -> Iterator[Learner]:
    """It, and all those that it wraps. What a user's wrapper makes of those cannot be seen."""
    yield learner
    if not within_users and is_users(learner):
        return
    parts, _ = eqx.tree_flatten_one_level(learner)
    for part in jax.tree.leaves(parts, is_leaf=lambda each: isinstance(each, Learner)):
        if isinstance(part, Learner):
            yield from learners_in(part, within_users=within_users)


def is_users(learner: Learner) -> bool:
    module = type(learner).fit.__module__
    return not module.startswith("jaxstab.") or module.endswith(".functions")
