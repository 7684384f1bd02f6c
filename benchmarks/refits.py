"""Time `js.refit` beside the loops that it replaces, and check that the answers agree."""

import functools
import time
from statistics import median

import numpy as np

import jaxstab as js
from benchmarks import timing

f32 = np.float32
L2, L1, THRESHOLD = 1 / 800, 0.15, 0.2
HIDDEN, STEPS, BATCH, RATE, SHARE = 32, 300, 32, 0.5, 0.7


@functools.cache
def patients(rows: int = 800, d: int = 10):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, d), dtype=f32)
    return x, (rng.random(rows) < 1 / (1 + np.exp(1 - x[:, 0] - x[:, 1]))).astype(int)


@functools.cache
def genes(rows: int = 200, d: int = 500):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, d))
    return x, 0.5 * x[:, :10].sum(1) + rng.standard_normal(rows)


@functools.cache
def digits():
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    return f32(x / 16), y


def call_for(name: str) -> tuple:
    """The first three arguments of `js.refit`."""
    learners, table = js.learners, js.distributions.Table
    if name == "logistic":
        fitter = learners.LogisticRegression(L2, intercept=True)
        return fitter, table(*patients()), js.designs.Bootstrap()
    if name == "lasso":
        return learners.Lasso(L1, intercept=True), table(*genes()), js.designs.Halves()
    if name == "mean":
        return learners.Mean(), table(*patients()), js.designs.Bootstrap()
    if name == "memory":
        fitter = learners.LogisticRegression(L2, intercept=True)
        return fitter, table(*patients(50_000)), js.designs.Bootstrap()
    network = js.models.MLP(HIDDEN)
    sgd = learners.SGD(js.losses.CrossEntropy(), STEPS, RATE, batch_size=BATCH, model=network)
    return sgd, table(*digits(), classes=10), js.designs.Subsample(SHARE)


def refitted(name: str, trials: int):
    return js.refit(*call_for(name), trials=trials, progress=False)


def instability(whole, refits) -> float:
    """All that `instability` gives is computed. The mean MAPE stands for it."""
    np.quantile(refits, [0.025, 0.975], axis=0)
    ((refits > THRESHOLD) != (whole > THRESHOLD)).mean(0)
    return float(np.abs(refits - whole).mean())


def logistic_sklearn(trials):
    from sklearn.linear_model import LogisticRegression

    (x, y), rng = patients(), np.random.default_rng(0)
    samples = [np.arange(len(y)), *rng.integers(len(y), size=(trials, len(y)))]
    fits = (LogisticRegression(C=1 / (len(y) * L2)).fit(x[rows], y[rows]) for rows in samples)
    whole, *refits = (fit.predict_proba(x)[:, 1] for fit in fits)
    return instability(whole, np.array(refits))


def logistic_numpy(trials, at_once=64):
    """Newton's method on stacks of resampled rows."""
    (x, y), rng = patients(), np.random.default_rng(0)
    x, y = np.pad(x, ((0, 0), (0, 1)), constant_values=1), f32(y)
    penalty = f32(len(y) * L2) * np.diag(f32([1] * (x.shape[1] - 1) + [0]))
    samples, said = np.vstack([np.arange(len(y)), rng.integers(len(y), size=(trials, len(y)))]), []
    for some in np.split(samples, range(at_once, len(samples), at_once)):
        rows, labels = x[some], y[some][..., None]
        columns, weights = rows.swapaxes(1, 2), np.zeros((len(some), x.shape[1], 1), f32)
        for _ in range(6):
            chances = 1 / (1 + np.exp(-rows @ weights))
            gradient = columns @ (chances - labels) + penalty @ weights
            weights -= np.linalg.solve(
                columns @ (chances * (1 - chances) * rows) + penalty, gradient
            )
        said.append(1 / (1 + np.exp(-weights[..., 0] @ x.T)))
    said = np.concatenate(said)
    return instability(said[0], said[1:])


def lasso_sklearn(trials):
    from sklearn.linear_model import Lasso

    (x, y), rng = genes(), np.random.default_rng(0)
    halves = [half for _ in range(trials // 2) for half in np.split(rng.permutation(len(y)), 2)]
    return float(np.mean([np.count_nonzero(Lasso(L1).fit(x[h], y[h]).coef_) for h in halves]))


@functools.cache
def _jitted_networks():
    import jax
    import jax.numpy as jnp
    import optax

    x, y = map(jnp.asarray, digits())

    def scores(params, x):
        return jax.nn.relu(x @ params[0] + params[1]) @ params[2] + params[3]

    def loss(params, rows):
        losses = optax.softmax_cross_entropy_with_integer_labels(scores(params, x[rows]), y[rows])
        return losses.mean()

    def step(params, rows):
        return jax.tree.map(lambda w, g: w - RATE * g, params, jax.grad(loss)(params, rows)), None

    def trial(key):
        for_rows, for_order, first, second = jax.random.split(key, 4)
        rows = jax.random.permutation(for_rows, len(y))[: round(SHARE * len(y))]
        start = (
            jax.random.normal(first, (x.shape[1], HIDDEN)) / x.shape[1] ** 0.5,
            jnp.zeros(HIDDEN),
            jax.random.normal(second, (HIDDEN, 10)) / HIDDEN**0.5,
            jnp.zeros(10),
        )
        params = jax.lax.scan(step, start, jax.random.choice(for_order, rows, (STEPS, BATCH)))[0]
        return jnp.zeros(len(y), bool).at[rows].set(True), scores(params, x).argmax(1) == y

    return jax.jit(jax.vmap(trial))


def memorization_jit_vmap(trials, at_once=250):
    import jax

    keys = jax.random.split(jax.random.key(0), (trials // at_once, at_once))
    held, right = map(np.concatenate, zip(*map(_jitted_networks(), keys), strict=True))
    return float(np.mean(right.mean(0, where=held) - right.mean(0, where=~held)))


# For each workload its refits, how far answers may differ as a share, and its contenders.
RACES = {
    "logistic": (
        1000,
        0.02,
        {
            "jaxstab": lambda t: refitted("logistic", t).instability(THRESHOLD).mape.mean(),
            "scikit-learn": logistic_sklearn,
            "numpy": logistic_numpy,
        },
    ),
    "lasso": (
        1000,
        0.02,
        {"jaxstab": lambda t: refitted("lasso", t).selection().size, "scikit-learn": lasso_sklearn},
    ),
    "memorization": (
        1000,
        0.1,
        {
            "jaxstab": lambda t: refitted("memorization", t).memorization().value.mean(),
            "jit(vmap)": memorization_jit_vmap,
        },
    ),
}
LONG_RUNS = {"memory": 2000, "mean": 1_000_000}  # refits, of which most are not kept


def timed(name: str, contender: str) -> tuple[float, float]:
    """The median of warm runs, in seconds, and the answer."""
    trials, _, contenders = RACES[name]
    contenders[contender](250)
    times = []
    while len(times) < 7 and sum(times) < 1:
        start = time.perf_counter()
        answer = float(contenders[contender](trials))
        times.append(time.perf_counter() - start)
    return median(times), answer


def raced(name: str) -> list[dict]:
    trials, slack, contenders = RACES[name]
    found = {each: timing.alone(timed, name, each) for each in contenders}
    ours, answer = found["jaxstab"]
    return [
        {"workload": f"refit_{name}", "contender": each, "refits": trials, "seconds": seconds}
        | {"it ÷ jaxstab": seconds / ours, "answer": own, "right": abs(own / answer - 1) <= slack}
        for each, (seconds, own) in found.items()
    ]


def long_run(name: str) -> list[dict]:
    """From a first call, compiling included."""
    start = time.perf_counter()
    fits = refitted(name, LONG_RUNS[name])
    mape, values = fits.instability().mape.mean(), fits.memorization().value
    seconds, peak = time.perf_counter() - start, timing.peak_megabytes()
    row = {"workload": f"refit_{name}", "refits": fits.trials, "rows": len(values)}
    row |= {"seconds": seconds, "peak MB": peak, "answer": mape}
    return [row | {"right": bool(values.notna().all())}]
