"""Defaults on tables with identifiers, uneven weights or features that are no plain array."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxstab as js
from jaxstab.core.host_calls import Status
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan
from jaxstab.engine.ranges import with_far_out_rows
from jaxstab.stats.tails import far_out_rows

L, M, Table = js.learners, js.measures, js.distributions.Table
X = np.random.default_rng(0).normal(size=(200, 2))
Y = X.sum(1)


def test_an_identifier_that_never_repeats_is_no_feature():
    frame = pd.DataFrame({"a": X[:, 0], "patient_id": 7 * np.arange(200) + 3, "b": X[:, 1]})
    table = Table(frame, Y)
    np.testing.assert_array_equal(table.x, X)
    assert table.groups is None
    assert any(
        "Left out 'patient_id'" in each for each in js.Experiment(L.Mean(), table, 9).notes()
    )
    assert Table(frame, Y, groups=False).x.shape == (200, 3)
    assert Table(frame[["patient_id"]], Y).x.shape == (200, 1)


def test_default_probes_suffice_under_uneven_weights():
    heavy = np.arange(200) == 0
    x, weights = heavy[:, None] * 1.0, np.where(heavy, 199.0, 1.0)
    learner = L.from_functions(lambda key, x, y, weights: key, noise_at_heavy_row)
    experiment = js.Experiment(learner, Table(x, Y, True, weights=weights), 2)
    # Half of the weight is on the row at which two uniform draws differ, by 1/3 on average.
    result = js.run(experiment, M.SeedChange(), 8000, level=0.999)
    assert 1 / 6 in result["seed_prediction_change"]
    assert Plan.of(experiment, M.Stability(8)).recipe.measures[0].probes == 8


def noise_at_heavy_row(key, x):
    return jax.random.uniform(key) * x[:, 0]


@pytest.mark.parametrize("form", ["missing", "text", "sparse", "pytree"])
def test_a_far_out_cell_is_found_in_any_form_of_features(form):
    def found(x):
        given = {
            "missing": np.where(np.arange(200)[:, None] == 9, np.nan, x),
            "text": pd.DataFrame(x).assign(kind=["a", "b"] * 100),
            "sparse": sparse.csr_array(x),
            "pytree": {"x": x, "flag": x[:, 1] > 0},
        }
        return far_out_rows(Table(given[form], Y)._numeric_features())

    far = X.copy()
    far[5, 0] = 1000
    assert not found(X)
    chance, size = found(far)[0]
    assert chance == 1 / 200
    assert size == pytest.approx(1000 / np.median(np.linalg.norm(X, axis=1)), rel=0.1)


def test_a_family_of_laws_does_not_inherit_a_tables_intercept():
    law = js.distributions.LinearGaussian(2)
    found = js.worst_over(js.Experiment(L.Ridge(), Table(X, Y), 6), [law], M.Gap(), 20)
    alone = js.run(js.Experiment(L.Ridge(), law, 6), M.Gap(), 20)
    assert found.members[0]["gap"].value == alone["gap"].value


def test_centres_are_not_compared_by_their_numbers():
    learner = L.from_functions(lambda key, x, y: x[:2], lambda m, x: x[:, 0] > 0, clusters=True)
    with pytest.raises(ValueError, match='distance="matching"'):
        js.run(js.Experiment(learner, Table(X), 9), M.ParameterChange())


def test_output_law_is_refused_after_a_time_limit(monkeypatch):
    late = Status("it took too long", provisional=True)
    monkeypatch.setattr(Executor, "_take_in", lambda self, chunk: self.failures.add([late]))
    with pytest.raises(ValueError, match=r"took too long\. Raise time_limit"):
        js.output_law(js.Experiment(L.Mean(), js.distributions.RandomBits(1), 4), 8)


def test_a_run_on_the_host_allows_for_a_far_out_cell():
    from sklearn.dummy import DummyRegressor

    x = X.copy()
    x[5, 0], x[9, 1] = 1000, np.nan
    plan = Plan.of(js.Experiment(L.Sklearn(DummyRegressor()), Table(x, Y), 20), M.Gap())
    assert with_far_out_rows(plan)["risk"].far_out


def test_a_users_code_never_meets_columns_that_have_moved():
    frame = pd.DataFrame({"patient_id": np.arange(200) // 2, "a": X[:, 0], "b": X[:, 1]})
    second = L.from_functions(lambda key, x, y: y.mean(), lambda model, x: x[:, 1])
    own = js.learners.SGD(js.losses.Squared(), 3, 0.1, model=js.models.MLP((2,)))
    for learner in second, L.Bagged(second):
        with pytest.raises(ValueError, match=r"x\[:, 0\].* have moved.* groups="):
            js.Experiment(learner, (frame, Y), 20)
    assert js.Experiment(own, (frame, Y), 20).domain.grouped
    with pytest.raises(ValueError, match="your measure"):
        Plan.of(
            js.Experiment(own, (frame, Y), 20), type("Own", (M.Gap,), {"__module__": __name__})()
        )
    assert js.Experiment(second, Table(frame[["a", "b"]], Y, groups=frame.patient_id), 20).n == 20


def test_a_masked_cell_is_missing_and_not_its_fill_value():
    masked = np.ma.masked_equal(np.r_[[[-9999, 1]], X[1:]], -9999)
    with pytest.raises(ValueError, match="x holds NaN at row 0, column 0"):
        js.Experiment(L.Ridge(), Table(masked, Y), n=50)
    with pytest.raises(ValueError, match="y holds NaN at row 0"):
        Table(X, masked[:, 0])
    np.testing.assert_array_equal(Table(masked[1:], Y[1:]).x, X[1:])


def test_any_two_parts_with_one_index_in_two_orders_are_refused():
    y, groups = pd.Series(Y), pd.Series(np.arange(200) % 50).sort_values()
    with pytest.raises(ValueError, match="y and groups have the same index in another order"):
        Table(X, y, groups=groups)
    with pytest.raises(ValueError, match="x and groups have the same index in another order"):
        Table(js.read_table(pd.DataFrame({"a": X[:, 0], "y": y}), "y"), groups=groups)


def test_a_dict_of_series_in_two_orders_is_refused():
    a = pd.Series(np.linspace(0, 1, 8))
    for x, y in ({"a": a}, a[::-1]), ({"a": a, "b": a[::-1]}, a.to_numpy()):
        with pytest.raises(ValueError, match="same index in another order"):
            js.distributions.Table(x, y)


def test_rows_that_share_an_identifier_in_an_unnamed_index_stay_together():
    rng = np.random.default_rng(0)
    visits = [pd.DataFrame(rng.normal(size=(3, 2)), columns=["a", "y"]) for _ in range(30)]
    keyed = pd.concat({f"sub-{at:02}": each for at, each in enumerate(visits)})
    for frame in keyed, keyed.droplevel(1):
        for table in js.distributions.Table(frame[["a"]], frame.y), js.read_table(frame, "y"):
            np.testing.assert_array_equal(table.groups, np.arange(90) // 3)
    assert js.read_table(pd.concat(visits), "y").groups is None
