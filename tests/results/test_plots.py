import io

import numpy as np
import pytest
from matplotlib import pyplot

import jaxstab as js

L, D, M = js.learners, js.distributions, js.measures


@pytest.fixture(scope="module")
def results():
    measures = [M.Stability(8), M.Trajectory(5)]
    learners = [L.GD(js.losses.Logistic(), 20, rate) for rate in (0.2, 0.1, 9.0)]
    yield [js.run(js.Experiment(each, D.LogisticSphere(3), 40), measures, 200) for each in learners]
    pyplot.close("all")


def test_a_curve_has_its_band_and_the_bound_where_it_applies(results):
    ax = js.plots.curve(results, "loss_change", "learner.learning_rate")
    measured, bound = ax.lines
    expected = [results[i]["loss_change"] for i in (1, 0, 2)]
    assert measured.get_ydata().tolist() == [estimate.value for estimate in expected]
    np.testing.assert_allclose(bound.get_ydata(), [0.1, 0.2, np.nan])
    edges = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert {end for each in expected for end in (each.low, each.high)} == set(edges)


def test_a_sampled_maximum_is_labelled(results):
    ax = js.plots.curve(results, "max_loss_change", [1, 2, 3])
    assert "lower bound" in ax.get_legend().get_texts()[0].get_text()


def test_the_other_plots_show_the_result(results):
    result = results[0]
    assert js.plots.trajectory(result).lines[0].get_xdata().tolist() == [5, 10, 15, 20]
    assert (
        sum(bar.get_height() for bar in js.plots.histogram(result, "loss_change").containers[0])
        == 200
    )
    assert (np.diff(js.plots.tail(result, "loss_change").lines[0].get_ydata()) <= 0).all()
    assert [label.get_text() for label in js.plots.estimates(result).get_yticklabels()] == list(
        result
    )


def test_a_label_is_not_read_as_mathematics(results):
    ax = js.plots.trajectory(results[0], label=r"$\oops{$")
    ax.figure.savefig(io.BytesIO())
    assert not ax.get_legend().get_texts()[0]._preprocess_math(ax.lines[0].get_label())[1]


def test_an_unknown_field_is_refused(results):
    with pytest.raises(ValueError, match="no field 'rate'"):
        js.plots.curve(results, "loss_change", "rate")


@pytest.mark.slow
def test_a_curve_takes_a_sweep(tmp_path):
    experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), 4)
    axes, quantity = {"n": [8, 4], "seed": [1, 2]}, "max_prediction_change"
    frame = js.sweep(experiment, js.measures.Stability(1), axes, 40, out=tmp_path)
    for sweep, bounds in ((frame, 0), (js.load_sweep(tmp_path), 2), (tmp_path, 2)):
        lines = js.plots.curve(sweep, quantity).lines
        assert [line.get_xydata().tolist() for line in lines] == [[[4, 1 / 4], [8, 1 / 8]]] * (
            2 + bounds
        )
        assert lines[0].get_label() == "seed = 1 (lower bound)"
    assert js.plots.curve(frame[frame.n == 4].drop(columns="n"), quantity).get_xlabel() == "seed"
    with pytest.raises(ValueError, match="Unknown axis 'k'"):
        js.plots.curve(frame, quantity, "k")


def test_an_interval_without_an_end_is_drawn_to_the_edge():
    ax = js.plots.band(pyplot.subplots()[1], [1, 2, 3], [5, 6, 0], [4, 3, 0], [7, np.inf, np.inf])
    (arrow,) = ax.texts
    assert (arrow.xyann, arrow.xy, arrow.xycoords) == ((2, 6), (2, 1), ("data", "axes fraction"))
    assert ax.collections[1].get_segments()[0].tolist() == [[2, 6], [2, 3]]
    pyplot.close(ax.figure)
