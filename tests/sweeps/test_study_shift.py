"""Study files with a second table to test on, and with rows in time order."""

import numpy as np
import pandas as pd
import pytest

import jaxstab as js
from jaxstab.sweeps.study.file import load_study
from tests.sweeps.helpers import write


def setup(folder, table="", measures='"gap"'):
    text = f"""n = 20
learner = {{ type = "ridge", l2 = 0.0 }}
measures = {measures}
distribution = {{ type = "table", path = "a.csv", target = "y"{table} }}
"""
    return load_study(write(folder / "study.toml", text)).setup({})


def test_a_second_table_is_matched_by_name_and_scaled_as_the_first(tmp_path):
    a, b = np.random.default_rng(0).normal(size=(2, 60))
    pd.DataFrame({"a": a, "b": b, "y": a - 2 * b}).to_csv(tmp_path / "a.csv", index=False)
    other = pd.DataFrame({"b": b + 3, "y": 2 * a - 2 * (b + 3) + 0.5, "a": 2 * a})
    other.to_csv(tmp_path / "b.csv", index=False)
    on = '{ type = "gap", on = { type = "table", path = "b.csv", target = "y" } }'
    experiment, measures, _ = setup(tmp_path, ", standardize = true", on)
    assert js.run(experiment, measures, 4)["risk"].value == pytest.approx(0.25, abs=1e-3)


def test_a_dated_series_is_not_shuffled(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 300)).cumsum(1)
    days = pd.date_range("2020-01-01", periods=300)
    pd.DataFrame({"date": days, "x": x, "y": y}).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match="date"):
        setup(tmp_path)
    assert setup(tmp_path, ', time = "date"').experiment.distribution.ordered
    assert not setup(tmp_path, ", ordered = false").experiment.distribution.ordered
    with pytest.raises(ValueError, match="later rows"):
        setup(tmp_path, ', time = "date", standardize = true')
