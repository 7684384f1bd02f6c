import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxstab as js
from jaxstab.sweeps.store import saver
from jaxstab.sweeps.store.folder import SweepWarning
from jaxstab.sweeps.store.stored import load_sweep, merge
from tests.sweeps.helpers import assert_same, command, counted, descent

CHANGE = js.measures.ParameterChange()
RELEASED = Path(__file__).parent / "released"


def sweep(out, rates=(0.1, 0.2), trials=300, experiment=None, **options):
    axes = {"learner.learning_rate": rates}
    return counted(experiment or descent(), CHANGE, axes, trials, out=out, **options)


def test_only_what_is_new_is_computed(tmp_path):
    assert sweep(tmp_path)[1] == 600
    assert sweep(tmp_path, batch_size=7, level=0.5)[1] == 0
    assert sweep(tmp_path, (0.3, 0.2, 0.1))[1] == 300
    for trials, new in ((1001, 2 * 701), (100, 0)):
        frame, computed = sweep(tmp_path, trials=trials)
        assert computed == new
        assert_same(frame, sweep(None, trials=trials)[0])


def test_a_saved_sweep_keeps_the_notes_that_were_added(tmp_path):
    sweep(tmp_path / "sweep", trials=4)
    stored = load_sweep(tmp_path / "sweep").with_notes(["A pilot."])
    stored.save(tmp_path / "saved")
    assert js.load(tmp_path / "saved").notes == stored.notes


def test_a_changed_setting_reuses_nothing_and_loses_nothing(tmp_path):
    first, _ = sweep(tmp_path)
    changed, computed = sweep(tmp_path, experiment=descent(noise=3.0))
    assert computed == 600
    assert_same(changed, sweep(None, experiment=descent(noise=3.0))[0])
    again, computed = sweep(tmp_path)
    assert computed == 0
    assert_same(again, first)


def test_the_store_records_settings_software_and_device(tmp_path):
    import jax

    sweep(tmp_path, seed=9)
    stored = json.loads((tmp_path / "jaxstab.json").read_text())
    assert (stored["format"], stored["version"]) == ("jaxstab sweep", 1)
    settings = stored["cells"][1]["settings"]
    assert (settings["experiment"]["learner"]["learning_rate"], settings["seed"]) == (0.2, 9)
    (origin,) = load_sweep(tmp_path).origins
    assert (origin["jaxstab"], origin["jax"]) == (js.__version__, jax.__version__)
    assert origin["device"] == js.run(descent(), CHANGE, 1).device


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-10], lambda b: b"", lambda b: b[:900] + bytes([b[900] ^ 1]) + b[901:]]
)
def test_a_damaged_part_is_reported_and_recomputed(tmp_path, damage):
    sweep(tmp_path, (0.1,))
    (part,) = tmp_path.glob("trials/*.parquet")
    whole, _ = sweep(tmp_path)
    part.write_bytes(damage(part.read_bytes()))
    with pytest.warns(SweepWarning, match=f"{part.name} is damaged"):
        assert not load_sweep(tmp_path).finished
    with pytest.warns(SweepWarning, match=f"{part.name} is damaged"):
        frame, computed = sweep(tmp_path)
    assert computed == 300
    assert_same(frame, whole)
    assert len(pd.read_parquet(tmp_path / "trials")) == 600


@pytest.mark.parametrize("text", ["", '{"version": 1, "cel', "[]", '{"version": 1}'])
def test_a_damaged_manifest_is_reported_and_costs_no_trials(tmp_path, text):
    sweep(tmp_path)
    (tmp_path / "jaxstab.json").write_text(text)
    with pytest.raises(ValueError, match="is damaged"):
        load_sweep(tmp_path)
    with pytest.warns(SweepWarning, match="was damaged"):
        assert sweep(tmp_path)[1] == 0
    assert load_sweep(tmp_path).finished


def test_a_later_format_is_left_alone(tmp_path):
    (tmp_path / "jaxstab.json").write_text('{"version": 2}')
    with pytest.raises(ValueError, match="Upgrade jaxstab"):
        sweep(tmp_path)
    assert (tmp_path / "jaxstab.json").read_text() == '{"version": 2}'


@pytest.mark.parametrize("name", ["thesis.tex", "results.csv", "trials"])
def test_a_folder_that_holds_something_else_is_refused(tmp_path, name):
    (tmp_path / name).write_text("precious")
    with pytest.raises(ValueError, match=f"holds other files, such as '{name}'"):
        sweep(tmp_path)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [(name, "precious")]


@pytest.mark.slow
def test_a_full_disk_stops_the_sweep_and_keeps_what_was_saved(tmp_path, monkeypatch):
    def fsync(descriptor):
        if [*tmp_path.glob("trials/*.parquet")]:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(saver, "_VALUES_PER_PART", 100)
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match=r"No space left.*resumes"):
            sweep(tmp_path, trials=200_000)
    assert not [*tmp_path.rglob("*.partial")]
    frame, computed = sweep(tmp_path, trials=200_000)
    assert 0 < computed < 400_000
    assert_same(frame, sweep(None, trials=200_000)[0])


@pytest.mark.parametrize("numbers", [(0, 1, 2), (1, 2, 3)])
def test_shards_share_the_trials_and_merge_into_the_whole(tmp_path, numbers):
    folders = [tmp_path / str(number) for number in numbers]
    counts = [sweep(f, shard=(i, 3))[1] for f, i in zip(folders, numbers, strict=True)]
    assert counts == [200, 200, 200]
    assert not merge(folders[1:], tmp_path / "all").finished
    assert_same(merge(folders, tmp_path / "all").to_pandas(), sweep(None)[0])
    assert sweep(tmp_path / "all")[1] == 0


def test_shards_can_share_a_folder_and_overlap(tmp_path):
    elsewhere, shared = tmp_path / "elsewhere", tmp_path / "shared"
    for number in range(3):
        frame, _ = sweep(shared, shard=f"{number}/3")
    sweep(elsewhere, shard="1/4")
    assert_same(frame, sweep(None)[0])
    assert_same(merge([shared, elsewhere], shared).to_pandas(), frame)


def test_different_sweeps_are_not_merged(tmp_path):
    sweep(tmp_path / "a")
    sweep(tmp_path / "b", seed=1)
    with pytest.raises(ValueError, match="different sweeps"):
        merge([tmp_path / "a", tmp_path / "b"], tmp_path / "all")


@pytest.mark.slow
@pytest.mark.parametrize("released", sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def test_a_sweep_stored_by_a_release_opens_whole_and_resumes(tmp_path, released):
    """Never regenerate these folders: they stand for what users have on their disks."""
    study, store = tmp_path / "copy" / "study.toml", tmp_path / "copy" / "store"
    shutil.copytree(released, study.parent)
    old, published = load_sweep(store), pd.read_csv(store / "results.csv")
    assert old.finished
    stable = [*old.axes, "quantity", "value", "trials", "failed", "kind"]
    pd.testing.assert_frame_equal(old.to_pandas()[stable], published[stable])
    samples = old.samples()
    assert "jaxstab 0.1.0 stored them" in command("run", study, "--out", store).err
    study.write_text(study.read_text().replace("trials = 40", "trials = 50"))
    assert "Computed 40 new trials" in command("run", study, "--out", store).err
    extended = load_sweep(store).samples()
    pd.testing.assert_frame_equal(
        extended[extended.trial < 40].reset_index(drop=True), samples, atol=1e-5
    )
    assert np.isfinite(extended.gap).all()
