import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxstab as js
from tests import references

Table, M = js.distributions.Table, js.measures
IDS = np.arange(60.0)
MEMORISER = js.learners.from_functions(
    lambda key, x, y: x[:, 0], lambda seen, x: (x == seen).any(1).astype(jnp.float32)
)


@pytest.mark.slow
def test_parts_that_are_compared_are_disjoint():
    trial = js.replay(js.Experiment(MEMORISER, Table(IDS, IDS % 2), n=25), trial=3)
    parts = trial.sample, trial.replica_sample, trial.neighbour().edits.replacements
    ids = np.concatenate([part.x[:, 0] for part in (*parts, trial.probes(9, replacements=1))])
    assert np.array_equal(np.sort(ids), IDS)


@pytest.mark.slow
def test_risk_and_probes_use_only_rows_left_out():
    experiment = js.Experiment(MEMORISER, Table(IDS, np.zeros(60)), n=25)
    result = js.run(experiment, [M.Gap(), M.Stability()], trials=200)
    assert (result["train_risk"].value, result["risk"].value) == (1, 0)
    assert (result["prediction_change"].value, result["max_prediction_change"].value) == (0, 1)
    assert "34 rows as probes" in " ".join(result.notes)


@pytest.mark.parametrize("replace", [False, True])
def test_every_row_is_equally_likely(replace):
    last = js.learners.from_functions(lambda key, x, y: y[-1], lambda m, x: jnp.full(len(x), m))

    class LastRow(M.Measure):
        def quantities(self, experiment):
            return {"row": M.Quantity("the last row drawn")}

        def __call__(self, trial):
            return {"row": trial.model}

    rows = js.run(js.Experiment(last, Table(IDS, IDS, replace), 7), LastRow(), 30_000).samples
    assert stats.chisquare(np.bincount(rows["row"].astype(int), minlength=60)).pvalue > 1e-4


@pytest.mark.slow
def test_with_replacement_the_risk_is_that_of_the_whole_table():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 2)), rng.normal(size=40)
    result = js.run(js.Experiment(js.learners.KNN(3), Table(x, y, replace=True), 90), M.Gap(), 5)
    sample = result.replay(4).sample
    risk = np.abs(references.knn(sample.x, sample.y, x, 3) - y).mean()
    assert result.samples["risk"][4] == pytest.approx(risk, rel=1e-5)
    assert result["abs_gap"].kind == "estimate"


def test_frames_text_labels_and_later_edits():
    x = np.array([[1.0], [2.0], [3.0]])
    table = Table(pd.DataFrame(x), pd.Series(["no", "yes", "no"]))
    copied = Table(x, [0, 1, 0])
    x[:] = np.nan
    assert table.y.tolist() == [0, 1, 0]
    assert table.domain == copied.domain
    assert np.isfinite(copied.x).all()


def test_a_column_that_float32_would_flatten_is_pointed_out():
    experiment = js.Experiment(js.learners.Mean(), Table(IDS + 1.7e9, IDS), 4, dtype="float32")
    with pytest.warns(UserWarning, match="Column 0 of x varies by only 59.*float64"):
        result = js.run(experiment, js.measures.ParameterChange(), 2)
    assert any("Column 0" in note for note in result.notes)


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("part", ["sample", "model"])
def test_rows_and_a_model_of_them_are_pytrees_like_any_other(part):
    class Chosen(M.Measure):
        def quantities(self, experiment):
            return {"total": M.Quantity("the sum of the features, twice over")}

        def __call__(self, trial):
            own = getattr(trial, part)
            doubled = jax.tree.map(jnp.add, own, dataclasses.replace(own))
            return {"total": jax.lax.cond(own.x[0, 0] < 0, lambda: own, lambda: doubled).x.sum()}

    experiment = js.Experiment(js.learners.KNN(1), Table(IDS[:, None], IDS % 2), 40)
    result = js.run(experiment, Chosen(), 2)
    assert result.samples["total"][1] == 2 * result.replay(1).sample.x.sum()
