import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import jaxstab as js
from jaxstab.core.mixing import mixes_rows
from jaxstab.learners.gradient.orders import visits
from tests import references as ref

L, M, P, losses = js.learners, js.measures, js.perturbations, js.losses
KEY, N, STEPS = jax.random.key(0), 13, 40
ORDERS = ("replacement", "shuffle-once", "reshuffle")
SPHERE = js.distributions.LogisticSphere(5)
T = np.arange(1, STEPS + 1)

# Each case: the loss, the learner's settings, and the same in the reference's terms.
CASES = {
    "ball": ("logistic", {"radius": 0.7}, {"project": lambda w: ref.onto_ball(w, 0.7)}),
    "penalty": ("squared", {"l2": 0.3}, {"l2": 0.3}),
    "box": (
        "hinge",
        {"projection": js.projections.Box(-0.2, 0.4)},
        {"project": lambda w: w.clip(-0.2, 0.4)},
    ),
    "simplex": (
        "huber",
        {"projection": js.projections.Simplex(2.0)},
        {"project": lambda w: ref.onto_simplex(w, 2)},
    ),
    "l1": (
        "logistic",
        {"projection": js.projections.L1Ball(0.5)},
        {"project": lambda w: ref.onto_l1_ball(w, 0.5)},
    ),
    "own projection": (
        "logistic",
        {"projection": jax.nn.relu},
        {"project": lambda w: np.maximum(w, 0)},
    ),
    "1/t": ("absolute", {"learning_rate": js.schedules.InverseTime(0.5)}, {"rates": 0.5 / T}),
    "1/√t": ("squared", {"learning_rate": js.schedules.InverseSqrt(0.5)}, {"rates": 0.5 / T**0.5}),
    "optax schedule": (
        "squared",
        {"learning_rate": optax.exponential_decay(0.4, 1, 0.9)},
        {"rates": 0.4 * 0.9 ** (T - 1)},
    ),
    "factory": (
        "logistic",
        {"optimizer": optax.sgd, "optimizer_options": {"momentum": 0.8}},
        {"momentum": 0.8},
    ),
    "built": (
        "logistic",
        {"optimizer": optax.sgd(0.3, momentum=0.5), "learning_rate": None},
        {"momentum": 0.5},
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.quick_cases(0)
def test_gd_and_sgd_match_numpy(case):
    loss, settings, plain = CASES[case]
    settings = {"steps": STEPS, "learning_rate": 0.3} | settings
    plain = {"rates": np.full(STEPS, 0.3)} | plain
    gd = L.GD(getattr(losses, loss.title())(), **settings)
    sgd = L.SGD(gd.loss, **settings, batch_size=3)

    @jax.jit
    def fits():
        sample = SPHERE.sample(KEY, N)
        return sample, sgd.batches(KEY, N), gd.fit(KEY, sample), sgd.fit(KEY, sample)

    sample, batches, *found = jax.device_get(fits())
    for w, rows in zip(found, ([range(N)] * STEPS, batches), strict=True):
        expected = ref.descend(sample.x, sample.y, loss, rows, **plain)[-1]
        np.testing.assert_allclose(w, expected, atol=2e-5)


@pytest.mark.parametrize("perturbation", [P.ReplaceSeveral(2), P.RemoveOne()])
@pytest.mark.parametrize("order", [*ORDERS, None])
@pytest.mark.quick_cases(0)
def test_coupled_runs_match_refitting_and_numpy_at_every_step(order, perturbation):
    settings = losses.Logistic(), STEPS, 0.5, 1.5
    learner = L.SGD(*settings, order=order, batch_size=2) if order else L.GD(*settings)

    @jax.jit
    def parts():
        trial = js.Trial(js.Experiment(learner, SPHERE, N), KEY, perturbation)
        near, key = trial.neighbour(), trial.algorithm_key
        sides = [
            (s, learner.batches(key, len(s), s.removed) if order else None, learner.fit(key, s), w)
            for s, w in ((trial.sample, trial.model), (near.sample, near.model))
        ]
        return sides, near.distances

    (sides, distances), paths = jax.device_get(parts()), []
    for sample, batches, refit, coupled in sides:
        rows = batches if order else [range(len(sample))] * STEPS
        ball = lambda w: ref.onto_ball(w, 1.5)  # noqa: E731
        paths.append(ref.descend(sample.x, sample.y, "logistic", rows, [0.5] * STEPS, ball))
        np.testing.assert_allclose([refit, coupled], [paths[-1][-1]] * 2, atol=1e-5)
    np.testing.assert_allclose(distances, np.linalg.norm(paths[0] - paths[1], axis=1), atol=1e-5)
    assert distances[-1] > 1e-3


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("removed", [None, [1, 4]])
@pytest.mark.parametrize("order", ORDERS)
def test_each_order_has_its_law_also_after_a_removal(order, removed):
    kept = [0, 2, 3] if removed else [0, 1, 2]
    n, gone = (5, jnp.array(removed)) if removed else (3, None)
    draw = jax.jit(jax.vmap(lambda key: visits(key, order, n, 6, gone)))
    drawn, counts = np.unique(draw(jax.random.split(KEY, 30_000)), axis=0, return_counts=True)
    assert set(drawn.ravel()) == set(kept)
    assert len(drawn) == {"replacement": 3**6, "shuffle-once": 6, "reshuffle": 36}[order]
    assert stats.chisquare(counts).pvalue > 1e-4
    if order != "replacement":
        assert (np.sort(drawn.reshape(-1, 3)) == kept).all()


def test_a_removal_changes_only_the_visits_to_that_row():
    before, after = (visits(KEY, "replacement", 9, 200, gone) for gone in (None, jnp.array([4])))
    assert np.array_equal(before != after, before == 4)


@pytest.mark.parametrize("kind", [L.GD, L.SGD])
@pytest.mark.slow
def test_an_unchanged_sample_gives_exactly_zero(kind):
    class Unchanged(P.Perturbation):
        def edits(self, key, sample, fresh):
            return js.Edits(jnp.array([2]), sample.take(jnp.array([2])))

        def __str__(self):
            return "nothing changes"

    experiment = js.Experiment(
        kind(losses.Logistic(), 90, 0.7, 1.0), js.distributions.LogisticSphere(37), N
    )
    result = js.run(
        experiment, [M.ParameterChange(Unchanged()), M.Stability(9, Unchanged())], 50, batch_size=7
    )
    assert not any(samples.any() for samples in result.samples.values())


def test_a_rate_beside_a_built_optimizer_is_pointed_out():
    ignored = L.SGD(losses.Logistic(), 5, 0.1, optimizer=optax.adam(0.01))
    for each in ignored, L.Bagged(ignored, 2), L.ReplicableChoice([L.Mean(), ignored], 0.1):
        (note,) = each.declaration.notes(js.Domain(), 8)
        assert note.startswith("learning_rate is ignored")
        assert note.category is UserWarning


def test_the_ball_has_a_gradient_at_zero():
    assert jax.grad(lambda w: js.projections.Ball()(w).sum())(jnp.zeros(2)).tolist() == [1, 1]


def test_a_subclass_of_the_linear_model_has_no_exact_risk():
    class Scaled(js.models.Linear):
        def apply(self, params, x, key):
            return super().apply(params, 10 * x, key)

    for model, is_exact in (js.models.Linear(), True), (Scaled(), False):
        learner = L.GD(losses.Squared(), 20, 0.002, model=model)
        experiment = js.Experiment(learner, js.distributions.LinearGaussian(2), N)
        assert (experiment.risk_formula is not None) == is_exact
        assert learner.declaration.revision == (not is_exact)


def test_two_labels_a_row_get_a_score_each():
    x = np.random.default_rng(0).normal(size=(20, 3))
    y, w = (x[:, :2] > 0).astype(int), np.zeros((3, 2))
    for _ in range(5):
        w -= 0.5 * x.T @ (1 / (1 + np.exp(-x @ w)) - y) / y.size
    fitted = js.fit(js.learners.GD(js.losses.Logistic(), 5, 0.5), (x, y), seed=0)
    np.testing.assert_allclose(fitted.predict(x), 1 / (1 + np.exp(-x @ w)), rtol=1e-5)


@pytest.mark.parametrize("batch_size", [None, 4])
def test_a_loss_that_reads_its_whole_batch_is_given_only_that(batch_size):
    def balanced(prediction, y):
        return (prediction - y) ** 2 / (0.1 + abs(1 - y - y.mean()))

    loss = losses.from_function(balanced)
    learner = L.SGD(loss, 5, 0.1, batch_size=batch_size) if batch_size else L.GD(loss, 5, 0.1)
    experiment = js.Experiment(learner, SPHERE, N)
    trial = js.replay(experiment, 1)
    x, y, w = np.asarray(trial.sample.x), np.asarray(trial.sample.y), np.zeros(5)
    visited = learner.batches(trial.algorithm_key, N) if batch_size else [np.arange(N)] * 5
    for rows in np.asarray(visited):
        slopes = 2 * (x[rows] @ w - y[rows]) / (0.1 + abs(1 - y[rows] - y[rows].mean()))
        w -= 0.1 * slopes @ x[rows] / len(rows)
    found = js.run(experiment, M.Gap(test_size=8), trials=4).samples["train_risk"][1]
    np.testing.assert_allclose(found, balanced(x @ w, y).mean(), rtol=1e-5)


def test_a_loss_of_single_rows_keeps_the_quick_kernels():
    by_class = losses.from_function(optax.softmax_cross_entropy_with_integer_labels)
    plain = losses.from_function(optax.huber_loss)
    assert not any(mixes_rows(each, (), (3,)) for each in (by_class, plain))
    assert mixes_rows(losses.from_function(jax.jit(lambda p, y: jnp.cumsum(p) - y)), ())


def test_gd_does_not_give_padding_to_a_loss_that_reads_its_whole_batch():
    centred = losses.from_function(lambda p, y: (p - y + y.mean()) ** 2)
    table = js.distributions.Table(np.arange(6.0), np.arange(6) / 7, groups=[0, 0, 1, 2, 2, 2])
    with pytest.raises(ValueError, match="reads across its batch"):
        js.run(js.Experiment(L.GD(centred, 2, 0.1), table, 2), M.Gap(), trials=2)


def _standardised(prediction, y):
    return ((prediction - y) ** 2 / y.var(0)) @ np.array([1.0, 2.0])


_ROWS = np.random.default_rng(0).normal(size=(40, 5))


@pytest.mark.parametrize("trains", [True, False])
def test_a_loss_of_vector_labels_that_reads_its_whole_batch_is_given_only_that(trains):
    mixing, plain = losses.from_function(_standardised), losses.Squared()
    learner = L.GD(mixing if trains else plain, 3, 0.1)
    table = js.distributions.Table(_ROWS[:, :3], _ROWS[:, 3:])
    experiment = js.Experiment(learner, table, N, plain if trains else mixing)
    risks = []
    for trial in range(2):
        rows = js.replay(experiment, trial).sample
        x, y, w = np.asarray(rows.x), np.asarray(rows.y), np.zeros((3, 2))
        for _ in range(3):
            w -= 0.1 * x.T @ (x @ w - y) * ([2, 4] / y.var(0) if trains else 1) / N
        risks.append((x @ w - y) ** 2 if trains else _standardised(x @ w, y))
    cells = js.sweep(experiment, M.Gap(test_size=8), {"n": [N]}, trials=2)  # which pads n
    found = cells.set_index("quantity")["value"]["train_risk"]
    np.testing.assert_allclose(found, np.mean(risks), rtol=1e-5)


@pytest.mark.parametrize("trains", [True, False])
def test_a_loss_of_vector_labels_that_reads_its_whole_batch_gets_no_padding(trains):
    mixing = losses.from_function(_standardised)
    table = js.distributions.Table(_ROWS[:6, :3], _ROWS[:6, 3:], groups=[0, 0, 1, 2, 2, 2])
    learner = L.GD(mixing, 2, 0.1) if trains else L.Mean()
    experiment = js.Experiment(learner, table, 2, losses.Squared() if trains else mixing)
    with pytest.raises(ValueError, match="reads across its batch"):
        js.run(experiment, M.Gap(), trials=2)


def test_vector_labels_may_be_floats_and_be_mixed_within_a_row():
    assert not mixes_rows(losses.from_function(optax.cosine_distance), (3,), label=(3,))
    centred = losses.from_function(lambda p, y: optax.cosine_distance(p - p.mean(0), y))
    assert mixes_rows(centred, (3,), label=(3,))


def test_a_loss_of_two_scores_a_row_takes_padding():
    def softmax_loss(scores, y):  # which on one score a row would read across its batch
        return -(jax.nn.one_hot(y, scores.shape[-1]) * jax.nn.log_softmax(scores)).sum(-1)

    class TwoScores(js.models.Architecture):
        def init(self, key, x, output):
            return jnp.zeros((3, 2))

        def apply(self, params, x, key):
            return x @ params

    learner = L.GD(losses.from_function(softmax_loss), 1, 0.5, model=TwoScores())
    x, y = _ROWS[:6, :3], np.arange(6) % 2
    table = js.distributions.Table(x, y, groups=[0, 0, 1, 2, 2, 2])
    trial = js.replay(js.Experiment(learner, table, 2), 0)
    ids = np.asarray(trial.sample.ids)[np.asarray(trial.sample.present)]
    expected = 0.5 * x[ids].T @ (np.eye(2)[y[ids]] - 0.5) / len(ids)
    np.testing.assert_allclose(trial.model, expected, rtol=1e-5)


def test_two_scores_rank_by_their_difference_under_any_loss():
    loss = losses.from_function(lambda p, y: optax.softmax_cross_entropy(p, jnp.c_[1 - y, y]))
    model = (lambda key, x: jnp.cos(jnp.arange(10.0)).reshape(5, 2)), (lambda w, x: x @ w)
    experiment = js.Experiment(L.GD(loss, 3, 0.5, model=model), SPHERE, 60)
    result = js.run(experiment, M.Score("auc", test_size=16), trials=2)
    trial = result.replay(0)
    x, y, w = map(np.asarray, (trial.sample.x, trial.sample.y, trial.model))
    margins = x @ (w[:, 1] - w[:, 0])
    expected = (margins[y == 1, None] > margins[y == 0]).mean()
    assert result.samples["train_auc"][0] == pytest.approx(expected, abs=1e-6)
    w = np.asarray(js.fit(experiment.learner, (x, y), seed=0).model)
    margins, fits = x @ (w[:, 1] - w[:, 0]), js.refit(experiment.learner, (x, y), trials=2)
    np.testing.assert_allclose(fits.instability().prediction, (1 + margins) / 2, atol=1e-5)
