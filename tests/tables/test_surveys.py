"""Tables as surveys and cohort studies publish them."""

import re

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
        (range(30), [-9, -8, -7]),
        (range(30), [-5, -4]),
        (range(4), [-8, -7]),
        (range(1, 6), [-2, -1]),
        (range(300), [-999.25]),
    ],
)
def test_codes_do_not_hide_one_another(values, codes):
    frame = with_column(values, codes)
    with pytest.raises(ValueError, match=f": {', '.join(map(str, codes))} looks like a code"):
        js.read_table(frame, "y")
    assert len(js.read_table(frame, "y", missing=["drop", *codes]).y) == ROWS - 10 * len(codes)


@pytest.mark.parametrize(
    "values",
    [
        *(range(1, 10), range(-5, 6), range(-9, 30), range(-3, 40), [3, 4, 5, 6, 8], [1, 2, 4, 8]),
        *([-3, -2, -1, 1, 2, 3], range(-8, 40, 4), [-7, 0, 7, 14, 28], [-3, -1, 1, 3]),
        *(
            [-3, -2, -1, 1, 2, 3, 4, 5],
            [-5, 5, 10, 15, 20],
            [1e17, 1e18, 1e19, 1e20],
            [0, 1e20, 2e20],
        ),
    ],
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


def test_a_rare_code_does_not_hide_a_common_one():
    frame = with_column(range(18, 90), [-1])
    frame.loc[50, "answer"] = -8
    with pytest.raises(ValueError, match=": -8, -1 looks like a code"):
        js.read_table(frame, "y")


def shuffled_visits(shared, even=True):
    rng = np.random.default_rng(0)
    counts = np.full(150, 4) if even else rng.geometric(0.25, 150)
    who = np.repeat(np.arange(150), counts)
    frame = pd.DataFrame({"RID": rng.choice(5000, 150, replace=False)[who]})
    frame["y"] = rng.normal(size=len(who))
    if not even:
        frame["wave"] = frame.groupby("RID").cumcount()
    frame["sex"] = rng.integers(0, 2, 150)[who] if shared == "sex" else rng.integers(0, 2, len(who))
    frame["pitch"] = rng.normal(size=150)[who] * (shared == "pitch") + rng.random(len(who))
    return frame.sample(frac=1, random_state=0)


@pytest.mark.parametrize("spelling", [int, "002_S_{}".format])
@pytest.mark.parametrize("even", [True, False])
@pytest.mark.parametrize("shared", ["sex", "pitch"])
def test_visits_are_known_in_shuffled_rows(shared, even, spelling, write):
    frame = shuffled_visits(shared, even)
    frame["RID"] = frame.RID.map(spelling)
    for source in frame, write(frame.to_csv(index=False)), frame.set_index("RID"):
        with pytest.raises(ValueError, match='group="RID"'):
            js.read_table(source, "y")
        groups = js.read_table(source, "y", group="RID").groups
        np.testing.assert_array_equal(groups, pd.factorize(frame.RID)[0])
    for x in frame.drop(columns="y"), frame.drop(columns="y").set_index("RID"):
        with pytest.raises(ValueError, match="'RID' marks rows that are alike"):
            js.distributions.Table(x, frame.y.to_numpy())


def test_what_a_person_keeps_at_each_visit_stays_a_feature():
    frame = shuffled_visits("sex")
    frame["income"] = frame.RID * 7919 % 400
    assert "income" in js.read_table(frame, "y", group=False).feature_names
    timed = frame.assign(t=np.arange(ROWS))
    assert "RID" in js.read_table(timed, "y", time="t").feature_names


@pytest.mark.parametrize("spelling", [int, "town {}x".format])
@pytest.mark.parametrize("kinds", [20, 50, 100, 300])
def test_a_category_that_decides_another_is_no_identifier(kinds, spelling):
    rng = np.random.default_rng(0)
    town = rng.integers(kinds, size=ROWS)
    frame = pd.DataFrame({"town": [*map(spelling, town)], "coast": rng.integers(2, size=300)[town]})
    frame = frame.assign(rooms=rng.integers(5, size=ROWS), u=rng.random(ROWS), y=rng.random(ROWS))
    for rows in frame, pd.concat([frame, frame]):
        assert js.read_table(rows, "y").group is None


def test_the_levels_of_a_designed_experiment_are_no_identifier():
    rng = np.random.default_rng(0)
    level, block = np.divmod(rng.permutation(ROWS), 20)
    frame = pd.DataFrame({"volts": level**2, "block": block, "y": level + rng.normal(size=ROWS)})
    frame["current"] = np.sin(level / 5) + 0.1 * rng.normal(size=ROWS)
    assert js.read_table(frame, "y").feature_names == ("volts", "block", "current")
    named = frame.assign(volts=[f"kind {each}x" for each in level], current=rng.random(ROWS))
    for rows in named, named.sort_values("volts").assign(clock=np.arange(ROWS) / 7):
        assert js.read_table(rows, "y").groups is None


@pytest.mark.parametrize("spelling", [int, "002_S_{}".format])
def test_rows_that_differ_only_in_fractions_are_no_copies(spelling):
    rng = np.random.default_rng(0)
    who = rng.integers(100, size=ROWS)
    x = pd.DataFrame({"v": [*map(spelling, who * 7919 % 1500)], "u": rng.random(ROWS)})
    with pytest.raises(ValueError, match="'v' has one target for each of its values"):
        js.distributions.Table(x, rng.integers(2, size=100)[who])


@pytest.mark.parametrize("name", ["treatment", "seed_variety", "hr", "wk"])
@pytest.mark.parametrize("spelling", [int, "T{}".format])
def test_a_factor_with_many_levels_is_known_by_its_name(name, spelling):
    rng = np.random.default_rng(0)
    level = rng.permutation(ROWS) % 24
    frame = pd.DataFrame({name: [*map(spelling, level)], "watered": level % 2})
    data = js.read_table(frame.assign(y=rng.normal(size=ROWS)), "y")
    assert (list(data.frame), data.groups) == ([name, "watered"], None)


@pytest.mark.parametrize(
    "fill", [1e20, -1e30, np.float32(9.96921e36), np.finfo("f4").min, np.finfo("f8").max]
)
def test_a_fill_value_is_asked_about_and_can_be_declared_as_it_is_spelt(fill):
    frame = with_column(np.arange(50) / 7)
    frame.loc[0, "answer"] = float(fill)
    with pytest.raises(ValueError, match=re.escape(f'{{"answer": [{fill:g}]}}')):
        js.read_table(frame, "y")
    data = js.read_table(frame, "y", missing=["drop", {"answer": [float(f"{fill:g}")]}])
    np.testing.assert_array_equal(data.x[:, 0], frame.answer[1:])


@pytest.mark.parametrize(("option", "given"), [("group", "groups"), ("time", "times")])
def test_the_frame_alone_does_not_lose_the_groups_or_the_time(option, given):
    frame = with_column(np.arange(50) / 7).assign(when=np.arange(ROWS) // 3)
    data = js.read_table(frame, "y", **{option: "when"})
    with pytest.raises(ValueError, match="split by 'when', which the frame alone"):
        js.distributions.Table(data.frame, data.y)
    table = js.distributions.Table(data.frame, data.y, **{given: frame.when})
    np.testing.assert_array_equal(getattr(table, given), frame.when)
    assert js.distributions.Table(data.frame, data.y, groups=False).groups is None


@pytest.mark.parametrize("code", [-9.9, -9.99, 888.8, 32767, 65535])
def test_an_instruments_code_is_asked_about(code):
    with pytest.raises(ValueError, match=f": {code} looks like a code"):
        js.read_table(with_column(np.arange(200) / 10, [code]), "y")


def test_a_power_of_two_is_no_code():
    sizes = 2 ** np.arange(9, 16)
    assert js.read_table(with_column(sizes), "y").frame.answer.max() == 32768


def test_the_least_of_16_bits_is_asked_about_in_one_row():
    frame = with_column(np.arange(200) / 10)
    frame.loc[0, "answer"] = -32768
    with pytest.raises(ValueError, match=": -32768 looks like a code"):
        js.read_table(frame, "y")


@pytest.mark.parametrize("code", [".", "-999", -9])
def test_a_code_among_the_targets_words_is_no_class(code, write):
    frame = with_column(range(5)).assign(y=["no", "yes", code, "yes"] * (ROWS // 4))
    for source in frame, write(frame.to_csv(index=False)):
        with pytest.raises(ValueError, match="looks like a code for a missing value"):
            js.read_table(source, "y")
        data = js.read_table(source, "y", missing=["drop", {"y": [code]}])
        np.testing.assert_array_equal(data.y, frame.y[frame.y != code] == "yes")
        assert len(js.read_table(source, "y", include="y").classes) == 3


@pytest.mark.parametrize("target", ["y", "lead"])
@pytest.mark.parametrize("every", [3, 10])
def test_a_measurement_that_is_mostly_one_word_is_no_category(target, every, write):
    values = np.arange(ROWS) / 8
    frame = with_column(range(5)).assign(lead=[e if e * 8 % every == 0 else "<LOD" for e in values])
    for source in frame, write(frame.to_csv(index=False)):
        with pytest.raises(ValueError, match="'<LOD' is not a number"):
            js.read_table(source, target)
        data = js.read_table(source, target, missing=["drop", "<LOD"])
        np.testing.assert_array_equal(data.x[:, 1] if target == "y" else data.y, values[::every])


def recordings(people, alike):
    """In no order and in uneven numbers. Each of four features is `alike` or not."""
    rng = np.random.default_rng(0)
    who = rng.integers(people, size=ROWS)
    x = rng.normal(size=(people, 4))[who] * alike + 0.3 * rng.normal(size=(ROWS, 4))
    frame = pd.DataFrame(x, columns=[*"abcd"]).assign(y=rng.normal(size=ROWS))
    return frame, rng.choice(5000, people, replace=False)[who]


@pytest.mark.parametrize("spelling", [int, "002_S_{}".format])
@pytest.mark.parametrize("people", [30, 200])
def test_a_person_is_known_by_rows_that_are_alike_in_most_features(spelling, people, write):
    frame, who = recordings(people, [1, 1, 1, 0])
    frame["RID"] = pd.Series([*map(spelling, who)]).convert_dtypes().mask(frame.index < 5)
    for source in frame, write(frame.to_csv(index=False)):
        with pytest.raises(ValueError, match="'RID' marks rows that are alike in most"):
            js.read_table(source, "y")
    with pytest.raises(ValueError, match="'RID' marks rows that are alike in most"):
        js.distributions.Table(frame.drop(columns="y"), frame.y)


def test_a_species_a_count_and_a_town_are_not_taken_for_such_a_person():
    frame, who = recordings(30, 1)
    species = ["".join(chr(97 + int(digit)) for digit in str(each)) for each in who]
    leaves = (frame.a * 15).round()
    grown = frame.assign(b=frame.a + frame.b / 9, c=frame.a + frame.c / 9, leaves=leaves)
    grown[["b", "c", "d"]] = grown[["b", "c", "d"]].mask(leaves * 7919 % 5 < 2)
    others, town = recordings(200, [1, 1, 0, 0])
    for rows in frame.assign(species=species), grown, others.assign(town=town):
        assert list(js.read_table(rows, "y", missing="keep").frame) == [*rows.columns.drop("y")]


def test_a_place_with_one_row_for_each_year_is_asked_about():
    rng = np.random.default_rng(0)
    state, year = np.divmod(rng.permutation(ROWS), 12)
    frame = with_column(range(5)).assign(state=state, year=year + 1990)
    with pytest.raises(ValueError, match='group="state"'):
        js.read_table(frame, "y")
    assert "state" in js.read_table(frame, "y", time="year").frame
    assert "state" in js.read_table(frame.assign(year=rng.permutation(frame.year)), "y").frame


@pytest.mark.parametrize(
    ("name", "alike", "sign"), [("cow", 1, "marks rows that are alike"), ("player", 0, "is named")]
)
def test_a_subject_may_be_named_by_a_plain_word(name, alike, sign):
    frame, who = recordings(60, alike)
    spelt = ["".join(chr(97 + int(digit)) for digit in str(each)) for each in who]
    named = frame.assign(**{name: spelt})
    with pytest.raises(ValueError, match=f"'{name}' {sign}"):
        js.read_table(named, "y")
    with pytest.raises(ValueError, match=f"'{name}' {sign}"):
        js.distributions.Table(named.drop(columns="y"), named.y)
    for kind in "state", "country", "Brand":
        assert kind in js.read_table(frame.assign(**{kind: spelt}), "y").frame
    frame, _ = recordings(60, [1, 0, 0, 0])
    assert "pen" in js.read_table(frame.assign(pen=spelt), "y").frame
