"""The dispatcher on a real scheduler, with workers in this process whose trials are sleeps."""

import collections
import dataclasses
import itertools
import subprocess
import types
import warnings

import dask
import distributed
import jax
import numpy as np
import pytest

import jaxstab as js
from benchmarks.cluster import SleepingGroup, computed_on, threaded_cluster
from jaxstab.engine import hardware, hosts, unused_gpu
from jaxstab.engine.cluster import local, roster, shares
from jaxstab.engine.cluster.dispatch import dispatched
from jaxstab.engine.cluster.shares import Failed
from jaxstab.engine.cluster.work import Computed
from jaxstab.engine.local import Job
from tests.sweeps.helpers import assert_same, counted, descent

CHANGE = js.measures.ParameterChange()


@pytest.fixture(autouse=True)
def _short_shares(monkeypatch):
    monkeypatch.setattr(shares, "SECONDS_PER_SHARE", 0.05)
    monkeypatch.setattr(roster, "SECONDS_PER_LOOK", 0.02)


def group(trials, jobs=1, kind=SleepingGroup):
    return kind([Job([], 0, 0, trials)] * jobs, batch_size=10, seconds_per_batch=0.01)


def collect(client, groups, upon=lambda done: None):
    """Asserts that each trial came once. `upon` is told how many have, whenever there is news."""
    got, done = collections.defaultdict(list), 0
    for event in dispatched(client, groups):
        assert not isinstance(event, Failed), event
        if isinstance(event, Computed):
            got[event.group, event.job].append(event.values)
            done += event.stop - event.start
        upon(done)
    for number, each in enumerate(groups):
        for position, job in enumerate(each.jobs):
            assert np.sort(np.concatenate(got[number, position])).tolist() == [*range(job.stop)]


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
            self.worker.most = max(self.worker.most, len(state.executing) + len(state.ready))

    with threaded_cluster(threads) as client:
        client.register_plugin(Counting())
        trials = 50 * sum(threads)
        # From 20 workers on, Dask would deal tasks in turn, and so also to the one that has this.
        long = dataclasses.replace(group(10), seconds_per_batch=len(threads) / 8)
        collect(client, [long, group(trials - 3, jobs=2), group(trials)])
        assert computed_on(client) == 3 * trials + 10
        assert set(client.run(lambda dask_worker: dask_worker.most).values()) == {1}


@pytest.mark.slow
def test_workers_may_all_go_and_others_come_later(monkeypatch):
    monkeypatch.setattr(roster, "_SECONDS_BEFORE_WARNING", 0.1)
    with threaded_cluster([2, 1]) as client, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        leave = once(lambda: [close(client, worker) for worker in (0, 1)])
        join = once(lambda: client.cluster.scale(3))
        client.cluster.new_spec = client.cluster.worker_spec[0]

        def upon(done):
            leave(done)
            join(sum("has had no workers" in str(each.message) for each in caught))

        collect(client, [group(3000)], upon)
        assert computed_on(client) > 0


@pytest.mark.slow
def test_an_idle_worker_takes_over_from_one_that_pauses():
    def pause(dask_worker):
        dask_worker.status = distributed.Status.paused

    with threaded_cluster([1, 1]) as client:
        paused = [client.cluster.workers[0].address]
        collect(client, [group(2000)], once(lambda: client.run(pause, workers=paused)))
        assert client.cluster.workers[0].status == distributed.Status.paused


@pytest.mark.slow
def test_the_schedulers_limit_on_waiting_for_workers_holds():
    with (
        dask.config.set({"distributed.scheduler.no-workers-timeout": "0.3s"}),
        threaded_cluster([]) as client,
        pytest.raises(ConnectionError, match="no-workers-timeout"),
    ):
        collect(client, [group(10)])


@pytest.mark.slow
def test_a_scheduler_that_goes_away_ends_the_run():
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        threaded_cluster([1]) as client,
        pytest.raises(ConnectionError, match="went away"),
    ):
        collect(client, [group(10**6)], once(lambda: client.sync(client.cluster.scheduler.close)))


def test_a_worker_that_cannot_run_a_program_leaves_it_to_the_others():
    class Needy(SleepingGroup):
        def runner(self, cores):
            if cores < self.jobs[0].stop // 250:
                raise MemoryError("too small")
            return SleepingGroup.runner(self, cores)

    with threaded_cluster([1, 2]) as client:
        with pytest.warns(UserWarning, match="1 of the workers.*MemoryError: too small"):
            collect(client, [group(500, kind=Needy)])
        (failed,) = filter(None, dispatched(client, [group(1000, kind=Needy)]))
    assert failed.message.startswith("MemoryError: too small")


def answer(monkeypatch, status=0, stdout="", stderr=""):
    """What JAX is to say of this machine. Gives the environments of eight workers."""
    ended = subprocess.CompletedProcess([], status, stdout, stderr)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: ended)
    return local._environments(8, local._machine())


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
    hosts._warn_once.cache_clear()
    for index in range(3):
        monkeypatch.setattr(jax, "process_index", lambda index=index: index)
        rows, computed = counted(*arguments, shard="host", out=tmp_path, devices="cpu")
        assert computed == 30
    assert_same(rows, alone)
    for call in (lambda: js.sweep(*arguments), lambda: js.run(descent(), CHANGE, 90)):
        with pytest.warns(UserWarning, match='JAX spans 3 hosts.*shard="host"'):
            call()
        hosts._warn_once.cache_clear()


def test_a_host_among_several_is_told_once(monkeypatch, recwarn):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    hosts._warn_once.cache_clear()
    with hosts.divided():
        hardware.choose_devices(None)
    assert not recwarn
    hardware.choose_devices(None), hardware.choose_devices("cpu")
    assert [str(each.message)[:17] for each in recwarn] == ["JAX spans 2 hosts"]


def test_the_devices_of_other_hosts_are_refused(monkeypatch):
    theirs = jax.devices()
    monkeypatch.setattr(jax, "local_devices", lambda backend: [])
    with pytest.raises(ValueError, match="belong to other hosts"):
        hardware.choose_devices(theirs)
