"""Two tables are read alike, and compared by what their rows hold."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxstab as js
from jaxstab.intake import neighbours
from jaxstab.intake.rows import as_table

Table = js.distributions.Table
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(12, 2)), np.arange(12) % 3 == 0
FRAME = pd.DataFrame({"age": X[:, 0], "town": [*"abc"] * 4, "ill": np.where(Y, "yes", "no")})
FORMS = {
    "arrays": lambda: (X, Y),
    "no labels": lambda: X,
    "numbers": lambda: (X, X[:, 0]),
    "signs": lambda: Table(X, 2 * Y - 1, classes=2),
    "frame": lambda: (pd.DataFrame(X, columns=["a", "b"]), FRAME.ill),
    "text": lambda: (FRAME[["age", "town"]], FRAME.ill),
    "file": lambda: js.read_table(FRAME, "ill"),
    "sparse": lambda: (sparse.csr_array(X), Y),
    "pytree": lambda: ({"a": X, "b": np.arange(12)}, Y),
    "weights": lambda: Table(X, Y, weights=np.arange(1, 13)),
    "groups": lambda: Table(X, Y, groups=np.arange(12) % 5),
}


def compared(first, second):
    tables = as_table(first, "first"), as_table(second, "second")
    both = neighbours.both_of(*tables)
    return both, neighbours.difference(both, *tables)


@pytest.mark.parametrize("form", FORMS)
def test_a_neighbour_of_any_table_has_the_relation_that_was_asked_for(form):
    table = FORMS[form]()
    for relation in "add", "remove", "replace":
        found = compared(table, js.neighbour(table, relation))[1]
        assert (found.relation, found.reordered) == (relation, False)
    assert compared(table, table)[1].relation == "same"


def test_the_usual_canary_is_an_outlier_with_the_rarest_class():
    x = np.array([0.0, 1.0, -9.0, 2.0, 20.0])
    second = js.neighbour((x, [0, 0, 0, 0, 1]))
    assert (second.x[-1, 0], second.y[-1]) == (-9, 1)
    assert (
        -4.5 < js.neighbour((x / 2, [0, 0, 0, 0, 1])).x[-1, 0] < -4.49
    )  # so that it ties with none
    assert js.neighbour((x, [0.5, 0.5, 0.2, 0.4, 3.0]), "replace").y.tolist()[2] == 3


@pytest.mark.parametrize(
    ("form", "canary", "x", "y"),
    [
        ("arrays", ([5, 6], True), [5, 6], 1),
        ("no labels", [5, 6], [5, 6], None),
        ("signs", ([5, 6], -1), [5, 6], 0),
        ("frame", ({"b": 6, "a": 5}, "yes"), [5, 6], 1),
        ("frame", ([5, 6], "no"), [5, 6], 0),
        ("file", (pd.Series({"town": "b", "age": 5}), "yes"), [5, 0, 1, 0], 1),
        ("pytree", ({"a": [5, 6], "b": 7}, 0), [5, 6, 7], 0),
    ],
)
def test_a_canary_is_read_as_the_table_was(form, canary, x, y):
    second = js.neighbour(FORMS[form](), "replace", canary, row=3)
    assert np.hstack([each[3] for each in jax.tree.leaves(second.x)]).tolist() == x
    assert (None if second.y is None else second.y[3]) == y


def test_a_class_or_a_category_that_one_table_lacks_shifts_no_code():
    first = FRAME.assign(ill=FRAME.ill.replace("no", "mild"))
    second = pd.concat([first, pd.DataFrame({"age": [1.0], "town": "aa", "ill": "bad"})])
    tables = [js.read_table(each.reset_index(drop=True), "ill") for each in (first, second)]
    for pair, relation in (tables, "add"), (tables[::-1], "remove"):
        both, found = compared(*pair)
        assert (found.relation, both._metadata.labels) == (relation, ("bad", "mild", "yes"))
        assert both.x.shape == (25, 5)


def test_columns_are_matched_by_name_and_others_are_refused():
    frame = pd.DataFrame(X, columns=["a", "b"])
    assert compared((frame, Y), (frame[["b", "a"]], Y))[1].relation == "same"
    with pytest.raises(ValueError, match=r"only first has \[\], and only second has \['c'\]"):
        compared((frame, Y), (frame.assign(c=X[:, 0] ** 2), Y))
    with pytest.raises(ValueError, match="same columns"):
        compared((X, Y), (X[:, :1], Y))
    with pytest.raises(ValueError, match="groups= to both"):
        compared((X, Y), FORMS["groups"]())


def test_people_are_matched_by_their_rows_and_not_by_their_codes():
    people = np.arange(12) // 3
    everyone = Table(X, Y, groups=people)
    found = compared(everyone, Table(X[3:], Y[3:], groups=people[3:]))[1]
    assert (found.relation, found.removed.tolist()) == ("remove", [0, 1, 2])
    assert compared(everyone, Table(X[1:], Y[1:], groups=people[1:]))[1].relation == "replace"
    assert compared(everyone, Table(X[2:-1], Y[2:-1], groups=people[2:-1]))[1].units == (2, 2)


def test_more_rows_and_another_order_are_seen():
    assert compared((X, Y), (X[3:], Y[3:]))[1].units == (3, 0)
    assert compared((X, Y), (X / X.std(), Y))[1].units == (12, 12)
    assert compared((X, Y), (X[::-1], Y[::-1]))[1].reordered


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("swap",), "Unknown relation"),
        (("add", None, 3), "takes no row"),
        (("remove", ([1, 2], 0)), "takes no canary"),
        (("remove", None, 12), "row must be at most 11"),
        (("add", [1, 2]), r"the pair \(x, y\)"),
        (("add", ([1, 2, 3], 0)), "same columns"),
        (("add", (X[:2], Y[:2])), "must be one row"),
    ],
)
def test_a_neighbour_that_cannot_be_made_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        js.neighbour((X, Y), *arguments)


@pytest.mark.parametrize("labels", [(1, 2), ("bad", "good"), (0.5, 2.5)])
def test_a_canary_may_be_a_row_that_holds_the_targets_column(labels):
    frame = pd.DataFrame({"age": [30.5, 41, 52, 63], "job": [*"abab"], "risk": labels * 2})
    data, row = js.read_table(frame, "risk"), {"risk": labels[1], "job": "a", "age": 99.0}
    for canary in row, pd.Series(row), pd.DataFrame([row]):
        second = js.neighbour(data, canary=canary)
        assert second.x[-1].tolist() == [99, 0]
        assert second.y[-1] == second.y[1] != second.y[0]
    with pytest.raises(ValueError, match="must be the pair"):
        js.neighbour(data, canary={"job": "a", "age": 99.0})


@pytest.mark.parametrize("scale", [1e-3, 1e4])
def test_a_canary_counts_as_much_as_any_row(scale):
    weights = scale * np.array([2, 3, 0, 2, 0, 1])
    table = Table([0.0, 1, -9, 2, 20, 3], [0, 0, 0, 0, 1, 1], weights=weights)
    for canary in None, (5.0, 1):
        assert js.neighbour(table, canary=canary).weights.tolist() == [*weights, 3 * scale]
    assert js.neighbour(table, "remove").weights.sum() < weights.sum()
    numbers = Table(table.x, table.x[:, 0], weights=weights)
    assert js.neighbour(numbers).weights[-1] == 3 * scale
