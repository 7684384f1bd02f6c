import collections
import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import jaxstab as js
from jaxstab.engine import program
from jaxstab.kernels import prng
from jaxstab.selfcheck import suite, verdicts
from tests.sweeps.helpers import command


@pytest.fixture
def only(monkeypatch):
    """Runs the command with these checks alone, on programs that no other test shares."""

    def run(checks, *arguments):
        monkeypatch.setattr(program, "_RECENT", collections.OrderedDict())
        monkeypatch.setattr(suite, "CHECKS", checks)
        monkeypatch.setattr(suite, "WORKLOADS", {})
        return command("check", *arguments)

    return run


def test_a_broken_kernel_is_caught(only, monkeypatch):
    checks = {"random draws": suite.CHECKS["random draws"]}
    assert only(checks).status == 0
    interleaved = prng._interleaved
    monkeypatch.setattr(prng, "_interleaved", lambda pair, shape: interleaved(pair[::-1], shape))
    status, out, _ = dataclasses.astuple(only(checks))
    assert status == 1
    assert "FAILED  random draws" in out
    assert "random bits differ from NumPy's" in out
    assert "Speed on CPU" in out or "Speed on GPU" in out


def test_an_error_fails_its_own_check_and_the_others_still_run(only):
    status, out, err = dataclasses.astuple(
        only({"first": lambda: 1 / 0, "second": lambda: "fine"}, "--json")
    )
    rows = [(row["name"], row["passed"], row["detail"]) for row in json.loads(out)]
    assert status == 1
    assert rows == [
        ("first", False, "ZeroDivisionError: division by zero"),
        ("second", True, "fine"),
    ]
    assert "Failed: first." in err


def test_nan_is_not_close():
    with pytest.raises(verdicts.Mismatch):
        verdicts.close("the weights", [0.0, float("nan")], [0.0, 0.0], 1e-4)


@pytest.mark.slow
def test_everything_passes_with_the_package_alone(tmp_path):
    shutil.copytree(Path(js.__file__).parent, tmp_path / "jaxstab")
    line = [sys.executable, "-m", "jaxstab", "check", "--json"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    rows = json.loads(done.stdout)
    assert [row["name"] for row in rows] == [*suite.CHECKS, *suite.WORKLOADS]
    assert all(row["passed"] for row in rows)
    assert all(row["trials_per_second"] > 0 for row in rows if row["kind"] == "speed")
