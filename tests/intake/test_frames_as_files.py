"""A frame that is given straight to a table is read as `read_table` would read it."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import jaxstab as js
from jaxstab.intake.rows import with_new_rows

L, Table = js.learners, js.distributions.Table
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(RANDOM.normal(50, 9, (60, 3)), columns=["age", "dose", "cost"])


@pytest.mark.parametrize("column", ["age", "cost"])
def test_a_far_out_code_is_asked_about_unless_the_users_code_may_handle_it(column):
    frame = FRAME.copy()
    frame.loc[:3, column] = -999
    rows = frame[["age", "dose"]], frame.cost
    for given in rows, dataclasses.replace(Table(*rows), replace=True):
        with pytest.raises(ValueError, match=f"'{column}', -999 looks like a code.* 4 of 60 rows"):
            js.Experiment(L.Ridge(0.1), given, 20)
    js.Experiment(L.Sklearn(LinearRegression()), rows, 20)
    js.Experiment(L.from_functions(lambda key, x, y: y.mean(), lambda m, x: m + x[:, 0]), rows, 20)
    data = js.read_table(frame, "cost", include=[column])
    for given in data, (data.frame, data.y):
        js.Experiment(L.Ridge(0.1), given, 20)


def test_a_frame_is_not_asked_about_the_codes_of_surveys():
    answers = np.append(np.arange(56) % 4 + 1, [9] * 4)
    js.Experiment(L.Ridge(0.1), Table(FRAME.assign(age=answers), FRAME.cost, groups=False), 20)


@pytest.mark.parametrize("first", ["7", 7, 7.0])
def test_a_whole_number_names_one_group_however_it_is_written(first, tmp_path):
    names = [first, "7.0", "007", "7.1", "7.10", "7.00"]
    frame = FRAME[:6].assign(patient_id=pd.Series(names, dtype=object))
    frame.to_csv(path := tmp_path / "visits.csv", index=False)
    found = Table(frame.drop(columns="cost"), frame.cost)
    assert "6 rows in 4 groups" in found._metadata.notes[0]
    read = [js.read_table(each, "cost") for each in (frame, path)]
    for each in found, Table(np.zeros(6), groups=names), *read:
        assert pd.factorize(each.groups)[0].tolist() == [0, 0, 1, 2, 3, 0]


@pytest.mark.parametrize("order", [[1, 0], [2, 1], [3, 1, 2]])
def test_numbers_keep_the_order_of_their_categorical(order):
    codes = np.minimum(np.arange(60) // 10, len(order) - 1)
    y = pd.Series(pd.Categorical.from_codes(codes, order, ordered=True))
    table = Table(FRAME, y)
    assert table.y.tolist() == js.read_table(FRAME.assign(y=y), "y").y.tolist() == codes.tolist()
    trained = js.fit(L.Sklearn(LogisticRegression()), table, seed=0)
    assert trained.classes == tuple(order)
    own = LogisticRegression().fit(FRAME, y).predict_proba(FRAME)[:, np.argsort(np.argsort(order))]
    expected = own[:, 1] if len(order) == 2 else own
    np.testing.assert_allclose(trained.predict(FRAME), expected, atol=1e-4)
    for labels in y, y.to_numpy(int):
        assert with_new_rows(table, Table(FRAME, labels), "rows", None)[1].y.tolist() == [*codes]
