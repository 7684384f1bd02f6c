"""The two promises: programs keep working, and what was stored opens whole.

Each folder beside this file was written by that release, from `cases.py`. Never write one again.
"""

import dataclasses
import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn

import jaxstab as js
from jaxstab.sweeps.grid.axes import Grid
from jaxstab.sweeps.grid.cells import Setup, make_cells
from tests.released import cases, signatures
from tests.sweeps.helpers import assert_same, counted

RELEASE = Path(__file__).parent / "0.1.0"
CELLS = json.loads((RELEASE / "cells.json").read_text())
# Cells that now yield something else, and so must have another name.
CORRECTED = {"bagged query"}  # it reports its learner's events
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture
def same_sklearn(monkeypatch):
    """An estimator's name holds the version of scikit-learn."""
    version = CELLS["sklearn"]["settings"]["experiment"]["learner"]["estimator"]["type"].split()[1]
    monkeypatch.setattr(sklearn, "__version__", version)


def test_every_released_call_can_still_be_made():
    now = signatures.signatures()
    for name, before in json.loads((RELEASE / "signatures.json").read_text()).items():
        assert name in now
        if before is None:
            continue
        current = {parameter[0]: parameter for parameter in now[name]}
        for place, (parameter, kind, default) in enumerate(before):
            assert current[parameter][1] in (kind, "POSITIONAL_OR_KEYWORD"), (name, parameter)
            # A default that is an object may have gained fields.
            same = current[parameter][2]
            assert default in (None, same) or same.startswith(default[:-1] + ", "), (
                name,
                parameter,
            )
            assert kind not in POSITIONAL or now[name][place][0] == parameter, (name, parameter)
        known = {parameter[0] for parameter in before}
        added = [each for each in now[name] if each[0] not in known and "VAR" not in each[1]]
        assert all(default is not None for *_, default in added), name


def test_every_released_flag_remains():
    now = signatures.flags()
    for command, flags in json.loads((RELEASE / "flags.json").read_text()).items():
        assert set(flags) <= set(now[command])


def test_the_pinned_cells_hold_every_released_built_in():
    pinned, released = json.dumps(CELLS), json.loads((RELEASE / "signatures.json").read_text())
    for name, kind in signatures.public().items():
        is_part = "." in name and hasattr(kind, "__abstractmethods__")
        if is_part and name in released and not inspect.isabstract(kind):
            assert f'"type": "{kind.__name__}"' in pinned


@pytest.mark.parametrize("name", CELLS)
def test_a_cell_keeps_its_name_unless_it_was_corrected(name, same_sklearn):
    experiment, measures = cases.CELLS[name]
    if name == "sklearn":  # its name holds the defaults too, and this one has since changed
        pipeline = sklearn.clone(experiment.learner.estimator).set_params(transform_input=None)
        experiment = dataclasses.replace(experiment, learner=js.learners.Sklearn(pipeline))
    (cell,) = make_cells(Grid(), Setup(experiment, measures, cases.SEED).at, True, None)
    assert (cell.id != CELLS[name]["id"]) == (name in CORRECTED)


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.quick_cases(4)
def test_a_cell_that_keeps_its_name_keeps_its_values(name):
    result = js.run(*cases.CELLS[name], cases.TRIALS, cases.SEED)
    for quantity, values in CELLS[name]["values"].items():
        if quantity in result.diagnostics:
            assert result.diagnostics[quantity].value == pytest.approx(np.mean(values))
        else:
            np.testing.assert_allclose(result.samples[quantity], values, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", cases.SWEEPS)
def test_a_stored_sweep_opens_whole_and_goes_on(name, tmp_path, same_sklearn):
    folder = shutil.copytree(RELEASE / "sweeps" / name, tmp_path / name)
    old, published = js.load_sweep(folder), pd.read_csv(folder / "results.csv")
    assert old.finished
    stable = [*old.axes, "quantity", "value", "stderr", "trials", "failed", "kind"]
    pd.testing.assert_frame_equal(old.to_pandas()[stable], published[stable], check_dtype=False)
    samples, trials = old.samples(), cases.STORED_TRIALS
    computed = counted(*cases.SWEEPS[name], trials + 5, out=folder)[1]
    extended, cells = js.load_sweep(folder).samples(), len(samples) // trials
    if name.replace("-", " ") in CORRECTED:
        assert computed == len(extended) == cells * (trials + 5)
        assert len(pd.read_parquet(folder / "trials", columns=["trial"])) == len(samples) + computed
    else:
        assert computed == 5 * cells
        assert_same(extended[extended.trial < trials].reset_index(drop=True), samples)


def test_a_saved_witness_opens_and_replays():
    witness = js.Witness.load(RELEASE / "witness.npz")
    expected = json.loads((RELEASE / "witness.json").read_text())
    assert (witness.index, witness.test_x.tolist()) == (expected["index"], expected["test_x"])
    replayed = witness.replay(cases.SEARCHED, 64, 5).value
    assert replayed == pytest.approx(expected["replayed"], rel=1e-4)


@pytest.mark.parametrize("kind", cases.RESULTS)
def test_a_saved_result_opens_whole(kind):
    folder = RELEASE.with_name("0.2.0")
    loaded = js.load(folder / f"{kind.replace(' ', '-')}.jaxstab")
    rows = json.loads((folder / "rows.json").read_text())[kind]
    pd.testing.assert_frame_equal(loaded.to_pandas(), pd.DataFrame(rows))
    assert "<b>" not in loaded.to_html()
