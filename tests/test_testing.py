import dataclasses
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.tree import ExtraTreeClassifier

import jaxstab as js
from jaxstab.core.learner import Pair
from jaxstab.testing import ContractError, check_distribution, check_learner

RNG = np.random.default_rng(0)

# What to give a built-in, by the name of the argument. A new one with other names adds them here.
ARGUMENTS = {
    "alpha": 0.2,
    "candidates": [js.learners.Mean(), js.learners.KNN(3)],
    "d": 5,
    "delta": 0.01,
    "epsilon": 0.05,
    "estimator": ExtraTreeClassifier(),
    "fit": lambda key, x, y: y.mean() * jax.random.uniform(key),
    "k": 3,
    "l1": 0.1,
    "l2": 0.1,
    "learner": js.learners.KNN(3),
    "learning_rate": 0.1,
    "loss": js.losses.Logistic(),
    "predict": lambda model, x: jnp.full(len(x), model),
    "probabilities": [0.5, 0.3, 0.2],
    "q": 0.5,
    "rho": 0.2,
    "sample": lambda key, n: (jax.random.normal(key, (n, 2)), jnp.ones(n)),
    "steps": 40,
    "tau": 0.1,
    "v": 0.2,
    "width": 0.1,
    "x": RNG.normal(size=(50, 2)),
    "y": RNG.normal(size=50),
}


def built_ins(module, kind):
    public = {name: getattr(module, name) for name in module.__all__}
    return [
        name
        for name, each in public.items()
        if name.startswith("from_")
        or (inspect.isclass(each) and issubclass(each, kind) and not inspect.isabstract(each))
    ]


def build(factory):
    parameters = inspect.signature(factory.__init__ if inspect.isclass(factory) else factory)
    needed = [
        name
        for name, each in parameters.parameters.items()
        if name in ("learning_rate", "predict", "steps", "width")
        or (each.default is each.empty and name != "self")
    ]
    return factory(**{name: ARGUMENTS[name] for name in needed})


@pytest.mark.parametrize("name", built_ins(js.learners, js.learners.Learner))
def test_every_built_in_learner_keeps_the_contract(name):
    kind, rows = getattr(js.learners, name), js.distributions.RandomBits(4)
    if name in ("CorrelatedSampling", "HeavyHitters"):
        rows = build(js.distributions.Categorical)
    if name == "Torch":
        nn = pytest.importorskip("torch.nn")
        check_learner(kind(lambda: nn.LazyLinear(1), lambda module, x, y: module(x)), rows)
        return
    wraps = name in ("Noisy", "Rounded")
    check_learner(kind(js.learners.Ridge(0.1), 0.1) if wraps else build(kind), rows)


@pytest.mark.parametrize("name", built_ins(js.distributions, js.distributions.Distribution))
@pytest.mark.quick_cases(0)
def test_every_built_in_distribution_keeps_the_contract(name):
    check_distribution(build(getattr(js.distributions, name)))


class Hasty(js.learners.Learner):
    def fit(self, key, sample):
        return sample.y.mean()

    def predict(self, model, x):
        return jnp.full(len(x), model)

    def fit_pair(self, key, sample, edits):
        return Pair(self.fit(key, sample), self.fit(key, sample))


class Boastful(Hasty):
    fit_pair = js.learners.Learner.fit_pair

    def declare(self):
        return js.Declaration(prediction_range=lambda domain: js.Range(0.0, 0.1))


def learner(fit=lambda key, x, y: y.mean(), predict=lambda model, x: model * x[:, 0]):
    return js.learners.from_functions(fit, predict)


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (learner(fit=lambda key, x, y: y.mean() + RNG.normal()), "randomness from the key"),
        (learner(fit=lambda key, x, y: np.mean(np.asarray(y))), "cannot be traced"),
        (learner(fit=lambda key, x, y: y.sum() / 0), "A fit failed"),
        (learner(predict=lambda model, x: x[:, 0] - x.mean()), "depends on the other rows"),
        (learner(predict=lambda model, x: x), r"returned shape \(16, 4\)"),
        (Hasty(), "fit_pair disagrees"),
        (Boastful(), "beyond the declared range"),
    ],
)
@pytest.mark.quick_cases(0)
def test_a_broken_learner_is_caught(broken, message):
    with pytest.raises(ContractError, match=message):
        check_learner(broken)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda key, n: RNG.uniform(size=(n, 2)), "same key gave two"),
        (lambda key, n: jax.random.uniform(jax.random.key(0), (n, 2)), "Different keys"),
        (lambda key, n: jnp.tile(jax.random.uniform(key, (2,)), (n, 1)), "one row, repeated"),
        (lambda key, n: jax.random.uniform(key, (5, 2)), "Asked for 64 rows"),
        (lambda key, n: jax.random.normal(key, (n, 2)), "features reach"),
    ],
)
def test_a_broken_distribution_is_caught(draw, message):
    class Broken(js.distributions.Distribution):
        def sample(self, key, n):
            return js.Dataset(jnp.asarray(draw(key, n)), jnp.zeros(n))

        @property
        def domain(self):
            return dataclasses.replace(js.Domain(), features=js.Range(0.0, 1.0))

    with pytest.raises(ContractError, match=message):
        check_distribution(Broken())


def normal(key, *shape):
    return jax.random.normal(key, shape)


def moving_average(key, n):
    noise = normal(key, n + 1)
    return noise[1:] + 0.2 * noise[:-1], None


def one_slope_a_sample(key, n):
    first, second = jax.random.split(key)
    return (x := normal(first, n, 3)), x @ normal(second, 3)


@pytest.mark.parametrize(
    "sample",
    [
        moving_average,
        one_slope_a_sample,
        lambda key, n: (jnp.sort(normal(key, n)), None),
        lambda key, n: (normal(key, n), jnp.arange(n) == 0),
        lambda key, n: (normal(key, n) + 0.2 * normal(jax.random.fold_in(key, 1)), None),
        lambda key, n: (jax.random.permutation(key, jnp.arange(n) % 2), None),
        lambda key, n: (jnp.tile(normal(key, n // 2), 2), None),
        lambda key, n: (normal(key, n, 3), normal(key, n)),
    ],
)
@pytest.mark.quick_cases(0)
def test_rows_that_are_not_independent_are_caught(sample):
    with pytest.raises(ContractError, match="not independent"):
        check_distribution(js.distributions.from_function(sample))


@pytest.mark.slow
def test_independent_rows_pass_with_heavy_tails_ties_and_a_rare_class():
    def sample(key, n):
        u = jax.random.uniform(key, (n, 4))
        x = jnp.stack([1 / u[:, 0], u[:, 1] < 0.06, jnp.floor(3 * u[:, 2]), 0 * u[:, 0]], 1)
        return x, u[:, 3] < 0.01

    check_distribution(js.distributions.from_function(sample))
    check_distribution(js.distributions.Table(np.arange(40.0), np.arange(40.0) / 2, ordered=True))
