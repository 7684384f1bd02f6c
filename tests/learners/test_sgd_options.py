"""Epochs, the fixed order, augmentation, and samples that hold padding."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxstab as js
from jaxstab.core.data import only
from jaxstab.learners.gradient.orders import visits, visits_among

L, M, P, LOSS = js.learners, js.measures, js.perturbations, js.losses.Logistic()
KEY, N, SPHERE = jax.random.key(0), 7, js.distributions.LogisticSphere(3)
ORDERS = ("replacement", "shuffle-once", "reshuffle", "fixed")
X = np.random.default_rng(0).normal(size=(N + 2, 3)).astype(np.float32)
Y, WEIGHTS = np.arange(N + 2) % 2, np.linspace(0.5, 3, N + 2, dtype=np.float32)


def rows(which=slice(N), weighted=False):
    weights = jnp.asarray(WEIGHTS[which]) if weighted else None
    return js.Dataset(
        jnp.asarray(X[which]), jnp.asarray(Y[which]), weights=weights, domain=SPHERE.domain
    )


def plain_sgd(x, y, batches, weights=None, l2=0.0):
    w = np.zeros(3)
    for batch in batches:
        slopes = 1 / (1 + np.exp(-x[batch] @ w)) - y[batch]
        scale = 1 if weights is None else weights[batch]
        w = w - 0.5 * ((scale * slopes) @ x[batch] / len(batch) + l2 * w)
    return w


def test_epochs_in_a_fixed_order_fill_the_last_batch_from_the_next_pass():
    learner = L.SGD(LOSS, learning_rate=0.5, l2=0.2, epochs=2, order="fixed", batch_size=3)
    pair = jax.jit(lambda: learner.fit_pair(KEY, rows(), js.Edits(jnp.array([2]))))()
    before = [[0, 1, 2], [3, 4, 5], [6, 0, 1], [2, 3, 4], [5, 6, 0]]
    after = [[0, 1, 3], [4, 5, 6]] * 2
    assert_allclose(pair.before, plain_sgd(X, Y, before, l2=0.2), atol=1e-6)
    assert_allclose(pair.after, plain_sgd(X, Y, after, l2=0.2), atol=1e-6)


@pytest.mark.slow
def test_an_early_substitution_acts_at_once_and_a_late_one_at_the_end_of_the_pass():
    learner = L.SGD(LOSS, learning_rate=0.5, epochs=2, order="fixed")
    measures = [M.Trajectory(1, P.ReplaceOne(i), prefix=f"row{i}_") for i in (0, N - 1)]
    result = js.run(js.Experiment(learner, SPHERE, N), measures, 8)
    assert (result.samples["row0_step_distance"] > 0).all()
    assert ((result.samples["row6_step_distance"] > 0) == (np.arange(14) >= 6)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either steps or epochs"),
        ({"steps": 3, "epochs": 3}, "either steps or epochs"),
        ({"epochs": 0.5}, "epochs must be a whole"),
        ({"epochs": 10**9}, "Lower epochs"),
        ({"epochs": 2, "learning_rate": lambda t: 1 - t / 10}, "reaches -0.3"),
        ({"steps": 3, "trainable": 1}, "trainable must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        js.Experiment(L.SGD(LOSS, **{"learning_rate": 0.1} | options), SPHERE, N)


def jitter(key, x):
    return x + jax.random.normal(key, x.shape)


@pytest.mark.slow
def test_both_fits_share_each_steps_augmentation():
    learner = L.SGD(LOSS, 4, 0.5, order="fixed", batch_size=2, augment=jitter)
    edits = js.Edits(jnp.array([4]), rows([N]))
    pair = jax.jit(lambda: learner.fit_pair(KEY, rows(), edits))()
    keys = [jax.random.fold_in(jax.random.fold_in(KEY, 4), step) for step in range(4)]
    noise = np.concatenate([jax.random.normal(key, (2, 3)) for key in keys])
    for found, seen in (
        (pair.before, [0, 1, 2, 3, 4, 5, 6, 0]),
        (pair.after, [0, 1, 2, 3, N, 5, 6, 0]),
    ):
        expected = plain_sgd(X[seen] + noise, Y[seen], np.arange(8).reshape(4, 2))
        assert_allclose(found, expected, atol=1e-6)
    assert_array_equal(pair.distances > 0, [0, 0, 1, 1])


def test_an_augmentation_for_one_row_is_caught():
    def trace(augment):
        learner = L.SGD(LOSS, 2, 0.5, batch_size=2, augment=augment)
        jax.eval_shape(lambda: learner.fit(KEY, rows()))

    for augment, message in [
        (lambda key, x: x[::-1], "lets one row change another"),
        (lambda key, x: x.reshape(3), "(?s)raised TypeError.*given a batch"),
        (lambda key, x: (x, x), "features alone"),
    ]:
        with pytest.raises(ValueError, match=message):
            trace(augment)
    with pytest.warns(UserWarning, match="one draw for all the rows"):
        trace(lambda key, x: x + jax.random.normal(key, (3,)))


@pytest.mark.parametrize("kind", [L.GD, L.SGD])
@pytest.mark.slow
def test_a_linear_models_frozen_intercept_stays_at_zero(kind):
    table = js.distributions.Table(X, Y)

    class Norms(M.Measure):
        def quantities(self, experiment):
            return {name: M.Quantity("") for name in "wb"}

        def __call__(self, trial):
            return {"w": abs(trial.model[0]).sum(), "b": abs(trial.model[1])}

    learner = kind(LOSS, 4, 0.5, model=js.models.Linear(True), trainable="weights")
    norms = js.run(js.Experiment(learner, table, 5), Norms(), 4).samples
    assert norms["w"].all()
    assert not norms["b"].any()


def test_theorems_are_claimed_only_where_they_hold():
    def bound(**options):
        learner = L.SGD(LOSS, learning_rate=0.1, **options)
        found = js.bounds.applicable(js.Experiment(learner, SPHERE, N), [M.ParameterChange()])
        return found[0].reason or found[0].value

    assert bound(epochs=3, batch_size=2) == pytest.approx(2 * 11 * 0.1 / N)
    assert "augmented" in bound(steps=5, augment=jitter)
    assert "frozen" in bound(steps=5, trainable="weights")
    assert "'fixed'" in bound(steps=5, order="fixed")


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.quick_cases(0, 2)
def test_each_order_has_its_law_on_the_present_rows(order):
    present = jnp.array([0, 1, 0, 0, 1, 1, 0], bool)
    draw = jax.jit(jax.vmap(lambda key: visits_among(key, order, present, 6)))
    drawn, counts = np.unique(draw(jax.random.split(KEY, 10_000)), axis=0, return_counts=True)
    assert set(drawn.ravel()) == {1, 4, 5}
    assert (
        len(drawn) == {"replacement": 3**6, "shuffle-once": 6, "reshuffle": 36, "fixed": 1}[order]
    )
    assert len(drawn) == 1 or stats.chisquare(counts).pvalue > 1e-4
    if order != "replacement":
        assert (np.sort(drawn.reshape(-1, 3)) == [1, 4, 5]).all()


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.slow
def test_an_absent_row_changes_only_the_visits_that_it_must(order):
    masks = np.array([[1, 1, 1, 1, 1], [1, 0, 1, 1, 0], [1, 0, 1, 0, 0], [0, 0, 0, 0, 0]], bool)
    whole, three, two, _ = np.array(
        jax.jit(jax.vmap(lambda m: visits_among(KEY, order, m, 60)))(masks)
    )
    assert_array_equal(whole, jax.jit(lambda: visits(KEY, order, 5, 60))())
    if order == "replacement":
        assert_array_equal(three != two, three == 3)
    else:
        assert_array_equal(three[three != 3], two[:40])


@pytest.mark.parametrize(
    ("order", "removes", "length"),
    [
        ("replacement", False, {"epochs": 3}),
        ("replacement", True, {"steps": 9}),
        ("shuffle-once", False, {"steps": 9}),
        ("reshuffle", True, {"epochs": 3}),
        ("fixed", False, {"epochs": 3}),
    ],
)
@pytest.mark.quick_cases(0)
def test_a_padded_pair_matches_refitting_and_a_plain_loop(order, removes, length):
    learner = L.SGD(LOSS, learning_rate=0.5, l2=0.1, order=order, batch_size=2, **length)
    sample = only(rows(weighted=True), jnp.array([1, 0, 1, 1, 0, 1, 1], bool))
    entering = only(rows([N, N + 1, 0], weighted=True), jnp.array([1, 0, 0], bool))
    edits = js.Edits(jnp.array([1, 3, 5]), None if removes else entering)

    @jax.jit
    def parts():
        pair = learner.fit_pair(KEY, sample, edits)
        return [
            (s, learner.batches(KEY, len(s), s.removed, s.present), learner.fit(KEY, s), model)
            for s, model in ((sample, pair.before), (edits.apply(sample), pair.after))
        ]

    for side, batches, refit, coupled in jax.device_get(parts()):
        size = side.present.sum()
        steps = length.get("steps") or -(-3 * size // 2)
        assert side.present[batches].all()
        weights = side.weights / side.weights[side.present].mean()
        expected = plain_sgd(side.x, side.y, batches[:steps], weights, l2=0.1)
        assert_allclose([refit, coupled], [expected] * 2, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [L.GD, L.SGD])
def test_padding_leaves_a_fit_as_it_is_on_the_present_rows(kind):
    options = {"epochs": 3, "order": "fixed", "batch_size": 2} if kind is L.SGD else {"steps": 6}
    network = js.models.MLP(4)
    learner = kind(LOSS, learning_rate=0.1, model=network, optimizer=optax.noisy_sgd, **options)
    present = np.array([0, 1, 1, 0, 1, 0, 0], bool)
    padded, alone = only(rows(), jnp.asarray(present)), rows(np.flatnonzero(present))
    fits = jax.jit(lambda: [jax.tree.leaves(learner.fit(KEY, each)) for each in (padded, alone)])()
    for found, expected in zip(*fits, strict=True):
        assert_allclose(found, expected, atol=1e-5)
