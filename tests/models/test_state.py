"""Models that keep state, start from pretrained weights, or have frozen parts."""

import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen
from numpy.testing import assert_allclose, assert_array_equal

import jaxstab as js
from jaxstab.core.data import only
from jaxstab.models.adapters import as_architecture
from jaxstab.models.trainable import as_filter, chosen
from tests.libraries import flax_nnx
from tests.models.networks import FRAMEWORKS, EquinoxNet, LinenNet

L, M, P, LOSS = js.learners, js.measures, js.perturbations, js.losses.CrossEntropy()
KEY, N, STEPS = jax.random.key(3), 10, 5
X = np.random.default_rng(0).normal(1, 2, size=(N + 1, 3)).astype(np.float32)
Y = np.arange(N + 1) % 3
DOMAIN = js.Domain(classes=3)
ROWS = js.Dataset(jnp.asarray(X[:N]), jnp.asarray(Y[:N]), domain=DOMAIN)
EDITS = js.Edits(jnp.array([1]), js.Dataset(jnp.asarray(X[N:]), jnp.asarray(Y[N:]), domain=DOMAIN))


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def fitted(learner, rows=ROWS):
    return jax.jit(lambda: learner.fit(KEY, rows))()


def traced(learner, rows=ROWS):
    return jax.eval_shape(lambda: learner.fit(KEY, rows))


@pytest.mark.parametrize("name", FRAMEWORKS)
@pytest.mark.parametrize(("kind", "frozen"), [(L.SGD, False), (L.GD, True)])
@pytest.mark.quick_cases(2)
def test_each_framework_matches_its_plain_loop(name, frozen, kind):
    model, loop = FRAMEWORKS[name]()
    optimizer = optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.2, momentum=0.5))
    options = {"batch_size": 4, "order": "reshuffle"} if kind is L.SGD else {}
    trainable = ["norm", "head"] if frozen else None
    learner = kind(LOSS, STEPS, model=model, optimizer=optimizer, trainable=trainable, **options)

    @jax.jit
    def parts():
        after = learner.fit_pair(KEY, ROWS, EDITS).after
        batches = learner.batches(KEY, N) if options else jnp.tile(jnp.arange(N), (STEPS, 1))
        return after, learner.predict(after, X), batches

    after, predictions, batches = parts()
    batches = np.where(np.asarray(batches) == 1, N, batches)
    params, state, scores = loop(KEY, [(X[b], Y[b]) for b in batches], optimizer, frozen)
    assert isinstance(after, js.Fitted)
    assert_allclose(flat(after.parameters), flat(params), atol=2e-5)
    assert_allclose(flat(after.state), flat(state), atol=2e-5)
    assert_allclose(predictions, jax.jit(lambda: jax.nn.softmax(scores(X)))(), atol=2e-5)


def pretrained(name):
    """A model whose statistics are not the initial ones, with those and its parameters."""
    if name == "linen":
        variables = jax.tree.map(lambda a: a + 0.5, LinenNet().init(KEY, X, False))
        return (
            js.models.from_flax(LinenNet(), variables),
            variables["params"],
            variables["batch_stats"],
        )
    if name == "equinox":
        net, state = eqx.nn.make_with_state(EquinoxNet)(KEY)
        state = jax.tree.map(lambda a: a + 1 if a.dtype != bool else a, state)
        return js.models.from_equinox(net, state), eqx.filter(net, eqx.is_array), state
    nnx = flax_nnx()
    net = FRAMEWORKS[name]().model(nnx.Rngs(1))
    nnx.update(net, jax.tree.map(lambda a: a + 0.5, nnx.state(net, nnx.BatchStat)))
    return js.models.from_flax(net), nnx.state(net, nnx.Param), nnx.state(net, nnx.BatchStat)


@pytest.mark.slow
@pytest.mark.parametrize("name", FRAMEWORKS)
def test_frozen_parts_keep_their_pretrained_values_exactly(name):
    model, params, state = pretrained(name)
    noisy = optax.chain(optax.add_noise(1.0, 0.5, 0), optax.adamw(0.1, weight_decay=0.5))
    options = {"model": model, "optimizer": noisy, "trainable": "head", "batch_size": 4}
    learner = L.SGD(LOSS, STEPS, radius=0.3, l2=0.5, **options)
    found, start = fitted(learner), learner.first_model(KEY, ROWS)
    assert_array_equal(flat(start.parameters), flat(params))
    assert_array_equal(flat(found.state), flat(state))
    before, after = learner.layers(start), learner.layers(found)
    assert [layer for layer in before if (flat(before[layer]) != flat(after[layer])).any()] == [
        "head"
    ]
    assert np.linalg.norm(flat(after["head"])) == pytest.approx(0.3, abs=1e-5)


@pytest.mark.slow
def test_linen_draws_the_layers_that_are_not_given_and_refuses_a_misfit():
    shapes = jax.eval_shape(lambda: LinenNet().init(KEY, X, False))
    variables = jax.tree.map(lambda a: np.full(a.shape, 7, np.float32), shapes)
    params, stats = variables["params"], variables["batch_stats"]

    def first(variables):
        return jax.jit(lambda: as_architecture((LinenNet(), variables)).init(KEY, X[:1], (3,)))()

    found = first({"params": {"body": params["body"]}, "batch_stats": {"body": stats["body"]}})
    assert (flat([found.parameters["body"], found.state["batch_stats"]["body"]]) == 7).all()
    assert (flat(found.parameters["head"]) != 7).all()
    for given, message in [
        (params, "but not 'batch_stats/body"),
        ({"haed": params["head"]}, "Did you mean 'params/head/bias'"),
        ({"head": {"bias": np.zeros(9)}}, r"shape \(9,\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            first(given)


NAMES = ["body/BatchNorm_0/bias", "body/BatchNorm_0/scale", "body/Dense_0/kernel"]
NAMES += ["head/bias", "head/kernel", "norm/bias", "norm/scale"]


def selected(trainable, model=None):
    model = as_architecture(model or LinenNet())
    params = jax.eval_shape(lambda: model.init(KEY, X[:1], (3,))).parameters
    names, mask = model.parameter_names(params), chosen(as_filter(trainable), model, params)
    return [name for name, trained in zip(names, mask, strict=True) if trained]


@pytest.mark.parametrize(
    "trainable",
    [
        "head",
        {"head/bias", "head/kernel"},
        "h*",
        re.compile("^head"),
        lambda name: name.startswith("head"),
        lambda path, value: path[0] == "head",
        {"params": {"body": False, "norm": np.False_, "head": {"bias": True, "kernel": True}}},
    ],
)
def test_each_form_of_filter_finds_the_head(trainable):
    assert selected(trainable) == ["head/bias", "head/kernel"]


def test_a_filter_may_be_the_frameworks_own():
    mask = jax.tree.map(
        lambda _: False, jax.eval_shape(lambda: eqx.filter(EquinoxNet(KEY), eqx.is_array))
    )
    mask = eqx.tree_at(lambda net: net.head.weight, mask, True)
    assert selected(mask, EquinoxNet) == ["head/weight"]
    nnx = flax_nnx()

    class Adapted(nnx.Module):
        def __init__(self, rngs):
            self.norm, self.out = (
                nnx.BatchNorm(3, rngs=rngs),
                nnx.LoRALinear(3, 3, lora_rank=1, rngs=rngs),
            )

        def __call__(self, x):
            return self.out(self.norm(x))

    assert selected(nnx.LoRAParam, Adapted) == ["out/lora/lora_a", "out/lora/lora_b"]
    norm = nnx.All(nnx.Param, nnx.PathContains("norm"))
    assert selected(norm, Adapted) == ["norm/bias", "norm/scale"]


@pytest.mark.parametrize(
    ("trainable", "message"),
    [
        ("Dense_0", "matches no parameter"),  # names start at the top
        (["head", "nrom"], "'nrom' in trainable matches no"),
        (lambda name: False, "matches no parameter"),
        ({"head": True}, "does not say whether"),
        (lambda net: net.head, "raised AttributeError"),
    ],
)
def test_a_filter_that_misses_lists_the_names(trainable, message):
    with pytest.raises(ValueError, match=f"{message}.*{', '.join(NAMES)}"):
        selected(trainable)


class Counting(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        calls = self.variable("counts", "rows", lambda: 0)
        if train:
            calls.value += len(x)
        return linen.Dense(3)(x)


def nnx_counting():
    nnx = flax_nnx()

    class Net(nnx.Linear):
        def __init__(self, rngs):
            super().__init__(3, 3, rngs=rngs)
            self.rows = nnx.Variable(jnp.array(0))

        def __call__(self, x):
            self.rows[...] += len(x)
            return super().__call__(x)

    return Net


def counting_pair():
    def apply(model, x, train):
        return x @ model.parameters, model.state + len(x)

    return lambda key, x: js.Fitted(jnp.zeros((3, 3)), 0), apply


@pytest.mark.parametrize("model", [Counting, nnx_counting, counting_pair])
@pytest.mark.slow
def test_any_state_is_updated_once_a_step(model):
    options = {"optimizer": optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.1), opaque_mode=True)}
    assert flat(fitted(L.SGD(LOSS, STEPS, batch_size=2, model=model(), **options)).state) == [10]


class FlagAsField(linen.Module):
    train: bool = False

    @linen.compact
    def __call__(self, x):
        return linen.BatchNorm(not self.train, momentum=0)(x)


@pytest.mark.parametrize("model", [FlagAsField(), linen.BatchNorm(False, momentum=0)])
@pytest.mark.slow
def test_linen_switches_a_flag_that_the_module_holds(model):
    learner = L.GD(LOSS, 1, 0.0, model=model)
    expected = jax.nn.softmax((X[:2] - X[:N].mean(0)) / np.sqrt(X[:N].var(0) + 1e-5))
    found = jax.jit(lambda: learner.predict(learner.fit(KEY, ROWS), X[:2]))()
    assert_allclose(found, expected, atol=1e-5)


class DropoutAsField(linen.Module):
    train: bool

    @linen.compact
    def __call__(self, x):
        return linen.Dropout(0.5, deterministic=not self.train)(x)


@pytest.mark.parametrize("built_for_training", [False, True])
def test_linen_switches_a_held_flag_without_any_state(built_for_training):
    model, ones = as_architecture(DropoutAsField(built_for_training)), jnp.ones((8, 3))
    assert_array_equal(np.unique(model.apply({}, ones, KEY)), [0, 2])
    assert_array_equal(model.apply({}, ones, None), ones)


class Centring(linen.Module):
    @linen.compact
    def __call__(self, x):
        self.variable("stats", "mean", lambda: jnp.zeros(3)).value = x.mean(0)
        return linen.Dense(3)(x - x.mean(0))


class Sowing(linen.Module):
    @linen.compact
    def __call__(self, x):
        self.sow("losses", "size", x.sum())
        return linen.Dense(3)(x)


def test_what_cannot_be_right_is_refused():
    private = {"optimizer": optax.contrib.dpsgd(0.1, 1.0, 1.0, 0), "batch_size": 4}
    stubborn = linen.Sequential([Centring(), linen.Dense(3)])
    padded = only(ROWS, jnp.arange(N) < 7)
    for learner, rows, message in [
        (L.SGD(LOSS, 2, model=LinenNet(), **private), ROWS, "mixes the rows"),
        (L.GD(LOSS, 2, 0.1, model=LinenNet()), padded, "would count the padding"),
        (L.GD(LOSS, 2, optimizer=private["optimizer"]), padded, "would count the padding"),
        (L.GD(LOSS, 2, 0.1, model=stubborn, trainable="layers_1"), ROWS, "layers_0/mean"),
        (L.GD(LOSS, 2, 0.1, model=Sowing()), ROWS, "changes shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            traced(learner, rows)
    traced(L.SGD(LOSS, 2, model=LinenNet(), trainable="head", **private), padded)
    with pytest.raises(ValueError, match=r"the pair \(module, state\)"):
        as_architecture(lambda key: eqx.nn.make_with_state(EquinoxNet)(key)[0])


def test_doubtful_uses_of_batch_statistics_warn():
    with pytest.warns(UserWarning, match="batch_size is 1"):
        traced(L.SGD(LOSS, 2, 0.1, model=LinenNet()))
    with pytest.warns(UserWarning, match="does not update the model's batch_stats"):
        traced(L.GD(LOSS, 2, 0.1, model=linen.Sequential([linen.BatchNorm(True)])))


@pytest.mark.slow
def test_a_removal_that_would_move_the_dropout_masks_is_refused():
    learner, rows = L.GD(LOSS, 2, 0.1, model=LinenNet()), js.Edits(jnp.array([4])).apply(ROWS)
    with pytest.raises(ValueError, match="another dropout mask"):
        fitted(learner, rows)


@pytest.mark.slow
def test_a_network_with_state_keeps_the_contract_and_runs_in_float64():
    learner = L.SGD(LOSS, 4, 0.1, batch_size=4, model=EquinoxNet)
    table = js.distributions.Table(np.tile(X, (6, 1)), np.tile(Y, 6), classes=3)
    js.testing.check_learner(learner, table, n=8)
    result = js.run(js.Experiment(learner, table, 8, dtype="float64"), M.Stability(4), 3)
    assert not result["loss_change"].failed
