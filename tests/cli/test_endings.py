"""However a command or a script ends, its results are saved and no process is left."""

import json
import os
import signal
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

from tests.sweeps.helpers import command, process, write

OWN = """
import ctypes, os, pathlib, sys, numpy as np, jaxstab as js
HERE = pathlib.Path(__file__).parent

def hang():
    (HERE / "hanging").touch()
    ctypes.CDLL(None).sleep(600)

def learner(how, processes=True):
    def fit(rng, x, y):
        if how == "print":
            print("from Python")
            ctypes.CDLL(None).printf(b"from C")
        if how == "abort":
            os.abort()
        if how == "hang" and x[0, 0] > 2:
            hang()
        return y.mean()
    predict = lambda m, x: np.full(len(x), m)
    return js.learners.from_functions(fit, predict, host=True, processes=processes)

def leaving():
    sys.exit(0)
"""
STUDY = 'n = 5\ntrials = 200\nmeasures = "gap"\ndistribution = {type = "linear-gaussian", d = 1}\n'
slow = pytest.mark.slow


def study(folder, how, rest="", processes=True):
    write(folder / "endings.py", OWN)
    learner = f'{{type = "endings:learner", how = "{how}", processes = {str(processes).lower()}}}'
    write(folder / "study.toml", f'{STUDY}version = "1"\nlearner = {learner}\n{rest}')
    return folder / "study.toml"


def shell(line, *arguments, **options):
    """`line` is run by bash, with "$@" for the command."""
    words = ["bash", "-c", f"set -o pipefail; {line}", "-", sys.executable, "-m", "jaxstab"]
    return subprocess.run([*words, *arguments], capture_output=True, text=True, **options)


def python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


def ended_by(number, running, folder):
    """Send the signal once a fit hangs, and give the children that outlive their parent."""
    while not (folder / "hanging").exists():
        assert running.poll() is None, running.stderr.read()
        time.sleep(0.05)
    children = psutil.Process(running.pid).children(recursive=True)
    time.sleep(1)  # for the trials before it
    running.send_signal(number)
    running.communicate(timeout=60)  # which also waits for any child that holds stderr
    left = psutil.wait_procs(children, timeout=3)[1]
    return [each for each in left if each.status() != psutil.STATUS_ZOMBIE]


@slow
@pytest.mark.parametrize("processes", [True, False])
def test_what_a_fit_prints_stays_out_of_the_results(processes, tmp_path):
    done = shell('"$@"', "run", study(tmp_path, "print", processes=processes), "--json")
    assert json.loads(done.stdout)[0]["trials"] == 200
    assert "from Python" in done.stderr
    assert "from C" in done.stderr


@slow
@pytest.mark.parametrize(
    ("line", "rest", "status"),
    [
        ('"$@" 2>&1 | true', "", 0),
        ('"$@" 2>&1 | true', "[sweep]\nseed = [1, 2]", 0),
        ('"$@" <&- >&- 2>&-', "", 0),
        ('"$@" > /dev/full', "", 1),
    ],
)
def test_results_are_saved_whatever_became_of_the_streams(line, rest, status, tmp_path):
    done = shell(line, "run", study(tmp_path, "print", rest), "--out", tmp_path / "out")
    assert done.returncode == status, done.stderr
    rows = pd.read_csv(tmp_path / "out" / "results.csv")
    assert {*zip(rows.trials, rows.failed, strict=True)} == {(200, 0)}
    assert ("Cannot print the results" in done.stderr) == bool(status)


@slow
def test_a_fit_that_always_aborts_is_named(tmp_path):
    done = shell('"$@"', "run", study(tmp_path, "abort"))
    assert done.returncode == 2
    assert "ended by SIGABRT" in done.stderr


@slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_command_with_a_hanging_fit_ends_whole(number, tmp_path):
    with process("run", study(tmp_path, "hang"), "--out", tmp_path / "out") as running:
        assert not ended_by(number, running, tmp_path)
    if number != signal.SIGKILL:
        assert running.returncode == 128 + number
        assert 0 < pd.read_csv(tmp_path / "out" / "results.csv").trials[0] < 200


@slow
@pytest.mark.parametrize(
    "parts",
    [
        "learner('hang'), js.measures.Gap()",
        "learner('hang', False), js.measures.Gap()",
        "js.learners.Mean(), js.measures.Score(lambda y, p: hang() if y[0] > 3 else 0)",
    ],
)
def test_python_exits_after_ctrl_c(parts, tmp_path):
    run = "js.run(js.Experiment(own, js.distributions.LinearGaussian(1), 5), measure, 500)"
    write(tmp_path / "script.py", f"{OWN}\nown, measure = {parts}\n{run}")
    line = [sys.executable, tmp_path / "script.py"]
    with subprocess.Popen(line, stderr=subprocess.PIPE) as running:
        try:
            assert not ended_by(signal.SIGINT, running, tmp_path)
        finally:
            running.kill()
    assert running.returncode in (1, -signal.SIGINT)


@slow
@pytest.mark.parametrize(
    ("platform", "message"),
    [("cuda", "finds no GPU"), ("cpuu", "Did you mean 'cpu'"), ("cpu,cdua", "no platform 'cdua'")],
)
def test_a_platform_that_is_not_here_is_named(platform, message, tmp_path):
    hidden = {"JAX_PLATFORMS": platform, "CUDA_VISIBLE_DEVICES": ""}
    done = shell('"$@"', "run", study(tmp_path, "print"), env=os.environ | hidden)
    assert done.returncode == 2
    assert message in done.stderr


@slow
@pytest.mark.parametrize("before", ["import jaxstab", "pass"])
def test_a_run_after_a_fork_is_refused(before):
    done = python(f"""
import multiprocessing, signal, jax.numpy as jnp
{before}
(jnp.ones(3) + 1).block_until_ready()

def run():
    signal.alarm(100)
    import jaxstab as js
    table = js.distributions.Table([[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1])
    js.run(js.Experiment(js.learners.KNN(1), table, 1), js.measures.Gap(), 2)

multiprocessing.get_context("fork").Process(target=run).start()
""")
    assert "forked after JAX had started" in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("n = " + "[" * 200 + "]" * 200, "nested too deeply"),
        ("a." * 10**6 + "b = 1", "nested too deeply"),
        (f'{STUDY}learner = "mean"\n[sweep]\n"learner{".a" * 5000}" = [1]', "nested too deeply"),
        (f'{STUDY}learner = "leaves:learner"', "it calls sys.exit(0)"),
        (f'{STUDY}learner = {{type = "endings:leaving"}}', "endings.py called sys.exit(0) at line"),
        (
            f'{STUDY}learner = {{type = "gd", loss = "squared", steps = 1, learning_rate = 1, '
            'optimizer = "adam", optimizer_options = {b1 = "0.9"}}',
            "optimizer_options['b1'] must be a number",
        ),
    ],
    ids=range(7),
)
def test_the_cause_is_named(text, message, tmp_path):
    write(tmp_path / "endings.py", OWN)
    write(tmp_path / "leaves.py", "import sys\nsys.exit(0)")
    write(tmp_path / "study.toml", text)
    done = command("run", tmp_path / "study.toml")
    assert done.status == 2
    assert message in done.err
