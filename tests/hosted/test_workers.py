"""A fit that crashes, hangs or is killed costs only its own trial, and perhaps not for good."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import warnings

import numpy as np
import psutil
import pytest

import jaxstab as js
from jaxstab.stats.summary import PROVISIONAL
from jaxstab.sweeps.store import parts
from jaxstab.sweeps.store.folder import Store
from tests.sweeps.helpers import counted

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
GAP, TRIALS = js.measures.Gap(4), 12


def fit(rng, x, y):
    """What goes wrong is read from the environment, so that all cases share one program."""
    if x[0, 0] < -0.8:
        mishap = os.environ.get("MISHAP")
        if once := os.environ.get("ONCE"):
            if os.path.exists(f"{once}/{x[0, 0]}"):
                return y.mean()
            open(f"{once}/{x[0, 0]}", "w").close()
        if mishap == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if mishap == "abort":
            os.abort()
        if mishap == "exit":
            os._exit(0)
        if mishap == "sys.exit":
            sys.exit(0)
        if mishap == "hang":
            ctypes.PyDLL(None).sleep(600)  # with the GIL
        if mishap == "slow":
            time.sleep(0.2)
        if mishap == "warn":
            warnings.warn("it wobbles", FutureWarning, stacklevel=1)
        if mishap == "raise":
            raise ValueError("no")
    return y.mean()


def experiment(**options):
    learner = js.learners.from_functions(fit, lambda m, x: np.full(len(x), m), host=True, **options)
    return js.Experiment(learner, js.distributions.LinearGaussian(1), 5)


def run(**options):
    return js.run(experiment(**options), GAP, TRIALS, batch_size=4, progress=False)


@pytest.fixture(scope="module")
def risks():
    """Those of an unbroken run, and the same without the trials that have a mishap."""
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        whole = run().samples["risk"]
        patch.setenv("MISHAP", "raise")
        broken = run().samples["risk"]
    assert np.isfinite(whole).all()
    assert 0 < np.isnan(broken).sum() < TRIALS / 2
    return whole, broken


@pytest.mark.parametrize("mishap", ["kill", "abort"])
def test_a_worker_that_ends_once_leaves_no_trace(mishap, risks, tmp_path, monkeypatch):
    monkeypatch.setenv("MISHAP", mishap)
    monkeypatch.setenv("ONCE", str(tmp_path))
    np.testing.assert_array_equal(run().samples["risk"], risks[0])
    assert len([*tmp_path.iterdir()]) == np.isnan(risks[1]).sum()


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        ("abort", "crashed: its process ended by SIGABRT"),
        ("exit", "crashed: its process ended with status 0"),
        ("sys.exit", "called sys.exit(0)"),
        ("kill", "ended by SIGKILL 5 times"),
    ],
)
@pytest.mark.quick_cases(0, 2)
def test_a_fit_that_always_ends_its_worker_is_a_counted_failure(
    mishap, message, risks, monkeypatch
):
    monkeypatch.setenv("MISHAP", mishap)
    result = run()
    np.testing.assert_array_equal(result.samples["risk"], risks[1])
    assert message in result.notes[0]


def test_a_fit_over_its_limit_is_counted_and_a_sweep_tries_it_again(risks, tmp_path, monkeypatch):
    def sweep(seconds):
        options = {"out": tmp_path, "version": "1", "batch_size": 1}
        computed = counted(experiment(time_limit=seconds), GAP, {}, TRIALS, **options)[1]
        return js.load_sweep(tmp_path), computed

    monkeypatch.setenv("MISHAP", "hang")
    with pytest.warns(RuntimeWarning, match="longer than its time_limit of 0.5 s"):
        stored, _ = sweep(0.5)
    np.testing.assert_allclose(stored.samples().risk, risks[1], 1e-6)
    assert stored.finished
    assert stored.to_pandas().failed[0] == (failed := np.isnan(risks[1]).sum())
    assert "again retries those" in " ".join(stored.notes)

    monkeypatch.setenv("MISHAP", "")
    stored, computed = sweep(600)
    np.testing.assert_allclose(stored.samples().risk, risks[0], 1e-6)
    assert computed == failed
    assert "failed" not in " ".join(stored.notes)
    assert "time_limit" not in " ".join(stored.notes)


@pytest.mark.slow
def test_a_crash_is_stored_and_a_new_limit_is_heeded(risks, tmp_path, monkeypatch):
    monkeypatch.setenv("MISHAP", "abort")
    sweep = experiment(), GAP, {}, TRIALS
    assert [counted(*sweep, out=tmp_path, version="1")[1] for _ in range(2)] == [TRIALS, 0]
    monkeypatch.setenv("MISHAP", "slow")
    np.testing.assert_array_equal(np.isnan(run(time_limit=0.1).samples["risk"]), np.isnan(risks[1]))
    assert not run(time_limit=600)["risk"].failed


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_finished_trial_replaces_a_provisional_failure(dtype, tmp_path):
    (tmp_path / "trials").mkdir()
    store = Store(tmp_path)

    def add(start, *values):
        block = parts.CellTrials("c", start, ("a",), np.array(values, dtype)[:, None], {})
        store.add(*parts.encode([block]))
        return np.concatenate([each[:, 0] for _, each in store.blocks("c", ["a"], 5)])

    found = add(0, PROVISIONAL, 1, np.nan, PROVISIONAL, PROVISIONAL)
    np.testing.assert_array_equal(found, [np.nan, 1, np.nan, np.nan, np.nan])
    assert store.missing("c", 0, 5) == [(0, 1), (3, 5)]
    np.testing.assert_array_equal(add(3, 3, PROVISIONAL), [np.nan, 1, np.nan, 3, np.nan])
    assert Store(tmp_path).provisional("c", 5) == [0, 4]


def test_a_limit_that_cannot_be_kept_is_refused():
    with pytest.raises(ValueError, match="needs processes=True"):
        experiment(time_limit=1, processes=False)
    with pytest.raises(ValueError, match="above 0"):
        experiment(time_limit=0)
    with pytest.raises(ValueError, match="needs host=True"):
        js.learners.from_functions(fit, fit, time_limit=1)
    held = (each for each in ())  # which cannot be pickled
    learner = js.learners.from_functions(lambda *_: held, fit, host=True, time_limit=1)
    with pytest.raises(ValueError, match="time_limit needs other processes"):
        js.run(js.Experiment(learner, js.distributions.LinearGaussian(1), 5), GAP, 2)


@pytest.mark.slow
def test_workers_that_are_killed_between_runs_are_replaced(risks):
    workers = [each for each in psutil.Process().children() if "popen_loky" in str(each.cmdline())]
    assert workers
    for each in workers:
        each.kill()
    np.testing.assert_array_equal(run().samples["risk"], risks[0])


@pytest.mark.slow
def test_refits_count_a_crash(monkeypatch):
    monkeypatch.setenv("MISHAP", "abort")
    x = np.linspace(-1, 1, 10)[::-1, None]
    with pytest.warns(js.FailedTrialsWarning, match="SIGABRT"):
        fits = js.refit(experiment().learner, (x[[1, 0, *range(2, 10)]], x[:, 0]), trials=40)
    assert 0 < np.isnan(fits.predictions).any(1).sum() < 40


@pytest.mark.slow
def test_a_metric_that_exits_is_a_counted_failure_with_its_cause():
    score = js.measures.Score(lambda y, prediction: sys.exit(3) if y[0] > 1 else 0.0)
    result = js.run(js.Experiment(js.learners.Mean(), experiment().distribution, 5), score, 30)
    assert 0 < result["score"].failed < 30
    assert "called sys.exit(3)" in result.notes[0]


def test_what_a_fit_warns_of_is_a_note(monkeypatch):
    monkeypatch.setenv("MISHAP", "warn")
    with pytest.warns(FutureWarning, match="it wobbles"):
        assert "it wobbles" in run().notes


def test_a_fit_in_this_process_leaves_the_warning_filters_alone():
    filters, seen = warnings.filters, []
    learner = js.learners.from_functions(
        lambda *_: seen.append(warnings.filters is filters) or 1.0,
        lambda model, x: np.zeros(len(x)),
        host=True,
        processes=False,
    )
    js.fit(learner, (np.eye(3), np.arange(3.0) / 2), seed=0).predict(np.eye(3))
    assert set(seen) == {True}


def test_a_daemon_such_as_a_dask_worker_has_workers_and_can_exit():
    code = "from jaxstab.hosted import workers as w; w.kept = w.Workers(1); w.kept.started.result()"
    daemon = multiprocessing.get_context("spawn").Process(target=exec, args=(code,), daemon=True)
    daemon.start()
    daemon.join(60)
    assert daemon.exitcode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it ends once the GIL is free")
def test_a_worker_that_holds_the_gil_ends_with_a_parent_that_is_killed():
    program = """
import ctypes, subprocess
from jaxstab.hosted.workers import Workers
def hang():
    subprocess.Popen(["sleep", "100"])
    ctypes.PyDLL(None).puts(b"hanging"), ctypes.PyDLL(None).sleep(100)
workers = Workers(1, {"PYTHONUNBUFFERED": "1"})
workers.submit(hang).result()
"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as parent:
        assert parent.stderr.readline() == b"hanging\n"
        parent.kill()
        parent.communicate(timeout=30)  # which waits for all that hold its stderr
