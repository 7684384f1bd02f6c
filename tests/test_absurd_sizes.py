"""A size that no machine could serve is refused before it takes memory or time."""

import itertools
import subprocess
import sys

import pytest

import jaxstab as js
from tests.sweeps.helpers import command

D, L, M = js.distributions, js.learners, js.measures
LOSS, SPHERE = js.losses.Logistic(), D.LogisticSphere(2)
SMALL = js.Experiment(L.Mean(), SPHERE, 5)
LONG = js.Experiment(L.GD(LOSS, 10**9, 0.1), SPHERE, 5)


def endless(thing):
    """It fails the test, and not the machine, if it is read to its end."""
    yield from itertools.repeat(thing, 2 * 10**6)
    raise AssertionError("read without a limit")


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.sweep(SMALL, M.Gap(), {"seed": endless(1)}), "over 1,000,000 values"),
        (lambda: js.sweep(SMALL, M.Gap(), {"seed": range(10**30)}), "over 1,000,000 values"),
        (lambda: js.sweep(SMALL, M.Gap(), {"n": range(10**4), "seed": range(10**4)}), "cells"),
        (lambda: js.run(SMALL, endless(M.Gap())), "measures must have at most"),
        (lambda: js.run(SMALL, M.Gap(), 10**400), "trials is far too large"),
        (lambda: js.run(LONG, M.Trajectory()), "Keep fewer steps"),
        (lambda: js.run(js.Experiment(L.Bagged(L.Mean(), 10**30), SPHERE, 4), M.Gap()), "large"),
        (lambda: js.worst_over(SMALL, endless(SPHERE), M.Gap()), "must have at most"),
        (lambda: js.worst_case(SMALL, rounds=10**30), "rounds must be at most"),
        (lambda: js.adaptive.TopFeatures(range(1, 10**6)), "k must have at most"),
        (lambda: js.testing.check_distribution(SPHERE, 10**30), "n must be at most"),
        (lambda: js.bounds.rstat_replicability(10**30, 0.1), "n must be at most"),
        (lambda: M.Quantity("", shape=(10**5, 10**5)), "at most 1,000,000 entries"),
    ],
)
def test_it_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_scale_beyond_any_run_is_refused(tmp_path):
    done = command("reproduce", "--scale", "1e308", "--out", tmp_path)
    assert done.status == 2
    assert "--scale must be at most" in done.err


@pytest.mark.slow
def test_a_dry_run_does_not_wait_for_an_endless_trial():
    (row,) = js.sweep(LONG, M.Gap(), {}, dry_run=True).itertuples()
    assert row.basis == "guessed"
    assert row.seconds > 3600


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_limit_on_the_address_space_is_heeded():
    program = """
import resource, jaxstab as js
resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2)
experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), 5)
js.sweep(experiment, js.measures.Gap(), {"seed": range(10**6)})
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=300)
    assert b"cells of this grid need over 5.0 GB" in done.stderr
