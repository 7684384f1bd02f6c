"""A loop of small calls of `js.fit` and `predict`, each on other rows and with another seed."""

import time

import numpy as np

_CALLS, _ROWS, _FEATURES = 200, 200, 10


def measured() -> list[dict]:
    import jaxstab as js

    learners, rng = js.learners, np.random.default_rng(0)
    x = rng.normal(size=(1 + _CALLS, _ROWS, _FEATURES))
    y = x[..., 0] + rng.normal(size=x.shape[:2]) > 0
    cases = {
        "LogisticRegression": learners.LogisticRegression(0.01),
        "Rounded(Ridge)": learners.Rounded(learners.Ridge(0.1), 0.1),
        "KNN": learners.KNN(15),
        "SGD": learners.SGD(js.losses.Logistic(), 200, 0.1),
    }
    rows = []
    for name, learner in cases.items():
        times, hits = [], []
        for seed, sample in enumerate(zip(x, y, strict=True)):
            began = time.perf_counter()
            trained = js.fit(learner, sample, seed=seed)
            fitted = time.perf_counter()
            said = trained.predict(x[seed - 1])
            times.append((fitted - began, time.perf_counter() - fitted))
            hits.append(np.mean((said > 0.5) == y[seed - 1]))
        fit, predict = (1000 * np.mean(times[1:], axis=0)).tolist()
        row = {"learner": name, "first call, s": sum(times[0]), "fit, ms": fit}
        # The best rule is right on ¾ of the rows.
        rows.append(row | {"predict, ms": predict, "right": bool(0.65 < np.mean(hits) < 0.76)})
    return rows
