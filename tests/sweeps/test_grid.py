import math
import re

import numpy as np
import optax
import pytest

import jaxstab as js
from jaxstab.sweeps.grid.axes import Grid
from jaxstab.sweeps.grid.cells import CellSetup, make_cells
from tests.sweeps.helpers import descent


def at(experiment, point, measures=None):
    return CellSetup(experiment, measures or (js.measures.Gap(),), 0).at(point)


def test_log_range_gives_round_floats_or_integers():
    assert js.log_range(1e-3, 1.0, 4) == [0.001, 0.01, 0.1, 1.0]
    assert js.log_range(16, 256, 5) == [16, 32, 64, 128, 256]
    assert set(js.log_range(0.01, 3.0, 4)) < set(js.log_range(0.01, 3.0, 7))


@pytest.mark.parametrize(
    ("ends", "cause"),
    [((0, 1, 3), "above 0"), ((1.0, 2.0, 1), "at least 2"), ((1, 3, 9), "only 3 different")],
)
def test_log_range_refuses(ends, cause):
    with pytest.raises(ValueError, match=cause):
        js.log_range(*ends)


def test_a_grid_crosses_its_dimensions_and_keeps_tied_axes_together():
    grid = Grid.of({"a": np.array([1, 2]), ("b", "c"): zip([3, 4], "xy", strict=True)})
    points = [tuple(point.values.values()) for point in grid]
    assert points == [(1, 3, "x"), (1, 4, "y"), (2, 3, "x"), (2, 4, "y")]
    assert type(points[0][0]) is int


def test_objects_get_distinct_labels():
    tables = [js.distributions.Table(np.arange(4.0) + shift, [0, 1, 0, 1]) for shift in (0, 1)]
    first, second = (point.labels["a"] for point in Grid.of({"a": tables}))
    assert second == f"{first} #2"
    assert [p.labels["a"] for p in Grid.of({"a": {"x": tables[0], "y": None}})] == ["x", "y"]
    assert [p.labels["a"] for p in Grid.of({"a": [None, math.inf]})] == [None, "inf"]


@pytest.mark.parametrize(
    ("axes", "cause"),
    [
        ({"n": []}, "no values"),
        ({"n": 5}, "needs a list"),
        ({"n": [5, 5]}, "listed 2 times"),
        ({"n": [1], ("n", "d"): [(1, 2)]}, "given twice"),
        ({("n", "d"): [(1, 2), (3,)]}, "needs 2 values"),
        ({"trials": [1]}, "column of the results"),
        (dict.fromkeys("abc", range(101)), "1,030,301 cells"),
        ([1, 2], "must be a dict"),
    ],
)
def test_bad_axes_are_refused(axes, cause):
    with pytest.raises(ValueError, match=cause):
        Grid.of(axes)


def test_fields_change_at_any_depth_and_all_at_once():
    learner = js.learners.SGD(js.losses.Huber(), 5, js.schedules.InverseTime(1.0))
    base = js.Experiment(learner, js.distributions.RandomBits(4, 0.5, signal=0.4), 10)
    point = {"learner.learning_rate.rate": 2.0, "distribution.p": 0.1, "distribution.signal": 0.05}
    experiment, _, seed = at(base, point | {"seed": 7, "n": 30})
    assert experiment.learner.learning_rate == js.schedules.InverseTime(2.0)
    assert experiment.distribution == js.distributions.RandomBits(4, 0.1, signal=0.05)
    assert (experiment.n, seed, base.n) == (30, 7, 10)


def test_a_default_loss_follows_the_learner_and_a_chosen_one_stays():
    huber = {"learner.loss": js.losses.Huber()}
    assert at(descent(), huber).experiment.loss == js.losses.Huber()
    assert at(descent(), {"learner": js.learners.KNN(1)}).experiment.loss == js.losses.Absolute()
    knn = js.Experiment(js.learners.KNN(1), descent().distribution, 20)
    assert at(knn, {"learner": descent().learner}).experiment.loss == js.losses.Squared()
    chosen = js.Experiment(descent().learner, descent().distribution, 20, js.losses.Absolute())
    assert at(chosen, huber).experiment.loss == js.losses.Absolute()


def test_options_estimators_and_measures_can_be_varied():
    from sklearn.linear_model import Ridge

    point = {"learner.optimizer": optax.adam, "learner.optimizer_options.b1": 0.5}
    assert at(descent(), point).experiment.learner.optimizer_options == {"b1": 0.5}
    ridge = js.Experiment(js.learners.Sklearn(Ridge()), descent().distribution, 20)
    assert at(ridge, {"learner.estimator.alpha": 3.0}).experiment.learner.estimator.alpha == 3
    assert ridge.learner.estimator.alpha == 1
    both = (js.measures.Gap(), js.measures.Stability())
    assert at(descent(), {"measures.probes": 8}, both).measures == (
        js.measures.Gap(),
        js.measures.Stability(8),
    )


@pytest.mark.parametrize(
    ("axis", "guess"),
    [("learner.step", "steps"), ("lerner.steps", "learner"), ("measures.test_sise", "test_size")],
)
def test_a_misspelt_axis_gets_a_suggestion(axis, guess):
    with pytest.raises(ValueError, match=re.escape(f"Did you mean {guess!r}?")):
        at(descent(), {axis: 1})


def test_an_integer_and_an_equal_float_are_two_cells():
    from sklearn.ensemble import BaggingRegressor
    from sklearn.linear_model import LinearRegression

    bag = BaggingRegressor(LinearRegression(), 1, bootstrap=False)
    law = js.distributions.LinearGaussian(3, noise=1e-3)
    experiment = js.Experiment(js.learners.Sklearn(bag, processes=False), law, 10)
    axes = {"learner.estimator.max_features": [1, 1.0]}
    rows = js.sweep(experiment, js.measures.Gap(8), axes, 4).query("quantity == 'risk'")
    assert rows.iloc[:, 0].tolist() == ["1 (int)", "1.0 (float)"]
    assert rows.value.iloc[1] < 0.01 < rows.value.iloc[0]  # only all three features fit the labels


def test_a_dry_run_keeps_an_axis_with_the_name_of_a_column():
    def build(basis):
        return js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), 4)

    rows = js.sweep(build, js.measures.Gap(), {"basis": ["cosine"]}, 4, dry_run=True)
    assert (rows["axis.basis"][0], rows["basis"][0]) == ("cosine", "timed")


@pytest.mark.parametrize(("ignore", "revision"), [(None, None), (-100, 1)])
def test_stored_flips_of_padding_are_not_reused(ignore, revision):
    table = js.distributions.Table(np.eye(3), [[0, 1], [2, 1], [1, ignore or 0]])
    experiment = js.Experiment(
        js.learners.GD(js.losses.CrossEntropy(ignore=ignore), 1, 1), table, 2
    )
    flip = js.measures.ParameterChange(perturbation=js.perturbations.FlipLabel())
    (cell,) = make_cells(Grid(), CellSetup(experiment, (flip,), 0).at, True, None)
    assert cell.settings.get("revision") == revision


@pytest.mark.parametrize(
    ("measure", "revision"),
    [
        (js.measures.Gap(), None),
        (js.measures.AverageStability(), 1),
        (js.measures.Churn(distance="partition"), 1),
    ],
)
def test_stored_means_that_ignored_strata_are_not_reused(measure, revision):
    table = js.distributions.Table(np.arange(40) / 7, np.arange(40) % 5 == 0, stratify=True)
    experiment = js.Experiment(js.learners.KNN(1), table, 8)
    (cell,) = make_cells(Grid(), CellSetup(experiment, (measure,), 0).at, True, None)
    assert cell.settings.get("revision") == revision
