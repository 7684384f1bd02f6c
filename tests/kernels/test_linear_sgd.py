"""Linear SGD in both forms, against NumPy and against the loop that trains any model."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxstab as js
from jaxstab.core.random import Role
from tests import references as ref
from tests.kernels.passes import first_passes

KEY, N, D, STEPS = jax.random.key(0), 11, 29, 45  # several blocks of steps, the last one short
SPHERE = js.distributions.LogisticSphere(D)
P, RNG = js.perturbations, np.random.default_rng(0)
X, Y = np.float32(RNG.normal(size=(60, 5))), RNG.integers(0, 2, 60)
WEIGHTED = js.distributions.Table(X, Y, weights=RNG.uniform(0.2, 3, 60))
LOSSES = {"logistic": js.losses.Logistic(), "squared": js.losses.Squared()}
both_forms = pytest.mark.parametrize("form", ["cpu", "gpu"])


def sgd(rate=0.5, **settings):
    model = js.models.Linear(intercept=True)
    return js.learners.SGD(js.losses.Logistic(), STEPS, rate, 0.8, 0.1, model=model, **settings)


def general(**settings):
    return sgd(optimizer=lambda learning_rate: optax.sgd(learning_rate), **settings)


def test_samples_and_seeds_under_nested_vmaps_each_get_their_own_run():
    learner, keys = sgd(), jax.random.split(KEY, 3)

    def of_sample(key):
        sample = SPHERE.sample(key, N)
        return sample, jax.vmap(lambda key: (learner.batches(key, N), learner.fit(key, sample)))(
            keys
        )

    samples, (batches, (w, b)) = jax.device_get(jax.jit(jax.vmap(of_sample))(keys[:2]))
    for i, j in np.ndindex(2, 3):
        x, ball = np.column_stack([samples.x[i], np.ones(N)]), lambda w: ref.onto_ball(w, 0.8)
        path = ref.descend(x, samples.y[i], "logistic", batches[i, j], [0.5] * STEPS, ball, l2=0.1)
        np.testing.assert_allclose([*w[i, j], b[i, j]], path[-1], atol=1e-5)


def test_settings_can_be_mapped_over():
    def fits(scale):
        sample = SPHERE.sample(KEY, N)
        scaled = (
            jax.tree.map(lambda x: scale * x if isinstance(x, float) else x, each)
            for each in (sgd(), general())
        )
        return [learner.fit(KEY, sample)[0] for learner in scaled]

    np.testing.assert_allclose(*jax.jit(jax.vmap(fits))(jnp.array([0.5, 2.0])), atol=1e-5)


def test_training_can_be_differentiated():
    def slope(learner, x, y):
        return jax.grad(lambda x: learner.fit(KEY, js.Dataset(x, y))[0][0])(x)

    @jax.jit
    def slopes():
        sample = SPHERE.sample(KEY, N)
        return [slope(learner, sample.x, sample.y) for learner in (sgd(), general())]

    found, expected = slopes()
    assert np.abs(expected).max() > 1e-2
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("batch_size", [3, None])
def test_a_run_gives_the_general_loops_values(batch_size):
    def changes(learner, **options):
        experiment = js.Experiment(learner, SPHERE, N)
        result = js.run(experiment, js.measures.ParameterChange(), 100, **options)
        return result.samples["parameter_change"]

    np.testing.assert_allclose(changes(sgd(), batch_size=batch_size), changes(general()), atol=1e-5)


def linear(loss, steps, rate, radius=None, l2=0.0, intercept=False, **settings):
    model = js.models.Linear(intercept=intercept)
    return js.learners.SGD(LOSSES[loss], steps, rate, radius, l2, model=model, **settings)


def falling(taken):
    return 0.5 / (1 + taken)


def reference_path(learner, rows, batches):
    """A weight on a row's loss is a weight on its slope."""
    x, y = np.float64(rows.x), np.float64(rows.y)
    x = np.column_stack([x, np.ones(len(x))]) if learner.model.intercept else x
    shares = np.ones(len(x)) if rows.weights is None else np.float64(rows.weights)
    slope = ref.SLOPES[type(learner.loss).__name__.lower()]
    w, path, shares = np.zeros(x.shape[1]), [], shares / shares.mean()
    for taken, i in enumerate(batches):
        rate = falling(taken) if callable(learner.learning_rate) else learner.learning_rate
        w = w - rate * (shares[i] * slope(x[i] @ w, y[i]) @ x[i] / len(i) + learner.l2 * w)
        w = w if learner.radius is None else ref.onto_ball(w, learner.radius)
        path.append(w)
    return np.array(path)


def coupled_runs(trial):
    learner, neighbour = trial.experiment.learner, trial.neighbour()
    key, sides = trial.key(Role.ALGORITHM), (trial.sample, neighbour.sample)
    sides = [side.dense() for side in sides]
    batches = [learner.batches(key, len(side), side.removed) for side in sides]
    return sides, batches, (neighbour.before.model, neighbour.model), neighbour.distances


@both_forms
@pytest.mark.parametrize(
    ("learner", "rows", "perturbation", "dtype"),
    [
        (
            linear("logistic", 45, 0.5, 0.8, 0.1, True, batch_size=4),
            SPHERE,
            P.ReplaceOne(),
            "float32",
        ),
        (
            linear("logistic", 7, falling, order="reshuffle", batch_size=3),
            WEIGHTED,
            P.RemoveOne(),
            "float32",
        ),
        (
            linear("squared", 5, 0.02, 0.3, order="shuffle-once"),
            js.distributions.LinearGaussian(37),
            P.ReplaceSeveral(3),
            "float64",
        ),
        (linear("logistic", 2001, 0.1, 4.0), SPHERE, P.ReplaceOne(), "float32"),
        (linear("logistic", 33, 0.3, 0.5, intercept=True), WEIGHTED, P.ReplaceOne(), "float64"),
        (
            linear("logistic", 1, 0.3, l2=0.5),
            js.distributions.LogisticSphere(1),
            P.FlipLabel(),
            "float32",
        ),
        (
            linear("squared", 19, 0.01, batch_size=8),
            js.distributions.LinearGaussian(130),
            P.RemoveOne(),
            "float32",
        ),
        (
            linear("logistic", 21, falling, 0.5, 0.2, batch_size=9),
            WEIGHTED,
            P.ReplaceOne(),
            "float32",
        ),
    ],
)
@pytest.mark.quick_cases(0, 1, 2, 4, 5, 6, 8, 10, 11, 12, 13, 14, 15)
def test_coupled_runs_follow_the_reference(learner, rows, perturbation, dtype, form):
    experiment = js.Experiment(learner, rows, N, dtype=dtype)
    trials, valid = first_passes(experiment, coupled_runs, form, perturbation, trials=3)
    assert valid.all()
    tolerance = 1e-12 if dtype == "float64" else 2e-5
    for sides, batches, models, distances in trials:
        paths = [reference_path(learner, *each) for each in zip(sides, batches, strict=True)]
        for model, path in zip(models, paths, strict=True):
            np.testing.assert_allclose(np.hstack(jax.tree.leaves(model)), path[-1], atol=tolerance)
        expected = np.linalg.norm(paths[0] - paths[1], axis=1)
        np.testing.assert_allclose(distances, expected, atol=tolerance)


@both_forms
@pytest.mark.parametrize(
    "learner",
    [
        sgd(batch_size=4),
        sgd(),
        js.learners.SGD(LOSSES["logistic"], 9, 0.1, model=js.models.MLP(5), optimizer=optax.adam),
    ],
)
def test_equal_samples_give_exactly_equal_runs(learner, form):
    copies = js.distributions.Table(np.tile(X[:1], (40, 1)), np.ones(40, int), classes=2)
    trials, valid = first_passes(js.Experiment(learner, copies, N), coupled_runs, form, trials=5)
    assert valid.all()
    for *_, models, distances in trials:
        jax.tree.map(np.testing.assert_array_equal, *models)
        assert not distances.any()


def test_a_norm_that_cancels_is_left_to_the_second_pass():
    """A batch of two large rows that are nearly opposite takes a small step."""
    x = np.float32(1e3 * (-1) ** np.arange(40)[:, None] + X[:40])
    table = js.distributions.Table(x, np.ones(40, int), classes=2)
    learner = linear("logistic", 2, 1.0, 0.5, batch_size=2)
    _, valid = first_passes(
        js.Experiment(learner, table, N), lambda trial: trial.model, "gpu", trials=16
    )
    assert 0 < valid.sum() < len(valid)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": js.models.MLP(27, dropout=0.2), "optimizer": optax.adam},
        {"model": js.models.MLP((6, 3), "tanh"), "radius": 2.0, "batch_size": 3},
    ],
)
@pytest.mark.quick_cases(1)
def test_the_general_loop_is_the_same_in_both_forms(settings):
    learner = js.learners.SGD(js.losses.CrossEntropy(), 6, 0.05, **settings)
    experiment = js.Experiment(learner, js.distributions.Table(X, np.arange(60) % 3, classes=3), N)
    cpu, gpu = (
        first_passes(experiment, coupled_runs, form, trials=2)[0] for form in ("cpu", "gpu")
    )
    for expected, found in zip(jax.tree.leaves(cpu), jax.tree.leaves(gpu), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
