"""How a tail is shown, from numbers that are given and not searched for."""

import math

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import jaxstab as js
from jaxstab.bounds import Bound
from jaxstab.questions.tail.curves import Split, Stage
from jaxstab.questions.tail.report import Tail
from jaxstab.stats.estimate import Estimate


@pytest.fixture
def found():
    chances = np.geomspace(0.9, 1e-8, 40)
    curve = {"threshold": 0.044 * stats.norm.isf(chances), "value": chances}
    curve |= {"low": chances / 2, "high": 1.1 * chances, "stderr": chances / 10}
    theory = [
        Bound("gap", "Bousquet–Elisseeff", "", 42 * (-math.log(p)) ** 0.5, trivial=9, failure=p)
        for p in chances.tolist()
    ]
    bounds = [theory[-1], Bound("gap", "McDiarmid", "", None, "the loss has no range")]
    estimate = Estimate(0.2465, 0.2448, 0.2487, 0.001, 16, 0, "estimate", "splitting")
    answer = "gap", "≥", 0.2465, 1e-8, "threshold", estimate
    return Tail("Ridge() on a sphere", *answer, 0.95, 1000, curve, bounds, theory)


def test_the_table_has_the_threshold_once_and_then_the_theorems(found):
    table, notes = found.to_latex().split(r"\bottomrule" + "\n")
    assert (table + notes).count("0.2465") == 1
    assert r"Bousquet–Elisseeff & 180.3 & upper bound, vacuous \\" in table
    assert r"$1.0{\times}10^{10}$ plain trials" in notes
    assert "the loss has no range" in notes
    assert "Ridge() on a sphere" in table


def test_the_standard_error_widens_with_the_interval():
    """Sixteen equal repeats reach the level in a quarter of their states."""
    stage = Stage(-math.inf, 3.0, np.ones(16), np.tile(np.arange(4.0), (16, 1, 1)), 1.0, np.ones(3))
    value, _, high, stderr = Split([stage], 0.95, allowance=2.0).at(np.array([3.0]))
    assert (value, high) == pytest.approx((0.25, 0.5))
    assert stderr == pytest.approx(0.25 * math.log(2) / 2 / stats.t.isf(0.025, 15))


def test_the_legend_is_off_the_measured_curve(found):
    ax = found.plot(Figure(figsize=(5.2, 3.6)).subplots())
    box, line = ax.get_legend().get_window_extent(), ax.lines[0]
    assert box.count_contains(ax.transData.transform(line.get_xydata())) == 0


@pytest.mark.parametrize(
    "name", ["tail", "histogram", "estimates", "trajectory", "layers", "risks"]
)
def test_the_plots_of_a_run_refuse_another_kind_of_result(found, name):
    with pytest.raises(ValueError, match=r"must be a Result.*got Tail"):
        getattr(js.plots, name)(found, *["gap"] * (name in ("tail", "histogram")))
