"""Tables as surveys and cohort studies publish them."""

import numpy as np
import pandas as pd
import pytest

import jaxstab as js

ROWS = 600


def with_column(values, codes=()):
    rng = np.random.default_rng(0)
    column = rng.choice(values, ROWS).astype(float)
    column[: 10 * len(codes)] = np.repeat(codes, 10)
    return pd.DataFrame({"answer": column, "y": rng.normal(size=ROWS)})


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([1, 2], [7, 9]),
        ([1, 2, 3], [9]),
        (range(1, 6), [8, 9]),
        (range(1, 6), [66, 77, 88, 99]),
        (range(18, 90), [-9, -8, -2, -1]),
        (range(18, 90), [-3, -1]),
    ],
)
def test_codes_do_not_hide_one_another(values, codes):
    frame = with_column(values, codes)
    with pytest.raises(ValueError, match=f": {', '.join(map(str, codes))} looks like a code"):
        js.read_table(frame, "y")
    assert len(js.read_table(frame, "y", missing=["drop", *codes]).y) == ROWS - 10 * len(codes)


@pytest.mark.parametrize(
    "values",
    [range(1, 10), range(-5, 6), range(-9, 30), range(-3, 40), [3, 4, 5, 6, 8], [1, 2, 4, 8]],
)
def test_a_scale_is_not_taken_for_codes(values):
    frame = with_column(values)
    np.testing.assert_array_equal(js.read_table(frame, "y").x[:, 0], frame.answer)


@pytest.mark.parametrize("spelling", [int, "TCGA-AB-{}".format])
def test_visits_are_known_by_what_they_share_under_any_name(spelling):
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(150), 4)
    numbers = np.sort(rng.choice(5000, 150, replace=False))
    frame = pd.DataFrame({"RID": [*map(spelling, numbers[person])], "y": rng.normal(size=ROWS)})
    frame["sex"] = rng.integers(0, 2, 150)[person]
    with pytest.raises(ValueError, match='group="RID"'):
        js.read_table(frame, "y")
    with pytest.raises(ValueError, match="'RID' marks runs"):
        js.distributions.Table(frame[["RID", "sex"]], frame.y)


def test_a_sorted_measurement_is_no_identifier():
    frame = with_column(range(140, 200)).sort_values("answer")
    frame["band"] = frame.answer // 10
    assert js.read_table(frame, "y").feature_names == ("answer", "band")


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("code", [9, 8, -9, -1])
def test_one_code_does_not_make_numbers_of_the_targets_classes(first, code):
    frame = with_column([first, first + 1])
    frame.loc[5, "answer"] = code
    with pytest.raises(ValueError, match=f": {code} looks like a code"):
        js.read_table(frame, "answer")
    assert len(js.read_table(frame, "answer", missing=["drop", code]).classes) == 2
    assert js.read_table(frame, "answer", include=["answer"]).y[5] == code
