"""Plain NumPy versions of the learners and of theory's exact values. No code is the product's."""

import decimal

import numpy as np
from scipy import optimize, special, stats


def knn(x, y, probes, k):
    distances = ((np.float64(probes)[:, None] - np.float64(x)) ** 2).sum(-1)
    return np.float64(y)[np.argsort(distances, axis=1, kind="stable")[:, :k]].mean(1)


def ridge(x, y, l2, intercept):
    """(w, b) from the normal equations in 200 digits. A vanishing penalty picks the shortest."""
    with decimal.localcontext(prec=200):
        exact = np.vectorize(lambda value: decimal.Decimal(float(value)), [object])
        x, labels, d = exact(x), exact(y).reshape(len(y), -1), x.shape[1]
        centres = [part.sum(0) / len(part) * int(intercept) for part in (x, labels)]
        x, labels = x - centres[0], labels - centres[1]
        penalty = decimal.Decimal(l2 * len(x) / 2) + decimal.Decimal("1e-70")
        system = np.hstack([x.T @ x + penalty * np.eye(d, dtype=object), x.T @ labels])
        for row in range(d):
            pivot = system[row] / system[row, row]
            system = system - np.outer(system[:, row], pivot)
            system[row] = pivot
        w, b = system[:, d:], centres[1] - centres[0] @ system[:, d:]
    return w.astype(float).reshape(d, *y.shape[1:]), b.astype(float).reshape(y.shape[1:])


def logistic_regression(x, y, l2):
    """By Newton's method, on columns of one scale."""
    scales = np.sqrt(np.square(x).mean(0) + l2)
    x, penalty, w = x / scales, l2 / scales**2, np.zeros(x.shape[1])

    def objective(w):
        return np.logaddexp(0, (1 - 2 * y) * (x @ w)).mean() + penalty @ w**2 / 2

    for _ in range(200):
        p = special.expit(x @ w)
        hessian = (x.T * p * (1 - p)) @ x / len(x) + np.diag(penalty)
        step = np.linalg.lstsq(hessian, (p - y) @ x / len(x) + penalty * w, rcond=None)[0]
        w = min((w - step / 2**halvings for halvings in range(12)), key=objective)
    return w / scales


def query_kept(x, y):
    excess = 2 * (x == y[:, None]).sum(0) - len(y)
    return (excess >= 0) & (excess**2 >= 4 * len(y))


def query_predict(kept, x, floor=False):
    if not kept.any():
        return np.ones(len(x))
    share = np.float64(x[:, kept]).mean(1)
    return np.floor(share) if floor else np.float64(share >= 0.5)


def rstat(means, offsets, width):
    answers = []
    for mean, offset in zip(means, offsets, strict=True):
        cuts = np.concatenate([[0], np.arange(offset, 1, width), [1]])
        cell = min(np.searchsorted(cuts, mean, side="right"), len(cuts) - 1)
        answers.append((cuts[cell - 1] + cuts[cell]) / 2)
    return np.array(answers)


SLOPES = {
    "logistic": lambda score, y: special.expit(score) - y,
    "squared": lambda score, y: 2 * (score - y),
    "hinge": lambda score, y: -(2 * y - 1) * ((2 * y - 1) * score < 1),
    "absolute": lambda score, y: np.sign(score - y),
    "huber": lambda score, y: np.clip(score - y, -1, 1),
}


def descend(x, y, loss, batches, rates, project=lambda w: w, l2=0.0, momentum=0.0):
    """Every iterate of projected descent on a linear model."""
    x, y = np.float64(x), np.float64(y)
    w, velocity, path = np.zeros(x.shape[1]), 0, []
    for rows, rate in zip(batches, rates, strict=True):
        gradient = SLOPES[loss](x[rows] @ w, y[rows]) @ x[rows] / len(rows) + l2 * w
        velocity = momentum * velocity + gradient
        w = project(w - rate * velocity)
        path.append(w)
    return np.array(path)


def onto_ball(w, radius):
    return w * radius / max(radius, np.linalg.norm(w))


def onto_simplex(w, total):
    shift = optimize.brentq(lambda t: np.maximum(w - t, 0).sum() - total, w.min() - total, w.max())
    return np.maximum(w - shift, 0)


def onto_l1_ball(w, radius):
    return w if np.abs(w).sum() <= radius else np.sign(w) * onto_simplex(np.abs(w), radius)


def z_score(samples, truth):
    return abs(np.mean(samples) - truth) / stats.sem(samples)
