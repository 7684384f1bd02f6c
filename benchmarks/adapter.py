"""The scikit-learn adapter against a plain joblib loop.

Both sides draw the same kind of sample, fit the same estimator and compute the same quantity, on
all cores. Each is warmed up, and then the two take turns; the best of the rounds is shown.
"""

import time
from collections.abc import Callable

import joblib
import numpy as np
from joblib.externals.loky import get_reusable_executor

import jaxstab as js

N, D, PROBES, TEST_ROWS = 200, 8, 256, 1024
_ROUNDS = 2


def estimators():
    """Each with the trials that take a second or two."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.tree import DecisionTreeClassifier

    return {
        "tree": (DecisionTreeClassifier(), 512),
        "pipeline": (make_pipeline(StandardScaler(), LogisticRegression()), 512),
        "forest": (RandomForestClassifier(20), 32),
    }


def draw(rng, n):
    x, y = rng.normal(size=(n, D)), rng.integers(2, size=n)
    x[:, 0] += 2 * y - 1
    return x, y


def fitted(estimator, seed, x, y):
    from sklearn.base import clone

    seeds = {name: seed for name in estimator.get_params() if name.endswith("random_state")}
    return clone(estimator).set_params(**seeds).fit(x, y)


def stability(estimator, seed):
    rng = np.random.default_rng(seed)
    (x, y), (probes, _), row = draw(rng, N), draw(rng, PROBES), rng.integers(N)
    before = fitted(estimator, seed, x, y).predict_proba(probes)[:, 1]
    (x[row],), (y[row],) = draw(rng, 1)
    return np.abs(before - fitted(estimator, seed, x, y).predict_proba(probes)[:, 1]).mean()


def gap(estimator, seed):
    rng = np.random.default_rng(seed)
    train, test = draw(rng, N), draw(rng, TEST_ROWS)
    model = fitted(estimator, seed, *train)
    risks = [np.abs(model.predict_proba(x)[:, 1] - y).mean() for x, y in (test, train)]
    return risks[0] - risks[1]


def race(name, estimator, quantity, trials) -> dict:
    trial, measure = {
        "prediction_change": (stability, js.measures.Stability(PROBES)),
        "gap": (gap, js.measures.Gap(TEST_ROWS)),
    }[quantity]
    learner = js.learners.Sklearn(estimator)
    experiment = js.Experiment(learner, js.distributions.GaussianClasses(D), N)

    def adapter(trials):
        return js.run(experiment, measure, trials, progress=False).samples[quantity]

    def loop(trials):
        jobs = (joblib.delayed(trial)(estimator, seed) for seed in range(trials))
        return np.array(joblib.Parallel(n_jobs=-1)(jobs))

    row = {"estimator": name, "quantity": quantity, "trials": trials}
    return row | beside_loop("adapter", adapter, loop, trials)


def beside_loop(name: str, ours: Callable, loop: Callable, trials: int) -> dict:
    """The best speed of each, in turns, and whether their means agree."""
    ours(trials)  # whose batch depends on the trials
    loop(8)
    best, values = dict.fromkeys((ours, loop), 0.0), {}
    for function in [ours, loop] * _ROUNDS:
        began = time.perf_counter()
        values[function] = function(trials)
        best[function] = max(best[function], trials / (time.perf_counter() - began))
    apart = values[ours] - values[loop]
    row = {f"{name}, trials/s": best[ours], "joblib, trials/s": best[loop]}
    right = bool(abs(apart.mean()) <= 5 * apart.std() / np.sqrt(trials))
    return row | {f"{name} ÷ joblib": best[ours] / best[loop], "right": right}


def measured() -> list[dict]:
    try:
        return [
            race(name, estimator, quantity, trials)
            for name, (estimator, trials) in estimators().items()
            for quantity in ("prediction_change", "gap")
        ]
    finally:  # or this process would wait five minutes for joblib's idle workers
        get_reusable_executor(reuse=True).shutdown()
