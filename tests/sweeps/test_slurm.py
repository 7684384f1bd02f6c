"""The recipes of docs/clusters.md as they stand, on a stand-in for Slurm and on 127.0.0.1 alone."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import dask
import jax
import psutil
import pytest

import jaxstab as js
from jaxstab.engine.cluster import dispatch
from jaxstab.sweeps.store import saver
from tests.sweeps import helpers
from tests.sweeps.helpers import assert_same, counted
from tests.sweeps.slurm import Slurm

pytestmark = [pytest.mark.slow]

PAGE = (Path(__file__).parents[2] / "docs" / "clusters.md").read_text("utf-8")
BLOCKS = re.findall(r"^```\w+\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
ON_CPUS, ON_GPUS = (block for block in BLOCKS if "SLURMCluster" in block)
PRIVATE = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
SITE = {
    "jobqueue.slurm.scheduler-options": PRIVATE,
    "jobqueue.slurm.worker-extra-args": ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"],
    "distributed.deploy.lost-worker-timeout": "0.5s",
}


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    import dask_jobqueue  # noqa: F401  # its defaults come first

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(saver, "SECONDS_BETWEEN_SAVES", 0.1)
    monkeypatch.setattr(dispatch, "SECONDS_PER_TASK", 0.2)
    path = [tmp_path / "slurm", Path(sys.executable).parent, os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, path)))
    platforms = jax.config.jax_platforms
    with dask.config.set(SITE), Slurm(tmp_path / "slurm") as running:
        yield running
    jax.config.update("jax_platforms", platforms)


@pytest.fixture
def study():

    names = {"__name__": "study"}
    exec(helpers.SLOW_MODULE, names)
    experiment = js.Experiment(names["Slow"](), js.distributions.LinearGaussian(1), 10)
    gap, axes = js.measures.Gap(test_size=4), {"learner.shift": [0.0, 1.0]}
    return {"experiment": experiment, "measures": gap, "axes": axes, "trials": 1500}


def follow(recipe, study):
    names = {"js": js} | study
    exec(recipe, names)
    return names["rows"]


def has_saved():
    return any(Path("results").glob("trials/*.parquet"))


def test_jobs_that_reach_their_wall_time_are_replaced(slurm, study):
    addresses = set()

    def time_is_up():
        if not has_saved():
            return False
        for job in slurm.running:
            for process in (psutil.Process(), *psutil.Process(job.pid).children(recursive=True)):
                sockets = getattr(process, "net_connections", None) or process.connections
                addresses.update(each.laddr.ip for each in sockets() if each.status == "LISTEN")
        return True

    slurm.time_is_up = time_is_up
    # With two jobs and room for both, none waits in the queue: only new ones can finish the sweep.
    assert ON_CPUS.count("_jobs=10") == 2
    rows = follow(ON_CPUS.replace("_jobs=10", "_jobs=2"), study)
    assert slurm.started > 2
    assert addresses == {"127.0.0.1"}
    assert rows.attrs["devices"] == ["Dask workers (CPU, 16 threads)"]
    assert_same(rows, js.sweep(**study))


def test_a_cluster_that_replaces_no_jobs_ends_the_sweep(slurm, study):
    slurm.time_is_up = has_saved
    with pytest.raises(ConnectionError, match=r"have ended.*cluster\.adapt"):
        follow(re.sub(r"adapt\(.*\)", "scale(jobs=1)", ON_CPUS), study)
    rows, computed = counted(**study, out="results")
    assert 0 < computed < 3000
    assert_same(rows, js.sweep(**study))


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="the jobs would find a GPU")
@pytest.mark.parametrize(
    ("recipe", "warning"),
    [
        (ON_GPUS, "JAX_PLATFORMS is cuda,cpu, but JAX finds no GPU"),
        (re.sub(r".*job_script_prologue.*", "", ON_GPUS), "GPU is idle.*JAX_PLATFORMS is cpu"),
    ],
    ids=["as it stands", "without its export"],
)
def test_gpu_jobs_look_for_their_gpu_whatever_the_driver_does(
    slurm, study, monkeypatch, recipe, warning
):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    with pytest.warns(UserWarning, match=warning):
        rows = follow(recipe, study | {"trials": 20})
    assert rows.attrs["devices"] == ["Dask workers (CPU, 4 threads)"]


def test_a_job_array_leaves_the_whole_results(slurm):
    Path("study.toml").write_text(next(each for each in BLOCKS if each.startswith("# study.toml")))
    Path("array.sh").write_text(next(each for each in BLOCKS if "#SBATCH" in each))
    subprocess.run(["sbatch", "array.sh"], check=True)
    while len(slurm.statuses) < 8:
        time.sleep(0.1)
    assert slurm.statuses == [0] * 8
    assert helpers.command("run", "study.toml", "--out", "alone").status == 0
    assert Path("results/results.csv").read_text() == Path("alone/results.csv").read_text()
