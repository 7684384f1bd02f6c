"""Privacy audits as a user waits for them: in a new process, imports and compiling included.

Each is done by `distinguish`, and by a plain script around `jit(vmap(fit))`. That has as many pilot
and fresh fits, and gives the same three numbers.
"""

import dataclasses
import importlib.util
import json
from pathlib import Path

import numpy as np


@dataclasses.dataclass
class Laplace:
    """The mean of 100 bits at ε = 1, with one of them flipped."""

    trials: int = 10**7
    delta: float = 0.0
    batch: int = 250_000

    def tables(self):
        return [(np.zeros((100, 1)), 1.0 * (np.arange(100) < ones)) for ones in (50, 51)]

    def learner(self, js):
        return js.learners.Noisy(js.learners.Mean(), 0.01, "laplace")

    def fit(self, jax, key, x, y):
        return y.mean() + 0.01 * jax.random.laplace(key, (1,))


@dataclasses.dataclass
class DpSgd:
    """Logistic regression on the Wisconsin breast cancer table, with one label flipped."""

    trials: int = 10**5
    delta: float = 1e-5
    batch: int = 250
    steps: int = 20
    rate: float = 0.5
    share: float = 0.05

    def tables(self):
        if (sklearn := importlib.util.find_spec("sklearn")) is None:
            raise ModuleNotFoundError("No module named 'sklearn'")
        file = Path(sklearn.origin).parent / "datasets" / "data" / "breast_cancer.csv"
        rows = np.loadtxt(file, delimiter=",", skiprows=1)  # importing would take a second
        x, y = (rows[:, :-1] - rows[:, :-1].mean(0)) / rows[:, :-1].std(0), rows[:, -1]
        canary = np.arange(len(y)) == np.square(x).sum(1).argmax()
        return [(x, y), (x, np.where(canary, 1 - y, y))]

    def learner(self, js):
        return js.learners.DPSGD(js.losses.Logistic(), self.steps, self.rate, share=self.share)

    def fit(self, jax, key, x, y):
        jnp, norms = jax.numpy, jax.numpy.linalg.norm(x, axis=1)

        def step(w, key):
            batch, noise = jax.random.split(key)
            slopes = jax.nn.sigmoid(x @ w) - y
            slopes *= jax.random.bernoulli(batch, self.share, y.shape)
            total = slopes / jnp.maximum(jnp.abs(slopes) * norms, 1) @ x
            return w - self.rate * (total + jax.random.normal(noise, w.shape)) / (
                self.share * len(y)
            ), None

        return jax.lax.scan(step, jnp.zeros(x.shape[1]), jax.random.split(key, self.steps))[0]


AUDITS = {"audit_laplace": Laplace(), "audit_dp_sgd": DpSgd()}


def by_jaxstab(name: str) -> None:
    import jaxstab as js

    audit = AUDITS[name]
    found = js.distinguish(
        audit.learner(js), *audit.tables(), audit.trials, delta=audit.delta, progress=False
    )
    print(json.dumps([found["tv"].low, found["epsilon"].low, found["auc"].value]))


def by_plain_jax(name: str) -> None:
    import jax
    from scipy.special import betaincinv

    audit = AUDITS[name]
    tables, trials = jax.tree.map(jax.numpy.asarray, audit.tables()), audit.trials

    @jax.jit
    def batch_of(seed, x, y):
        keys = jax.random.split(jax.random.key(seed), audit.batch)
        return jax.vmap(lambda key: audit.fit(jax, key, x, y))(keys)

    seeds = iter(range(2**31))

    def fits(count):
        batches = range(count // audit.batch)
        return [np.concatenate([batch_of(next(seeds), *t) for _ in batches]) for t in tables]

    def bounds(first, second, thresholds):
        count = len(first)
        errors = count - first.searchsorted(thresholds), second.searchsorted(thresholds)
        a, b = (betaincinv(each + 1, count - each + 1e-9, 0.975) for each in errors)
        ratio = np.maximum((1 - b - audit.delta) / a, (1 - a - audit.delta) / b)
        return 1 - a - b, np.log(np.maximum(ratio, 1))

    pilot = fits(trials // 8)
    covariance = np.atleast_2d(np.cov(pilot[0].T))
    direction = np.float32(np.linalg.solve(covariance, pilot[1].mean(0) - pilot[0].mean(0)))
    pilot, fresh = ([np.sort(each @ direction) for each in both] for both in (pilot, fits(trials)))
    thresholds = pilot[0][:: len(pilot[0]) // 500]
    chosen = [thresholds[each.argmax()] for each in bounds(*pilot, thresholds)]
    tv, epsilon = bounds(*fresh, chosen)
    print(json.dumps([tv[0], epsilon[1], fresh[0].searchsorted(fresh[1]).mean() / trials]))


def raced(name: str, rounds: int) -> list[dict]:
    from benchmarks import start

    (first, plain, second), (ours, theirs, again) = start.raced("privacy", name, rounds)
    row = {"audit": name, "first start, s": first, "second start, s": second, "plain JAX, s": plain}
    row |= {"plain ÷ first": plain / first, "ε ≥": ours[1], "plain JAX, ε ≥": theirs[1]}
    # An AUC's standard error is about 0.4/√trials. A better score may only raise it.
    as_strong = ours[2] > theirs[2] - 3 / AUDITS[name].trials ** 0.5
    return [
        row | {"AUC": ours[2], "plain JAX, AUC": theirs[2], "right": as_strong and ours == again}
    ]
