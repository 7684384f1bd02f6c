import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import expit

import jaxstab as js

L, D, M, P, losses = js.learners, js.distributions, js.measures, js.perturbations, js.losses
SPHERE, GAUSS, LOGISTIC = D.LogisticSphere(4), D.GaussianClasses(2), losses.Logistic()
TABLE = D.Table(np.linspace(-2, 2, 200), np.linspace(0, 3, 200))
SIGMOID = losses.from_function(
    lambda score, y: jax.nn.sigmoid((1 - 2 * y) * score),
    range=(0, 1),
    lipschitz=0.25,
    smoothness=0.1,
)


def found(learner, distribution, quantity, loss=None, measures=None):
    experiment = js.Experiment(learner, distribution, 100, loss)
    return [b for b in js.bounds.applicable(experiment, measures) if b.quantity == quantity]


@pytest.mark.parametrize(
    ("learner", "distribution", "quantity", "values"),
    [
        (L.KNN(5), GAUSS, "max_prediction_change", [0.2]),
        (L.KNN(5), TABLE, "gap", [0.6]),
        (L.KNN(50), GAUSS, "abs_gap", [0.02 + 5 * math.sqrt(math.log(40) / 200)]),
        (L.SGD(LOGISTIC, 200, 0.1), SPHERE, "loss_change", [0.4]),
        (L.SGD(LOGISTIC, 200, 0.1), SPHERE, "prediction_change", [0.1]),
        (L.GD(LOGISTIC, 200, 0.1), SPHERE, "max_loss_change", [0.4]),
        (
            L.SGD(LOGISTIC, 200, 0.1, 2, l2=0.5),
            SPHERE,
            "gap",
            [0.4 * expit(2) ** 2, 2 * (expit(2) + 1) ** 2 / (0.5 * 100)],
        ),
        (L.SGD(losses.Squared(), 10, 0.1, radius=1), SPHERE, "gap", [2 * 4**2 / 100]),
        (
            L.LogisticRegression(0.2),
            SPHERE,
            "max_loss_change",
            [0.2 * expit(math.sqrt(10 * math.log(2))) ** 2],
        ),
        (L.Ridge(2.0), SPHERE, "gap", [4 * 4**2 / 200]),
        (
            L.SGD(SIGMOID, 64, js.schedules.InverseTime(10.0)),
            SPHERE,
            "loss_change",
            [2 / 99 * math.sqrt(1.25 * 64)],
        ),
        (L.ReplicableQueries(0.5), D.RandomBits(2), "replicability", [1 - 4 / math.sqrt(200)]),
        (L.from_functions(max, max, stability=0.03), GAUSS, "gap", [0.03]),
    ],
)
def test_bounds_follow_from_the_declared_constants(learner, distribution, quantity, values):
    assert [bound.value for bound in found(learner, distribution, quantity)] == pytest.approx(
        values
    )


@pytest.mark.parametrize(
    ("learner", "distribution", "quantity", "reason"),
    [
        (L.SGD(LOGISTIC, 9, 9.0), SPHERE, "gap", "a step of 9 is above 2/β = 8"),
        (L.SGD(LOGISTIC, 9, 0.1), GAUSS, "gap", "norm of the features"),
        (L.SGD(LOGISTIC, 9, 0.1, order="reshuffle"), SPHERE, "gap", "with replacement"),
        (L.SGD(LOGISTIC, 9, 0.1, optimizer=optax.adam), SPHERE, "gap", "plain gradient steps"),
        (L.SGD(LOGISTIC, 9, 0.1), SPHERE, "max_loss_change", "single runs can exceed it"),
        (L.SGD(LOGISTIC, 9, 0.1, projection=abs), SPHERE, "gap", "convex set"),
        (L.SGD(losses.Hinge(), 9, 0.1), SPHERE, "gap", "smooth"),
        (L.SGD(losses.Squared(), 9, 0.1), SPHERE, "gap", "not Lipschitz"),
        (L.GD(LOGISTIC, 9, 0.1), SPHERE, "abs_gap", "the loss is unbounded"),
        (L.KNN(5), D.LinearGaussian(2), "gap", "labels have no known bound"),
        (L.KNN(5), TABLE, "abs_gap", "independent rows"),
        (L.Ridge(), SPHERE, "gap", "no penalty"),
        (L.ReplicableQueries(0.1), GAUSS, "replicability", "can leave [0, 1]"),
    ],
)
def test_a_bound_that_does_not_apply_says_why(learner, distribution, quantity, reason):
    (bound,) = found(learner, distribution, quantity)
    assert bound.value is None
    assert reason in bound.reason


def test_a_stable_prediction_says_nothing_of_the_zero_one_loss():
    assert not found(L.KNN(5), GAUSS, "gap", losses.ZeroOne())[0].applies


def test_bounds_follow_the_perturbation():
    measures = [M.Stability(4, P.ReplaceSeveral(3)), M.Stability(4, P.RemoveOne(), prefix="cut_")]
    assert found(L.KNN(5), GAUSS, "loss_change", None, measures)[0].value == pytest.approx(0.6)
    assert not found(L.KNN(5), GAUSS, "cut_loss_change", None, measures)[0].applies


@pytest.mark.parametrize(
    "learner", [L.GD(LOGISTIC, 30, 0.5, 2.0, 0.2), L.LogisticRegression(0.5), L.KNN(4)], ids=type
)
@pytest.mark.slow
def test_measurements_respect_their_bounds_and_are_shown_beside_them(learner):
    measures = [M.Gap(), M.Stability(16)]
    measures += [] if isinstance(learner, L.KNN) else [M.ParameterChange()]
    result = js.run(js.Experiment(learner, SPHERE, 20), measures, 500)
    applied = [bound for bound in result.bounds if bound.applies]
    assert len(applied) >= 6
    assert all(result[bound.quantity].value <= bound.value * (1 + 1e-6) for bound in applied)
    assert "theory" in str(result)
    assert result.bound("abs_gap").vacuous
    assert "vacuous" in str(result)


class Outlier(js.perturbations.ReplaceOne):
    def edits(self, key, sample, fresh):
        return js.Edits(np.array([0]), js.Dataset(fresh().x, 100 + fresh().y))


class RemoveLargest(js.perturbations.RemoveOne):
    def edits(self, key, sample, fresh):
        return js.Edits(sample.y.argmax()[None])


class Percent(js.measures.Gap):
    def __call__(self, trial):
        return {name: 100 * value for name, value in super().__call__(trial).items()}


class Sphere(js.projections.Ball):
    def __call__(self, params):
        return params / (params @ params) ** 0.5


class Wide(js.distributions.LogisticSphere):
    def sample(self, key, n):
        rows = super().sample(key, n)
        return js.Dataset(10 * rows.x, rows.y)


@pytest.mark.parametrize("changed", [Outlier, RemoveLargest, Percent, Sphere, Wide])
def test_a_subclass_that_changes_a_built_in_loses_its_theorems(changed):
    def applies(kind):
        learner, rows, measure = js.learners.Mean(), js.distributions.LogisticSphere(2), None
        if issubclass(kind, js.perturbations.Perturbation):
            measure = js.measures.Stability(perturbation=kind())
            learner = js.learners.Bagged(learner) if kind().removed_rows else learner
        elif issubclass(kind, js.measures.Measure):
            measure = kind()
        elif issubclass(kind, js.projections.Projection):
            learner = js.learners.GD(js.losses.Logistic(), 1, 0.1, projection=kind())
        else:
            learner, rows = js.learners.GD(js.losses.Logistic(), 1, 0.1), kind(2)
        found = js.bounds.applicable(js.Experiment(learner, rows, 8), measure and [measure])
        return any(bound.applies for bound in found)

    class Unchanged(changed.__base__):
        pass

    assert applies(Unchanged)
    assert not applies(changed)


class _Costly(js.losses.Logistic):
    def of_score(self, score, y):
        return super().of_score(score, y) * jnp.where(y == 1, 10.0, 1.0)


class _Doubled(js.losses.Squared):
    def link(self, score):
        return 2 * score + 1


def test_a_loss_that_overrides_of_score_loses_its_parents_constants():
    learner = js.learners.GD(_Costly(), 3, 0.1, radius=1)
    experiment = js.Experiment(learner, js.distributions.LogisticSphere(3), 50)
    assert not any(bound.applies for bound in js.bounds.applicable(experiment))
    assert experiment.loss_range.high >= 10 * np.log1p(np.e)


def test_a_regression_with_a_link_is_not_taken_for_linear():
    learner, squared = js.learners.GD(_Doubled(), 1, 0.0, radius=0.1), js.losses.Squared()
    bounded = js.Experiment(learner, js.distributions.LogisticSphere(3), 8, squared)
    assert bounded.loss_range.high >= 1.2**2
    experiment = js.Experiment(learner, js.distributions.LinearGaussian(1, noise=1), 8, squared)
    risk = js.run(experiment, js.measures.Gap(), 50)["risk"]
    assert abs(risk.value - 3) <= 4 * risk.stderr  # it predicts 1, and y has variance 2


def test_no_epsilon_rests_on_an_inherited_domain():
    class Longer(js.distributions.LogisticSphere):
        def sample(self, key, n):
            rows = super().sample(key, n)
            return js.Dataset(10 * rows.x, rows.y)

    learner = js.learners.Noisy(js.learners.GD(js.losses.Logistic(), 1, 1.0), 0.02)
    assert (
        js.bounds.promised_epsilon(js.Experiment(learner, Longer(3), 50), "replace", 1e-5) is None
    )


def test_no_guaranteed_interval_rests_on_an_inherited_range():
    class Contaminated(js.distributions.Atoms):
        def sample(self, key, n):
            rows = super().sample(key, n)
            is_wild = jax.random.uniform(jax.random.fold_in(key, 1), (n,)) < 1e-5
            return js.Dataset(rows.x, rows.y + 1e6 * is_wild)

    law = Contaminated([[0.0], [1.0]], [0.25, 0.75])
    result = js.run(js.Experiment(js.learners.Mean(), law, 4), js.measures.Gap(8), 50)
    assert result["risk"].value < 1  # no trial met such a row, and they alone add 10 to the risk
    assert result["risk"].guaranteed is None


def test_weights_that_a_subclass_draws_count_as_declared():
    class Weighted(js.distributions.Distribution):
        def sample(self, key, n):
            rows = js.distributions.LogisticSphere(1).sample(key, n)
            return js.Dataset(rows.x, rows.y, weights=1.0 + 9 * rows.y)

        @property
        def domain(self):
            return js.Domain(labels=js.Range(0, 1), whole_labels=True, classes=2)

    result = js.run(js.Experiment(js.learners.Mean(), Weighted(), 4), js.measures.Stability(2), 50)
    assert result["max_prediction_change"].value > 1 / 4
    assert not any(bound.applies for bound in result.bounds)
    private = js.Experiment(js.learners.DPSGD(js.losses.Logistic(), 1, 0.1, share=1), Weighted(), 4)
    assert js.bounds.promised_epsilon(private, "replace", 1e-5) is None
