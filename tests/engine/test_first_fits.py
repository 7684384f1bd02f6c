"""A user's code in JAX must give probabilities, and draw from its key."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxstab as js
from jaxstab import learners, losses, measures
from jaxstab.stats.logits import are_no_probabilities

X = np.random.default_rng(0).normal(size=(60, 3))
THREE = js.distributions.Table(X, X.argmax(1), classes=3)
TWO = js.distributions.Table(X, X[:, 0] > 0)
LOGITS = learners.from_functions(lambda key, x, y: 5.0, lambda scale, x: scale * x)


class Logit(learners.Learner):
    def fit(self, key, sample):
        return jnp.array(5.0)

    def predict(self, model, x):
        return model * x[:, 0]


def risk(learner, table, loss=None):
    return js.run(js.Experiment(learner, table, 20, loss), measures.Gap(8), 4)["risk"].value


@pytest.mark.parametrize(
    "ask",
    [
        lambda: risk(LOGITS, THREE),
        lambda: js.refit(Logit(), TWO, trials=4),
        lambda: js.sweep(js.Experiment(LOGITS, THREE, 20), measures.Gap(8), {"seed": [1]}, 4),
    ],
    ids=["run", "refit", "sweep"],
)
def test_logits_are_refused(ask):
    with pytest.raises(ValueError, match="If they are logits"):
        ask()


@pytest.mark.parametrize("host", [False, True])
def test_logits_of_a_rare_class_are_refused_though_none_is_positive(host):
    learner = learners.from_functions(
        lambda key, x, y: 0.5, lambda w, x: w * x[:, 0] - 2, host=host
    )
    with pytest.raises(ValueError, match=r"If they are\s+logits"):
        risk(learner, js.distributions.Table(X, X[:, 0] > 0.8))


@pytest.mark.parametrize("host", [False, True])
def test_logits_of_a_common_class_are_refused_though_few_are_negative(host):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 1))
    y = rng.logistic(size=1000) < 2 + x[:, 0]
    learner = learners.from_functions(
        lambda *_: 1.0, lambda w, x: 2 + w * x[:, 0], host=host, processes=False
    )
    with pytest.raises(ValueError, match=r"If they are\s+logits"):
        js.run(js.Experiment(learner, (x, y), 400), measures.Gap(8), 4)


@pytest.mark.parametrize("host", [False, True])
def test_logits_are_refused_though_they_fit_better_than_zero(host):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 1))
    y = rng.logistic(size=1000) < 0.7 + 0.6 * x[:, 0]  # two rows in three

    def fit(key, x, y):
        xp, weights = np if host else jnp, np.zeros(2)
        design = xp.column_stack([xp.ones(len(x)), x])
        for _ in range(8):
            weights = weights + 4 * design.T @ (y - 1 / (1 + xp.exp(-design @ weights))) / len(y)
        return weights

    learner = learners.from_functions(
        fit, lambda w, x: w[0] + w[1] * x[:, 0], host=host, processes=False
    )
    with pytest.raises(ValueError, match=r"If they are\s+logits"):
        js.run(js.Experiment(learner, (x, y), 600), measures.Gap(8), 4)


@pytest.mark.parametrize("intercept", [0, 1])
@pytest.mark.parametrize("threshold", [0, -0.6])
def test_least_squares_is_not_taken_for_logits(intercept, threshold):
    for rows in np.random.default_rng(0).normal(size=(50, 100, 4)):
        y = 1.0 * (rows[:, 0] + rows[:, 1] > threshold)
        design = np.column_stack([rows[:, 1:], np.full(100, intercept)])
        assert not are_no_probabilities(design @ np.linalg.lstsq(design, y)[0], y)


def test_a_regression_that_overshoots_is_not_taken_for_logits():
    y = np.array([0.0, 0, 0, 1, 1, 1])
    assert not are_no_probabilities(np.array([3.0, 2, -1, 4, 2, -1]), y)


@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize(
    "predict",
    [lambda w, x: 50 + 10 * w * x[:, 0], lambda w, x: 0.02 * w * x[:, 0] - 0.2],
    ids=["percentages", "logarithms for a common class"],
)
def test_probabilities_on_another_scale_are_refused(predict, host):
    learner = learners.from_functions(lambda *_: 1.0, predict, host=host, processes=False)
    with pytest.raises(ValueError, match="percentages"):
        risk(learner, js.distributions.Table(X, X[:, 0] > -0.8))


@pytest.mark.slow
def test_probabilities_a_regression_and_a_loss_on_logits_are_accepted():
    chances = learners.from_functions(lambda key, x, y: 5.0, lambda s, x: jax.nn.softmax(s * x))
    line = learners.from_functions(lambda key, x, y: 0.45, lambda w, x: 0.5 + w * x[:, 0])
    wrong = losses.from_function(lambda logits, y: 1.0 * (logits.argmax(1) != y))
    assert risk(chances, THREE, losses.ZeroOne()) == 0
    assert risk(line, TWO, losses.ZeroOne()) == 0
    assert risk(LOGITS, THREE, wrong) == 0


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.default_rng().normal(),
        lambda: RNG.normal(),
        lambda: random.random(),
        lambda: stats.norm.rvs(),
    ],
    ids=["unseeded", "a global generator", "random", "scipy"],
)
def test_noise_that_all_trials_would_share_is_refused_in_every_question(draw):
    def predict(model, x):
        return jnp.full(len(x), model)

    noisy = learners.from_functions(lambda key, x, y: y.mean() + draw(), predict)
    sampler = js.distributions.from_function(
        lambda key, n: (jnp.zeros((n, 1)), jax.random.normal(key, (n,)) + draw())
    )
    for ask in (
        lambda: js.run(js.Experiment(noisy, (X, X[:, 0]), 9), measures.SeedChange(), 4),
        lambda: js.refit(noisy, (X, X[:, 0]), trials=4),
        lambda: js.run(js.Experiment(learners.Mean(), sampler, 9), measures.Gap(), 4),
    ):
        with pytest.raises(ValueError, match="Noise that does not come from the key"):
            ask()


def constant(fit):
    return learners.from_functions(fit, lambda level, x: jnp.full(len(x), level))


def removal(learner):
    experiment = js.Experiment(learner, js.distributions.Table(X, 9 + X[:, 0] / 9), 50)
    return js.run(experiment, measures.Stability(4, js.perturbations.RemoveOne()), 4)


@pytest.mark.parametrize("ask", [removal, lambda learner: js.influence(learner, (X, X[:, 0]))])
@pytest.mark.quick_cases(0)
def test_a_removal_that_changes_every_draw_is_refused(ask):
    resampled = constant(lambda key, x, y: y[jax.random.randint(key, (200,), 0, len(y))].mean())
    with pytest.raises(ValueError, match="noise of its seed"):
        ask(resampled)


def test_a_removal_that_leaves_the_draws_alone_is_measured():
    noisy_count = constant(lambda key, x, y: len(y) + jax.random.laplace(key))
    assert removal(noisy_count)["prediction_change"].value == pytest.approx(1, abs=1e-4)


class Jittered(learners.Learner):
    """The mean label, with noise that is drawn anew at each size."""

    noise: float

    def fit(self, key, sample):
        draw = jax.random.normal(jax.random.fold_in(key, len(sample)))
        return sample.y.mean() + self.noise * draw

    def predict(self, model, x):
        return jnp.full(len(x), model)


@pytest.mark.parametrize("axis", [{"n": [4, 400]}, {"learner.noise": [0.0, 0.1]}])
@pytest.mark.quick_cases(0)
def test_a_sweep_whose_first_cell_hides_the_new_draws_is_refused(axis):
    experiment = js.Experiment(Jittered(0.1), js.distributions.LinearGaussian(1), 400)
    with pytest.raises(ValueError, match="noise of its seed"):
        js.sweep(experiment, measures.Stability(4, js.perturbations.RemoveOne()), axis, 4)


@pytest.mark.slow
def test_a_search_whose_first_size_hides_the_new_draws_is_refused():
    experiment = js.Experiment(Jittered(0.1), js.distributions.LinearGaussian(1), 4)
    removal = measures.Stability(4, js.perturbations.RemoveOne())
    with pytest.raises(ValueError, match="noise of its seed"):
        js.sample_size(
            experiment, removal, "prediction_change", at_most=0.05, largest=256, trials=200
        )
