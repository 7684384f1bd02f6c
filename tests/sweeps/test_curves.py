import dataclasses
import gc
import pickle
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import jaxstab as js
from jaxstab.stats.estimate import Estimate
from jaxstab.sweeps.report.curves import slope
from tests.sweeps.helpers import descent

CHANGE, RATE, NOISE = "parameter_change", "learner.learning_rate", "distribution.noise"
AXES = {RATE: [1e-5, 1e-4, 1e-3], NOISE: [1.0, 2.0], "seed": [1, 2]}


def exact(value, low=None):
    return Estimate(value, value if low is None else low, value, 0.0, 10, 0, "estimate", "")


def students(sample):
    """With an interval that covers 95% and no more."""
    low, high = (
        stats.t.ppf([0.025, 0.975], len(sample) - 1) * sample.std(ddof=1) / len(sample) ** 0.5
    )
    return dataclasses.replace(exact(mean := sample.mean()), low=mean + low, high=mean + high)


def test_the_slope_is_that_of_least_squares_on_points_clear_of_zero():
    x, y = [1, 2, 5, 9], [3.0, 1.0, 0.7, 0.2]
    fitted = slope([*x, 20, 0], [*map(exact, y), exact(0.1, low=-0.1), exact(1.0)])
    assert fitted == pytest.approx((*[np.polyfit(np.log(x), np.log(y), 1)[0]] * 3, 4))
    assert np.isnan(slope([1, 2], [exact(1.0), exact(2.0)]).value)


def test_an_open_interval_leaves_the_slope_open_on_its_side_alone():
    heavy = dataclasses.replace(exact(1.0), high=np.inf)
    assert slope([1, 2, 4], [exact(1.0), exact(1.0), heavy])[:3] == (0, 0, np.inf)
    assert slope([1, 2, 4], [exact(1.0), heavy, exact(1.0)])[:3] == (0, 0, 0)


def test_the_interval_covers_even_errors_that_pull_one_way():
    x, repeats, covered = np.array([10, 20, 40]), 1000, 0
    for noise in np.random.default_rng(0).normal(size=(repeats, 200)):
        samples = (1 + 0.2 * np.outer([1, 0.5, -1], noise)) / x[:, None]
        fitted = slope(x, [*map(students, samples)])
        covered += fitted.low <= -1 <= fitted.high
    assert covered / repeats == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / repeats))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rates")
    js.sweep(descent(), js.measures.ParameterChange(), AXES, 301, out=folder)
    yield js.load_sweep(folder)
    pyplot.close("all")


@pytest.mark.parametrize("summary", ["mean", "median"])
def test_a_sweep_has_a_slope_for_each_line(stored, summary):
    # A few small steps from 0 move the parameters in proportion to the rate.
    fitted = stored.slope(CHANGE, RATE, where={"seed": 2}, summary=summary)
    assert [*fitted] == [NOISE, "value", "low", "high", "cells"]
    points = stored.samples({"seed": 2}).groupby([NOISE, RATE])[CHANGE].agg(summary)
    expected = [np.polyfit(np.log(AXES[RATE]), np.log(points[each]), 1)[0] for each in (1.0, 2.0)]
    np.testing.assert_allclose(fitted.value, expected, rtol=1e-6)
    assert ((fitted.low > 0.9) & (fitted.low < 1) & (fitted.high > 1) & (fitted.high < 1.1)).all()


def test_panels_of_medians_are_those_of_the_trials(stored):
    axes = js.plots.curve(stored, CHANGE, RATE, where={"seed": [1]}, col=NOISE, summary="median")
    assert [ax.get_title() for ax in axes] == [f"{NOISE} = 1", f"{NOISE} = 2"]
    medians = stored.samples({"seed": 1}).groupby([NOISE, RATE])[CHANGE].median()
    for ax, noise in zip(axes, AXES[NOISE], strict=True):
        (line,) = ax.lines
        np.testing.assert_allclose(line.get_ydata(), medians[noise])


def test_a_frame_has_its_trials_for_as_long_as_it_lives(stored):
    frame = js.sweep(descent(), js.measures.ParameterChange(), AXES, 301)
    part = frame[frame.seed == 2].drop(columns="seed")
    folder = Path(str(frame.attrs["folder"]))  # from Python 3.12, a path keeps what it was made of
    pickled = pickle.dumps(part)
    del frame
    gc.collect()
    drawn = js.plots.curve(part, CHANGE, RATE, summary="median").lines[0].get_ydata()
    trials = stored.samples({"seed": 2, NOISE: 1})
    np.testing.assert_allclose(drawn, trials.groupby(RATE)[CHANGE].median())
    with pytest.raises(ValueError, match="A median needs the trials"):
        js.plots.curve(part.assign(value=2 * part.value), CHANGE, RATE, summary="median")
    del part
    gc.collect()
    assert not folder.exists()
    with pytest.raises(ValueError, match="A median needs the trials"):
        js.plots.curve(pickle.loads(pickled), CHANGE, RATE, summary="median")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": {"sed": 1}}, "Unknown axis 'sed'"),
        ({"where": {"seed": 3}}, "Unknown seed '3'.*'1', '2'"),
        ({"summary": "mode"}, "Unknown summary"),
        ({"col": RATE}, "both x and col"),
    ],
)
def test_a_mistake_is_named(stored, options, message):
    with pytest.raises(ValueError, match=message):
        js.plots.curve(stored, CHANGE, RATE, **options)


def test_two_steps_give_no_slope(stored):
    with pytest.raises(ValueError, match="at least 3 positive numbers"):
        stored.slope(CHANGE, NOISE)


def test_a_heat_map_marks_the_means_that_leave_out_failed_trials():
    from jaxstab.stats.estimate import Estimate
    from jaxstab.sweeps.report import curves, figures

    cells = [
        curves.CellEstimate(
            {"n": n, "rate": rate},
            Estimate(0.5, 0.4, 0.6, 0.05, 200, 190 * (n == 10 and rate == 2), "estimate", ""),
        )
        for n in (10, 20)
        for rate in (1, 2)
    ]
    across, up = (curves.Dimension.of([axis], [c.point for c in cells]) for axis in ("n", "rate"))
    axes = figures.heat_map("risk", across, up, cells).axes[0]
    (marks,) = axes.lines
    assert marks.get_xydata().round().tolist() == [[0, 1]]
    assert [text.get_text() for text in axes.get_legend().texts] == ["190 trials failed"]
