import uuid

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from jaxstab.distributions import Table
from jaxstab.tables import read_table

VISITS = "who,x,y\n007,1.5,a\n7,2.5,b\n007,3.5,a\np1,4.5,b\nP1,5.5,a\n"
PEOPLE = np.arange(60) // 2


def with_column(name, values):
    return pd.DataFrame({"x": np.linspace(0, 1, 60), name: values, "y": np.arange(60) % 2})


def test_groups_are_the_values_as_written_and_no_feature(write):
    table = read_table(write(VISITS), "y", group="WHO")
    assert (table.group, table.feature_names) == ("who", ("x",))
    assert table.groups.tolist() == [0, 1, 0, 2, 3]
    plain = read_table(write(VISITS), "y", exclude="who")
    assert (plain.group, plain.groups) == (None, None)


def test_long_identifiers_stay_apart():
    table = read_table(with_column("id", 2**60 + PEOPLE), "y", group="id")
    assert table.groups.tolist() == PEOPLE.tolist()


@pytest.mark.parametrize("rule", ["error", "keep", "impute"])
def test_a_row_without_its_group_is_refused_unless_it_may_be_dropped(write, rule):
    path = write(VISITS.replace("p1", "NA"))
    with pytest.raises(ValueError, match="Line 5, column 'who': the group is missing"):
        read_table(path, "y", group="who", missing=rule)
    table = read_table(path, "y", group="who", missing="drop")
    assert (table.lines.tolist(), table.groups.tolist()) == ([2, 3, 4, 6], [0, 1, 0, 2])


def test_the_group_is_neither_the_target_nor_a_feature(write):
    with pytest.raises(ValueError, match="'y' is the target"):
        read_table(write(VISITS), "y", group="y")
    with pytest.raises(ValueError, match="'who' is the group"):
        read_table(write(VISITS), "y", group="who", features=["x", "who"])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("patient_id", PEOPLE),
        ("patient_id", pd.Categorical(PEOPLE)),
        ("SUBJID", 2**60 + PEOPLE),
        ("pid", PEOPLE * 7),
        ("subject", np.r_[1000:1059, 1000]),
        ("subject#", PEOPLE % 5),
        ("userId", [f"{n:x}-ab" for n in PEOPLE]),
        ("who", [f"P{n:04}" for n in PEOPLE]),
        ("contact", [f"user{n}@example.org" for n in PEOPLE]),
        ("x7", [str(uuid.UUID(int=int(n))) for n in PEOPLE]),
    ],
)
def test_rows_that_share_an_identifier_stay_together_unasked(name, values):
    frame = with_column(name, values)
    for options in {}, {"exclude": name}, {"features": "x"}, {"features": ["x", name]}:
        table = read_table(frame, "y", **options)
        assert (table.group, table.repeating_identifiers) == (name, (name,))
        assert table.groups.tolist() == pd.factorize(frame[name])[0].tolist()
        assert table.notes[0].startswith(f"Rows that share a {name!r} stay together")
    assert read_table(frame, "y").feature_names == ("x",)
    assert read_table(frame.set_index(name), "y").group == name
    apart = read_table(frame, "y", group=False)
    assert (apart.groups, apart.repeating_identifiers, apart.feature_names) == (None, (), ("x",))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("store_id", PEOPLE % 5),
        ("name", [f"Ann {chr(65 + n % 26)}{'e' * (n // 26)}" for n in PEOPLE]),
        ("speaker", ["george", "lucas", "theo"] * 20),
        ("household", PEOPLE),
        ("who", [f"P{n:04}" for n in PEOPLE % 6]),
        ("x3", PEOPLE + 1),
    ],
)
def test_a_doubtful_identifier_is_asked_about_and_each_answer_works(name, values):
    frame = with_column(name, values)
    with pytest.raises(ValueError, match=f'group="{name}".*group=False.*include=\\["{name}"'):
        read_table(frame, "y")
    grouped, apart, used = (
        read_table(frame, "y", **answer)
        for answer in ({"group": name}, {"group": False}, {"include": name})
    )
    assert grouped.groups.tolist() == pd.factorize(frame[name])[0].tolist()
    assert (grouped.feature_names, apart.feature_names) == (("x",), ("x",))
    assert (apart.groups, used.groups) == (None, None)
    assert used.feature_names[1].startswith(name)


@pytest.mark.parametrize("spell", [int, "Dr {}x".format])
def test_a_column_whose_rows_agree_on_the_target_like_a_person_is_asked_about(spell):
    rng = np.random.default_rng(0)
    who = rng.permutation(np.repeat(np.arange(40), 4))
    values = [spell(n) for n in rng.choice(1500, 40, replace=False)[who]]
    frame = pd.DataFrame({"x": rng.random(160), "v": values, "y": rng.integers(2, size=40)[who]})
    with pytest.raises(ValueError, match="'v' has one target for each of its values"):
        read_table(frame, "y")
    assert "v" in read_table(frame.assign(y=rng.integers(2, size=160)), "y").frame
    assert "v" in read_table(frame.assign(x=who / 7), "y").frame  # the rows are mere copies


@pytest.mark.parametrize("name", ["pid", "SUBJID", "subject", "x0"])
def test_an_identifier_that_never_repeats_is_no_feature_and_no_group(name):
    numbers = np.random.default_rng(0).choice(np.arange(1000, 4000), 300, replace=False)
    frame = pd.DataFrame({name: numbers, "age": np.arange(300) % 50 + 20, "y": numbers > 2500})
    table = read_table(frame, "y")
    assert (table.feature_names, table.groups) == (("age",), None)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("subject", ["maths", "art", "music"] * 20),
        ("purpose", [f"A4{n}" for n in PEOPLE % 11]),
        ("diagnosis", [f"C{n + 10}" for n in PEOPLE]),
        ("user", PEOPLE / 7),
        ("has_id", PEOPLE % 2),
        ("PID", PEOPLE % 7),
        ("household", PEOPLE % 5 + 1),
        ("week", PEOPLE + 1),
        ("x1", np.arange(1950, 2010)),
        ("x1", np.arange(60) * 5),
        ("x1", PEOPLE + 18),
    ],
)
def test_measurements_counts_years_and_codes_are_no_identifiers(name, values):
    table = read_table(with_column(name, values), "y")
    assert (list(table.frame), table.groups, table.repeating_identifiers) == (["x", name], None, ())


def test_a_measurement_may_decide_the_target():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(300), "pulse": rng.integers(50, 100, 300)})
    for y in frame.pulse > 70, (frame.pulse - 70) ** 2:
        assert read_table(frame.assign(y=y), "y").feature_names == ("x", "pulse")


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_the_tables_of_scikit_learn_are_read_whole(name):
    options = {"scaled": False} if name == "diabetes" else {}
    frame = getattr(datasets, f"load_{name}")(as_frame=True, **options).frame
    table = read_table(frame, "target")
    assert table.groups is None
    assert np.array_equal(np.column_stack([table.x, table.y]), frame)


@pytest.mark.parametrize("name", ["zip", "admission_type_id"])
def test_the_code_of_a_place_or_kind_is_no_number_and_no_group(name):
    table = read_table(with_column(name, 10_000 + PEOPLE), "y")
    assert (table.feature_names, table.groups) == (("x",), None)


def test_of_several_identifiers_the_one_that_holds_the_others_is_the_group():
    frame = with_column("patient_id", PEOPLE).assign(visit_id=np.arange(60) % 3)
    assert read_table(frame, "y").group == "patient_id"
    assert read_table(frame.assign(family_id=PEOPLE // 3), "y").group == "family_id"
    with pytest.raises(ValueError, match=r"'patient_id' .* The same goes for 'donor_id'"):
        read_table(frame.assign(donor_id=np.arange(60) % 7), "y")


def test_only_kept_rows_count_as_repeats(write):
    path = write("id,x,y\n1,1,a\n2,2,b\n3,5,a\n3,,b\n")
    assert read_table(path, "y", missing="keep").repeating_identifiers == ("id",)
    table = read_table(path, "y", missing="drop")
    assert (table.repeating_identifiers, table.groups, table.group) == ((), None, None)


def test_the_frame_holds_the_features_before_encoding(write):
    path = write("id,size,town,y\n1,2,Kiel,a\n2,,Bonn,b\n3,4,,a\n4,5,Bonn,\n")
    expected = pd.DataFrame(
        {"size": [2, np.nan, 4], "town": pd.Categorical(["Kiel", "Bonn", None])}, index=[2, 3, 4]
    )
    pd.testing.assert_frame_equal(read_table(path, "y", missing="keep").frame, expected)
    filled = read_table(path, "y", missing="impute").frame
    assert filled.to_numpy().tolist() == [[2, "Kiel"], [3, "Bonn"], [4, "(missing)"]]


def test_the_frame_keeps_the_labels_of_a_source_frame_and_follows_a_selection():
    source = pd.DataFrame({" a ": [1, None, 3], "g": [5, 5, 6], "y": [0, 1, 1]}, index=list("pqr"))
    table = read_table(source, "y", group="g", missing="drop")
    assert table.frame.to_dict() == {" a ": {"p": 1, "r": 3}}
    last = table.select(np.array([1]))
    assert (last.frame.index[0], last.groups[0], last.lines[0], last.x[0, 0]) == ("r", 1, 3, 3)


def test_weeks_that_are_numbered_like_people_are_a_feature():
    table = read_table(with_column("week", [f"W{n + 1}" for n in PEOPLE]), "y")
    assert (list(table.frame), table.groups) == (["x", "week"], None)


@pytest.mark.parametrize("name", ["childid", "hhid", "famid", "studyid", "prolific_pid"])
def test_a_name_that_runs_into_its_id_is_asked_about(name):
    values = np.random.default_rng(0).permutation(PEOPLE * 7)
    with pytest.raises(ValueError, match=f'group="{name}"'):
        read_table(with_column(name, values), "y")
    assert "lipid" in read_table(with_column("lipid", values), "y").frame


@pytest.mark.parametrize(
    "spell", [lambda n: 1 + n / 100, "10,{:03}".format, "01-02-10{:02}".format]
)
def test_a_patients_number_may_look_like_a_fraction_or_a_date(spell, write):
    frame = with_column("patient_id", [*map(spell, PEOPLE + 1)])
    for source in frame, write(frame.to_csv(index=False)):
        table = read_table(source, "y", decimal=".")
        assert (table.feature_names, table.groups.tolist()) == (("x",), PEOPLE.tolist())
    table = Table(frame.drop(columns="y"), frame.y)
    assert (table.x.shape, table.groups.tolist()) == ((60, 1), PEOPLE.tolist())


def test_the_labels_index_groups_an_array_of_features():
    frame = with_column("patient_id", PEOPLE).set_index("patient_id")
    assert Table(frame.x.to_numpy(), frame.y).groups.tolist() == PEOPLE.tolist()
    assert Table(frame.x.to_numpy(), frame.y, groups=False).groups is None
    assert Table(frame.x.to_numpy(), frame.y.rename_axis("week")).groups is None
