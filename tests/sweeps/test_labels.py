"""What stands for a swept value in rows, legends and messages."""

from pathlib import PurePosixPath

import pandas as pd
import pytest
from sklearn.svm import SVC

import jaxstab as js
from jaxstab.results.display import shown
from jaxstab.sweeps.grid.axes import Grid
from jaxstab.sweeps.study.file import load_study
from tests.sweeps.helpers import write

L = js.learners
STUDY = 'n = 20\nmeasures = "gap"\ndistribution = { type = "random-bits", d = 2 }\n'


@pytest.mark.parametrize(
    ("values", "field", "labels"),
    [
        ([L.KNN(3), L.KNN(7)], "k", ["KNN()", "KNN() #2"]),
        ([{"type": "knn", "k": 3}, {"type": "knn", "k": 7}], "k", ["knn", "knn #2"]),
        ([{"type": "gd", "loss": {"type": "huber", "delta": 3}}], "loss.delta", ["gd(loss=huber)"]),
    ],
)
def test_a_label_leaves_out_what_another_axis_sets(values, field, labels):
    grid = Grid.of({"learner": values, f"learner.{field}": [1]})
    assert [point.labels["learner"] for point in grid] == labels


def test_so_does_that_of_an_estimator():
    (point,) = Grid.of({"learner": [L.Sklearn(SVC(C=3, degree=2))], "learner.estimator.C": [1]})
    assert "SVC(degree=2)" in point.labels["learner"]


def test_a_number_that_was_written_out_is_not_rounded_to_another():
    texts = [shown(each, digits=3) for each in (0.9999999, 1001.5, 0.1 + 0.2, 10**-1.5)]
    assert texts == ["0.9999999", "1001.5", "0.3", "0.0316"]


@pytest.mark.parametrize(
    "table",
    [
        '[sweep.learner]\nnear = { type = "knn", k = 3 }\n"the mean" = "mean"',
        '[[sweep.together]]\nlearner = { near = { type = "knn", k = 3 }, "the mean" = "mean" }\n'
        "seed = [1, 2]",
    ],
)
def test_a_study_file_takes_labelled_learners(table, tmp_path):
    study = load_study(write(tmp_path / "study.toml", STUDY + table))
    built = {p.labels["learner"]: study.setup(p.values).experiment.learner for p in study.grid}
    assert built == {"near": L.KNN(3), "the mean": L.Mean()}


@pytest.mark.parametrize("line", ['learner = { type = "knn", k = 3 }', 'learner.loss = "hinge"'])
def test_a_setting_that_does_not_vary_is_no_label(line, tmp_path):
    with pytest.raises(ValueError, match="Settings that do not vary"):
        load_study(write(tmp_path / "study.toml", f"{STUDY}[sweep]\n{line}"))


def test_a_label_names_data_and_shows_none_of_its_rows():
    frame = pd.DataFrame({"age": [71, 58], "sugar": [5.5, 9.1]}, index=["Smith", "Jones"])
    path = "/home/researcher/projects/stability/data/cohort.csv"
    values = [frame.sugar, frame.age.rename(None), frame, (frame, frame.age), PurePosixPath(path)]
    labels = [point.labels["data"] for point in Grid.of({"data": values})]
    assert labels == ["sugar", "2", "2×2", "(2×2, age)", path]
