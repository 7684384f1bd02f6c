"""Refits on Dask workers, which listen on 127.0.0.1 alone."""

import os
import pickle
import signal
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import jaxstab as js
from benchmarks.cluster import threaded_cluster
from jaxstab.engine.cluster import dispatch
from jaxstab.engine.cluster.connection import local_cluster

L, designs = js.learners, js.designs
X = np.random.default_rng(0).normal(size=(40, 3))
TABLE = X, X[:, 0] + X[:, 1] ** 2


@pytest.fixture(scope="module")
def processes():
    with local_cluster(2) as workers, Client(workers, set_as_default=False) as client:
        yield client


def assert_same(ours, theirs):
    assert ours.trials == theirs.trials
    np.testing.assert_array_equal(ours.counts, theirs.counts)
    np.testing.assert_array_equal(ours.predictions, theirs.predictions)


def test_workers_give_the_local_refits_in_their_order(monkeypatch):
    monkeypatch.setattr(dispatch, "_BYTES_AHEAD", 0)
    monkeypatch.setattr(dispatch, "_BYTES_PER_TASK", 5000)
    arguments, seen = (L.Mean(), TABLE), []
    with threaded_cluster([1, 3]) as client:
        fits = js.refit(
            *arguments,
            trials=301,
            batch_size=8,
            client=client,
            progress=lambda *now: seen.append(now),
        )
        assert client.run(lambda dask_worker: dask_worker.state.executed_count).popitem()[1] > 0
        assert seen[-1] == (301, 301)
        fits = fits.extend(20)
    assert_same(fits.extend(9), js.refit(*arguments, trials=330, batch_size=8))  # now it is closed


def test_a_client_is_checked_before_anything_is_fitted():
    with pytest.raises(ValueError, match="client or devices, not both"):
        js.refit(L.Mean(), TABLE, client="tcp://127.0.0.1:1", devices="cpu")
    with pytest.raises(ValueError, match=r"pass Client\(cluster\)"):
        js.refit(L.Mean(), TABLE, client=object())
    with pytest.raises(ValueError, match="batch_size"):
        js.refit(L.Mean(), TABLE, client="tcp://127.0.0.1:1", batch_size=0)


@pytest.mark.slow
@pytest.mark.parametrize("design", [designs.Halves(), designs.Coins(), designs.Seeds()], ids=str)
def test_every_design_gives_the_local_refits(processes, design):
    arguments, options = (L.Lasso(0.1), TABLE, design, 600), {"at": X[:5], "dtype": "float64"}
    fits = js.refit(*arguments, **options, client=processes)
    assert_same(pickle.loads(pickle.dumps(fits)), js.refit(*arguments, **options))


@pytest.mark.slow
def test_a_learner_that_is_compiled_for_each_size_gives_the_local_refits(processes):
    learner = L.from_functions(lambda key, x, y: y.mean(), lambda mean, x: mean + 0 * x[:, 0])
    arguments = learner, (X[:6], X[:6, 0]), designs.Coins(), 50
    with warnings.catch_warnings(action="ignore", category=js.FailedTrialsWarning):  # no rows
        assert_same(js.refit(*arguments, client=processes), js.refit(*arguments))


@pytest.mark.slow
def test_refits_beyond_memory_are_summed_and_resumed(processes):
    arguments, address = (L.Ridge(), TABLE), processes.scheduler.address
    first = js.refit(*arguments, trials=333, memory=5000)
    fits = js.refit(*arguments, trials=5000, memory=5000, resume=first, client=address)
    alone = js.refit(*arguments, trials=5000, memory=5000)
    # Each is a difference of two means of losses, which the two sum in other blocks, in float32.
    rounding = 4 * np.finfo(np.float32).eps * np.ptp(TABLE[1]) ** 2
    pd.testing.assert_frame_equal(fits.memorization(), alone.memorization(), rtol=0, atol=rounding)


@pytest.mark.slow
@pytest.mark.parametrize("frame", [False, True])
def test_an_estimator_fails_alike_on_workers_and_says_why(processes, frame):
    from sklearn.linear_model import LogisticRegression

    x = pd.DataFrame(X, columns=[*"abc"]) if frame else X
    arguments = L.Sklearn(LogisticRegression()), (x, np.arange(40) < 2), None, 60
    with pytest.warns(js.FailedTrialsWarning, match="at least 2 classes"):
        fits = js.refit(*arguments, client=processes)
    with pytest.warns(js.FailedTrialsWarning):
        assert_same(fits, js.refit(*arguments))


@pytest.mark.slow
def test_a_killed_worker_changes_no_refit_and_ctrl_c_keeps_the_first(processes, monkeypatch):
    monkeypatch.setattr(dispatch, "_BYTES_PER_TASK", 50_000)
    victims = [min(processes.run(os.getpid).values())]

    def meddle(done, total):
        if done > 500 and victims:
            os.kill(victims.pop(), signal.SIGKILL)
        if done > 15_000:
            raise KeyboardInterrupt

    with pytest.raises(js.Interrupted) as stopped:
        js.refit(L.Ridge(), TABLE, trials=10**5, client=processes, progress=meddle)
    fits = stopped.value.result
    assert not processes.run_on_scheduler(
        lambda dask_scheduler: [name for name in dask_scheduler.worker_plugins if "jaxstab" in name]
    )
    assert_same(fits, js.refit(L.Ridge(), TABLE, trials=fits.trials))


@pytest.mark.slow
def test_an_error_on_a_worker_is_raised_with_its_cause(processes):
    driver = os.getpid()

    def only_at_home(mean):
        if os.getpid() != driver:
            raise RuntimeError("far from home")
        return mean

    def fit(key, x, y):
        return jax.pure_callback(only_at_home, y[0], y.mean(), vmap_method="sequential")

    learner = L.from_functions(fit, lambda model, x: model + 0 * x[:, 0])
    with pytest.raises(RuntimeError, match=r"On the Dask workers: .*far from home"):
        js.refit(learner, TABLE, trials=10, client=processes)
