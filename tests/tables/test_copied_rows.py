"""Copies of a row stay on one side of a split, unless chance explains them."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets

import jaxstab as js

Table = js.distributions.Table
RNG = np.random.default_rng(0)
WHICH = RNG.integers(100, size=300)
X, Y = RNG.normal(size=(100, 4)).round(2)[WHICH], RNG.integers(2, size=100)[WHICH]
FRAME = pd.DataFrame(X, columns=[*"abcd"])


def test_a_learner_is_not_tested_on_copies_of_its_rows():
    experiment = js.Experiment(js.learners.KNN(1), (X, Y), n=60)
    result = js.run(experiment, js.measures.Gap(), trials=50)
    assert result["risk"].value > 0.4  # the labels are coin flips
    assert result.notes[0].startswith("Copies of a row stay together")
    with pytest.raises(ValueError, match=r"(?s)300 distinct groups.*groups=False"):
        js.Experiment(js.learners.KNN(1), (X, Y), n=300)


def test_copies_are_found_in_every_form_unless_the_user_says_otherwise():
    gaps, file = FRAME.mask(FRAME > 1.5).assign(kind="a"), FRAME.assign(y=Y)
    data = js.read_table(file.mask(file > 1.5), "y", missing="keep")
    for table in Table(FRAME, Y), Table(gaps, Y), Table({"a": X[:, 0], "b": X}, Y), Table(data):
        np.testing.assert_array_equal(table.groups, pd.factorize(WHICH)[0])
    for given in (X, Y), (data,):
        for option in {"groups": False}, {"replace": True}, {"ordered": True}:
            assert Table(*given, **option).groups is None
    assert Table(js.read_table(file, "y", group=False)).groups is None


@pytest.mark.parametrize(("levels", "columns"), [(2, 3), (2, 16), (5, 4), (40, 2), (3, 30)])
@pytest.mark.parametrize("noise", [0.05, 1])
def test_discrete_rows_may_repeat_by_chance(levels, columns, noise):
    rng = np.random.default_rng(0)
    kind = rng.integers(2, size=1000)
    usual, other = (rng.integers(levels, size=(rows, columns)) for rows in (2, 1000))
    x = np.where(rng.random(other.shape) < noise, other, usual[kind])
    assert Table(x, kind).groups is None


def test_a_stray_copy_or_one_common_row_makes_no_groups():
    x, y = datasets.load_iris(return_X_y=True)
    assert Table(x, y).groups is None
    assert Table(x * (y > 0)[:, None], y).groups is None


def test_an_oversampled_rare_class_stays_together():
    rng = np.random.default_rng(0)
    which = np.append(np.arange(2000), rng.integers(30, size=1940))
    x, y = rng.normal(size=(2000, 5)), np.arange(2000) < 30
    np.testing.assert_array_equal(Table(x[which], y[which]).groups, which)


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_breast_cancer])
def test_functions_of_one_rounded_variable_are_no_copies(load):
    x, y = load(return_X_y=True)
    assert Table(np.vander(x[:, 2] - x[:, 2].mean(), 3), y).groups is None


def test_rows_that_are_zero_in_all_that_is_measured_are_no_copies():
    rng = np.random.default_rng(0)
    spent = rng.exponential(size=(3, 2000)) * (rng.random(2000) < 0.5)
    age, sex = rng.integers(20, 80, 2000), rng.integers(2, size=2000)
    assert Table(np.column_stack([age, *spent, sex]), spent[0] > 1).groups is None


def test_rows_that_differ_in_their_text_are_no_copies():
    answers = np.random.default_rng(0).choice([*"abcd"], (len(X), 6))
    assert Table(FRAME.join(pd.DataFrame(answers, columns=[*"pqrstu"])), Y).groups is None


def test_blocks_of_a_series_may_hold_copies():
    mean = js.learners.from_functions(lambda key, x, y: y.mean(), lambda m, x: m + 0 * x[:, 0])
    found = js.refit(mean, (X, Y), js.designs.Blocks(10), trials=4)
    assert not any("Copies" in each for each in found.notes)


def test_copies_are_plain_rows_where_nothing_is_split():
    mean = js.learners.from_functions(lambda key, x, y: y.mean())
    for table in (X, Y), js.read_table(FRAME.assign(y=Y), "y"):
        trained = js.fit(mean, table, seed=0)
        np.testing.assert_allclose(trained.model, Y.mean(), rtol=1e-6)
        assert not any("Copies" in each for each in trained.notes)
        assert len(js.neighbour(table, "remove").y) == len(Y) - 1


def test_copies_are_found_in_sparse_rows_and_in_text():
    rng = np.random.default_rng(0)
    which, y = rng.integers(200, size=600), rng.integers(2, size=200)
    counts = sparse.csr_array(rng.poisson(0.02, (200, 800)))
    texts = np.array([" ".join(f"w{k}" for k in rng.zipf(1.3, 12)) for _ in y], object)
    answers = pd.DataFrame(rng.choice([*"abcd"], (200, 20))).add_prefix("q")
    posts = pd.DataFrame({"text": texts, "stars": y % 2, "paid": rng.integers(2, size=200)})
    for x in counts[which], texts[which].tolist(), answers.iloc[which], posts.iloc[which]:
        np.testing.assert_array_equal(Table(x, y[which]).groups, pd.factorize(which)[0])


@pytest.mark.parametrize("levels", [(60,), (150,), (30, 30), (300, 2), (4, 4, 4, 4, 4), (2,) * 12])
def test_categories_may_repeat_by_chance(levels):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"q{k}": rng.integers(n, size=1500) for k, n in enumerate(levels)})
    frame = frame.map("kind {} x".format).assign(region=(frame.q0 % 7).map("part {} x".format))
    y = rng.random(1500) < 0.1
    for x in frame.to_numpy(), sparse.csr_array(pd.get_dummies(frame).to_numpy(float)):
        assert Table(x, y).groups is None


def test_groups_that_hold_copies_of_one_row_are_joined():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(100), 3)
    rows = np.append(np.arange(300), np.arange(60))  # 20 people are entered again
    x, y = rng.normal(size=(300, 4))[rows], rng.integers(2, size=300)[rows]
    entered = np.append(person, 100 + person[:60])
    data = js.read_table(pd.DataFrame(x, columns=[*"abcd"]).assign(patient=entered, y=y), "y")
    for found in Table(x, y, groups=entered), data, Table(data):
        np.testing.assert_array_equal(found.groups, person[rows])
    assert "joined into 100" in data.notes[0]


def test_raters_of_the_same_items_are_not_joined():
    rater, item = np.divmod(np.arange(600), 30)
    np.testing.assert_array_equal(Table(X[item], Y[item], groups=rater).groups, rater)


def test_an_indicator_for_each_of_two_answers_makes_no_copies():
    bits = np.random.default_rng(0).integers(2, size=(1500, 12))
    assert Table(np.eye(2)[bits].reshape(1500, -1), bits[:, 0]).groups is None


def test_arrays_in_cells_are_not_printed_to_be_compared(monkeypatch):
    monkeypatch.delattr("jaxstab.tables.copies.as_counts")
    series = np.tile(np.random.default_rng(0).normal(size=(120, 6)), (2, 1))
    assert Table(pd.DataFrame({"series": list(series)}), series[:, 0] > 0).groups is None
