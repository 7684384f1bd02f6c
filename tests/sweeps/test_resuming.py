"""A sweep reuses what its folder holds wherever that is the same, and says why where it is not."""

import os
import warnings
from unittest import mock

import jax.numpy as jnp
import pandas as pd
import pytest

import jaxstab as js
from jaxstab import tracing
from jaxstab.engine import program
from jaxstab.sweeps.store.folder import SweepWarning
from jaxstab.sweeps.store.stored import merge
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


class Raised(js.learners.Learner):
    """At a level of 10⁴, float32 cannot resolve what one row does to it."""

    level: float

    def fit(self, key, sample):
        return self.level + sample.y.mean() / 100

    def predict(self, model, x):
        return jnp.full(len(x), model)


RAISED = js.Experiment(Raised(0.0), MEAN.distribution, 8)


@pytest.mark.parametrize("shared", [False, True], ids=["merged", "in one folder"])
@pytest.mark.slow
def test_shards_make_the_whole_sweep_though_some_cells_need_float64(shared, tmp_path):
    """The middle cell is divided, and its second part begins beyond the trials that are judged."""
    arguments = RAISED, M.Stability(1), {"learner.level": [1e4, 2e4, 0.0]}, 1100
    folders = [tmp_path / str(0 if shared else number) for number in range(2)]
    for number in (1, 0):
        js.sweep(*arguments, out=folders[number], shard=(number, 2))
    whole = js.load_sweep(folders[0]) if shared else merge(folders[::-1], tmp_path / "all")
    assert whole.finished
    assert any("float64" in note for note in whole.notes)
    assert_same(whole.to_pandas(), js.sweep(*arguments))


def test_a_sweep_keeps_its_warning_of_rounding(tmp_path):
    narrow = js.Experiment(RAISED.learner, RAISED.distribution, 8, dtype="float32")
    with pytest.warns(SweepWarning, match="largely rounding") as caught:
        frame = js.sweep(narrow, M.Stability(1), {"learner.level": [1e4]}, 1100, out=tmp_path)
    assert str(caught[0].message) in set(frame.attrs["notes"]) & set(js.load_sweep(tmp_path).notes)


def test_a_sweep_keeps_its_warning_of_what_cannot_be_seen(tmp_path):
    def share(y, prediction):
        return float(os.environ.get("SHARE", 0))

    with pytest.warns(SweepWarning, match="something unseen") as caught:
        js.sweep(MEAN, M.Score(share, test_size=4), AXES, 2, out=tmp_path)
    assert str(caught[0].message) in js.load_sweep(tmp_path).notes


@pytest.mark.parametrize("refused", [False, True])
def test_trials_of_the_last_release_get_todays_notes_and_refusals(refused, tmp_path):
    def fit(self, key, sample):
        if refused:
            raise ValueError("Refused today.")
        tracing.note(js.Note("Noted today."))
        return sample.y.mean()

    with (
        mock.patch("jaxstab.sweeps.grid.cells.SEMANTICS", 1),
        mock.patch("jaxstab.sweeps.driver.environment", return_value={"jaxstab": "0.2.0"}),
    ):
        js.sweep(MEAN, M.Gap(), AXES, 20, out=tmp_path)
    program.forget()
    with mock.patch.object(js.learners.Mean, "fit", fit), warnings.catch_warnings(action="ignore"):
        frame, computed = counted(MEAN, M.Gap(), AXES, 20, out=tmp_path)
    program.forget()
    assert computed == 0
    assert set(frame.trials) == {0 if refused else 20}
    assert ("Refused today." if refused else "Noted today.") in " ".join(frame.attrs["notes"])


def test_a_dry_run_counts_the_trials_of_the_last_release(tmp_path):
    with (
        mock.patch("jaxstab.sweeps.grid.cells.SEMANTICS", 1),
        mock.patch("jaxstab.sweeps.driver.environment", return_value={"jaxstab": "0.2.0"}),
    ):
        js.sweep(MEAN, M.Gap(), AXES, 20, out=tmp_path)
    held = sorted(tmp_path.rglob("*"))
    assert js.sweep(MEAN, M.Gap(), AXES, 20, out=tmp_path, dry_run=True).trials.tolist() == [0]
    assert sorted(tmp_path.rglob("*")) == held


def test_the_many_warnings_of_one_cell_do_not_hide_that_of_the_next():
    def warning_of(text):
        def fit(rng, x, y):
            warnings.warn(text.format(y.mean()), stacklevel=1)
            return y.mean()

        return js.learners.from_functions(fit, lambda level, x: level + 0 * x[:, 0], host=True)

    learners = {"first": warning_of("The gap is {:.3e}."), "next": warning_of("It is singular.")}
    with pytest.warns(UserWarning, match="The gap is|singular"):
        frame = js.sweep(MEAN, M.Gap(4), {"learner": learners}, 8)
    assert "At learner = next: It is singular." in frame.attrs["notes"]
    assert sum("The gap is" in note for note in frame.attrs["notes"]) == 3
