"""A stored sweep opens whole, and its trials are never mixed with those of another computation.

Each folder was written by its release: never write it again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn

import jaxstab as js
from tests.released import cases, faults, readings

HERE = Path(__file__).parent
FIRST, RELEASE = HERE / "0.1.0", HERE / "0.2.0"
FIRST_CELLS = json.loads((FIRST / "cells.json").read_text())
PRINTED = json.loads((RELEASE / "sweeps.json").read_text())
FAMILY = {name: family for family, cells in cases.FAMILIES.items() for name in cells}

# Cells of 0.2.0 that may be computed again, with the same values. All others must be reused.
MAY_BE_RENAMED = {
    *("host functions", "jax functions", "failed trials"),  # named by their trace
    *faults.CELLS,  # named by a count of their faults in 0.1.0
}
# Cells of 0.2.0 that can now yield other values, and so must be computed again.
CORRECTED = {"strata", "lasso, table", "quantile", "choice", "bagged"}
CORRECTED |= {*cases.FAMILIES["repeated"]}

pytestmark = pytest.mark.filterwarnings("ignore::jaxstab.FailedTrialsWarning")


def cells_in(folder):
    return json.loads((folder / "jaxstab.json").read_text())["cells"]


def trials_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("trials/*.parquet")}


def swept(experiment, measures, axes, trials, seed, folder):
    """The samples, and how many trials were computed."""
    counts, kept = [0], trials_in(folder)
    js.sweep(
        experiment, measures, axes, trials, seed, out=folder, progress=lambda n, _: counts.append(n)
    )
    assert trials_in(folder).items() >= kept.items()
    return js.load_sweep(folder).samples(), counts[-1]


def has_other_sklearn(cell):
    """The version of scikit-learn, and its defaults, are part of an estimator's name."""
    settings = json.dumps(cell["settings"])
    return '"sklearn ' in settings and f'"sklearn {sklearn.__version__} ' not in settings


def assert_close(samples, values):
    for quantity, released in values.items():
        now = samples[quantity][: len(released)]
        np.testing.assert_allclose(now, released, rtol=1e-3, atol=1e-4, err_msg=quantity)


@pytest.mark.parametrize(
    "folder", sorted(HERE.glob("*/sweeps/*")), ids=lambda path: f"{path.parts[-3]} {path.name}"
)
def test_a_stored_sweep_opens_whole(folder):
    stored, published = js.load_sweep(folder), pd.read_csv(folder / "results.csv")
    assert stored.finished
    columns = list(published)
    if folder.is_relative_to(FIRST):  # whose intervals have since been corrected
        columns = [each for each in columns if each not in ("low", "high")]
    elif folder.name != "repeated":  # which was written after the others' text
        readings.assert_holds(readings.read("printed(it)", stored), PRINTED[folder.name])
    pd.testing.assert_frame_equal(
        stored.to_pandas()[columns], published[columns], check_dtype=False
    )
    notes = json.loads((folder / "jaxstab.json").read_text())["notes"]
    assert set(notes) <= readings.said(stored.notes)
    trials = pd.concat(map(pd.read_parquet, folder.glob("trials/*.parquet")))
    for cell in cells_in(folder):
        written = trials[trials.cell == cell["id"]].set_index("trial").sort_index()
        written = written.drop(columns="cell").dropna(axis=1, how="all")
        samples = stored.samples(cell["point"])
        assert len(samples) == stored.trials
        np.testing.assert_array_equal(samples[written.columns], written)


@pytest.mark.parametrize("name", FAMILY)
def test_a_stored_cell_is_reused_only_if_it_still_yields_the_same(name, tmp_path):
    folder, trials = RELEASE / "sweeps" / FAMILY[name], cases.TRIALS + 2
    arguments = (*cases.FAMILIES[FAMILY[name]][name], {"seed": [cases.SEED]}, trials, cases.SEED)
    (cell,) = (each for each in cells_in(folder) if each["point"]["cell"] == name)
    stored = js.load_sweep(folder).samples({"cell": name}).dropna(axis=1, how="all")
    stored = stored.drop(columns=["cell", "measures", "scored_by"], errors="ignore")

    fresh, _ = swept(*arguments, tmp_path / "fresh")
    if name not in CORRECTED:
        assert_close(fresh, stored)
    if name in FIRST_CELLS and name not in CORRECTED:
        assert_close(fresh, FIRST_CELLS[name]["values"])
        assert has_other_sklearn(FIRST_CELLS[name]) or cell["id"] == FIRST_CELLS[name]["id"]

    resumed, computed = swept(*arguments, shutil.copytree(folder, tmp_path / "resumed"))
    assert_close(resumed, fresh)
    if name in CORRECTED:
        assert computed == trials
    elif computed == trials:
        assert name in MAY_BE_RENAMED or has_other_sklearn(cell), "its trials were not reused"
    else:
        assert computed - 2 in (0, stored.isna().any(axis=1).sum())  # failures may be tried again
        np.testing.assert_array_equal(resumed[stored.columns][: len(stored)], stored)

    if name in faults.CELLS:
        wrong = shutil.copytree(FIRST / "sweeps" / "faults", tmp_path / "wrong")
        resumed, computed = swept(*arguments, wrong)
        assert computed == trials, "trials that 0.1.0 computed wrongly were reused"
        assert_close(resumed, fresh)


@pytest.mark.parametrize("name", cases.SWEEPS)
def test_a_sweep_of_the_first_release_says_why_it_computes_again(name, tmp_path):
    folder = shutil.copytree(FIRST / "sweeps" / name, tmp_path / name)
    cells, stored = cells_in(folder), js.load_sweep(folder).samples()
    trials = cases.STORED_TRIALS + 5
    with pytest.warns(
        RuntimeWarning, match="again, since (jaxstab 0.1.0|these have).*not mixed in"
    ):
        resumed, computed = swept(*cases.SWEEPS[name], trials, 0, folder)
    (kept,) = folder.glob("jaxstab-*.json")
    pd.testing.assert_frame_equal(js.load_sweep(kept).samples(), stored)
    assert computed == len(cells) * trials
    assert_close(resumed[resumed.trial < cases.STORED_TRIALS], stored)


def test_the_stored_cells_hold_every_released_built_in():
    names = json.loads((RELEASE / "signatures.json").read_text("utf-8"))["names"]
    stored = json.dumps([cells_in(folder) for folder in RELEASE.glob("sweeps/*")])
    for name, parameters in names.items():
        module, _, kind = name.partition(".")
        is_part = module not in ("bounds", "designs", "testing") and module.islower()
        if is_part and kind[:1].isupper() and "." not in kind and parameters is not None:
            assert kind in ("Quantity", "Measure", "Schedule") or f'"type": "{kind}"' in stored
