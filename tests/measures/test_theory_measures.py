import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn import datasets

import jaxstab as js
from jaxstab.core.distribution import Population
from jaxstab.kernels import solvers
from jaxstab.measures import excess
from tests import references

L, D, M, losses = js.learners, js.distributions, js.measures, js.losses
LEVEL = 0.999


@pytest.mark.slow
def test_least_squares_has_its_exact_risks():
    n, d, noise = 30, 5, 0.7
    experiment = js.Experiment(L.Ridge(), D.LinearGaussian(d, noise), n)
    result = js.run(
        experiment, [M.Gap(), M.ExcessRisk(), M.AverageStability()], 20_000, level=LEVEL
    )
    excess = noise**2 * d / (n - d - 1)
    assert noise**2 * (1 - d / n) in result["train_risk"]
    assert excess in result["excess_risk"]
    assert excess + noise**2 * d / n in result["average_stability"]
    assert np.abs(result.samples["excess_train_risk"]).max() < 1e-5


@pytest.mark.slow
def test_average_stability_is_taken_at_the_swapped_row():
    coins = js.Experiment(L.KNN(2), D.GaussianClasses(2, 0.0), 12)
    assert 1 / 4 in js.run(coins, M.AverageStability(), 8000, level=LEVEL)["average_stability"]


@pytest.mark.parametrize(
    ("projection", "constraint"),
    [
        (None, ()),
        (js.projections.Ball(1.5), {"type": "ineq", "fun": lambda w: 1.5**2 - w @ w}),
        (js.projections.Box(-0.3, 0.8), optimize.LinearConstraint(np.eye(3), -0.3, 0.8)),
        (
            js.projections.Simplex(),
            optimize.LinearConstraint([*np.eye(3), [1, 1, 1]], [0, 0, 0, 1], 1),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::scipy.optimize.OptimizeWarning")
@pytest.mark.slow
def test_the_certified_training_optimum_matches_scipy(projection, constraint):
    learner = L.GD(losses.Logistic(), 2, 0.5, projection=projection)
    result = js.run(js.Experiment(learner, D.GaussianClasses(3, 1.0), 60), M.ExcessRisk(), 50)
    trial = result.replay(3)
    x, y = np.float64(trial.sample.x), np.float64(trial.sample.y)

    def risk(w):
        return np.logaddexp(0, (1 - 2 * y) * (x @ w)).mean()

    best = optimize.minimize(risk, np.zeros(3), method="SLSQP", constraints=constraint, tol=1e-12)
    overstated = result.samples["excess_train_risk"][3] - (risk(np.float64(trial.model)) - best.fun)
    assert -1e-6 <= overstated <= 1e-4
    assert result["excess_train_risk"].failed == 0


def test_a_nearly_separable_optimum_in_a_wide_ball_takes_few_steps(monkeypatch):
    monkeypatch.setattr(solvers, "_MOST_GRADIENT_STEPS", 300)  # a fixed rate takes over 1,000
    x, y = (each[::3] for each in datasets.load_breast_cancer(return_X_y=True))
    x, signs = np.float32((x - x.mean(0)) / x.std(0)), np.float32(1 - 2 * y)
    mass, ball = np.full(len(x), 1 / len(x), np.float32), js.projections.Ball(20.0)
    found = solvers.projected_descent(
        lambda scores: jnp.logaddexp(0, signs * scores), 1 / 4, x, mass, ball, 2.5e-5
    )
    best = optimize.minimize(
        lambda w: np.logaddexp(0, signs * (x @ w)).mean(),
        np.zeros(30),
        method="SLSQP",
        constraints={"type": "ineq", "fun": lambda w: 20**2 - w @ w},
        options={"ftol": 1e-13, "maxiter": 2000},
    )
    assert -1e-7 <= found.value - best.fun <= found.gap <= 2.5e-5


def test_the_best_constant_has_the_risk_of_the_variance():
    y = np.float32(np.random.default_rng(0).normal(100, 2, 50))
    experiment = js.Experiment(L.Mean(), D.Table(np.zeros((50, 1)), y, replace=True), 10)
    samples = js.run(experiment, [M.Gap(), M.ExcessRisk()], 20).samples
    best = samples["risk"] - samples["excess_risk"]
    np.testing.assert_allclose(best, np.float64(y).var(), rtol=1e-5)
    assert np.abs(samples["excess_train_risk"]).max() < 1e-5


@pytest.mark.slow
def test_a_separable_sample_has_training_optimum_zero():
    experiment = js.Experiment(L.LogisticRegression(0.1), D.LogisticSphere(12), 8)
    samples = js.run(experiment, [M.Gap(), M.ExcessRisk()], 50).samples
    np.testing.assert_allclose(samples["excess_train_risk"], samples["train_risk"], atol=1e-4)


def test_the_optimum_is_found_where_a_rare_feature_separates_some_rows():
    rng = np.random.default_rng(0)
    x = np.float32(np.c_[rng.normal(size=(60, 2)), np.arange(60)[:, None] // 2 == np.arange(3)])
    labels = np.int32(rng.random((8, 60)) < special.expit(x[:, 0] + 99 * x[:, 2:].sum(1)))
    experiment = js.Experiment(L.LogisticRegression(0.1), D.Table(x, labels[0]), 60)
    infimum, mass = excess.solver_for(experiment, 1e-4), np.full(60, 1 / 60, np.float32)
    found = jax.jit(lambda ys: jax.lax.map(lambda y: infimum(Population(x, y, mass), False), ys))
    for y, value in zip(labels, found(labels), strict=True):
        rest = (1 - 2 * y[6:, None]) * np.c_[x[6:, :2], np.ones(54)]  # the first 6 can lose nothing
        best = optimize.minimize(lambda w, z: np.logaddexp(0, z @ w).sum(), np.zeros(3), (rest,))
        assert -1e-6 <= best.fun / 60 - value <= 1e-4


@pytest.mark.parametrize("radius", [1.0, None])
@pytest.mark.slow
def test_the_population_optimum_on_the_sphere(radius):
    experiment = js.Experiment(L.SGD(losses.Logistic(), 5, 0.5, radius), D.LogisticSphere(3), 20)
    samples = js.run(experiment, [M.Gap(), M.ExcessRisk()], 4).samples
    w = radius or 4.0  # the true model is in the class unless the ball cuts it off
    best = stats.uniform(-1, 2).expect(
        lambda u: np.logaddexp(0, w * u) - special.expit(4 * u) * w * u
    )
    np.testing.assert_allclose(samples["risk"] - samples["excess_risk"], best, atol=1e-4)


def test_an_optimum_is_given_or_said_to_be_unknown():
    experiment = js.Experiment(L.KNN(1), D.GaussianClasses(2), 10)
    with pytest.raises(ValueError, match=r"give ExcessRisk\(best_risk="):
        js.run(experiment, M.ExcessRisk())
    result = js.run(experiment, [M.Gap(8), M.ExcessRisk(8, best_risk=0.125)], 20)
    np.testing.assert_allclose(result.samples["excess_risk"], result.samples["risk"] - 0.125)
    assert "excess_train_risk is unknown" in " ".join(result.notes)


@pytest.mark.slow
def test_the_trajectory_ends_at_the_parameter_change():
    experiment = js.Experiment(L.SGD(losses.Logistic(), 50, 0.5), D.LogisticSphere(3), 10)
    result = js.run(experiment, [M.Trajectory(every=3), M.ParameterChange()], 200)
    assert list(result.series("step_distance")) == [*range(3, 50, 3), 50]
    np.testing.assert_allclose(
        result.samples["step_distance[50]"], result.samples["parameter_change"], atol=1e-6
    )
    assert references.z_score(result.samples["step_distance[3]"] > 0, 1 - 0.9**3) < 4
    assert 2 < str(result).count("step_distance[") < 9


@pytest.mark.slow
def test_users_queries_plain_and_replicable():
    def queries(x, y):
        return jnp.stack([x[:, 0] > 0, y == 1], axis=1)

    n, gauss = 100, D.GaussianClasses(2)
    plain = js.run(
        js.Experiment(L.StatisticalQueries(queries), gauss, n), M.QueryError(truth=0.5), 50
    )
    trial = plain.replay(7)
    means = np.mean(queries(trial.sample.x, trial.sample.y), axis=0)
    assert plain.samples["query_error"][7] == pytest.approx(np.abs(means - 0.5).max(), abs=1e-6)
    first = L.ReplicableQueries(0.2, lambda x, y: x[:, 0] > 0)
    rounded = js.run(js.Experiment(first, gauss, n), M.Replicability(), 20_000, level=LEVEL)
    assert js.bounds.rstat_replicability(n, 0.2) in rounded["replicability"]


def test_a_query_outside_the_unit_interval_fails_its_trial():
    experiment = js.Experiment(L.StatisticalQueries(lambda x, y: x), D.GaussianClasses(2), 50)
    with pytest.warns(js.FailedTrialsWarning):
        assert js.run(experiment, M.Replicability(), 5)["replicability"].failed == 5


def test_rstat_keeps_its_guarantee():
    learner, n = (
        L.ReplicableQueries(tau=0.1, rho=0.2, delta=0.01),
        js.bounds.rstat_sample_size(0.1, 0.2, 0.01, 3),
    )
    assert learner.width_for(1) == pytest.approx(0.169492, abs=1e-6)
    result = js.run(
        js.Experiment(learner, D.RandomBits(3), n),
        [M.Replicability(), M.QueryError()],
        20_000,
        level=LEVEL,
    )
    assert js.bounds.rstat_replicability(n, learner.width_for(3), d=3) in result["replicability"]
    assert result.tail("query_error", above=0.1).high < 0.01
    assert 0.8 in [bound.value for bound in result.bounds]


@pytest.mark.slow
def test_the_replicable_query_learner_keeps_the_signal_and_no_noise():
    learner = L.ReplicableQueryLearner(0.1, 0.5, 0.05)
    bits, n = (
        D.RandomBits(3, signal=0.35, informative=1),
        js.bounds.rstat_sample_size(0.1, 0.5, 0.05, 3),
    )
    result = js.run(js.Experiment(learner, bits, n), [M.Gap(), M.Replicability()], 100)
    assert result.replay(0).model.tolist() == [True, False, False]
    assert (result["risk"].value, result["replicability"].value) == pytest.approx((0.15, 1))


def test_tails_and_quantiles():
    result = js.run(
        js.Experiment(L.Mean(), D.RandomBits(1), 10, losses.Absolute()),
        M.SampleChange(1),
        20_000,
        level=LEVEL,
    )
    name, steps = "sample_prediction_change", stats.binom(20, 0.5, loc=-10)
    assert 2 * steps.sf(2) in result.tail(name, above=0.2)
    assert 2 * steps.sf(1) in result.tail(name, at_least=0.2)
    assert 1 - 2 * steps.sf(1) in result.tail(name, below=0.2)
    assert 1 - 2 * steps.sf(2) in result.tail(name, at_most=0.2)
    assert result.quantile(name, 0.9).value == pytest.approx(0.4)
    with pytest.raises(ValueError, match="exactly one of"):
        result.tail(name)
