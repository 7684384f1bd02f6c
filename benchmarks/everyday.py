"""Ordinary calls, each with the NumPy that a careful user would write for the same numbers.

`CASES` maps a name to a function whose arguments are the sizes. Some need scikit-learn's tables.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import jaxstab as js

Peer = Callable[[int], np.ndarray]
Table = Callable[[], tuple[np.ndarray, np.ndarray]]
f32 = np.float32


class Everyday(NamedTuple):
    """A call, and a peer that returns `quantity` for each of a given number of trials."""

    experiment: Any
    measure: Any
    quantity: str
    peer: Peer


def cancer():
    """569 rows of 30 standardised features."""
    from sklearn.datasets import load_breast_cancer

    x, y = load_breast_cancer(return_X_y=True)
    return f32((x - x.mean(axis=0)) / x.std(axis=0)), y


def digits():
    """1,797 images of 64 pixels, labelled by whether the digit is 5 or more."""
    from sklearn.datasets import load_digits

    x, digit = load_digits(return_X_y=True)
    return f32(x / 16), (digit >= 5).astype(int)


def embeddings(rows: int = 2000, d: int = 384, classes: int = 2):
    """A table like a sentence encoder's: unit rows, with classes that overlap."""
    rng = np.random.default_rng(1)
    y = rng.integers(classes, size=rows)
    x = rng.normal(size=(rows, d)) + 2 / np.sqrt(d) * rng.normal(size=(classes, d))[y]
    return f32(x / np.linalg.norm(x, axis=1, keepdims=True)), y


def ridge(n: int = 100, d: int = 20, l2: float = 0.1) -> Everyday:
    """How far ridge regression's weights move when one row is replaced."""
    penalty = f32(n * l2 / 2) * np.eye(d, dtype=f32)

    def changes(rng, trials):
        rows = rng.standard_normal((trials, n + 1, d + 1), dtype=f32)
        rows[..., d] += rows[..., 0]  # the label is the last column
        common, differing = rows[:, 2:], rows[:, :2]
        moments = common[..., :d].swapaxes(1, 2) @ common
        moments = moments[:, None] + differing[..., :d, None] * differing[..., None, :]
        weights = np.linalg.solve(moments[..., :d] + penalty, moments[..., d:])[..., 0]
        return np.linalg.norm(weights[:, 0] - weights[:, 1], axis=1)

    experiment = js.Experiment(js.learners.Ridge(l2), js.distributions.LinearGaussian(d), n)
    peer = _peer(changes, at_once=128)
    return Everyday(experiment, js.measures.ParameterChange(), "parameter_change", peer)


def logistic(table: Table = cancer, n: int = 300, l2: float = 0.01) -> Everyday:
    """The generalization gap of logistic regression on n rows of a table."""
    x, y = table()
    penalty = f32(n * l2)
    curvature = penalty * np.eye(x.shape[1], dtype=f32)

    def gaps(rng, trials):
        chosen = _memberships(rng, trials, len(x), n)
        positions = chosen.nonzero()[1].reshape(trials, n)
        rows, labels = x[positions], f32(y[positions])[..., None]
        columns, weights = rows.swapaxes(1, 2), np.zeros((trials, x.shape[1], 1), f32)
        for _ in range(8):  # Newton steps
            chances = _sigmoid(rows @ weights)
            gradient = columns @ (chances - labels) + penalty * weights
            hessian = columns @ (chances * (1 - chances) * rows) + curvature
            weights -= np.linalg.solve(hessian, gradient)
        return _logistic_gaps(weights[..., 0] @ x.T, y, chosen)

    experiment = js.Experiment(
        js.learners.LogisticRegression(l2, intercept=False), js.distributions.Table(x, y), n
    )
    return Everyday(experiment, js.measures.Gap(), "gap", _peer(gaps, at_once=64))


def gd(table: Table = cancer, n: int = 300, steps: int = 200, rate: float = 0.1) -> Everyday:
    """The same gap for gradient descent. The peer's trials are row weights on the one table."""
    x, y = table()
    labels = f32(y)

    def gaps(rng, trials):
        chosen = _memberships(rng, trials, len(x), n)
        row_rates, weights = f32(rate / n) * chosen, np.zeros((trials, x.shape[1]), f32)
        for _ in range(steps):
            slopes = _sigmoid(weights @ x.T)
            slopes -= labels
            slopes *= row_rates
            weights -= slopes @ x
        return _logistic_gaps(weights @ x.T, y, chosen)

    learner = js.learners.GD(js.losses.Logistic(), steps, rate)
    experiment = js.Experiment(learner, js.distributions.Table(x, y), n)
    return Everyday(experiment, js.measures.Gap(), "gap", _peer(gaps, at_once=128))


def knn_table(table: Table = digits, n: int = 1000, k: int = 5) -> Everyday:
    """The gap of k-NN on n rows of a table. The peer sorts each row's neighbours once."""
    x, y = table()
    exact = x.astype(np.float64)
    depth = (k + 20) * len(x) // n  # all but certain to hold k rows of a sample
    neighbours = np.argsort(np.square(exact).sum(axis=1) - 2 * exact @ exact.T)[:, :depth]
    their_labels = y[neighbours].astype(np.int8)

    def gap(rng, _):
        chosen = rng.permutation(len(x)) < n
        voting = chosen[neighbours]
        voting &= voting.cumsum(axis=1, dtype=np.int16) <= k
        losses = np.abs((voting * their_labels).sum(axis=1) / k - y)
        return [losses[~chosen].mean() - losses[chosen].mean()]

    experiment = js.Experiment(js.learners.KNN(k), js.distributions.Table(x, y), n)
    return Everyday(experiment, js.measures.Gap(), "gap", _peer(gap))


def knn_gap(n: int = 256, d: int = 8, k: int = 15) -> Everyday:
    """The gap of k-NN on two Gaussian classes, as in the README."""
    test_rows = max(1024, 4 * n)

    def gap(rng, _):
        y = rng.integers(2, size=n + test_rows)
        x = rng.standard_normal((len(y), d), dtype=f32)
        x[:, 0] += 2 * y - 1
        farness = np.square(x[:n]).sum(axis=1) - (2 * x) @ x[:n].T
        losses = np.abs(y[np.argpartition(farness, k - 1)[:, :k]].mean(axis=1) - y)
        return [losses[n:].mean() - losses[:n].mean()]

    experiment = js.Experiment(js.learners.KNN(k), js.distributions.GaussianClasses(d), n)
    return Everyday(experiment, js.measures.Gap(), "gap", _peer(gap))


def query_stability(n: int = 256, d: int = 16_384, probes: int = 256) -> Everyday:
    """How many of the Query learner's predictions change when one row is replaced."""
    threshold = n / 2 + np.sqrt(n)

    def change(rng, _):
        # How often each feature equals the label: on the common rows, then on each side's own.
        agreements = rng.binomial(n - 1, 0.5, d) + rng.integers(2, size=(2, d))
        selected = agreements >= threshold
        selected = f32(selected[:, selected.any(axis=0)])
        bits = f32(rng.integers(2, size=(selected.shape[1], probes), dtype=np.uint8))
        before, after = selected @ bits >= selected.sum(axis=1, keepdims=True) / 2
        return [np.mean(before != after)]

    experiment = js.Experiment(js.learners.QueryLearner(), js.distributions.RandomBits(d), n)
    return Everyday(experiment, js.measures.Stability(probes), "prediction_change", _peer(change))


def min_norm(n: int = 60, d: int = 200) -> Everyday:
    """The risk of the shortest solution of least squares."""

    def risks(rng, trials):
        x = rng.standard_normal((trials, n, d), dtype=f32)
        y, columns = x[..., :1] + rng.standard_normal((trials, n, 1), dtype=f32), x.swapaxes(1, 2)
        errors = (columns @ np.linalg.solve(x @ columns, y))[..., 0]
        errors[:, 0] -= 1
        return 1 + np.square(errors).sum(axis=1)

    experiment = js.Experiment(js.learners.Ridge(), js.distributions.LinearGaussian(d), n)
    return Everyday(experiment, js.measures.Gap(), "risk", _peer(risks, at_once=64))


def wide_ridge(n: int = 300, d: int = 384, l2: float = 0.1) -> Everyday:
    """`ridge` with more columns than rows. The peer solves for one coefficient a row."""
    penalty = f32(n * l2 / 2) * np.eye(n, dtype=f32)

    def change(rng, _):
        x = rng.standard_normal((n + 1, d), dtype=f32)
        y, products = x[:, 0] + rng.standard_normal(n + 1, dtype=f32), x @ x.T
        apart = np.zeros(n + 1, f32)
        apart[:n] = np.linalg.solve(products[:n, :n] + penalty, y[:n])
        apart[1:] -= np.linalg.solve(products[1:, 1:] + penalty, y[1:])
        return [np.linalg.norm(apart @ x)]

    return ridge(n, d, l2)._replace(peer=_peer(change))


def wide_logistic(table: Table = embeddings, n: int = 200, l2: float = 0.001) -> Everyday:
    """`logistic` on embeddings. The peer takes Newton's steps on one coefficient a row."""
    x, y = table()
    products, penalty = x @ x.T, f32(n * l2)
    curvature = penalty * np.eye(n, dtype=f32)

    def gaps(rng, trials):
        chosen = _memberships(rng, trials, len(x), n)
        rows = chosen.nonzero()[1].reshape(trials, n)
        gram, labels = products[rows[:, :, None], rows[:, None]], f32(y[rows, None])
        coefficients = np.zeros((trials, n, 1), f32)
        for _ in range(6):
            chances = _sigmoid(gram @ coefficients)
            gradient = chances - labels + penalty * coefficients
            coefficients -= np.linalg.solve(chances * (1 - chances) * gram + curvature, gradient)
        spread = np.zeros((trials, len(x)), f32)
        spread[chosen] = coefficients.ravel()
        return _logistic_gaps(spread @ products, y, chosen)

    return logistic(lambda: (x, y), n, l2)._replace(peer=_peer(gaps, at_once=32))


def wide_softmax(classes: int = 5, n: int = 500, steps: int = 100, rate: float = 5.0) -> Everyday:
    """The gap of gradient descent on the cross-entropy of embeddings."""
    x, y = embeddings(classes=classes)
    one_hot = np.eye(classes, dtype=f32)[:, y]

    def gap(rng, _):
        order = rng.permutation(len(x))
        rows, labels = x[order[:n]], one_hot[:, order[:n]]
        columns, weights = rows.T.copy(), np.zeros((classes, x.shape[1]), f32)
        for _ in range(steps):
            odds = np.exp(weights @ columns)
            weights -= f32(rate / n) * ((odds / odds.sum(axis=0) - labels) @ rows)
        scores = weights @ x.T
        losses = (np.log(np.exp(scores).sum(axis=0)) - (scores * one_hot).sum(axis=0))[order]
        return [losses[n:].mean() - losses[:n].mean()]

    learner = js.learners.GD(js.losses.CrossEntropy(), steps, rate)
    experiment = js.Experiment(learner, js.distributions.Table(x, y, classes=classes), n)
    return Everyday(experiment, js.measures.Gap(), "gap", _peer(gap))


def wide_knn(rows: int = 5000, n: int = 1000, k: int = 9) -> Everyday:
    return knn_table(lambda: embeddings(rows), n, k)


_NARROW = ridge, logistic, gd, knn_table, knn_gap, query_stability
_WIDE = min_norm, wide_ridge, wide_logistic, wide_softmax, wide_knn
CASES = {case.__name__: case for case in (*_NARROW, *_WIDE)}


def _peer(values: Callable[[np.random.Generator, int], Any], at_once: int = 1) -> Peer:
    rng = np.random.default_rng(0)

    def peer(trials):
        counts = (min(at_once, trials - done) for done in range(0, trials, at_once))
        return np.concatenate([values(rng, count) for count in counts])

    return peer


def _memberships(rng, trials, rows, n):
    """For each trial, which n of the table's rows it trains on."""
    return rng.permuted(np.tile(np.arange(rows) < n, (trials, 1)), axis=1)


def _sigmoid(scores):
    """In place, as (tanh(s/2) + 1)/2, which NumPy computes faster than by exp."""
    scores *= 0.5
    np.tanh(scores, out=scores)
    scores += 1
    scores *= 0.5
    return scores


def _logistic_gaps(scores, y, chosen):
    losses = np.logaddexp(0, f32(1 - 2 * y) * scores)
    return losses.mean(axis=1, where=~chosen) - losses.mean(axis=1, where=chosen)
