"""A sweep that gains a measure keeps its finished quantities readable."""

import pandas as pd
import pytest

import jaxstab as js
from tests.sweeps.helpers import Constant, assert_same, descent, on_zeros

M = js.measures
CHANGE, AXES = M.ParameterChange(), {"seed": [1, 2]}
pytestmark = pytest.mark.filterwarnings("ignore:Trials of .* computed again")


class Unlucky(M.Measure):
    def quantities(self, experiment):
        return {"luck": M.Quantity("what cannot be computed")}

    def __call__(self, trial):
        raise RuntimeError("no luck")


def only(frame, first):
    return frame[frame.quantity.isin(first.quantity)][first.columns].reset_index(drop=True)


def test_finished_quantities_are_read_until_the_new_trials_are_all_there(tmp_path):
    first = js.sweep(descent(), CHANGE, AXES, 300, out=tmp_path)
    trials, looks = js.load_sweep(tmp_path).samples(), []

    def look(*_):
        assert_same(only(js.load_sweep(tmp_path).to_pandas(), first), first)
        pd.testing.assert_frame_equal(only(pd.read_csv(tmp_path / "results.csv"), first), first)
        looks.append(True)

    more = [M.Gap(), CHANGE]
    with pytest.warns(RuntimeWarning, match="stay readable"):
        js.sweep(descent(), more, AXES, 300, out=tmp_path, shard="1/4", progress=look)
    assert looks
    js.sweep(descent(), more, AXES, 300, out=tmp_path, shard="2/4")
    look()
    js.load_sweep(tmp_path).save(tmp_path / "saved")
    for partial in js.load_sweep(tmp_path), js.load(tmp_path / "saved"):
        assert not partial.finished
        assert_same(partial.samples()[trials.columns], trials)
        assert partial.samples().gap.notna().sum() == 300
    whole = js.sweep(descent(), more, AXES, 300, out=tmp_path)
    assert_same(whole, js.sweep(descent(), more, AXES, 300))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*cells failed")
def test_they_outlast_a_measure_that_fails_but_not_a_change_of_code(tmp_path, monkeypatch):
    experiment, gap = on_zeros(Constant(2.0)), M.Gap()
    first = js.sweep(experiment, gap, AXES, 20, out=tmp_path)
    for more in [Unlucky()], [Unlucky(), Unlucky(prefix="more_")]:
        assert_same(only(js.sweep(experiment, [gap, *more], AXES, 20, out=tmp_path), first), first)
    monkeypatch.setattr(Constant, "predict", lambda self, model, x: 0 * x[:, 0] + 2 * model)
    assert js.sweep(experiment, [gap, Unlucky()], AXES, 20, out=tmp_path).value.isna().all()
