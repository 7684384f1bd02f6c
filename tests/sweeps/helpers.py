"""What the tests of sweeps and of their commands share."""

import contextlib
import dataclasses
import io
import subprocess
import sys
import time
import warnings
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxstab as js
from jaxstab.cli import main

COLUMNS = ["quantity", "value", "low", "high", "stderr", "trials", "failed", "kind"]
TRACES = []

# A study that needs no compilation but the one that `descent()` needs too.
DESCENT = """
n = 20
trials = 300
measures = ["parameter-change"]
learner = { type = "gd", loss = "squared", steps = 3, learning_rate = 0.1 }
distribution = { type = "linear-gaussian", d = 2 }
"""

# A user's module. Each trial sleeps on the host, so that a run lasts long enough to be stopped.
SLOW_MODULE = """
import time
import jax, jax.numpy as jnp
import jaxstab as js

def dawdle(mean):
    time.sleep(0.004)
    return mean

class Slow(js.learners.Learner):
    shift: float = 0.0

    def fit(self, key, sample):
        mean = sample.y.mean()
        return jax.pure_callback(dawdle, mean, mean, vmap_method="sequential") + self.shift

    def predict(self, model, x):
        return jnp.full(len(x), model)
"""
SLOW_STUDY = """
n = 10
trials = 500
measures = [{ type = "gap", test_size = 4 }]
learner = "slow_model:Slow"
distribution = { type = "linear-gaussian", d = 1 }
"""


def descent(learning_rate=0.1, noise=1.0):
    learner = js.learners.GD(js.losses.Squared(), 3, learning_rate)
    return js.Experiment(learner, js.distributions.LinearGaussian(2, noise), 20)


class Constant(js.learners.Learner):
    """Always predicts `guess`, and cannot be traced on 13 rows."""

    guess: float

    def fit(self, key, sample):
        TRACES.append(len(sample))
        if len(sample) == 13:
            raise RuntimeError("thirteen is unlucky")
        return jnp.asarray(self.guess)

    def predict(self, model, x):
        return jnp.full(len(x), model)


class Picky(Constant):
    """Raises on the host, while the trials run, if its guess is negative."""

    def fit(self, key, sample):
        def refuse_negative(guess, _):
            if guess < 0:
                raise RuntimeError("no negative guesses")
            return guess

        guess = jnp.float32(self.guess)
        return jax.pure_callback(refuse_negative, guess, guess, sample.y, vmap_method="sequential")


def on_zeros(learner, n=4):
    """Every label is 0, so the risk of `Constant` is the size of its guess."""
    table = js.distributions.Table(np.arange(30.0), np.zeros(30), replace=True)
    return js.Experiment(learner, table, n)


def counted(*arguments, **options):
    """A sweep's frame, and the number of trials that it computed."""
    counts = [0]
    frame = js.sweep(*arguments, **options, progress=lambda done, total: counts.append(done))
    return frame, counts[-1]


def assert_same(first, second):
    pd.testing.assert_frame_equal(first, second, check_exact=True)


@dataclasses.dataclass
class Outcome:
    status: int
    out: str
    err: str


def command(*arguments):
    """The command line, in this process."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["jaxstab", *map(str, arguments)]),
        mock.patch.object(sys, "path", list(sys.path)),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        warnings.catch_warnings(action="always"),
    ):
        try:
            main()
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.getvalue(), err.getvalue())


@contextlib.contextmanager
def process(*arguments, **options):
    """The command line in a process of its own, which saves five times a second."""
    program = (
        "import signal, jaxstab.cli, jaxstab.sweeps.store.saver as saver;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "saver.SECONDS_BETWEEN_SAVES = 0.2; jaxstab.cli.main()"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    line = [sys.executable, "-c", program, *map(str, arguments)]
    with subprocess.Popen(line, **pipes, **options) as started:
        try:
            yield started
        finally:
            started.kill()


def wait_for_trials(folder, running):
    while not [*folder.glob("trials/*.parquet")]:
        assert running.poll() is None, running.stderr.read()
        time.sleep(0.02)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path
