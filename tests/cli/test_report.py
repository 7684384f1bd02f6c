import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxstab as js
from jaxstab.sweeps.report import figures
from jaxstab.sweeps.report.curves import Dimension, curves
from jaxstab.sweeps.store.stored import load_sweep
from tests.sweeps.helpers import command, descent

CHANGE = js.measures.ParameterChange()
STORED = Path(__file__).parents[1] / "sweeps" / "released" / "0.1.0" / "store"


@pytest.mark.slow
def test_the_page_is_self_contained_with_figures_and_slopes(tmp_path):
    # One small step from 0 moves the parameters in proportion to the rate.
    axes = {"learner.learning_rate": [1e-5, 1e-4, 1e-3], "distribution.noise": [1.0, 2.0]}
    js.sweep(descent(), CHANGE, axes, 300, out=tmp_path)
    assert command("report", tmp_path).status == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count('src="data:image/png;base64,') == page.count("src=") == 3
    assert "<script" not in page
    slopes = [
        float(each)
        for each in re.findall(r">(-?[\d.]+)</td><td[^>]*>\[.*?\]</td><td[^>]*>3 of 3", page)
    ]
    assert slopes == pytest.approx([1, 1], abs=0.01)
    fitted = load_sweep(tmp_path).slope("parameter_change", "learner.learning_rate")
    assert all(f"[{row.low:.3f}, {row.high:.3f}]" in page for row in fitted.itertuples())
    assert not any(b"/Type3" in path.read_bytes() for path in tmp_path.glob("figures/*.pdf"))
    for suffix, magic in (("png", b"\x89PNG"), ("pdf", b"%PDF")):
        assert [p.read_bytes()[:4] for p in tmp_path.glob(f"figures/*.{suffix}")] == [magic] * 3


def test_figures_show_the_stored_estimates_and_bounds():
    sweep, quantity = load_sweep(STORED), "max_prediction_change"
    cells = sweep._estimates(quantity)
    n, k = (Dimension.of([axis], [cell.point for cell in cells]) for axis in sweep.axes)
    values = sweep.to_pandas().query("quantity == @quantity").value.to_numpy().reshape(2, 2)
    figure = figures.line_figure(quantity, k, [n], curves(cells, k, [n]))
    lines = figure.axes[0].lines
    np.testing.assert_array_equal(lines[0].get_ydata(), values[0])
    np.testing.assert_array_equal(lines[1].get_ydata(), [np.nan, 1 / 4])  # 1/k is vacuous at k = 1
    image = figures.heat_map(quantity, n, k, cells).axes[0].images[0]
    np.testing.assert_array_equal(image.get_array(), values.T)


def test_an_unfinished_sweep_says_so_and_users_text_stays_text(tmp_path):
    hostile = "<script>$x^{$"
    learners = {hostile: descent(0.1).learner, "=1+1": descent(0.2).learner}
    js.sweep(descent(), CHANGE, {"learner": learners}, 300, out=tmp_path, shard="0/3")
    done = command("report", tmp_path, "--out", tmp_path / "pages" / "so-far.html")
    page = (tmp_path / "pages" / "so-far.html").read_text(encoding="utf-8")
    assert "Unfinished: 0 of 2 cells" in done.err
    assert "Unfinished: 0 of 2 cells" in page
    assert "&lt;script&gt;" in page
    assert "<script" not in page


def test_a_sweep_with_no_trials_yet_has_a_page(tmp_path):
    shutil.copy(STORED / "jaxstab.json", tmp_path)
    assert command("report", tmp_path).status == 0
    assert "0 of 4 cells" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_folder_without_a_sweep_is_refused(tmp_path):
    done = command("report", tmp_path / "absent")
    assert done.status == 2
    assert "holds no sweep" in done.err


def test_a_section_gives_no_cells_meaning_for_all(tmp_path, monkeypatch):
    table = js.distributions.Table(np.arange(30.0), np.arange(30) % 2)
    experiment = js.Experiment(js.learners.Mean(), table, n=10)
    js.sweep(experiment, js.measures.Gap(), {"n": [10, 12]}, trials=4, out=tmp_path)
    monkeypatch.setattr("jaxstab.sweeps.report.page._Page._lines", lambda *_: ())
    assert command("report", tmp_path).status == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    section = page.partition(">risk</h2>")[2].partition("<h2")[0]
    assert "at n = 10: mean loss on 20 rows" in section
    assert "at n = 12: mean loss on 18 rows" in section
