"""What a release saved opens whole. Each folder was written by its release: never write again."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn

import jaxstab as js
from jaxstab.questions.refits import refit
from tests.released import cases, readings

FIRST, RELEASE = Path(__file__).parent / "0.1.0", Path(__file__).parent / "0.2.0"
READ = json.loads((RELEASE / "results.json").read_text())
RESUMED = json.loads((RELEASE / "resumed.json").read_text())
SKLEARN = "1.9.1"  # its version is part of an estimator's name
COMPUTED_AGAIN = {"halves": "has been corrected", "failures": "sound fits for failures"}


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("file", READ)
def test_a_saved_result_gives_all_that_its_release_read_from_it(file, tmp_path):
    loaded = js.load(RELEASE / file)
    loaded.save(tmp_path / "again")
    for result in (loaded, js.load(tmp_path / "again")):
        for reader, released in READ[file].items():
            readings.assert_holds(readings.read(reader, result), released, reader)
    if not isinstance(loaded, js.Witness):
        assert "<b>" not in loaded.to_html()


@pytest.mark.parametrize("kind", cases.RESULTS)
def test_an_early_result_has_the_rows_that_it_was_saved_with(kind):
    loaded = js.load(RELEASE / f"{kind.replace(' ', '-')}.jaxstab")
    rows = pd.DataFrame(json.loads((RELEASE / "rows.json").read_text())[kind])
    pd.testing.assert_frame_equal(loaded.to_pandas()[rows.columns], rows)


@pytest.mark.filterwarnings("ignore::jaxstab.FailedTrialsWarning")
@pytest.mark.parametrize("name", [each for each in RESUMED if each not in COMPUTED_AGAIN])
def test_saved_refits_can_be_resumed(name):
    if name == "sklearn" and sklearn.__version__ != SKLEARN:
        pytest.skip("another version of scikit-learn is another learner")
    saved = js.load(RELEASE / "results" / f"refits-{name}.jaxstab")
    resumed = cases.refitted(name, 2, resume=saved)
    assert resumed.trials == saved.trials + 2
    assert not any("computed again" in note for note in resumed.notes)
    now = readings.read("it.instability()", resumed)
    readings.assert_holds(now, RESUMED[name], tolerance=1e-3)
    if name != "sums":
        np.testing.assert_array_equal(resumed.predictions[:-2], saved.predictions)


@pytest.mark.filterwarnings("ignore::jaxstab.FailedTrialsWarning")
@pytest.mark.parametrize("name", COMPUTED_AGAIN)
def test_saved_refits_that_may_be_wrong_are_not_mixed_with_new_ones(name):
    saved = js.load(RELEASE / "results" / f"refits-{name}.jaxstab")
    with pytest.warns(UserWarning, match=COMPUTED_AGAIN[name]):
        resumed = cases.refitted(name, 2, resume=saved)
    assert any(COMPUTED_AGAIN[name] in note for note in resumed.notes)
    np.testing.assert_array_equal(resumed.predictions, cases.refitted(name, 2).predictions)


def test_saved_margins_are_not_read_as_logits():
    """These are 20 bootstrap refits of GD(Hinge(), 20, 0.1) on 40 rows."""
    saved = js.load(RELEASE / "results" / "refits-hinge.jaxstab")
    with pytest.raises(ValueError, match="gives margins"):
        saved.optimism("calibration_slope")


def test_a_saved_witness_opens_and_replays():
    witness = js.Witness.load(FIRST / "witness.npz")
    expected = json.loads((FIRST / "witness.json").read_text())
    assert (witness.index, witness.test_x.tolist()) == (expected["index"], expected["test_x"])
    replayed = witness.replay(cases.SEARCHED, 64, 5).value
    assert replayed == pytest.approx(expected["replayed"], rel=1e-4)


@pytest.mark.slow
def test_sums_of_the_old_rule_for_ties_are_not_added_to(monkeypatch):
    """Release 0.2.0 saved them under the second of a call's names, and kept no logits."""
    arguments = js.learners.KNN(2), (np.arange(8.0), np.arange(8) % 2)
    with monkeypatch.context() as release:
        names = refit._names
        release.setattr(refit, "_names", lambda source: names(source)[::-1])
        release.setattr(refit, "_revision", lambda source: 0)
        saved = js.refit(*arguments, trials=10, memory=0)
    whole = saved._setup.whole._replace(logits=None)
    saved._setup = dataclasses.replace(saved._setup, whole=whole)
    assert "for the first class" in saved.instability().attrs["notes"][-1]
    monkeypatch.setattr(refit, "_revision", lambda source: 0)
    with pytest.warns(UserWarning, match="count a tied vote for the other class"):
        js.refit(*arguments, trials=12, memory=0, resume=saved)


def test_of_equal_influences_the_first_are_taken_on_any_processor():
    loaded = js.load(RELEASE / "results/refits-halves.jaxstab")
    tied = [int(row.removeprefix("<b>")) for row in loaded.influence(5).row]
    assert loaded.influence(5).screened.abs().nunique() == 1
    for top in range(1, 5):
        assert {*loaded.influence(top).row} == {f"<b>{row}" for row in sorted(tied)[:top]}
