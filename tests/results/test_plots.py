import copy
import io
import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot, rcParams
from matplotlib.backends.backend_pdf import PdfPages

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


@pytest.mark.parametrize(
    ("losses", "x", "lines"),
    [
        (["Squared()", "Absolute()", "Squared()"], "n", {"Squared()": [0, 2], "Absolute()": [1]}),
        (["F(function=f)", "F(function=g)"], [1, 2], {"F(function=f)": [0], "F(function=g)": [1]}),
        (["Huber()", "Huber(delta=0.5)"], "n", {"Huber()": [0], "Huber(delta=0.5)": [1]}),
        (["Huber()", "Huber(delta=0.5)", "Huber(delta=2e-05)"], [1, 2, 3], {"": [0, 1, 2]}),
    ],
)
def test_a_line_has_one_loss_unless_it_runs_along_that(results, losses, x, lines):
    renamed = [copy.copy(each) for each in results[: len(losses)]]
    for each, loss in zip(renamed, losses, strict=True):
        each._subject = each._subject._replace(loss=loss)
    ax = js.plots.curve(renamed, "loss_change", x, label="mine", bounds=False)
    assert {line.get_label(): sorted(line.get_ydata()) for line in ax.lines} == {
        f"mine ({loss})" if loss else "mine": sorted(results[i]["loss_change"].value for i in at)
        for loss, at in lines.items()
    }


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


def test_a_label_that_is_no_mathematics_stays_text(results):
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
    bars = [each.get_segments()[0].tolist() for each in ax.collections[1:]]
    assert bars == [[[1, 4], [1, 7]], [[2, 6], [2, 3]]]  # the first has no neighbour for a band
    pyplot.close(ax.figure)


def frame_of(**axes):
    rows = pd.MultiIndex.from_product([[10, 20], *axes.values()], names=["n", *axes]).to_frame(
        False
    )
    value = (1 + rows.index) / rows.n
    known = {"stderr": 0.1, "trials": 9, "failed": 0, "kind": "estimate"}
    return rows.assign(quantity="gap", value=value, low=0.9 * value, high=1.1 * value, **known)


def test_the_callers_label_is_mathematics_and_the_datas_is_text():
    frame = frame_of(price=["$1 to $2", None])
    for label, drawn in (r"$\eta$", True), (None, False):
        texts = js.plots.curve(frame, "gap", label=label).get_legend().get_texts()
        assert [each._preprocess_math(each.get_text())[1] for each in texts] == [drawn] * 2
    assert texts[0]._preprocess_math(texts[0].get_text())[0] == "price = $1 to $2"
    assert texts[1].get_text() == "price = None"
    pyplot.close("all")


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize(
    "axes",
    [
        {"k": range(6), "d": [*"abcd"]},
        {"learner": [f"SGD(loss=Logistic(), steps={t})" for t in range(24)]},
    ],
)
def test_two_dozen_lines_differ_and_leave_room_for_the_axes(axes, is_given):
    ax = js.plots.curve(frame_of(**axes), "gap", ax=pyplot.subplots()[1] if is_given else None)
    ax.figure.draw_without_rendering()
    looks = {(line.get_color(), line.get_marker(), line.get_fillstyle()) for line in ax.lines}
    assert len(looks) == 24
    legend, page = ax.get_legend().get_window_extent(), ax.figure.bbox
    assert page.contains(*legend.min)
    assert page.contains(*legend.max)
    assert not legend.overlaps(ax.bbox)
    assert min(ax.bbox.size) > 2.5 * ax.figure.dpi
    pyplot.close(ax.figure)


def test_no_way_of_saving_embeds_a_type_3_font_or_changes_a_setting():
    figure, ax = pyplot.subplots()
    js.plots.band(ax, [1, 2], [1, 2], [0, 1], [2, 3])
    ax.set_title("added later")
    paged, printed, saved = io.BytesIO(), io.BytesIO(), io.BytesIO()
    with PdfPages(paged) as pages:
        pages.savefig(figure)
    figure.canvas.print_figure(printed, format="pdf")
    pyplot.savefig(saved, format="pdf")
    assert [b"/Type3" in each.getvalue() for each in (paged, printed, saved)] == [False] * 3
    assert b"/FontFile2" in saved.getvalue()
    assert rcParams["pdf.fonttype"] == 3
    pyplot.close(figure)


def test_an_upper_bound_is_not_drawn_as_an_estimate():
    table = D.Table(np.arange(30.0), np.arange(30) % 2)
    result = js.run(js.Experiment(L.Mean(), table, n=10), M.Gap(), trials=4)
    gap, size = result["gap"], result["abs_gap"]
    assert (gap.kind, size.kind) == ("estimate", "upper bound")

    def legend(ax):
        return [text.get_text() for text in ax.get_legend().get_texts()]

    assert legend(js.plots.estimates(result, ["abs_gap"]))[0] == "upper bound"
    assert legend(js.plots.curve([result], "abs_gap"))[0] == "abs_gap (upper bound)"
    mixed = js.plots.estimate_band(pyplot.subplots()[1], [1, 2], [gap, size], "mine")
    assert mixed.lines[0].get_label() == "mine (upper bound in places)"
    many = frame_of(k=range(8)).assign(kind="upper bound")
    assert legend(js.plots.curve(many, many.quantity[0]))[0] == "(upper bound)"
    pyplot.close("all")


def test_estimates_grow_for_many_rows():
    gd = js.learners.GD(js.losses.Absolute(), steps=40, learning_rate=0.1)
    experiment = js.Experiment(gd, js.distributions.RandomBits(2), n=8)
    result = js.run(experiment, js.measures.Trajectory(), 20)
    ax = js.plots.estimates(result)
    ax.figure.canvas.draw()
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert not any(one.overlaps(other) for one, other in itertools.pairwise(boxes))
