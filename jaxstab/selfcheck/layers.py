"""S′ = S for layers whose gradients an accelerator may add up in any order."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

import jaxstab as js
from jaxstab.core import random, trees
from jaxstab.selfcheck.readings import both_samples, read, require_no_change

_TABLE_ROWS, _TOKENS, _WIDTH = 64, 5, 8


def convolution() -> str:
    images = np.random.default_rng(0).normal(size=(_TABLE_ROWS, 1, 6, 6)).astype(np.float32)
    return _no_change(images, (_start_filters, _convolve))


def embedding() -> str:
    """Few tokens in long rows, so that many gradients meet in each entry."""
    texts = np.random.default_rng(0).integers(0, _TOKENS, (_TABLE_ROWS, 32), np.int32)
    return _no_change(texts, (_start_vectors, _embed))


def _no_change(x: np.ndarray, model: tuple) -> str:
    table = js.distributions.Table(x, np.arange(len(x)) % 2, keep_dtype=True)
    learner = js.learners.SGD(js.losses.Logistic(), 12, 0.5, model=model, batch_size=8)
    samples, changes = zip(*read(js.Experiment(learner, table, 24), _read), strict=True)
    require_no_change([*samples], [*changes])
    return "exactly 0"


def _read(trial: js.Trial) -> PyTree:
    neighbour = trial.neighbour()
    distance = trees.distance(neighbour.before.model, neighbour.model)
    changes = neighbour.changes(trial.probes(8, replacements=1)).prediction
    return both_samples(trial), jnp.append(changes, distance)


def _start_filters(key: PRNGKeyArray, x: Array) -> PyTree:
    return random.normal(key, (_WIDTH, 1, 3, 3)) / 3, random.normal(key, (_WIDTH,), stream=1)


def _convolve(params: PyTree, x: Float[Array, "n 1 height width"]) -> Float[Array, " n"]:
    filters, outer = params
    return jnp.tanh(lax.conv(x.astype(filters.dtype), filters, (1, 1), "SAME")).mean((2, 3)) @ outer


def _start_vectors(key: PRNGKeyArray, x: Array) -> PyTree:
    return random.normal(key, (_TOKENS, _WIDTH)), random.normal(key, (_WIDTH,), stream=1)


def _embed(params: PyTree, x: Int[Array, "n length"]) -> Float[Array, " n"]:
    vectors, outer = params
    return jnp.tanh(vectors[x]).mean(1) @ outer
