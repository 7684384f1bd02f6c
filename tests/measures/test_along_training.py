"""Distances by layer, and risks, along one training."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxstab as js
from jaxstab.engine.plan import Plan

D, L, M, P = js.distributions, js.learners, js.measures, js.perturbations
X = np.random.default_rng(0).normal(size=(12, 2)).astype(np.float32)
TABLE = D.Table(X, np.sin(X.sum(1)), replace=True)
START = {"inner": {"w": X[:2].copy(), "b": np.zeros(2, np.float32)}, "outer": X[2].copy()}


def apply(params, x):
    return jnp.tanh(x @ params["inner"]["w"] + params["inner"]["b"]) @ params["outer"]


def plain_path(rows, batches):
    """The inner weights, inner bias and outer weights after each step."""
    x, y = np.float64(rows.x), np.float64(rows.y)
    w, b, v = START["inner"]["w"], START["inner"]["b"], START["outer"]
    for batch in batches:
        hidden = np.tanh(x[batch] @ w + b)
        slopes = 2 * (hidden @ v - y[batch]) / len(batch)
        back = slopes[:, None] * v * (1 - hidden**2)
        w, b, v = w - 0.1 * x[batch].T @ back, b - 0.1 * back.sum(0), v - 0.1 * slopes @ hidden
        yield w, b, v


def plain_risk(model, x, y):
    w, b, v = model
    return np.mean((np.tanh(np.asarray(x) @ w + b) @ v - np.asarray(y)) ** 2)


def network(kind, **options):
    return kind(js.losses.Squared(), 7, 0.1, model=(lambda key, x: START, apply), **options)


@pytest.mark.parametrize("kind", [L.SGD, L.GD])
@pytest.mark.quick_cases(0)
def test_readings_match_a_plain_loop(kind):
    options = {"order": "fixed", "batch_size": 2} if kind is L.SGD else {}
    change = P.ReplaceOne(1)
    measures = [
        M.Gap(every=3),
        M.Trajectory(2, change, by="layer", normalize=True),
        M.Trajectory(9, change, by="layer", prefix="raw_"),
    ]
    experiment = js.Experiment(network(kind, **options), TABLE, 4)
    result = js.run(experiment, measures, 3)

    @jax.jit
    def samples():
        trial = js.replay(experiment, 2)
        return trial.sample, trial.neighbour(change).sample

    sides = jax.device_get(samples())
    batches = [[0, 1], [2, 3]] * 4 if options else [[0, 1, 2, 3]] * 7
    one, other = (list(plain_path(side, batches)) for side in sides)
    train = np.array([plain_risk(one[t - 1], sides[0].x, sides[0].y) for t in (3, 6, 7)])
    risk = np.array([plain_risk(one[t - 1], X, TABLE.y) for t in (3, 6, 7)])
    expected = {"step_train_risk": train, "step_risk": risk, "step_gap": risk - train}
    expected["gap"] = risk[-1] - train[-1]
    for name, part in {"": slice(3), "/inner": slice(2), "/outer": slice(2, 3)}.items():
        a, b = (
            np.array([np.hstack([*map(np.ravel, path[t - 1][part])]) for t in (2, 4, 6, 7)])
            for path in (one, other)
        )
        squares = ((a - b) ** 2).sum(1)
        expected[f"step_distance{name}"] = np.sqrt(squares / (a**2 + b**2).sum(1))
        expected[f"raw_step_distance{name}"] = np.sqrt(squares[-1:])
    for name, values in expected.items():
        assert np.abs(values).min() > 1e-3
        assert_allclose(result.samples[name][2], values, atol=1e-5, err_msg=name)
    assert list(result.layers()) == ["inner", "outer"]
    assert list(result.layers()["inner"]) == [2, 4, 6, 7]

    lines = js.plots.layers(result, steps_per_epoch=2).lines
    assert [line.get_label() for line in lines] == ["inner", "outer"]
    assert_allclose(lines[1].get_xydata().T, [[1, 2, 3, 3.5], result.array("step_distance/outer")])
    assert_allclose(js.plots.risks(result).lines[2].get_ydata(), result.array("step_gap"))


def loops(experiment, measures):
    """The scans of a trial that are as long as its training."""
    recipe = Plan.of(experiment, measures).recipe
    jaxpr = jax.make_jaxpr(recipe.values)(jnp.zeros(2, jnp.uint32), jnp.uint32(0))
    return [each for each in jaxpr.eqns if each.params.get("length") == experiment.learner.steps]


@pytest.mark.parametrize("kind", [L.SGD, L.GD])
def test_all_measures_watch_one_training_which_keeps_no_earlier_parameters(kind):
    learner = kind(js.losses.Squared(), 1000, 0.1, model=js.models.MLP(50))
    experiment = js.Experiment(learner, TABLE, 4)
    measures = [M.Gap(every=100), M.Trajectory(30, by="layer"), M.Trajectory(prefix="plain_")]
    (loop,) = loops(experiment, [*measures, M.Stability(2), M.Gap(every=7, prefix="fine_")])
    assert max(each.aval.size for each in loop.outvars) == 1000
    assert len(loops(experiment, measures[:1])) == 1
    other = M.Trajectory(9, P.RemoveOne(), normalize=True, prefix="other_")
    assert len(loops(experiment, [*measures, other])) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "data"),
    [
        (L.SGD, D.LogisticSphere(3)),
        (L.GD, D.Table(X, X[:, 0] > 0, weights=1 + X[:, 1] ** 2, replace=True)),
    ],
)
def test_watching_changes_no_result_and_a_reading_is_a_shorter_training(kind, data):
    def run(steps, measures):
        learner = kind(js.losses.Logistic(), steps, 0.5, radius=1.0)
        return js.run(js.Experiment(learner, data, 6), measures, 5).samples

    watched = run(9, [M.Gap(every=4), M.Trajectory(4, by="layer")])
    plain = run(4, [M.Gap(), M.ParameterChange()])
    assert_allclose(watched["step_gap[4]"], plain["gap"], atol=1e-5)
    assert_allclose(watched["step_distance/weights[4]"], plain["parameter_change"], atol=1e-5)


@pytest.mark.slow
def test_a_measure_that_asks_late_gets_the_same_readings():
    experiment, gap = js.Experiment(network(L.SGD), TABLE, 4), M.Gap(every=3)
    result = js.run(experiment, gap, 2)
    for trial in js.replay(experiment, 1), result.replay(1):
        assert trial.model is not None
        assert_allclose(gap(trial)["step_gap"], result.samples["step_gap"][1], atol=1e-5)


@pytest.mark.parametrize("measure", [M.Trajectory(), M.Trajectory(by="layer"), M.Gap(every=1)])
def test_absurd_sizes_are_refused_at_once(measure):
    began = time.process_time()
    learner = L.SGD(js.losses.Squared(), 10**9, js.schedules.InverseTime(0.1))
    with pytest.raises(ValueError, match="every=10000000"):
        js.run(js.Experiment(learner, TABLE, 4), measure)
    assert time.process_time() - began < 5


def test_a_learner_whose_steps_are_hidden_is_refused():
    class Halved(L.SGD):
        def fit(self, key, sample):
            return super().fit(key, sample) / 2

    for learner in L.Ridge(), Halved(js.losses.Squared(), 3, 0.1):
        for measure in M.Gap(every=2), M.Trajectory(by="layer"):
            with pytest.raises(ValueError, match="trains in steps"):
                js.run(js.Experiment(learner, TABLE, 4), measure)
