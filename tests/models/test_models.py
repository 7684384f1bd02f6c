import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen
from numpy.testing import assert_allclose, assert_array_equal

import jaxstab as js
from jaxstab.models.adapters import as_architecture
from tests.libraries import flax_nnx

X = jnp.asarray(np.random.default_rng(0).normal(size=(6, 3)), jnp.float32)
KEYS = [jax.random.key(seed) for seed in range(2)]


def init(key, x):
    return 0.1 * jax.random.normal(key, x.shape[1:])


def apply(params, x, key):
    return (x if key is None else 2 * x * jax.random.bernoulli(key, 0.5, x.shape)) @ params


def equinox_net(key):
    first, second = jax.random.split(key)
    layers = [eqx.nn.Linear(3, 16, key=first), eqx.nn.Lambda(lambda h: jnp.tanh(h))]
    layers += [eqx.nn.Dropout(0.3), eqx.nn.Linear(16, "scalar", key=second)]
    return eqx.nn.Sequential(layers)


class LinenNet(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        hidden = linen.Dropout(0.3, deterministic=not train)(linen.tanh(linen.Dense(16)(x)))
        return linen.Dense(1)(hidden)


def nnx_net():
    nnx = flax_nnx()

    class Net(nnx.Module):
        def __init__(self, *, rngs):
            self.first, self.drop = nnx.Linear(3, 16, rngs=rngs), nnx.Dropout(0.3, rngs=rngs)
            self.second = nnx.Linear(16, 2, rngs=rngs)

        def __call__(self, x):
            return self.second(self.drop(jnp.tanh(self.first(x))))

    return Net


MODELS = {
    "mlp": js.models.MLP(16, dropout=0.3),
    "pair": (init, apply),
    "key second": (init, lambda params, rng, x: apply(params, x, rng)),
    "equinox": equinox_net,
    "linen": LinenNet(),
}


def named(name):
    return nnx_net() if name == "nnx" else MODELS[name]


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("name", [*MODELS, "nnx"])
def test_first_weights_and_dropout_come_from_the_key(name):
    model = as_architecture(named(name))
    first, again, other = (model.init(key, X[:1], ()) for key in (KEYS[0], *KEYS))
    assert_array_equal(flat(first), flat(again))
    assert (flat(first) != flat(other)).any()
    scores = [model.apply(first, X, key) for key in (KEYS[0], *KEYS, None, None)]
    assert_array_equal(scores[0], scores[1])
    assert (scores[1] != scores[2]).any()
    assert (scores[2] != scores[3]).any()
    assert_array_equal(scores[3], scores[4])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mlp", "pair", "equinox", "linen", "nnx"])
def test_it_learns_and_one_row_moves_it_less_than_the_seed(name):
    learner = js.learners.SGD(
        js.losses.Logistic(), 150, 0.02, model=named(name), optimizer=optax.adam, batch_size=8
    )
    data = js.distributions.GaussianClasses(3, separation=3.0)
    experiment = js.Experiment(learner, data, 400, js.losses.ZeroOne())
    measures = [js.measures.Gap(), js.measures.Stability(), js.measures.SeedChange()]
    result = js.run(experiment, measures, trials=32, batch_size=4)
    assert result["risk"].high < 0.1  # the best possible is Φ(−1.5) = 0.067
    assert 0 < result["prediction_change"].high < result["seed_prediction_change"].low / 3


@pytest.mark.slow
def test_the_mlp_matches_numpy_and_dropout_keeps_the_mean():
    model = js.models.MLP([5, 4], "tanh")
    params = jax.tree.map(lambda w: w + 0.1, model.init(KEYS[0], X[:1], (2, 3)))
    (a, b), (c, d), (e, f) = jax.tree.map(np.asarray, params)
    expected = np.einsum("nh,hij->nij", np.tanh(np.tanh(X @ a + b) @ c + d), e) + f
    assert_allclose(model.apply(params, X, KEYS[1]), expected, atol=1e-5)

    model = js.models.MLP(8, dropout=0.25)
    params = model.init(KEYS[0], X[:1], ())
    draws = np.asarray(model.apply(params, jnp.tile(X[:1], (10_000, 1)), KEYS[1]))
    assert abs(draws.mean() - model.apply(params, X[:1], None)[0]) < 4 * draws.std() / 100


@pytest.mark.parametrize("library", ["equinox", "nnx"])
def test_a_built_module_starts_from_its_weights_and_follows_numpy(library):
    if library == "equinox":
        module = eqx.nn.Linear(3, 1, use_bias=False, key=KEYS[0])
        weights = np.array(module.weight, float).ravel()
    else:
        nnx = flax_nnx()
        module = nnx.Linear(3, 1, use_bias=False, rngs=nnx.Rngs(0))
        weights = np.array(module.kernel[...], float).ravel()
    learner = js.learners.GD(js.losses.Squared(), 5, 0.1, model=module)
    assert "already has its weights" in learner.declaration.notes(js.Domain(), 6)[0]
    x, y = np.asarray(X, float), np.arange(6.0)
    for _ in range(5):
        weights -= 0.1 * 2 * x.T @ (x @ weights - y) / 6
    model = learner.fit(KEYS[1], js.Dataset(X, jnp.asarray(y)))
    assert_allclose(flat(model), weights, atol=1e-5)


def test_a_layer_that_takes_its_key_by_keyword_is_a_builder():
    model = as_architecture(functools.partial(eqx.nn.MLP, 3, 4, 8, 1))
    assert model.apply(model.init(KEYS[0], X[:1], (4,)), X, None).shape == (6, 4)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (js.models.MLP, r"call it: MLP\("),
        ("mlp", "Got str"),
        (lambda key: {"w": 1.0}, "returned dict"),
        (linen.Dense(5), r"scores of shape \(1, 5\)"),
        (lambda key: eqx.nn.Linear(4, 1, key=key), r"model function \(Linear\) raised"),
        ((init, lambda params, x: np.asarray(x) @ params), "cannot be traced"),
    ],
)
def test_a_model_that_cannot_be_trained_says_why(model, message):
    def train():
        learner = js.learners.GD(js.losses.Squared(), 1, 0.1, model=model)
        js.run(js.Experiment(learner, js.distributions.LinearGaussian(3), 8), js.measures.Gap())

    with pytest.raises(ValueError, match=message):
        train()


def test_a_function_without_state_is_told_whether_it_trains():
    def apply(w, x, key=None, train=False):
        return x @ w + train

    model = js.learners.GD(js.losses.Squared(), 1, 0.1, model=(lambda key, x: 0, apply)).model
    w, x = jnp.zeros(1), jnp.ones((1, 1))
    assert [model.apply(w, x, key).item() for key in (None, jax.random.key(0))] == [0, 1]


def test_each_stacked_nnx_layer_draws_its_own_dropout():
    nnx = flax_nnx()

    class Stack(nnx.Module):
        def __init__(self, rngs):
            build = nnx.vmap(lambda rngs: nnx.Dropout(0.5, rngs=rngs))
            self.layers = nnx.split_rngs(splits=3)(build)(rngs)

        def __call__(self, x):
            through = nnx.scan(
                lambda x, layer: layer(x), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry
            )
            return through(x, self.layers)

    model, ones = as_architecture(Stack), jnp.ones(4000)
    apply = jax.jit(lambda key: model.apply(model.init(KEYS[0], ones[:1], ()), ones, key))
    first, second = (np.asarray(apply(key)) > 0 for key in KEYS)
    assert first.mean() == pytest.approx(1 / 8, abs=4 * (7 / 64 / 4000) ** 0.5)
    assert (first & second).mean() == pytest.approx(1 / 64, abs=4 * (1 / 64 / 4000) ** 0.5)
    assert_array_equal(apply(None), ones)
