"""Fits on S and on S′ against NumPy. Where S′ = S, the two must be equal in every bit."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

import jaxstab as js
from jaxstab.core import trees
from jaxstab.learners.gradient.descent import Keys
from jaxstab.selfcheck import references
from jaxstab.selfcheck.readings import both_samples, read, require_no_change
from jaxstab.selfcheck.verdicts import close

_ROWS, _FEATURES, _STEPS, _RATE, _L2, _RADIUS = 61, 7, 45, 0.5, 0.05, 0.8
_TOLERANCE = 1e-4  # rounding gives a hundredth of it, and products in TF32 several times as much


def synthetic() -> js.distributions.Distribution:
    return js.distributions.GaussianClasses(_FEATURES)


def table() -> js.distributions.Distribution:
    x = np.random.default_rng(0).normal(size=(2 * _ROWS, _FEATURES + 1)).astype(np.float32)
    return js.distributions.Table(x[:, 1:], (x[:, 0] + x[:, 1] > 0).astype(int))


def ridge(rows: Callable[[], js.distributions.Distribution]) -> str:
    return _minimiser(js.learners.Ridge(_L2), rows(), functools.partial(references.ridge, l2=_L2))


def singular_least_squares() -> str:
    """Two equal columns send every trial to the second pass."""
    x = np.random.default_rng(0).normal(size=(2 * _ROWS, 4)).astype(np.float32)
    twins = js.distributions.Table(x[:, [0, 0, 1, 2]], x[:, 0] + x[:, 3])
    return _minimiser(js.learners.Ridge(), twins, functools.partial(references.ridge, l2=0))


def logistic_regression(rows: Callable[[], js.distributions.Distribution]) -> str:
    reference = functools.partial(references.logistic_regression, l2=_L2)
    return _minimiser(js.learners.LogisticRegression(_L2), rows(), reference)


def gradient_descent() -> str:
    learner = js.learners.GD(js.losses.Logistic(), _STEPS, _RATE, _RADIUS, _L2)
    every_row = np.tile(np.arange(_ROWS), (_STEPS, 1))

    def reference(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return references.linear_descent(x, y, every_row, _RATE, _L2, _RADIUS)[-1]

    return _minimiser(learner, table(), reference)


def linear_sgd() -> str:
    learner = js.learners.SGD(js.losses.Logistic(), _STEPS, _RATE, _RADIUS, _L2)
    trials, errors = read(js.Experiment(learner, synthetic(), _ROWS), _read_descent), []
    for samples, models, _, batches, distances in trials:
        settings = batches, _RATE, _L2, _RADIUS
        before, after = (references.linear_descent(x, y, *settings) for x, y in samples)
        errors.append(close("the weights", models, (before[-1], after[-1]), _TOLERANCE))
        expected = np.linalg.norm(before - after, axis=1)
        errors.append(close("the distances after each step", distances, expected, _TOLERANCE))
    return _agreement(trials, errors)


def network_sgd() -> str:
    model = js.models.MLP(9, "tanh")
    learner = js.learners.SGD(js.losses.Logistic(), _STEPS, _RATE, model=model, batch_size=4)
    trials, errors = read(js.Experiment(learner, synthetic(), _ROWS), _read_network), []
    for samples, models, _, batches, _, start in trials:
        for (x, y), found in zip(samples, models, strict=True):
            expected = references.network_descent(x, y, batches, _RATE, jax.tree.leaves(start))
            errors.append(close("the weights", _flat(found), _flat(expected), _TOLERANCE))
    return _agreement(trials, errors)


def _minimiser(learner: Any, rows: js.distributions.Distribution, reference: Callable) -> str:
    trials = read(js.Experiment(learner, rows, _ROWS), _read)
    errors = [
        close("the weights", models, [reference(x.astype(float), y) for x, y in sides], _TOLERANCE)
        for sides, models, _ in trials
    ]
    return _agreement(trials, errors)


def _agreement(trials: list[Any], errors: list[float]) -> str:
    require_no_change([trial[0] for trial in trials], [trial[2] for trial in trials])
    return f"within {max(errors):.0e}, and S′ = S gives 0"


def _flat(params: PyTree) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(params)])


def _read(trial: js.Trial) -> tuple:
    neighbour = trial.neighbour()
    models = neighbour.before.model, neighbour.model
    return both_samples(trial), models, trees.distance(*models)


def _read_descent(trial: js.Trial) -> tuple:
    learner = trial.experiment.learner
    assert isinstance(learner, js.learners.SGD)
    return *_read(trial), learner.batches(trial.algorithm_key, _ROWS), trial.neighbour().distances


def _read_network(trial: js.Trial) -> tuple:
    learner = trial.experiment.learner
    assert isinstance(learner, js.learners.SGD)
    start = learner.model.init(Keys.of(trial.algorithm_key).init, jnp.zeros((1, _FEATURES)), ())
    return *_read_descent(trial), start
