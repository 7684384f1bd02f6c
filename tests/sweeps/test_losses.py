"""Values under different losses are never set side by side without the name of each."""

import pandas as pd
import pytest
from matplotlib.figure import Figure

import jaxstab as js
from jaxstab.sweeps.report import figures
from jaxstab.sweeps.report.page import write_report

L, GAP, BITS = js.learners, js.measures.Gap(), js.distributions.RandomBits(1)
LEARNERS = {"mean": L.Mean(), "one": L.KNN(1), "two": L.KNN(2)}
LOSSES = {"mean": "Squared", "one": "Absolute", "two": "Absolute"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out, axes = tmp_path_factory.mktemp("mixed"), {"learner": LEARNERS, "n": [4, 6, 8]}
    js.sweep(js.Experiment(L.Mean(), BITS, 8), GAP, axes, trials=40, out=out)
    return out


def test_every_table_names_each_loss(folder):
    stored = js.load_sweep(folder)
    saved = pd.read_csv(folder / "results.csv")
    for frame in (stored.to_pandas(), stored.samples(), stored.slope("risk"), saved):
        assert frame.scored_by.tolist() == frame.learner.map(LOSSES).tolist()
    for text in (str(stored), stored.to_latex()):
        assert all("Squared" in line for line in text.splitlines() if line.startswith("mean "))
        assert "Squared" in text
        assert "different losses" in text
    assert stored.axes == ["learner", "n"]
    assert set(stored.samples({"scored_by": "Absolute"}).learner) == {"one", "two"}
    assert "scored_by" not in (folder / "jaxstab.json").read_text()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"x": "learner"},
        {"col": "learner", "summary": "median"},
        {"where": {"n": 4}, "x": "learner", "label": lambda point: "mine"},
    ],
)
def test_a_line_has_one_loss_and_names_it(folder, options):
    frame = js.load_sweep(folder).to_pandas()
    frame.attrs["folder"] = str(folder)
    axes = Figure().subplots(1, 3 if "col" in options else 1, squeeze=False)[0]
    js.plots.curve(frame, "risk", ax=axes, **options)
    names = [name for ax in axes for name in ax.get_legend_handles_labels()[1]]
    assert all(("Squared" in name) != ("Absolute" in name) for name in names)
    assert {"Squared" in name for name in names} == {True, False}
    assert options or names[0] == "learner = mean (Squared)"


def test_a_page_keeps_the_losses_apart(folder, tmp_path, monkeypatch):
    lines, maps = [], []
    monkeypatch.setattr("jaxstab.sweeps.report.page._Page._save", lambda *_: "")
    monkeypatch.setattr(figures, "line_figure", lambda *given: lines.extend(given[-1]))
    monkeypatch.setattr(figures, "heat_map", lambda what, _, __, cells: maps.append((what, cells)))
    write_report(js.load_sweep(folder), "", tmp_path / "page.html", tmp_path)
    assert lines
    assert maps
    for name, cells in [*((each.label, each.cells) for each in lines), *maps]:
        assert all(LOSSES[cell.point["learner"]] in name for cell in cells)


def test_the_column_is_there_only_if_no_axis_shows_the_loss(monkeypatch):
    monkeypatch.setattr("jaxstab.sweeps.driver._compute", lambda *_: None)  # columns need no trial
    mean, huber = js.Experiment(L.Mean(), BITS, 8), js.losses.Huber

    def has_it(experiment, **axes):
        return "scored_by" in js.sweep(experiment, GAP, axes, trials=4)

    assert not has_it(js.Experiment(L.Mean(), BITS, 8, js.losses.Squared()), learner=LEARNERS)
    assert not has_it(mean, loss=[huber(), js.losses.Squared()], learner=LEARNERS)
    assert not has_it(lambda d: js.Experiment(L.Mean(), BITS, 8, huber(d)), d=[0.5, 2.0])
    assert has_it(mean, loss=[None, huber()], learner=LEARNERS)
    assert has_it(mean, learner={f"{d}": L.GD(huber(d), 2, 0.1) for d in (0.5, 2.0)})


def test_losses_of_the_user_that_print_alike_are_told_apart(tmp_path):
    def experiment(case, n):
        def power(exponent):
            return js.losses.from_function(lambda said, y: abs(said - y) ** exponent)

        return js.Experiment(L.Mean(), BITS, n, power({"a": 1, "b": 2, "c": 1}[case]))

    frame = js.sweep(experiment, GAP, {"case": [*"abc"], "n": [1]}, trials=4, out=tmp_path)
    for each in frame, js.load_sweep(tmp_path).to_pandas():
        names = dict(zip(each.case, each.scored_by, strict=True))
        assert names == {"a": "<lambda>", "b": "<lambda> #2", "c": "<lambda>"}
