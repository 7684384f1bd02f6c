"""Studies in worker processes give what they give alone, and no worker outlives the command."""

import os
import signal

import psutil
import pytest

from jaxstab.engine import hardware
from jaxstab.reproductions import STUDIES, reproduce, workers
from tests.sweeps.helpers import process


@pytest.mark.parametrize(
    ("studies", "scale", "cores", "gigabytes", "count"),
    [
        (16, 1, 2, 20, 2),
        (16, 1, 64, 99, 4),
        (3, 0.1, 8, 20, 3),
        (16, 1, 8, 3, 1),
        (16, 9, 8, 20, 1),
    ],
)
def test_workers_fit_the_machine(studies, scale, cores, gigabytes, count, monkeypatch):
    monkeypatch.setattr(hardware, "usable_cores", lambda: cores)
    monkeypatch.setattr(hardware, "free_host_memory", lambda: gigabytes * 10**9)
    monkeypatch.setattr("jax.default_backend", lambda: "cpu")
    assert workers._workers_for(studies, scale) == count
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    assert workers._workers_for(studies, scale) == 1


@pytest.mark.slow
def test_workers_find_what_one_process_finds(monkeypatch):
    monkeypatch.setattr(workers, "_workers_for", lambda studies, scale: 2)
    names = ["heavy-hitters", "coin"]
    alone = [reproduce.conduct(STUDIES[name], 0.01, 7).to_rows() for name in names]
    assert [each.to_rows() for each in workers.conducted(names, 0.01, 7)] == alone


@pytest.mark.slow
@pytest.mark.skipif(workers._workers_for(2, 1) < 2, reason="no room for workers")
@pytest.mark.parametrize(
    ("end", "status", "message"),
    [
        (lambda pid, _: os.killpg(pid, signal.SIGINT), 130, "1 finished studies"),
        (lambda pid, _: os.kill(pid, signal.SIGKILL), -signal.SIGKILL, ""),
        (lambda _, worker: worker.kill(), 1, "memory may be short"),
    ],
    ids=["ctrl-c", "killed", "worker-killed"],
)
def test_an_ending_keeps_the_finished_studies_and_leaves_no_worker(end, status, message, tmp_path):
    line = "reproduce", "coin", "gradient-descent", "consistency", "--out", tmp_path
    with process(*line, start_new_session=True) as running:
        assert any(said.startswith("[2/3]") for said in running.stderr)
        children = psutil.Process(running.pid).children()
        end(running.pid, next(each for each in children if "popen_loky" in str(each.cmdline())))
        _, errors = running.communicate(timeout=15)  # which waits for any child that holds stderr
    assert running.returncode == status
    assert message in errors
    assert "Traceback" not in errors
    assert status < 0 or len(errors.splitlines()) == 1
    assert "coin," in (tmp_path / "claims.csv").read_text("utf-8")
