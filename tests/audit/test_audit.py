import json
import re
import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets, impute, neighbors, pipeline, preprocessing

import jaxstab as js
from jaxstab.audit import candidates, findings, output, refitted, wording
from jaxstab.audit.influential import RowSearch
from jaxstab.audit.preprocessing import Preprocessed, mark_gaps
from jaxstab.cli import main


@pytest.fixture
def audit(tmp_path, monkeypatch, capsys):
    """Run the command in a folder that holds table.csv, and give (status, stdout, stderr)."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 2))
    frame = pd.DataFrame({"a": x[:, 0], "b": 1e9 + x[:, 1], "<b>y": x.sum(1) + rng.normal(size=60)})
    frame.iloc[17] = [3.0, 1e9 + 3, -40.0]  # on line 20, below the title and the header
    frame.iloc[31], frame.iloc[5, 0] = frame.iloc[30], np.nan
    (tmp_path / "table.csv").write_text("Title\n" + frame.to_csv(index=False))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("warnings.showwarning", lambda *_, **__: None)  # `main` replaces it

    def run(*options):
        monkeypatch.setattr(
            sys, "argv", ["jaxstab", "audit", "table.csv", "--target=<B>Y", *options]
        )
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


def test_a_target_with_one_value_is_refused(audit):
    pd.DataFrame({"a": np.arange(30) / 7, "<b>y": "ill"}).to_csv("table.csv", index=False)
    status, _, said = audit()
    assert status
    assert "nothing to learn" in " ".join(said.split())


@pytest.mark.slow
def test_preprocessing_is_fitted_on_the_training_rows_alone():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(50, 4)) * [1, 100, 0.01, 0] + 0.1, rng.normal(size=50)
    x[30:] += [2, 50, 0, 1]
    x[::7, 1] = np.nan
    steps = impute.SimpleImputer(), preprocessing.StandardScaler(), neighbors.KNeighborsRegressor(3)
    expected = pipeline.make_pipeline(*steps).fit(x[:30], y[:30]).predict(x[30:])
    marked, incomplete = mark_gaps(x)
    learner, rows = Preprocessed(js.learners.KNN(3), incomplete, True), jnp.asarray(marked)
    model = learner.fit(jax.random.key(0), js.Dataset(rows[:30], jnp.asarray(y[:30])))
    assert_allclose(learner.predict(model, rows[30:]), expected, atol=1e-5)


@pytest.mark.slow
def test_the_report_names_the_planted_row_and_the_duplicates(audit, tmp_path):
    status, text, _ = audit("--learner=linear", "--trials=20")
    assert status == 0
    text = " ".join(text.split())
    assert re.search(r"rise in squared error linear 20 -40 [\d.]+ -\d", text)
    assert re.search(r"1 row stands out\. .* usual miss 20 -40 [\d.]+ ", text)
    for phrase in (
        "could as well have been anywhere from",
        "(regression)",
        "lines 33, 34",
        "conditional on this table",
        "inside each trial",
    ):
        assert phrase in text
    page = (tmp_path / "table-audit.html").read_text()
    assert "<b>" not in page
    assert "&lt;b&gt;y" in page
    assert page.count("<img") == 2
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))


@pytest.mark.slow
def test_a_users_estimator_is_compared_on_the_same_rows(audit, tmp_path):
    (tmp_path / "my_models.py").write_text(
        "from sklearn import linear_model, pipeline, preprocessing\n"
        "ridge = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge())\n"
    )
    options = "--learner=linear", "--learner=my_models:ridge", "--exclude=b", "--drop-duplicates"
    status, text, notes = audit(*options, "--trials=10", "--json", "--out=pages/r.html")
    assert status == 0
    rows = {(row["learner"], row["quantity"]): row for row in json.loads(text)}
    assert rows["linear", "risk"]["value"] > 1
    assert abs(rows["linear", "risk_minus[my_models:ridge]"]["value"]) < 1e-3
    assert rows["linear", "seed_prediction_change"]["value"] == 0
    assert ("my_models:ridge", "influence[20]") in rows
    assert "Dropped 1 of 60 rows" in notes
    assert (tmp_path / "pages/r.html").exists()


@pytest.mark.slow
def test_a_learner_that_always_fails_is_reported_with_its_message(audit):
    status, text, _ = audit("--learner=sklearn.svm:SVC", "--trials=4")
    assert status == 2
    assert "4 of 4 trials failed" in text
    assert "SVC failed in every trial" in text


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--learner=kn", "Did you mean 'knn'"),
        ("--learner=absent:model", "Cannot import 'absent'"),
        ("--learner=math:pi", "is a float"),
        ("--n=30", "at most 29"),
        ("--trials=0", "at least 2"),
        ("--out=table.csv", "would overwrite the table"),
        ("--out=.", "names the folder"),
        ("--missing=error", "pass --missing drop to drop such rows, --missing impute."),
        ("--exclude=<b>y", "Take it out of --exclude."),
    ],
)
def test_mistakes_are_named(audit, option, message):
    status, text, notes = audit(option)
    assert (status, text) == (2, "")
    assert message in notes


@pytest.mark.slow
def test_the_built_in_learners_classify_iris():
    found = findings.audit(js.read_table(datasets.load_iris(as_frame=True).frame, "target"))
    assert {name: findings.is_random(each) for name, each in found.comparison.items()} == {
        "knn": False,
        "linear": False,
        "mlp": True,
    }
    assert all(0.01 < each["risk"].value < 0.1 for each in found.comparison.values())
    assert "churn" in output.Audit(found, "iris").to_page()


def test_a_wrong_file_is_refused_before_jax_loads():
    code = (
        "import sys; from jaxstab.cli import main\n"
        "sys.argv[1:] = 'audit no.csv --target y'.split()\n"
        "try: main()\nexcept SystemExit as stop: sys.exit(stop.code + ('jax' in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 2


def patients(sick_share):
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(150), rng.integers(3, 6, 150))
    x = rng.normal(size=(150, 3))[person] + 0.01 * rng.normal(size=(len(person), 3))
    sick = (np.arange(150) < 150 * sick_share)[person] * 1
    return pd.DataFrame(x, columns=list("abc")).assign(patient_id=person + 1000, sick=sick)


@pytest.mark.slow
def test_a_repeating_identifier_groups_the_rows_and_the_report_says_so_first(audit):
    patients(0.5).rename(columns={"sick": "<b>y"}).to_csv("table.csv", index=False)
    options = "--learner=knn", "--trials=20", "--json"
    status, text, notes = audit(*options, "--metric=brier")
    rows = {row["quantity"]: row["value"] for row in json.loads(text)}
    assert status == 0
    assert 0 <= notes.find("share a 'patient_id' stay together") < notes.find("Predicting")
    assert abs(rows["risk"] - 0.5) < 3 * 0.5 / np.sqrt(90)  # of 90 new patients
    assert rows["brier"] > 0.25


def test_uneven_groups_get_enough_probes():
    person = np.repeat(np.arange(400), np.where(np.arange(400) % 10, 2, 40))
    x, y = np.random.default_rng(0).normal(size=(2, len(person)))
    data = js.read_table(pd.DataFrame({"id": person, "x": x, "y": y}), "y", group="id")
    plan = findings._plans(data, candidates.candidates(["knn"], data, 20), 20, False, [])["knn"]
    for measure in plan.recipe.measures:
        assert not any("biased" in each for each in measure.notes(plan.experiment))


@pytest.mark.slow
def test_a_rare_class_leads_with_auc_and_is_in_every_sample():
    data = js.read_table(patients(0.02), "sick", group="patient_id")
    found = findings.audit(data, ["knn"], trials=20)
    assert found.comparison["knn"]["train_auc"].undefined == 0
    assert re.search(r"In short\s+-+\s+knn has AUC", str(output.Audit(found, "patients")))


@pytest.mark.slow
def test_a_learner_that_ranks_well_is_not_said_to_guess():
    rng, ill = np.random.default_rng(1), np.arange(1000) < 220
    frame = pd.DataFrame(rng.normal(size=(1000, 8)), columns=list("abcdefgh"))
    data = js.read_table(frame.assign(a=frame.a + 0.62 * ill, ill=ill), "ill")
    found = findings.audit(data, ["linear"], trials=40)
    assert found.comparison["linear"]["risk"].value > 0.22
    assert found.comparison["linear"]["auc"].low > 0.6
    assert "guessing on" not in " ".join(str(output.Audit(found, "table")).split())


@pytest.mark.slow
def test_refits_that_are_not_kept_in_memory_give_the_same_findings(monkeypatch):
    x = np.random.default_rng(0).normal(size=90) + 9 * (np.arange(90) % 3)
    kinds = np.array(list("abc"))[np.where(np.arange(90) == 7, 0, np.arange(90) % 3)]
    data = js.read_table(pd.DataFrame({"x": x, "y": kinds}), "y")
    (knn,) = candidates.candidates(["knn"], data, 36)
    whole = refitted.refitted(knn, data, False, 0)
    monkeypatch.setattr(refitted, "_MEMORY", 2e4)
    streamed = refitted.refitted(knn, data, False, 0)
    with pytest.raises(ValueError, match="was not kept"):
        _ = streamed.fits.predictions
    assert [each.row for each in whole.suspects] == [7]
    assert streamed.suspects[0].said == whole.suspects[0].said
    assert [each for _, each in streamed.unstable] == [each for _, each in whole.unstable]


@pytest.mark.slow
def test_rows_that_change_nothing_are_not_listed():
    frame = pd.DataFrame({"x": np.linspace(0, 1, 60) + np.repeat([0, 99], 30)})
    found = findings.audit(js.read_table(frame.assign(y=frame.x > 50), "y"), ["knn"], trials=4)
    report = output.Audit(found, "apart")
    assert "No row stands out for knn: none changes" in " ".join(str(report).split())
    assert not [row for row in report.to_rows() if row["quantity"].startswith("influence")]


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "classes"), [(300, 2), (300, 3), (5400, 2)])
def test_flipped_labels_are_doubted_and_a_rare_class_is_not(rows, classes):
    rng = np.random.default_rng(0)
    y = rng.choice(classes, rows, p=[0.1, *[0.9 / (classes - 1)] * (classes - 1)])
    frame = pd.DataFrame(rng.normal(size=(rows, 3)) + 7 * np.eye(3)[y], columns=list("abc"))
    noise = frame.assign(y=rng.permutation(y == 0))
    y[[7, 70]] = (y[[7, 70]] + 1) % classes
    found = findings.audit(js.read_table(frame.assign(y=y), "y"), ["linear"], trials=4).refitted
    assert {each.row for each in found.suspects} == {7, 70}
    assert (found.trained_on, len(found.instability)) == (min(rows, 5000), rows)
    assert [row for row, _ in found.unstable] == [*found.instability.mape.nlargest(5).index]
    for row, moved in found.unstable:
        assert moved.value == pytest.approx(found.instability.mape[row], rel=1e-4)
    assert findings.audit(js.read_table(noise, "y"), ["linear"], trials=4).refitted.suspected == 0


@pytest.mark.slow
def test_a_pipeline_may_name_its_columns_and_is_told_when_it_only_guesses(audit, tmp_path):
    table = patients(0.5).rename(columns={"sick": "<b>y"}).assign(ward=lambda t: t.a > 0)
    table.loc[3, "a"], table["ward"] = np.nan, np.where(table.ward, "east", "west")
    table.to_csv("table.csv", index=False)
    (tmp_path / "clinic.py").write_text(
        "from sklearn import compose, dummy, impute, pipeline, preprocessing\n"
        "steps = (impute.SimpleImputer(), ['a']), (preprocessing.OneHotEncoder(), ['ward'])\n"
        "columns = compose.make_column_transformer(*steps)\n"
        "model = pipeline.make_pipeline(columns, dummy.DummyClassifier())\n"
    )
    status, text, _ = audit("--learner=clinic:model", "--group=patient_id", "--trials=4")
    assert status == 0
    assert "failed" not in text
    for phrase in "no better than guessing", "Least stable predictions", "as a frame":
        assert phrase in " ".join(text.split())


def test_a_learner_that_shuffles_has_its_rows_replaced_and_not_removed():
    from sklearn.linear_model import SGDRegressor

    x = np.random.default_rng(0).normal(size=(100, 3))
    shuffles = SGDRegressor(max_iter=5, tol=None, learning_rate="constant", eta0=0.05)
    learner = js.learners.Sklearn(shuffles, processes=False)
    with pytest.raises(ValueError, match="noise of its seed"):
        js.influence(learner, (x[:, :2], x.sum(1)), rows=[0], progress=False)
    data = js.read_table(pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x.sum(1)}), target="y")
    candidate = candidates.AuditedLearner("own", learner, "", built_in=False, refits=8)
    assert RowSearch(data, 0).run(candidate, learner, random=True).replaced


@pytest.mark.slow
def test_one_group_is_not_measured_where_its_size_changes_every_draw(audit, tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 3))
    people = np.repeat(np.arange(100), np.tile([1, 3], 50))
    table = {"patient_id": people, "a": x[:, 0], "b": x[:, 1], "<b>y": x.sum(1)}
    pd.DataFrame(table).to_csv("table.csv", index=False)
    (tmp_path / "shuffling.py").write_text(
        "from sklearn.linear_model import SGDRegressor\n"
        "model = SGDRegressor(max_iter=5, tol=None, learning_rate='constant', eta0=0.05)\n"
    )
    status, text, _ = audit("--learner=shuffling:model", "--learner=linear", "--trials=4")
    text = " ".join(text.split())
    assert status == 0
    assert text.count("Replacing one training") == 1
    assert text.count("another size changes all its random draws") == 1


def write_series():
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=80).strftime("%d/%m/%Y")
    frame = pd.DataFrame({"sold on": days, "a": rng.normal(size=80), "<b>y": np.arange(80) / 2})
    frame[::-1].to_csv("table.csv", index=False)


def test_a_series_is_not_split_at_random(audit):
    write_series()
    status, _, error = audit()
    assert status != 0
    assert re.search(r"not independent.*--time 'sold on'.*--independent", " ".join(error.split()))


@pytest.mark.slow
def test_a_series_is_tested_on_what_follows(audit):
    write_series()
    status, printed, said = audit("--time=sold on", "--learner=linear", "--trials=20", "--json")
    risk = next(each["value"] for each in json.loads(printed) if each["quantity"] == "risk")
    # The next 20 rows lie 10 above the mean of a window of 20, whose variance is (20² − 1)/48.
    assert (status, risk) == (0, pytest.approx(100 + 399 / 48, rel=0.1))
    assert "consecutive by 'sold on'" in said
    with open("table-audit.html", encoding="utf-8") as page:
        assert "block bootstrap" in page.read()


def test_what_has_no_number_is_not_drawn_as_nothing():
    def found(value):
        return js.Estimate(value, value, value, 0.0, 4, 4 * np.isnan(value), "estimate", "")

    results = {"a": {"change": found(0.0)}, "b": {}, "c": {"change": found(np.nan)}}
    _, (axes,) = output.style.new_figure()
    output._bars(axes, SimpleNamespace(comparison=results), {"change": "one row"}, ["red"])
    texts = {text.xy[1]: text.get_text() for text in axes.texts}
    assert texts == {1: "not measured", 2: "failed"}


@pytest.mark.slow
def test_a_learner_that_lost_to_a_slow_one_is_not_called_unbeaten(monkeypatch):
    monkeypatch.setattr(findings, "MOST_ROWS", 100)
    x = np.random.default_rng(0).normal(size=(200, 2))
    data = js.read_table(pd.DataFrame(x, columns=["a", "b"]).assign(y=(x**2).sum(1)), "y")
    found = findings.audit(data, ["knn", "linear"], trials=10)
    assert found.comparison["knn"]["risk"].value < found.comparison["linear"]["risk"].value
    assert "linear, the best apart from knn" in " ".join(str(output.Audit(found, "t")).split())


def test_decisions_that_favour_a_rare_class_are_not_called_guesses():
    ill = np.arange(100) < 8
    data = SimpleNamespace(classes=("well", "ill"), y=ill)
    # Right on three quarters of each class, and with no scores to take an AUC of.
    comparison = {"vote": {"risk": SimpleNamespace(value=0.25)}}
    (said,) = wording._no_better(SimpleNamespace(data=data, comparison=comparison, metrics=[]))
    assert "guessing" not in said
    assert "vote is wrong at least as often" in said


@pytest.mark.slow
def test_refits_that_overflow_float32_are_kept():
    dose = np.append(60.0, np.linspace(0, 3, 39))  # 0.60, mistyped
    data = js.read_table(pd.DataFrame({"dose": dose, "y": np.exp(dose % 60)}), "y")
    (found,) = candidates.candidates([f"{__name__}:LOG_LINEAR"], data, 16)
    fits = refitted.refitted(found, data, False, 0).fits
    assert not fits.failed.any()
    assert_allclose(fits.predictions.max(), np.exp(60))


LOG_LINEAR = js.learners.from_functions(
    lambda key, x, y: (x[:, 0] @ jnp.log(y)) / (x[:, 0] @ x[:, 0]),
    lambda slope, x: jnp.exp(slope * x[:, 0]),
)
