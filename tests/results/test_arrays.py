"""Quantities with a shape and a mask, kept or summarised as they stream."""

import subprocess
import sys
import textwrap

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxstab as js
from jaxstab.stats import summary

M = js.measures
EXPERIMENT = js.Experiment(js.learners.Mean(), js.distributions.LinearGaussian(3), 2)


class Rows(M.Measure):
    """The sample's features; their logarithms, which can be NaN; and the positive ones."""

    def quantities(self, experiment):
        return {
            "x": M.Quantity("features", shape=(2, 3)),
            "log": M.Quantity("a logarithm, and a constant", shape=2),
            "positive": M.Quantity("where positive", shape=(2, 3)),
            "large": M.Quantity("above 1, given above 0", "probability", js.Range(0, 1)),
        }

    def __call__(self, trial):
        x = trial.sample.x
        return {
            "x": x,
            "log": jnp.log(jnp.array([x[0, 0], 1.0])),
            "positive": M.Masked(jnp.sqrt(x) ** 2, x > 0),
            "large": M.Masked(x[0, 0] > 1, x[0, 0] > 0),
        }


def run(**options):
    with pytest.warns(js.FailedTrialsWarning, match=r"for the entry log\[0\].*Masked"):
        return js.run(EXPERIMENT, Rows(), 3000, **options)


@pytest.fixture(scope="module")
def result():
    return run()


def test_samples_are_trials_by_shape_and_entries_keep_their_names(result):
    x = result.samples["x"]
    assert x.shape == (3000, 2, 3)
    assert_allclose(x[7], result.replay(7).sample.x, atol=1e-5)
    assert_array_equal(result.samples["x[1,2]"], x[:, 1, 2])
    assert_allclose(result.array("x"), x.mean(0))
    assert list(pd.DataFrame(result.samples)) == list(result)
    with pytest.raises(KeyError, match=r"is an array.*x\[0,0\]"):
        result["x"]


def test_an_entry_fails_or_is_undefined_by_itself(result):
    x, first = result.samples["x"], result.samples["x[0,0]"]
    assert result.array("log", "failed").tolist() == [(first < 0).sum(), 0]
    assert_array_equal(result.valid["positive"], x > 0)
    assert_allclose(result.samples["positive"], np.where(x > 0, x, np.nan), rtol=1e-5)
    assert_array_equal(result.array("positive", "undefined"), (x <= 0).sum(0))
    assert not result.array("positive", "failed").any()
    large = result["large"]
    assert (large.value, large.trials) == ((first > 1).sum() / (first > 0).sum(), (first > 0).sum())
    assert result.tail("positive[0,0]", above=1).value == large.value
    median = result.quantile("positive[0,0]", 0.5).value
    assert median == pytest.approx(np.median(first[first > 0]), abs=0.01)
    assert "undefined" in str(result)


@pytest.mark.filterwarnings("ignore::jaxstab.FailedTrialsWarning")
def test_streaming_gives_the_same_estimates_in_runs_and_sweeps(result, monkeypatch, tmp_path):
    monkeypatch.setattr(summary, "MOST_ENTRIES_KEPT", 10_000)
    monkeypatch.setattr(summary, "_BLOCK", 999)
    streamed, swept = run(), js.sweep(EXPERIMENT, Rows(), {}, 3000, out=tmp_path)
    for frame in (streamed.to_pandas(), swept):
        pd.testing.assert_frame_equal(frame, result.to_pandas(), rtol=1e-9)
    stored = js.load_sweep(tmp_path).samples()
    for samples in (streamed.samples, stored, run(keep_samples=True).samples):
        assert_array_equal(samples["positive[1,0]"], result.samples["positive[1,0]"])
    with pytest.raises(ValueError, match=r"summarised and not kept.*keep_samples=True"):
        streamed.samples["x"]


def test_running_summaries_match_numpy_on_awkward_columns(monkeypatch):
    monkeypatch.setattr(summary, "_BLOCK", 70)
    rng = np.random.default_rng(0)
    values = np.c_[1e9 + rng.normal(size=200), rng.integers(3, size=200), np.full(200, np.nan)]
    values[rng.random(200) < 0.2, 1], values[:30, 0] = np.inf, np.nan
    monkeypatch.setattr(summary, "MOST_ENTRIES_KEPT", 100)
    running = summary.Accumulator("abc", 200, entries="abc")
    for chunk in np.split(values, [1, 50, 51]):
        running.add(chunk)
    offset, counts, empty = map(running.summary, "abc")
    assert running.samples("a") is None
    assert_allclose(
        [offset.mean, offset.variance], [values[30:, 0].mean(), values[30:, 0].var()], 1e-6
    )
    assert (offset.failed, counts.undefined, empty.finished) == (30, np.isinf(values).sum(), 0)
    assert counts.bulk == max((values[:, 1] == end).sum() for end in (0, 2))
    assert (counts.least, counts.most, counts.ones) == (0, 2, (values[:, 1] == 1).sum())


@pytest.mark.filterwarnings("ignore::jaxstab.FailedTrialsWarning")
def test_a_difference_is_over_the_trials_in_which_both_are_defined():
    learners = {"a": js.learners.Mean(), "b": js.learners.Mean()}
    found = js.compare(learners, EXPERIMENT.distribution, 2, Rows(), 100, quantities=["large"])
    difference = found.difference("a", "b", "large")
    assert (difference.value, difference.trials) == (0, found["a"]["large"].trials)


@pytest.mark.slow
def test_a_billion_values_take_under_a_gigabyte():
    code = """
        import jax.numpy as jnp, jaxstab as js
        class Wide(js.measures.Measure):
            def quantities(self, experiment):
                return {"p": js.measures.Quantity("wide", shape=(10_000,))}
            def __call__(self, trial):
                return {"p": trial.model + jnp.arange(10_000)}
        experiment = js.Experiment(js.learners.Mean(), js.distributions.LinearGaussian(1), 2)
        last = js.run(experiment, Wide(), 100_000, level=0.9999)["p[9999]"]
        assert 9999 in last and abs(last.stderr * 100_000**0.5 - 1) < 0.02, last
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    ended = subprocess.run([sys.executable, "-c", textwrap.dedent(code)], capture_output=True)
    assert ended.returncode == 0, ended.stderr
    assert int(ended.stdout) < 1e6


def test_the_table_shows_an_arrays_largest_entry():
    class Spike(js.measures.Measure):
        def quantities(self, experiment):
            return {"spike": js.measures.Quantity("one large entry", shape=(40,))}

        def __call__(self, trial):
            return {"spike": np.where(np.arange(40) == 13, -9.0, 1.0)}

    experiment = js.Experiment(js.learners.Mean(), js.distributions.LinearGaussian(1), 2)
    text = str(js.run(experiment, Spike(), 2))
    assert "spike[13]" in text
    assert "spike[14]" not in text
