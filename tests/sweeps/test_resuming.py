"""A sweep reuses what its folder holds wherever that is the same, and says why where it is not."""

import warnings

import jax.numpy as jnp
import pandas as pd
import pytest

import jaxstab as js
from jaxstab.sweeps.store.folder import SweepWarning
from tests.sweeps.helpers import assert_same, counted

M, P = js.measures, js.perturbations
MEAN, AXES = js.Experiment(js.learners.Mean(), js.distributions.LinearGaussian(1), 8), {"seed": [1]}


class Move(M.Measure):
    """Takes the trial's default neighbour, which is that of the first measure with one."""

    def quantities(self, experiment):
        return {"a_move": M.Quantity("how far the mean moves")}

    def __call__(self, trial):
        return {"a_move": jnp.abs(trial.neighbour().model - trial.model)}


def by_quantity(frame):
    return frame.sort_values("quantity").reset_index(drop=True)


@pytest.mark.parametrize("first", [M.ParameterChange(), Move()], ids=["built-in", "user's"])
def test_reordering_the_measures_gives_the_same_sweep(first, tmp_path):
    one, _ = counted(MEAN, [first, M.Gap()], AXES, 20, out=tmp_path)
    with warnings.catch_warnings(action="error", category=SweepWarning):
        other, computed = counted(MEAN, [M.Gap(), first], AXES, 20, out=tmp_path)
    assert computed == 0
    assert_same(by_quantity(one), by_quantity(other))
    assert one.quantity.iloc[0] == other.quantity.iloc[-1]  # rows keep the order that was asked for


def test_the_default_neighbour_of_a_sweep_is_that_of_a_run():
    measures = [M.ParameterChange(P.RemoveOne(), prefix="z_"), M.ParameterChange(), Move()]
    found = js.sweep(MEAN, measures, AXES, 20).set_index("quantity").value
    assert found["a_move"] == pytest.approx(found["z_parameter_change"])
    assert found["a_move"] != pytest.approx(found["parameter_change"])


def test_a_sweep_says_which_setting_makes_it_compute_again(tmp_path):
    js.sweep(MEAN, M.ParameterChange(), AXES, 20, out=tmp_path)
    noisier = js.Experiment(MEAN.learner, js.distributions.LinearGaussian(1, noise=2.0), 8)
    with pytest.warns(
        SweepWarning, match=r"1 cell are computed again.*changed: distribution.noise\."
    ):
        assert counted(noisier, M.ParameterChange(), AXES, 20, out=tmp_path)[1] == 20
    assert len(pd.read_parquet(tmp_path / "trials")) == 40
