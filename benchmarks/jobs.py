"""Whole jobs as a user waits for them: in a new process, imports and compiling included.

Each is done by jaxstab, and by the plain JAX that a student would write, which compiles once and
takes the swept number as an argument. Both give the same means. A job's fields are its sizes.
"""

import dataclasses
import json
from typing import Any, NamedTuple

import numpy as np


class Call(NamedTuple):
    """A run of each experiment, or with `axes` a sweep of the one."""

    experiments: list[Any]
    measures: Any
    axes: dict[str, list] | None
    quantity: str


@dataclasses.dataclass
class Tables:
    """The README's first question, asked of several tables."""

    count: int = 8
    rows: int = 442
    d: int = 10
    n: int = 200
    l2: float = 0.002
    trials: int = 500

    def call(self, js) -> Call:
        learner = js.learners.LogisticRegression(self.l2, intercept=True)
        tables = (js.distributions.Table(x, y) for x, y in self._tables())
        experiments = [js.Experiment(learner, each, self.n) for each in tables]
        return Call(experiments, [js.measures.Gap(), js.measures.SampleChange()], None, "gap")

    def plain(self, jax, jnp) -> list:
        rows, d, n = self.rows, self.d, self.n
        penalty = n * self.l2 * (np.arange(d + 1) < d)

        def trial(key, x, y):
            def fit(inside):
                def newton(w, _):
                    p = jax.nn.sigmoid(x @ w)
                    hessian = (x.T * inside * p * (1 - p)) @ x + jnp.diag(penalty)
                    gradient = x.T @ (inside * (p - y)) + penalty * w
                    return w - jax.scipy.linalg.solve(hessian, gradient, assume_a="pos"), None

                return x @ jax.lax.scan(newton, jnp.zeros(d + 1), length=8)[0]

            place = jax.random.permutation(key, rows)
            first, second, spare = place < n, place // n == 1, place >= 2 * n
            scores = jax.lax.map(fit, jnp.stack([first, second]))
            loss = jnp.logaddexp(0, (1 - 2 * y) * scores[0])
            churn = jnp.mean((scores[0] > 0) != (scores[1] > 0), where=spare)
            return jnp.stack([loss.mean(where=~first) - loss.mean(where=first), churn])

        run = _repeated(trial, self.trials)
        return [run(np.c_[x, np.ones(rows)], y.astype(float))[0] for x, y in self._tables()]

    def _tables(self):
        for rng in map(np.random.default_rng, range(self.count)):
            x = rng.normal(size=(self.rows, self.d)).astype(np.float32)
            yield x, x[:, 0] + rng.normal(size=self.rows) > 0


@dataclasses.dataclass
class DoubleDescent:
    """The risk of least squares, on either side of n = d."""

    d: int = 20
    sizes: tuple[int, ...] = (6, 10, 14, 28, 40, 60, 80, 120)
    trials: int = 1000

    def call(self, js) -> Call:
        rows = js.distributions.LinearGaussian(self.d)
        experiment = js.Experiment(js.learners.Ridge(), rows, self.sizes[0])
        return Call([experiment], js.measures.Gap(), {"n": [*self.sizes]}, "risk")

    def plain(self, jax, jnp) -> list:
        d, most = self.d, max(self.sizes)

        def trial(key, n):
            rows = jax.random.normal(key, (most, d + 1)) * (jnp.arange(most) < n)[:, None]
            x, y = rows[:, :d], rows[:, 0] + rows[:, d]
            w = jnp.linalg.lstsq(x, y)[0]
            return jnp.stack([1 + jnp.sum(w.at[0].add(-1) ** 2), jnp.sum((x @ w - y) ** 2) / n])

        run = _repeated(trial, self.trials)
        return [run(n)[0] for n in self.sizes]


@dataclasses.dataclass
class SgdCurve:
    """How far SGD's weights move when one row is replaced, against n."""

    d: int = 10
    steps: int = 200
    sizes: tuple[int, ...] = (25, 35, 50, 70, 100, 140, 200, 280)
    trials: int = 1000

    def call(self, js) -> Call:
        sgd = js.learners.SGD(js.losses.Logistic(), self.steps, 0.1)
        experiment = js.Experiment(sgd, js.distributions.LogisticSphere(self.d), self.sizes[0])
        change = js.measures.ParameterChange()
        return Call([experiment], change, {"n": [*self.sizes]}, "parameter_change")

    def plain(self, jax, jnp) -> list:
        d, most = self.d, max(self.sizes)

        def trial(key, n):
            rows, labels, order = jax.random.split(key, 3)
            x = jax.random.normal(rows, (most + 1, d))
            x /= jnp.linalg.norm(x, axis=1, keepdims=True)
            signed = jnp.where(jax.random.bernoulli(labels, jax.nn.sigmoid(4 * x[:, :1])), x, -x)

            def step(w, i):
                z = signed[jnp.stack([i, jnp.where(i == 0, most, i)])]
                return w + 0.1 * jax.nn.sigmoid(-(w * z).sum(1, keepdims=True)) * z, None

            visits = jax.random.randint(order, (self.steps,), 0, n)
            w = jax.lax.scan(step, jnp.zeros((2, d)), visits)[0]
            return jnp.linalg.norm(w[0] - w[1])

        return [*map(_repeated(trial, self.trials, batch=8), self.sizes)]


@dataclasses.dataclass
class ChooseK:
    """The risk of k-NN against k."""

    d: int = 4
    n: int = 100
    ks: tuple[int, ...] = (1, 3, 5, 9, 15, 25)
    test: int = 200
    trials: int = 1000

    def call(self, js) -> Call:
        rows = js.distributions.GaussianClasses(self.d)
        experiment = js.Experiment(js.learners.KNN(self.ks[0]), rows, self.n)
        return Call([experiment], js.measures.Gap(self.test), {"learner.k": [*self.ks]}, "risk")

    def plain(self, jax, jnp) -> list:
        n, total, most = self.n, self.n + self.test, max(self.ks)

        def trial(key, k):
            rows, labels = jax.random.split(key)
            y = jax.random.bernoulli(labels, shape=(total,)).astype(float)
            x = jax.random.normal(rows, (total, self.d)).at[:, 0].add(2 * y - 1)
            nearest = jax.lax.top_k(2 * x @ x[:n].T - (x[:n] ** 2).sum(1), most)[1]
            loss = jnp.abs(y[nearest] @ (jnp.arange(most) < k) / k - y)
            return jnp.stack([loss[n:].mean(), loss[:n].mean()])

        run = _repeated(trial, self.trials)
        return [run(k)[0] for k in self.ks]


JOBS = {
    "first_run": Tables(count=1, trials=2000),
    "tables": Tables(),
    "double_descent": DoubleDescent(),
    "sgd_curve": SgdCurve(),
    "choose_k": ChooseK(),
}
_APART = 0.1  # about three standard errors of the difference, as a share of the answers


def by_jaxstab(name: str) -> None:
    import jaxstab as js

    (experiments, measures, axes, quantity), trials = JOBS[name].call(js), JOBS[name].trials
    if axes is None:
        results = (js.run(each, measures, trials, progress=False) for each in experiments)
        print(json.dumps([each[quantity].value for each in results]))
    else:
        rows = js.sweep(*experiments, measures, axes, trials=trials, progress=False)
        print(json.dumps(rows[rows.quantity == quantity].value.tolist()))


def by_plain_jax(name: str) -> None:
    import jax

    print(json.dumps([*map(float, JOBS[name].plain(jax, jax.numpy))]))


def raced(name: str, rounds: int) -> list[dict]:
    from benchmarks import start

    (first, plain, second), answers = start.raced("jobs", name, rounds)
    ours, theirs, again = map(np.array, answers)
    apart = float(np.abs(ours / theirs - 1).mean())
    row = {"job": name, "first start, s": first, "second start, s": second, "plain JAX, s": plain}
    row |= {"plain ÷ first": plain / first, "plain ÷ second": plain / second}
    return [row | {"answers apart": apart, "right": apart <= _APART and bool(all(ours == again))}]


def _repeated(trial, trials: int, batch: int | None = None):
    """The mean of `trial(key, *arguments)`, compiled once."""
    import jax

    keys = jax.random.split(jax.random.key(0), trials)
    if jax.default_backend() != "cpu":
        batch = trials

    def mean(*given):
        return jax.lax.map(lambda key: trial(key, *given), keys, batch_size=batch).mean(0)

    return jax.jit(mean)
