"""The dispatcher on a real scheduler, with workers in this process whose trials are sleeps."""

import asyncio
import collections
import itertools
import subprocess
import time
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask
import distributed
import jax
import numpy as np
import pytest

import jaxstab as js
from benchmarks.cluster import Sleep, computed_on, slept, threaded_cluster
from jaxstab.engine import hardware, unused_gpu
from jaxstab.engine.cluster import connection, dispatch
from jaxstab.engine.cluster import worker as dask_side
from jaxstab.engine.task import Job
from jaxstab.notes import warn
from tests.sweeps.helpers import assert_same, counted, descent

CHANGE = js.measures.ParameterChange()


@pytest.fixture(autouse=True)
def _short_tasks(monkeypatch):
    monkeypatch.setattr(dispatch, "SECONDS_PER_TASK", 0.05)
    monkeypatch.setattr(connection, "SECONDS_PER_LOOK", 0.02)


def job(trials, program=None, kind=Sleep, seconds=0.01):
    return Job(kind(batch_size=10, seconds_per_batch=seconds), 0, 0, trials, program)


def collect(client, jobs, upon=lambda done: None):
    """Gives the jobs that failed. Each trial of the others must come once.

    `upon` is told now and then how many have come.
    """
    got, failed, done = collections.defaultdict(list), {}, [0]
    for chunk in slept(client, jobs, lambda: upon(done[0])):
        assert chunk.job not in failed
        if isinstance(chunk.values, Exception):
            failed[chunk.job] = str(chunk.values)
        else:
            assert chunk.values.tolist() == [*range(chunk.start, chunk.stop)]
            got[chunk.job] += chunk.values.tolist()
            done[0] += len(chunk.values)
    for position, each in enumerate(jobs):
        assert position in failed or sorted(got[position]) == [*range(each.start, each.stop)]
    return failed


def once(action, after=1):
    calls = itertools.count()
    return lambda done: done >= after and next(calls) == 0 and action()


def close(client, worker):
    client.sync(client.cluster.workers[worker].close, executor_wait=False)


@pytest.mark.parametrize("threads", [[16, 1, 4], pytest.param([16] * 20, marks=pytest.mark.slow)])
def test_no_task_waits_behind_another_and_no_batch_is_split(threads):
    class Counting(distributed.WorkerPlugin):
        def setup(self, worker):
            self.worker, worker.most = worker, 0

        def transition(self, key, start, finish, **_):
            state = self.worker.state
            self.worker.most = max(self.worker.most, len(state.executing) + len(state.constrained))

    with threaded_cluster(threads) as client:
        client.register_plugin(Counting())
        trials = 50 * sum(threads)
        # From 20 workers on, Dask would deal tasks in turn, and so also to the one that has this.
        long = job(10, "long", seconds=len(threads) / 8)
        assert not collect(client, [long, *[job(trials - 3, "two")] * 2, job(trials, "one")])
        assert computed_on(client) == 3 * trials + 10
        assert set(client.run(lambda dask_worker: dask_worker.most).values()) == {1}


@pytest.mark.slow
def test_workers_may_all_go_and_others_come_later(monkeypatch):
    monkeypatch.setattr(connection, "_SECONDS_BEFORE_NOTE", 0.1)
    with threaded_cluster([2, 1]) as client, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        leave = once(lambda: [close(client, worker) for worker in (0, 1)])
        join = once(lambda: client.cluster.scale(3))
        client.cluster.new_spec = client.cluster.worker_spec[0]

        def upon(done):
            leave(done)
            join(sum("has had no workers" in str(each.message) for each in caught))

        assert not collect(client, [job(3000)], upon)
        assert computed_on(client) > 0


@pytest.mark.slow
def test_an_idle_worker_takes_over_from_one_that_pauses():
    def pause(dask_worker):
        dask_worker.status = distributed.Status.paused

    with threaded_cluster([1, 1]) as client:
        paused = [client.cluster.workers[0].address]
        assert not collect(client, [job(2000)], once(lambda: client.run(pause, workers=paused)))
        assert client.cluster.workers[0].status == distributed.Status.paused


@pytest.mark.slow
def test_the_schedulers_limit_on_waiting_for_workers_holds():
    with (
        dask.config.set({"distributed.scheduler.no-workers-timeout": "0.3s"}),
        threaded_cluster([]) as client,
        pytest.raises(ConnectionError, match="no-workers-timeout"),
    ):
        collect(client, [job(10)])


@pytest.mark.slow
def test_a_scheduler_that_goes_away_ends_the_run():
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        threaded_cluster([1]) as client,
        pytest.raises(ConnectionError, match="went away"),
    ):
        collect(client, [job(10**6)], once(lambda: client.sync(client.cluster.scheduler.close)))


@pytest.mark.slow
def test_an_adaptive_cluster_grows_from_nothing():
    with threaded_cluster([1]) as client:
        client.cluster.new_spec = client.cluster.worker_spec[0]
        client.cluster.scale(0)
        while client.nthreads():
            time.sleep(0.02)
        client.cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=100)
        assert not collect(client, [job(100)])


def test_a_worker_that_cannot_run_a_program_leaves_it_to_the_others():
    class Needy(Sleep):
        def runner(self, sizing, cores):
            if cores < 200 * self.seconds_per_batch:
                raise MemoryError("too small")
            return Sleep.runner(self, sizing, cores)

    with threaded_cluster([1, 2]) as client:
        with pytest.warns(UserWarning, match="could not run what others ran: MemoryError: too sm"):
            assert not collect(client, [job(500, kind=Needy)])
        failed = collect(client, [job(10, "a", Needy, seconds=1), job(10, "b")])
    assert [*failed] == [0]
    assert failed[0].startswith("MemoryError: too small")


def test_a_task_may_move_to_a_worker_that_is_still_starting(monkeypatch):
    add, began = distributed.Worker.plugin_add, time.monotonic()

    async def slowly(worker, **options):
        if worker.name == 1 and options["name"].startswith("jaxstab"):
            await asyncio.sleep(0.2)
            await client.cluster.workers[0].close(executor_wait=False)
            await asyncio.sleep(0.2)
        return await add(worker, **options)

    def upon(done):
        assert time.monotonic() < began + 60, "the run has stalled"
        join(done)

    monkeypatch.setattr(distributed.Worker, "plugin_add", slowly)
    with threaded_cluster([1]) as client:
        client.cluster.new_spec = client.cluster.worker_spec[0]
        join = once(lambda: client.loop.add_callback(client.cluster.scale, 2))
        assert not collect(client, [job(10, "a"), job(10, "b", seconds=1.5)], upon)


def test_two_runs_take_turns_on_a_worker(monkeypatch):
    class Alone(Sleep):
        def chunks(self, jobs, seconds):
            here = distributed.get_worker()
            assert not getattr(here, "is_busy", False)
            here.is_busy = True
            found = Sleep.chunks(self, jobs, seconds)
            here.is_busy = False
            return found

    # `slept` sets this too, and the run that ends first must not take it from the other.
    monkeypatch.setattr(dask_side, "runner_for", lambda task, *sizes: task.runner(*sizes))
    with threaded_cluster([2]) as client, ThreadPoolExecutor() as pool:
        assert not any(pool.map(lambda _: collect(client, [job(600, kind=Alone)]), range(2)))


def die():
    """The scheduler loses this worker, which then comes back under another address."""
    here = distributed.get_worker()
    here.loop.add_callback(here.close, executor_wait=False)
    while here.status != distributed.Status.closed:
        time.sleep(0.01)


def replacing(client):
    """Starts a worker for each that has closed."""
    cluster, count = client.cluster, len(client.cluster.workers)
    cluster.new_spec, lost = cluster.worker_spec[0], set()

    def upon(done):
        closed = distributed.Status.closed
        if new := {name for name, w in [*cluster.workers.items()] if w.status == closed} - lost:
            lost.update(new)
            cluster.scale(count + len(lost))

    return upon


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("doing", ["computed trials 0 to 9", "compiled it"])
def test_what_kills_its_workers_fails_alone(workers, doing):
    class Deadly(Sleep):
        def runner(self, sizing, cores):
            if doing == "compiled it":
                die()
            return Sleep.runner(self, sizing, cores)

        def chunks(self, jobs, seconds):
            if any(each.seed and each.start < each.stop for each in jobs):
                die()
            return Sleep.chunks(self, jobs, seconds)

    shared = job(10, "a", Deadly)
    jobs = [shared, shared._replace(seed=1), shared, job(300, "b")]
    with threaded_cluster([3] * workers) as client:
        failed = collect(client, jobs, replacing(client))
    assert sorted(failed) == ([0, 1, 2] if doing == "compiled it" else [1])
    assert f"workers in a row died while they {doing}" in failed[1]


@pytest.mark.slow
def test_time_limits_that_end_one_worker_after_another_fail_nothing(tmp_path):
    class Unlucky(Sleep):
        def chunks(self, jobs, seconds):
            if jobs[0].start < jobs[0].stop and len([*tmp_path.iterdir()]) < 6:
                (tmp_path / str(distributed.get_worker().name)).touch()
                die()
            return Sleep.chunks(self, jobs, seconds)

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 5}),
        threaded_cluster([1] * 7) as client,
    ):
        assert not collect(client, [job(10, kind=Unlucky)])
    assert len([*tmp_path.iterdir()]) == 6


def test_small_programs_are_compiled_about_once():
    class Counted(Sleep):
        def runner(self, sizing, cores):
            here = distributed.get_worker()
            here.compiled = getattr(here, "compiled", 0) + 1
            return Sleep.runner(self, sizing, cores)

    with threaded_cluster([1] * 3) as client:
        assert not collect(client, [job(20, str(number), Counted) for number in range(20)])
        assert 20 <= sum(each.compiled for each in client.cluster.workers.values()) <= 26


def test_trials_come_in_order_and_few_are_computed_ahead(monkeypatch):
    class SlowAtFirst(Sleep):
        def chunks(self, jobs, seconds):
            time.sleep(0.5 * (jobs[0].start == 3 < jobs[0].stop))
            return Sleep.chunks(self, jobs, seconds)

    monkeypatch.setattr(dispatch, "_BYTES_AHEAD", 0)
    monkeypatch.setattr(dispatch, "_BYTES_PER_TASK", 80)
    jobs = [job(500, kind=SlowAtFirst, seconds=0.001)._replace(start=3)]
    with threaded_cluster([1, 1]) as client:
        chunks = slept(client, jobs, in_order=True)
        values = [next(chunks).values]
        assert computed_on(client) <= 100
        values += [each.values for each in chunks]
    assert np.concatenate(values).tolist() == [*range(3, 500)]
    assert max(map(len, values)) == 20


def answer(monkeypatch, status=0, stdout="", stderr=""):
    """What JAX is to say of this machine. Gives the environments of eight workers."""
    ended = subprocess.CompletedProcess([], status, stdout, stderr)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: ended)
    return connection._environments(8, warn, *connection._machine())


@pytest.mark.parametrize(("visible", "gpus"), [("3,5", ["3", "5"]), (None, ["0", "1"])])
def test_each_gpu_gets_one_worker(monkeypatch, visible, gpus):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    environments = answer(monkeypatch, stdout='a plugin says hello\n["gpu", 2, 1]\n')
    assert [each["CUDA_VISIBLE_DEVICES"] for each in environments] == gpus


def test_one_worker_gets_all_tpus(monkeypatch):
    with pytest.warns(UserWarning, match="one worker was started and not 8.*all 4 devices"):
        assert answer(monkeypatch, stdout='["tpu", 4, 1]') == [{"JAX_PLATFORMS": "tpu,cpu"}]


def test_workers_are_refused_in_a_pod_or_where_the_accelerator_fails(monkeypatch):
    with pytest.raises(ValueError, match=r"one of 4 hosts.*--shard host"):
        answer(monkeypatch, stdout='["tpu", 4, 4]')
    with pytest.raises(ValueError, match=r"cannot start in a worker.*TPU is in use"):
        answer(monkeypatch, 1, stderr="Traceback\nRuntimeError: TPU is in use\n")


@pytest.mark.parametrize(
    ("platforms", "backend", "visible", "caution"),
    [
        ("cpu", "cpu", "0", "A GPU is idle"),
        ("cpu", "cpu", "", None),
        ("cuda,cpu", "cpu", "", "JAX finds no GPU"),
        ("cuda,cpu", "gpu", "0", None),
    ],
)
def test_a_worker_notices_that_it_is_not_on_its_gpu(
    monkeypatch, platforms, backend, visible, caution
):
    config = types.SimpleNamespace(jax_platforms=platforms)
    fake = types.SimpleNamespace(config=config, default_backend=lambda: backend)
    monkeypatch.setattr(unused_gpu, "jax", fake)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    found = unused_gpu.unused_by_worker()
    assert caution in found if caution else found is None


@pytest.mark.slow
@pytest.mark.filterwarnings("error:JAX spans")
def test_hosts_divide_a_sweep_or_are_told_that_they_repeat_it(monkeypatch, tmp_path):
    arguments = descent(), CHANGE, {"learner.learning_rate": [0.1]}, 90
    alone = js.sweep(*arguments)
    with pytest.raises(ValueError, match="sees only this one"):
        js.sweep(*arguments, shard="host")
    monkeypatch.setattr(jax, "process_count", lambda: 3)
    for index in range(3):
        monkeypatch.setattr(jax, "process_index", lambda index=index: index)
        rows, computed = counted(*arguments, shard="host", out=tmp_path, devices="cpu")
        assert computed == 30
    assert_same(rows, alone)
    for call in (lambda: js.sweep(*arguments), lambda: js.run(descent(), CHANGE, 90)):
        with pytest.warns(UserWarning, match='JAX spans 3 hosts.*shard="host"'):
            call()


def test_the_devices_of_other_hosts_are_refused(monkeypatch):
    theirs = jax.devices()
    monkeypatch.setattr(jax, "local_devices", lambda backend: [])
    with pytest.raises(ValueError, match="belong to other hosts"):
        hardware.choose_devices(theirs)
