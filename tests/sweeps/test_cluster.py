"""Real worker processes, which listen on 127.0.0.1 alone."""

import importlib
import os
import signal
import sys

import jax
import numpy as np
import pytest
from distributed import Client

import jaxstab as js
from benchmarks.cluster import threaded_cluster
from jaxstab.engine.cluster import dispatch
from jaxstab.engine.cluster.connection import local_cluster
from jaxstab.engine.executable import Executable
from jaxstab.pickling import packed
from jaxstab.sweeps.store.folder import SweepWarning
from jaxstab.sweeps.store.stored import load_sweep
from tests.sweeps import helpers
from tests.sweeps.helpers import Constant, Picky, assert_same, counted, descent, on_zeros

GAP = js.measures.Gap(test_size=4)


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as workers, Client(workers, set_as_default=False) as connected:
        yield connected


@pytest.fixture
def slow(tmp_path, monkeypatch):
    """An experiment with a class from a file that no worker can import."""
    file = helpers.write(tmp_path / "code" / "only_here.py", helpers.SLOW_MODULE)
    monkeypatch.syspath_prepend(file.parent)
    learner = importlib.import_module("only_here").Slow()
    file.unlink()
    yield js.Experiment(learner, js.distributions.LinearGaussian(1), 10)
    del sys.modules["only_here"]


@pytest.mark.filterwarnings("ignore:On a worker")  # where the tests are kept off a GPU
def test_workers_give_the_local_results_in_whole_batches(monkeypatch):
    computed, call = [], Executable.__call__

    def counting(self, arguments, log, seed, start, stop):
        computed.append(len(self.batches(start, stop)))
        return call(self, arguments, log, seed, start, stop)

    arguments = descent(), js.measures.ParameterChange(), {"seed": [0, 1]}, 5000
    expected = js.sweep(*arguments, batch_size=1000)
    monkeypatch.setattr(Executable, "__call__", counting)
    with threaded_cluster([3, 3]) as client:
        frame = js.sweep(*arguments, batch_size=1000, client=client)
    assert_same(frame, expected)
    assert sum(computed) == 10
    assert frame.attrs["devices"] == ["Dask workers (CPU, 3 threads)"]
    with pytest.raises(ValueError, match="client is closed"):
        js.sweep(*arguments, client=client)


@pytest.mark.slow
def test_workers_compute_a_cell_and_compile_at_most_once_each(client, tmp_path):
    def count_compiles(dask_worker):
        import jax

        def listen(event, seconds, fun_name="", **_):
            dask_worker.compiles += "backend_compile" in event and "run_batches" in fun_name

        dask_worker.compiles = 0
        jax.monitoring.register_event_duration_secs_listener(listen)

    client.run(count_compiles)
    arguments = descent(), js.measures.ParameterChange(), {"learner.learning_rate": [0.1]}, 50_000
    frame, computed = counted(*arguments, client=client, out=tmp_path)
    assert computed == 50_000
    assert_same(frame, js.sweep(*arguments))
    assert max(client.run(lambda dask_worker: dask_worker.compiles).values()) == 1
    (device,) = frame.attrs["devices"]
    assert device.startswith("Dask workers (")
    assert [origin["device"] for origin in load_sweep(tmp_path).origins] == [device]
    for plugins in client.run(lambda dask_worker: [*dask_worker.plugins]).values():
        assert not [name for name in plugins if "jaxstab" in name]


@pytest.mark.slow
def test_a_table_is_sent_once_however_many_cells_use_it(client, monkeypatch):
    x = np.random.default_rng(0).normal(size=(20_000, 4))
    experiment = js.Experiment(descent().learner, js.distributions.Table(x, x[:, 0]), 10)
    sent = []
    for method in ("register_plugin", "submit", "scatter"):

        def spy(*arguments, send=getattr(client, method), **options):  # noqa: B008
            sent.append(len(packed(arguments)))
            return send(*arguments, **options)

        monkeypatch.setattr(client, method, spy)
    arguments = experiment, GAP, {"learner.learning_rate": js.log_range(0.01, 0.1, 20)}, 50
    assert_same(js.sweep(*arguments, client=client), js.sweep(*arguments))
    assert len(sent) > 3
    assert x.nbytes < sum(sent) < 1.5 * x.nbytes


@pytest.mark.slow
def test_workers_follow_the_drivers_precision_and_report_errors(client):
    axes = {"learner": [Constant(0.1), Picky(-1.0)]}
    with jax.enable_x64(), pytest.warns(SweepWarning, match="no negative guesses"):
        frame = js.sweep(on_zeros(Constant(0.0)), GAP, axes, 5, client=client.scheduler.address)
    first, second = frame[frame.quantity == "risk"].value
    assert first == pytest.approx(0.1, rel=1e-12)
    assert np.isnan(second)


@pytest.mark.slow
def test_workers_follow_scikit_learns_settings(client):
    import sklearn.linear_model

    learner = js.learners.Sklearn(sklearn.linear_model.Ridge())
    arguments = js.Experiment(learner, descent().distribution, 20), GAP, {"seed": [0]}, 40
    with sklearn.config_context(assume_finite=True):
        assert_same(js.sweep(*arguments, client=client), js.sweep(*arguments))


@pytest.mark.slow
def test_a_killed_worker_changes_no_result(client, slow, monkeypatch):
    monkeypatch.setattr(dispatch, "SECONDS_PER_TASK", 0.1)
    victim, killed = min(client.run(os.getpid).values()), []

    def kill_one(done, total):
        if not killed and total / 4 < done < total:
            os.kill(victim, signal.SIGKILL)
            killed.append(done)

    arguments = slow, GAP, {"learner.shift": [0.0, 1.0]}, 300
    frame = js.sweep(*arguments, client=client, progress=kill_one)
    assert killed
    assert_same(frame, js.sweep(*arguments))


@pytest.mark.slow
def test_a_cell_that_kills_its_workers_fails_alone(client):
    class Deadly(Constant):
        def fit(self, key, sample):
            def die_if_negative(guess, _):
                return os._exit(1) if guess < 0 else guess

            guess = jax.numpy.float32(self.guess)
            return jax.pure_callback(die_if_negative, guess, guess, sample.y)

    axes = {"learner.guess": [0.25, -1.0, 0.5, 1.0, 2.0, 3.0, 4.0, 5.0]}
    with pytest.warns(SweepWarning, match="1 of 8 cells failed.*KilledWorker"):
        frame = js.sweep(on_zeros(Deadly(0.0)), GAP, axes, 1, client=client)
    assert frame[frame.quantity == "risk"].value.sum() == pytest.approx(15.75)


def test_without_dask_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "jaxstab.engine.cluster")
    monkeypatch.delattr(sys.modules["jaxstab.engine"], "cluster")
    with pytest.raises(ImportError, match=r'pip install "jaxstab\[dask\]"'):
        js.sweep(descent(), GAP, {}, client="tcp://127.0.0.1:1")
