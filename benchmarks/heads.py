"""Three heads on a table of embeddings, each beside the NumPy that a careful user would write.

Every peer works in float32, and does once for all trials whatever depends on the table alone.
"""

import math
import time
from statistics import median

import numpy as np
import scipy

import jaxstab as js
from benchmarks import everyday, timing
from benchmarks.everyday import Everyday, embeddings, f32

_ROUNDS = 3


def multinomial(classes: int = 5, n: int = 500, l2: float = 0.001) -> Everyday:
    """The gap of logistic regression. The peer takes Newton's steps by conjugate gradients."""
    x, y = embeddings(classes=classes)
    x1, one_hot = np.pad(x, ((0, 0), (0, 1)), constant_values=1), np.eye(classes, dtype=f32)[:, y]
    penalty = f32(np.append(np.full(x.shape[1], n * l2), 0))

    def fit(rows, labels):
        columns, weights = rows.T.copy(), np.zeros((classes, rows.shape[1]), f32)
        scales = 1 / (np.square(columns).sum(axis=1) / classes + penalty)
        for _ in range(20):
            chances = np.exp(weights @ columns)
            chances /= chances.sum(axis=0)
            residual = (chances - labels) @ rows + penalty * weights
            direction = scales * residual
            first = steepness = np.vdot(residual, direction)
            if first < 1e-10 * n:
                break
            while steepness > min(0.02, first / n) * first and steepness > 1e-11 * n:
                pulls = chances * (direction @ columns)
                image = (pulls - chances * pulls.sum(axis=0)) @ rows + penalty * direction
                length = steepness / np.vdot(direction, image)
                weights -= length * direction
                residual -= length * image
                scaled, last = scales * residual, steepness
                steepness = np.vdot(residual, scaled)
                direction = scaled + steepness / last * direction
        return weights

    def gap(order):
        scores = fit(x1[order[:n]], one_hot[:, order[:n]]) @ x1.T
        return _gap(np.log(np.exp(scores).sum(axis=0)) - (scores * one_hot).sum(axis=0), order, n)

    table = js.distributions.Table(x, y, classes=classes)
    return _case(js.Experiment(js.learners.LogisticRegression(l2), table, n), gap, len(x))


def cosine_knn(rows: int = 2000, n: int = 500, k: int = 9) -> Everyday:
    """The gap of k-NN on rows of unlike lengths. The peer sorts the unit rows' neighbours once."""
    unit, y = embeddings(rows)
    x = unit * f32(np.random.default_rng(2).lognormal(size=(rows, 1)))
    experiment = js.Experiment(js.learners.KNN(k, "cosine"), js.distributions.Table(x, y), n)
    return everyday.knn_table(lambda: (unit, y), n, k)._replace(experiment=experiment)


def kernel_ridge(n: int = 500, l2: float = 0.001, bandwidth: float = 1.0) -> Everyday:
    """The gap of kernel ridge. The peer has the table's kernel matrix, and solves by Cholesky."""
    x, y = embeddings()
    kernel, labels = np.exp((x @ x.T - 1) / f32(bandwidth**2)), f32(y)  # the rows have norm 1

    def gap(order):
        rows = kernel[order[:n]]
        gram = rows.take(order[:n], axis=1)
        gram.flat[:: n + 1] += n * l2 / 2
        factor = scipy.linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
        coefficients = scipy.linalg.cho_solve(factor, labels[order[:n]], check_finite=False)
        # By SciPy's BLAS too: NumPy has its own, and the threads of the two would compete.
        said = scipy.linalg.blas.sgemv(1, rows.T, coefficients)
        return _gap(np.square(said - labels), order, n)

    learner = js.learners.KernelRidge(l2, bandwidth=bandwidth)
    return _case(js.Experiment(learner, js.distributions.Table(x, y), n), gap, len(x))


CASES = {case.__name__: case for case in (multinomial, cosine_knn, kernel_ridge)}


def measured(name: str, seconds: float) -> list[dict]:
    """The median of warm runs of about `seconds`, taken in turns."""
    experiment, measure, quantity, peer = CASES[name]()

    def ours(trials):
        return js.run(experiment, measure, trials, progress=False).samples[quantity]

    first_call, _ = _timed(ours, 64)
    trials = {each: timing.trials_in(each, seconds, 64) for each in (ours, peer)}
    rounds = [[_timed(*each) for each in trials.items()] for _ in range(_ROUNDS)]
    rate, peer_rate = (
        median(len(values) / elapsed for elapsed, values in runs)
        for runs in zip(*rounds, strict=True)
    )
    (_, found), (_, expected) = rounds[-1]
    stderr = math.hypot(scipy.stats.sem(found), scipy.stats.sem(expected))
    row = {"head": name, "trials/s": rate, "NumPy, trials/s": peer_rate, "ratio": rate / peer_rate}
    right = bool(abs(found.mean() - expected.mean()) <= 5 * stderr)
    return [row | {"first call, s": first_call, "answer": float(found.mean()), "right": right}]


def _timed(contender, trials):
    start = time.perf_counter()
    values = contender(trials)
    return time.perf_counter() - start, values


def _gap(losses, order, n):
    return losses[order[n:]].mean() - losses[order[:n]].mean()


def _case(experiment, gap, rows: int) -> Everyday:
    rng = np.random.default_rng(0)

    def peer(trials):
        return np.array([gap(rng.permutation(rows)) for _ in range(trials)])

    return Everyday(experiment, js.measures.Gap(), "gap", peer)
