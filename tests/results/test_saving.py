"""Every kind of result has rows, a frame, text and HTML, and comes back from its file."""

import io
import json
import os
import pickle
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import jaxstab as js
from tests.released import cases


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("kind", cases.RESULTS)
@pytest.mark.slow
def test_a_result_is_the_same_once_loaded(kind, tmp_path):
    result = cases.RESULTS[kind](tmp_path)
    result.save(tmp_path / "saved")
    loaded = js.load(tmp_path / "saved")
    assert type(loaded) is type(result)
    assert len(result.to_pandas()) == len(result.to_rows()) > 0
    pd.testing.assert_frame_equal(loaded.to_pandas(), result.to_pandas(), check_exact=True)
    assert (str(loaded), loaded._repr_html_()) == (str(result), result.to_html())
    assert "<b>" not in result.to_html()
    loaded.save(tmp_path / "again")
    assert str(js.load(tmp_path / "again")) == str(result)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    result, path = cases.RESULTS["run"](None), tmp_path_factory.mktemp("saved") / "result"
    result.save(path)
    return result, path


def test_a_loaded_run_answers_further_questions_but_holds_no_code(saved):
    result, loaded = saved[0], js.load(saved[1])
    assert_array_equal(loaded.samples["step_distance"], result.samples["step_distance"])
    assert loaded.tail("gap", above=0) == result.tail("gap", above=0)
    assert (loaded.bound("gap"), loaded.series("step_distance")) == (
        result.bound("gap"),
        result.series("step_distance"),
    )
    assert loaded.experiment is None
    with pytest.raises(ValueError, match=r"holds no code.*replay"):
        loaded.replay(0)
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def rewritten(source, target, **changes):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        new.writestr("result.json", json.dumps(json.loads(old.read("result.json")) | changes))
        with new.open("0.npy", "w") as member:
            np.save(member, np.array([print], object))
    return target


def test_a_file_that_is_not_ours_is_refused(saved, tmp_path):
    path, other = saved[1], tmp_path / "other"
    with pytest.raises(ValueError, match="format 3, from a later jaxstab"):
        js.load(rewritten(path, other, version=3))
    for content in ({"array": 0}, {"kind": "Popen", "of": {"args": "true"}}):
        with pytest.raises(ValueError, match="not a saved result, or is damaged"):
            js.load(rewritten(path, other, content=content))
    other.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match="damaged"):
        js.load(other)
    with pytest.raises(ValueError, match="No such file"):
        js.load(tmp_path / "absent")
    with pytest.raises(ValueError, match="Cannot save to"):
        saved[0].save(tmp_path / "absent" / "result")


def members(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def assert_refused(path, content):
    with zipfile.ZipFile(path, "w") as file:
        for name, each in content.items():
            file.writestr(name, each)
    with pytest.raises(ValueError, match="damaged"):
        js.load(path)


@pytest.mark.parametrize("kind", ["run", "influence", "refits-bootstrap", "refits-sums"])
def test_a_released_file_with_a_shortened_array_is_refused(kind, tmp_path):
    whole = members(Path(cases.__file__).parent / "0.2.0" / "results" / f"{kind}.jaxstab")
    np.save(short := io.BytesIO(), np.load(io.BytesIO(whole["0.npy"]))[:-1])
    assert_refused(tmp_path / "file", whole | {"0.npy": short.getvalue()})


def test_an_edited_file_is_refused(saved, tmp_path):
    whole = members(saved[1])
    np.save(doubled := io.BytesIO(), 2 * np.load(io.BytesIO(whole["0.npy"])))
    reseeded = whole["result.json"].replace(b'"seed": ', b'"seed": 1')
    others = (
        json.dumps({"version": 1, "format": f, "content": ""}) for f in ("", "jaxstab result")
    )
    assert_refused(tmp_path / "file", whole | {"0.npy": doubled.getvalue()})
    for index in reseeded, *others:
        assert_refused(tmp_path / "file", whole | {"result.json": index})


def test_saving_keeps_the_mode_writes_through_a_link_and_clears_its_leftovers(saved, tmp_path):
    real, link = tmp_path / "real[1]", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    old, young, foreign = (
        tmp_path / f".real[1].{name}.partial" for name in ("a" * 32, "b" * 32, "theirs")
    )
    for each in old, young, foreign:
        each.touch()
    for each in old, foreign:
        os.utime(each, (0, 0))
    saved[0].save(link)
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)
    assert js.load(real).trials == saved[0].trials
    assert set(tmp_path.iterdir()) == {real, link, young, foreign}


@pytest.mark.skipif(sys.platform != "linux", reason="these are the access lists of Linux")
def test_saving_keeps_who_may_read(saved, tmp_path):
    path, name, anyone = tmp_path / "result", "system.posix_acl_access", 2**32 - 1
    # One other user may read, and the group may not. The mode alone, 0640, would let it.
    entries = 1, 6, anyone, 2, 4, 1234, 4, 0, anyone, 16, 4, anyone, 32, 0, anyone
    access, group = struct.pack("<I" + "HHI" * 5, 2, *entries), max(os.getgroups(), default=0) or 50
    path.touch()
    try:
        os.chown(path, -1, group)
        os.setxattr(path, name, access)
    except OSError:
        pytest.skip("no second group, or no access lists")
    os.utime(path, (0, 0))
    saved[0].save(path)
    assert (path.stat().st_gid, os.getxattr(path, name)) == (group, access)
    assert path.stat().st_mtime > 0


def test_a_result_prints_into_a_pipe_of_windows(saved, monkeypatch):
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    print(saved[0], flush=True)
    assert b"<= " in pipe.buffer.getvalue()


def test_an_estimate_takes_a_format_spec():
    estimate = js.Estimate(0.1234, 0.1, 0.15, 0.01, 100, 2, "upper bound", "made up")
    assert f"{estimate:.1%}" == "12.3% [10.0%, 15.0%] (upper bound), 2 of 100 trials failed"
    assert f"{estimate}" == str(estimate)


def test_a_witness_opens_by_its_own_class_and_no_other_result_does(saved):
    path = Path(cases.__file__).parent / "0.2.0" / "results" / "weighted-witness.jaxstab"
    assert_array_equal(js.Witness.load(path).weights, js.load(path).weights)
    with pytest.raises(ValueError, match="Cannot read"):
        js.Witness.load(saved[1])
