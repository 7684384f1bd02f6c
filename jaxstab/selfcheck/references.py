"""The kernels in plain NumPy and float64. They share no code with what they check."""

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32
from scipy import special

Matrix = Float[np.ndarray, "n d"]
Labels = Float[np.ndarray, " n"]
Weights = Float[np.ndarray, " d"]
Bits = UInt32[np.ndarray, " m"]
Batches = Int[np.ndarray, "steps batch_size"]


def threefry(key: UInt32[np.ndarray, "2"], a: Bits, b: Bits) -> tuple[Bits, Bits]:
    """Threefry-2x32-20 (Salmon et al. 2011)."""
    schedule = key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA)
    a, b = a + schedule[0], b + schedule[1]
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            a = a + b
            b = a ^ (b << turn | b >> 32 - turn)
        a, b = a + schedule[group % 3], b + schedule[(group + 1) % 3] + np.uint32(group)
    return a, b


def kept_features(x: Matrix, y: Labels) -> Bool[np.ndarray, " d"]:
    excess = 2 * (x == y[:, None]).sum(0) - len(y)
    return (excess >= 0) & (excess**2 >= 4 * len(y))


def majority(kept: Bool[np.ndarray, " d"], x: Matrix) -> Labels:
    return (2 * x[:, kept].sum(1) >= kept.sum()).astype(float)


def neighbours_vote(
    x: Matrix, y: Labels, probes: Float[np.ndarray, "m d"], k: int
) -> tuple[Float[np.ndarray, " m"], Bool[np.ndarray, " m"]]:
    """The votes, and which are clear: not decided by distances that float32 may swap."""
    distances = np.square(probes.astype(float)[:, None] - x).sum(-1)
    order = np.argsort(distances, axis=1, kind="stable")
    last, following = np.take_along_axis(distances, order[:, k - 1 : k + 1], 1).T
    return y[order[:, :k]].mean(1, dtype=float), (following == last) | (following > 1.00001 * last)


def ridge(x: Matrix, y: Labels, l2: float) -> Weights:
    """Of several solutions, the shortest."""
    d = x.shape[1]
    stacked = np.vstack([x, np.sqrt(len(x) * l2 / 2) * np.eye(d)])
    return np.linalg.lstsq(stacked, np.append(y, np.zeros(d)), rcond=1e-9)[0]


def logistic_regression(x: Matrix, y: Labels, l2: float) -> Weights:
    w = np.zeros(x.shape[1])
    for _ in range(30):
        p = special.expit(x @ w)
        hessian = (x.T * p * (1 - p)) @ x / len(x) + l2 * np.eye(len(w))
        w -= np.linalg.solve(hessian, (p - y) @ x / len(x) + l2 * w)
    return w


def linear_descent(
    x: Matrix, y: Labels, batches: Batches, rate: float, l2: float, radius: float
) -> Float[np.ndarray, "steps d"]:
    """Every iterate of projected descent on the logistic loss."""
    w, path = np.zeros(x.shape[1]), []
    for rows in batches:
        w = w - rate * ((special.expit(x[rows] @ w) - y[rows]) @ x[rows] / len(rows) + l2 * w)
        w = w * radius / max(radius, float(np.linalg.norm(w)))
        path.append(w)
    return np.array(path)


def network_descent(
    x: Matrix, y: Labels, batches: Batches, rate: float, start: list[np.ndarray]
) -> list[np.ndarray]:
    """The weights and biases of one tanh layer and a score, after descent on the logistic loss."""
    params = [np.asarray(each, float) for each in start]
    for rows in batches:
        inner, inner_bias, outer, outer_bias = params
        units = np.tanh(x[rows] @ inner + inner_bias)
        slopes = (special.expit(units @ outer + outer_bias) - y[rows]) / len(rows)
        back = np.outer(slopes, outer) * (1 - units**2)
        gradients = x[rows].T @ back, back.sum(0), slopes @ units, slopes.sum()
        params = [each - rate * slope for each, slope in zip(params, gradients, strict=True)]
    return params
