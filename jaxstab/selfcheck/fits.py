"""Each learner's fits on S and S′ against NumPy. Where S′ = S, they must be equal in every bit."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree
from scipy import stats

import jaxstab as js
from jaxstab.core import random, trees
from jaxstab.learners.gradient.descent import Keys
from jaxstab.learners.query.votes import votes
from jaxstab.selfcheck import references
from jaxstab.selfcheck.readings import both_samples, read, require_no_change
from jaxstab.selfcheck.verdicts import close, equal, has_law, require

_ROWS, _FEATURES, _STEPS, _RATE, _L2, _RADIUS = 61, 7, 45, 0.5, 0.05, 0.8
_TOLERANCE = 1e-4  # rounding gives a hundredth of it, and products in TF32 several times as much
_BIT_ROWS, _BIT_PROBES, _PLANTED, _SIGNAL = 45, 37, 7, 0.2
_K, _KNN_ROWS, _KNN_PROBES = 5, 201, 99
_TIED = 82
_TABLE_ROWS, _TOKENS, _WIDTH = 64, 5, 8


def synthetic() -> js.distributions.Distribution:
    return js.distributions.GaussianClasses(_FEATURES)


def table() -> js.distributions.Distribution:
    x = np.random.default_rng(0).normal(size=(2 * _ROWS, _FEATURES + 1)).astype(np.float32)
    return js.distributions.Table(x[:, 1:], (x[:, 0] + x[:, 1] > 0).astype(int))


def ridge(rows: Callable[[], js.distributions.Distribution]) -> str:
    return _minimiser(
        js.learners.Ridge(_L2, intercept=False), rows(), functools.partial(references.ridge, l2=_L2)
    )


def singular_least_squares() -> str:
    """Two equal columns send every trial to the second pass."""
    x = np.random.default_rng(0).normal(size=(2 * _ROWS, 4)).astype(np.float32)
    twins = js.distributions.Table(x[:, [0, 0, 1, 2]], x[:, 0] + x[:, 3])
    return _minimiser(
        js.learners.Ridge(intercept=False), twins, functools.partial(references.ridge, l2=0)
    )


def logistic_regression(rows: Callable[[], js.distributions.Distribution]) -> str:
    reference = functools.partial(references.logistic_regression, l2=_L2)
    return _minimiser(js.learners.LogisticRegression(_L2, intercept=False), rows(), reference)


def lasso() -> str:
    """The conditions for the minimum, on samples that lack the table's far-out cell."""
    x = np.random.default_rng(0).normal(size=(2 * _ROWS, _FEATURES + 1)).astype(np.float32)
    labels, x[0, 1] = x[:, 0] + x[:, 1], 999_999
    rows, errors = js.distributions.Table(x[:, 1:], labels), []
    experiment = js.Experiment(js.learners.Lasso(_L2, intercept=True), rows, _ROWS)
    for (x, y), (w, b) in read(experiment, _read_fit):
        if x.max() < 999_999:
            pull = (y - x.astype(float) @ w - b) @ x / len(x)
            right = np.where(w == 0, pull.clip(-_L2, _L2), _L2 * np.sign(w))
            errors.append(close("the slopes", pull, right, _TOLERANCE))
    return f"within {max(errors):.0e}"


def _read_fit(trial: js.Trial) -> PyTree:
    return (trial.sample.x, trial.sample.y), trial.model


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


def fair_bits() -> str:
    """These take the shortcut that builds the voters' columns alone."""
    return _query_learner(1031, 0.5)


def biased_bits() -> str:
    return _query_learner(301, 0.3)


def _query_learner(d: int, p: float) -> str:
    bits = js.distributions.RandomBits(d, p, signal=_SIGNAL, informative=_PLANTED)
    experiment = js.Experiment(js.learners.QueryLearner(), bits, _BIT_ROWS)
    trials, ones = read(experiment, _read_votes, js.perturbations.ReplaceOne()), []
    for samples, probes, models, counts, changes in trials:
        before, after = (references.kept_features(*rows) for rows in samples)
        equal("the kept features", models, (before, after))
        equal("the votes", counts, samples[0][0] @ before)
        flips = references.majority(before, probes) != references.majority(after, probes)
        equal("the changes of prediction", changes, flips)
        ones.append(samples[0][0][:, _PLANTED:].sum(0))
    has_law("the features' bits", np.array(ones), stats.binom(_BIT_ROWS, p))
    return "kept features, votes and changes are equal"


def _read_votes(trial: js.Trial) -> PyTree:
    neighbour, probes = trial.neighbour(), trial.probes(_BIT_PROBES)
    models, changes = (trial.model, neighbour.model), neighbour.changes(probes).prediction
    return both_samples(trial), probes.x, models, votes(trial.sample, trial.model), changes


def knn_on_synthetic_rows() -> str:
    return _knn(js.distributions.GaussianClasses(3))


def knn_on_a_table() -> str:
    """Small whole numbers give many ties, which must go by position in the sample."""
    rng = np.random.default_rng(0)
    return _knn(js.distributions.Table(rng.integers(0, 12, (320, 3)), rng.random(320)))


def _knn(rows: js.distributions.Distribution) -> str:
    trials = read(js.Experiment(js.learners.KNN(_K), rows, _KNN_ROWS), _read_knn)
    for samples, probes, predictions, changes in trials:
        (before, clear), (after, clear_after) = (
            references.neighbours_vote(x, y, probes, _K) for x, y in samples
        )
        clear &= clear_after
        close("the predictions", predictions[clear], before[clear], 1e-5)
        close("the changes of prediction", changes[clear], abs(before - after)[clear], 1e-5)
    require_no_change([trial[0] for trial in trials], [trial[-1] for trial in trials])
    return "the same neighbours, and S′ = S gives 0"


def _read_knn(trial: js.Trial) -> PyTree:
    neighbour, probes = trial.neighbour(), trial.probes(_KNN_PROBES, replacements=1)
    changes = neighbour.changes(probes).prediction
    return both_samples(trial), probes.x, trial.fit.predictions(probes), changes


def tied_votes() -> str:
    """A device may divide by multiplying with a reciprocal, and 41·(1/41) is less than 1."""
    rng, ties = np.random.default_rng(0), 0
    x, y = rng.normal(size=(2 * _TIED, 2)), np.arange(2 * _TIED) % 2
    plain = js.distributions.Table(x, y)
    weighted = js.distributions.Table(x, y, weights=np.append(1, np.full(len(y) - 1, _TIED / 2)))
    for learner, rows in (
        (js.learners.KNN(2), weighted),
        (js.learners.Mean(), plain),
        (js.learners.Bagged(js.learners.KNN(1), _TIED, 0.01), plain),
    ):
        shares = np.array(read(js.Experiment(learner, rows, _TIED), _read_shares, trials=32))
        near = np.abs(2 * shares - np.round(2 * shares)) < 1e-5
        require((shares == 0.5).any(), f"{type(learner).__name__} has no vote of exactly ½")
        equal("tied and unanimous votes", shares[near], np.round(2 * shares[near]) / 2)
        ties += int((shares == 0.5).sum())
    return f"{ties:,} ties are exactly ½"


def _read_shares(trial: js.Trial) -> PyTree:
    return trial.fit.predictions(trial.sample)


def convolution() -> str:
    images = np.random.default_rng(0).normal(size=(_TABLE_ROWS, 1, 6, 6)).astype(np.float32)
    return _no_change(images, (_start_filters, _convolve))


def embedding() -> str:
    """Few tokens in long rows, so that many gradients meet in each entry."""
    texts = np.random.default_rng(0).integers(0, _TOKENS, (_TABLE_ROWS, 32), np.int32)
    return _no_change(texts, (_start_vectors, _embed))


def _no_change(x: np.ndarray, model: tuple) -> str:
    """S′ = S, for layers whose gradients an accelerator may add up in any order."""
    table = js.distributions.Table(x, np.arange(len(x)) % 2, keep_dtype=True)
    learner = js.learners.SGD(js.losses.Logistic(), 12, 0.5, model=model, batch_size=8)
    samples, changes = zip(*read(js.Experiment(learner, table, 24), _read_changes), strict=True)
    require_no_change([*samples], [*changes])
    return "exactly 0"


def _read_changes(trial: js.Trial) -> PyTree:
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
