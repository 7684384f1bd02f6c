"""`jaxstab run` on a sweep, and `jaxstab merge`."""

import json
import os
import signal
import sys

import pandas as pd
import pytest

from jaxstab.sweeps.store.stored import load_sweep
from tests.sweeps.helpers import (
    COLUMNS,
    DESCENT,
    SLOW_MODULE,
    SLOW_STUDY,
    command,
    process,
    wait_for_trials,
    write,
)

RATES = DESCENT + '[sweep]\n"learner.learning_rate" = [0.1, 0.2, 0.3]'

# Loaded by every Python process of a run: it notes and stops any use of another address.
LOOPBACK_ONLY = """
import pathlib, sys

def guard(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto"):
        if isinstance(address := arguments[1], tuple):
            with pathlib.Path(__file__).with_name("hosts.txt").open("a") as file:
                print(address[0] or "everywhere", file=file)
            if address[0] != "127.0.0.1":
                raise OSError("only 127.0.0.1 is allowed here")

sys.addaudithook(guard)
"""


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    """A study that lasts some seconds, and the results.csv of an unbroken run of it."""
    folder = tmp_path_factory.mktemp("slow")
    write(folder / "slow_model.py", SLOW_MODULE)
    study = write(folder / "study.toml", SLOW_STUDY + '[sweep]\n"learner.shift" = [0.0, 1.0]')
    assert command("run", study, "--out", folder / "unbroken").status == 0
    yield study, (folder / "unbroken" / "results.csv").read_text()
    del sys.modules["slow_model"]


def test_rows_go_to_stdout_and_to_the_folder(tmp_path):
    study = write(tmp_path / "study.toml", RATES)
    rows = json.loads(command("run", study, "--json", "--out", tmp_path / "out").out)
    assert [*rows[0]] == ["learner.learning_rate", *COLUMNS]
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out/results.csv"), pd.DataFrame(rows))
    assert json.loads(command("run", study, "--json").out) == rows
    table = command("run", study).out
    assert table.count("parameter_change") == 3
    assert command("run", write(study, DESCENT), "--out", tmp_path / "out").status == 2


def test_a_dry_run_counts_cells_and_compilations(tmp_path):
    study = write(tmp_path / "study.toml", RATES)
    done = command("run", study, "--dry-run", "--out", tmp_path / "out")
    assert done.out.startswith("3 cells, with 1 compilation and 900 trials to do: about ")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_exit_status_tells_of_a_failed_cell(tmp_path):
    learner = '{ type = "tests.sweeps.helpers:Constant", guess = 1.0 }'
    text = f"{DESCENT}[sweep]\nn = [13, 4]\nlearner = [{learner}]"
    done = command("run", write(tmp_path / "study.toml", text), "--out", tmp_path / "out")
    assert done.status == 1
    assert "thirteen is unlucky" in done.out
    assert "1 of 2 cells failed" in done.err
    assert pd.read_csv(tmp_path / "out/results.csv").trials.tolist() == [0, 300]


def test_shards_merge_into_the_unsharded_results(tmp_path):
    study, shards = write(tmp_path / "study.toml", RATES), [tmp_path / "1", tmp_path / "2"]
    for shard in shards:
        assert command("run", study, "--shard", f"{shard.name}/2", "--out", shard).status == 0
    assert command("merge", shards[0], "--out", tmp_path / "all").status == 1
    merged = command("merge", *shards, "--out", tmp_path / "all", "--json")
    assert (merged.status, merged.out) == (0, command("run", study, "--json").out)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--shard", "1/2"], "needs --out"),
        (["--shard", "half", "--dry-run"], "I/N"),
        (["--workers", "0"], "at least 1"),
        (["--workers", "2", "--scheduler", "tcp://127.0.0.1:1"], "not both"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, cause):
    done = command("run", write(tmp_path / "study.toml", RATES), *options)
    assert done.status == 2
    assert cause in done.err


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)]
)
@pytest.mark.slow
def test_a_stopped_sweep_resumes_to_the_unbroken_results(slow, tmp_path, stop, status):
    study, unbroken = slow
    with process("run", study, "--out", tmp_path) as running:
        wait_for_trials(tmp_path, running)
        running.send_signal(stop)
        _, err = running.communicate()
    assert running.returncode == status
    assert "Traceback" not in err
    saved = len(load_sweep(tmp_path).samples())
    assert 0 < saved < 1000
    assert f"Computed {1000 - saved} new trials" in command("run", study, "--out", tmp_path).err
    assert (tmp_path / "results.csv").read_text() == unbroken


@pytest.mark.slow
def test_two_processes_can_share_a_folder(slow, tmp_path):
    study, unbroken = slow
    arguments = "run", study, "--out", tmp_path
    with process(*arguments) as first, process(*arguments) as second:
        errors = [running.communicate()[1] for running in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), errors
    assert (tmp_path / "results.csv").read_text() == unbroken
    assert len(load_sweep(tmp_path).samples()) == 1000


@pytest.mark.slow
def test_local_workers_give_the_same_results_and_use_only_the_loopback_address(slow, tmp_path):
    study, unbroken = slow
    hooks = write(tmp_path / "hooks" / "sitecustomize.py", LOOPBACK_ONLY).parent
    environment = os.environ | {"PYTHONPATH": str(hooks)}
    with process(
        "run", study, "--workers", 2, "--out", tmp_path / "out", env=environment
    ) as running:
        _, err = running.communicate()
    assert running.returncode == 0, err
    assert (tmp_path / "out" / "results.csv").read_text() == unbroken
    assert set((hooks / "hosts.txt").read_text().split()) == {"127.0.0.1"}
