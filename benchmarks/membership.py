"""A membership attack on logistic regression, by `refit` and by a loop over scikit-learn.

Both start in a new process, so imports and compiling count. The loop would take minutes: it is
timed on its first refits, and the others are charged at the same rate.
"""

import json
import time

import numpy as np

ROWS, FEATURES, FPR = 300, 10, 0.01
REFITS, LOOPED = 200_000, 2000


def patients():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROWS, FEATURES), dtype=np.float32)
    return x, (rng.random(ROWS) < 1 / (1 + np.exp(1 - x[:, 0] - x[:, 1]))).astype(int)


def call_for() -> tuple:
    """The first three arguments of `js.refit`. The penalty is scikit-learn's default."""
    import jaxstab as js

    return js.learners.LogisticRegression(2 / ROWS), patients(), js.designs.Halves()


def by_jaxstab() -> None:
    import jaxstab as js

    def attacked(trials):
        return js.refit(*call_for(), trials, progress=False).membership(FPR)

    tpr, start = attacked(REFITS).tpr.mean(), time.perf_counter()
    auc = attacked(LOOPED).auc.mean()
    print(json.dumps([time.perf_counter() - start, auc, tpr]))


def by_sklearn() -> None:
    from scipy import stats
    from sklearn.linear_model import LogisticRegression

    (x, y), rng, start = patients(), np.random.default_rng(0), time.perf_counter()
    splits = [rng.permutation(ROWS) < ROWS // 2 for _ in range(LOOPED // 2)]
    held = np.array([half for split in splits for half in (split, ~split)])
    logits = np.array([LogisticRegression().fit(x[h], y[h]).decision_function(x) for h in held])
    first = LOOPED // 8
    inside, outside = (
        stats.norm(logits[:first].mean(0, where=side), logits[:first].std(0, where=side))
        for side in (held[:first], ~held[:first])
    )
    scores, held = (inside.logpdf(logits) - outside.logpdf(logits))[first:], held[first:]
    thresholds = np.nanquantile(np.where(held, np.nan, scores), 1 - FPR, axis=0)
    tpr, half = (scores > thresholds).mean(0, where=held), len(held) / 2
    auc = (stats.rankdata(scores, axis=0).mean(0, where=held) - (half + 1) / 2) / half
    print(json.dumps([time.perf_counter() - start, auc.mean(), tpr.mean()]))


def raced() -> list[dict]:
    from benchmarks import start

    def timed(function):
        code = f"from benchmarks import membership; membership.{function.__name__}()"
        with start.empty_cache() as cache:
            seconds, printed = start.timed(["-c", code], cache)
        return seconds, *json.loads(printed)

    ours, warm, auc, tpr = timed(by_jaxstab)
    theirs, loop, their_auc, _ = timed(by_sklearn)
    ours, theirs = ours - warm, theirs + loop * (REFITS / LOOPED - 1)
    right = abs(auc - their_auc) < 0.02 and tpr > FPR
    return [
        {"workload": "membership", "start": name, "refits": refits, "jaxstab, s": own}
        | {"scikit-learn, s": other, "it ÷ jaxstab": other / own, "AUC": auc}
        | {"scikit-learn, AUC": their_auc, "right": right}
        for name, refits, own, other in [
            ("new", REFITS, ours, theirs),
            ("warm", LOOPED, warm, loop),
        ]
    ]
