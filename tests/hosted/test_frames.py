"""Frames, sparse rows, text and labels reach an estimator as in a plain loop on the same ids."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import jaxstab as js
from jaxstab.distributions import Table
from jaxstab.learners import Sklearn

M, RNG, ROWS = js.measures, np.random.default_rng(0), 90
FRAME = pd.DataFrame(
    {
        "age": np.where(RNG.random(ROWS) < 0.1, np.nan, RNG.normal(40, 9, ROWS)),
        "visits": RNG.integers(5, size=ROWS),
        "town": pd.Categorical(RNG.choice(["Ayr", "Bude", "Cork"], ROWS)),
        "note": [" ".join(RNG.choice(["ache", "cough", "rash"], 3)) for _ in range(ROWS)],
    },
    index=np.arange(ROWS) + 500,
)
X = RNG.normal(size=(ROWS, 3))
NUMBERS = pd.DataFrame(X, columns=["a", "b", "c"])
Y = (X[:, 0] + RNG.normal(size=ROWS) > 0).astype(int)
WORDS = np.array(["no", "yes"])[Y]
COUNTS = sparse.csr_matrix(RNG.poisson(0.5, (ROWS, 12)))


def named(**options):
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "visits"]),
        (OneHotEncoder(handle_unknown="ignore"), ["town"]),
        (TfidfVectorizer(), "note"),
    )
    return make_pipeline(columns, LogisticRegression(**options))


def rows_of(x, ids):
    return x.iloc[ids] if hasattr(x, "iloc") else x[ids]


def plain_error(estimator, x, y, train, test):
    """The mean chance of a wrong label."""
    fitted = clone(estimator).fit(rows_of(x, train), y[train])
    chances = fitted.predict_proba(rows_of(x, test))
    return 1 - (chances * (y[test][:, None] == fitted.classes_)).sum(1).mean()


def assert_as_a_plain_loop(estimator, table, x, y, n=40):
    result = js.run(js.Experiment(Sklearn(estimator), table, n), M.Gap(), 2, batch_size=2)
    train = np.asarray(result.replay(1).sample.ids)
    for name, test in ("train_risk", train), ("risk", np.setdiff1d(np.arange(ROWS), train)):
        expected = plain_error(estimator, x, y, train, test)
        assert result.samples[name][1] == pytest.approx(expected, abs=1e-6)


def only_sparse(x):
    assert sparse.issparse(x)
    return x


STACK = StackingClassifier([("bayes", GaussianNB()), ("line", LogisticRegression())], cv=2)
TREES = HistGradientBoostingClassifier(
    max_iter=3, min_samples_leaf=4, categorical_features="from_dtype"
)
SCALED = make_pipeline(make_column_transformer((StandardScaler(), ["a"])), LogisticRegression())
CASES = {
    "named columns, text labels": (named(class_weight={"yes": 3}), FRAME, WORDS),
    "sparse, ±1": (
        make_pipeline(FunctionTransformer(only_sparse), MultinomialNB()),
        COUNTS,
        2 * Y - 1,
    ),
    "categories and NaN": (TREES, FRAME.drop(columns="note"), Y == 1),
    "categories of numbers": (TREES, FRAME[["visits"]].astype("category").assign(a=X[:, 0]), Y),
    "raw text": (make_pipeline(TfidfVectorizer(), MultinomialNB()), FRAME["note"], Y),
    "NaN in an array": (make_pipeline(SimpleImputer(), GaussianNB()), FRAME[["age"]].values, Y),
    "numbers by name, 1 and 2": (SCALED, NUMBERS, Y + 1),
    "weights of 1 and 2": (LogisticRegression(class_weight={1: 5}), X, Y + 1),
    "three codes": (LogisticRegression(), X, np.array([-1, 4, 7])[Y + (X[:, 1] > 0)]),
    "a stack": (STACK, X, WORDS),
    "timestamps": (SCALED, NUMBERS.assign(a=1.7e9 + X[:, 0]), Y),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.quick_cases(0)
@pytest.mark.filterwarnings("error")
def test_a_run_gives_the_numbers_of_a_plain_loop(name):
    estimator, x, y = CASES[name]
    assert_as_a_plain_loop(estimator, Table(x, y), x, y)


class FromZero(ClassifierMixin, BaseEstimator):
    """Demands the labels 0, …, k − 1, as XGBoost does, and predicts their shares."""

    def fit(self, x, y):
        self.classes_, counts = np.unique(y, return_counts=True)
        if self.classes_.tolist() != list(range(len(counts))):
            raise ValueError("Invalid classes")
        self.shares_ = counts / len(y)
        return self

    def predict_proba(self, x):
        return np.tile(self.shares_, (len(x), 1))

    def predict(self, x):
        return self.predict_proba(x).argmax(1)


@pytest.mark.parametrize(
    ("y", "shares"), [([0, 2, 2, 2], [0.25, 0, 0.75]), ([1, 1, 1, 1], [0, 1, 0])]
)
def test_classes_are_recoded_for_an_estimator_that_demands_it(y, shares):
    learner, x = Sklearn(FromZero()), np.zeros((4, 1), np.float32)
    rows = js.Dataset(x, np.array(y), domain=js.Domain(whole_labels=True, classes=3))
    model = learner.fit(js.replay(js.Experiment(learner, Table(X, Y), 4), 0).algorithm_key, rows)
    assert_array_equal(learner.predict(model, x[:1]), [shares])


@pytest.mark.slow
def test_recoding_never_gives_one_class_the_weight_of_another():
    learner = Sklearn(LogisticRegression(class_weight={1: 9}))
    experiment = js.Experiment(learner, Table(X, 2 * Y, classes=3), 30)
    with pytest.raises(ValueError, match="class_weight"):
        js.run(experiment, M.Gap(), 2)


class Digits(RegressorMixin, BaseEstimator):
    """Predicts the digits that float32 would have lost of a feature, a label and a weight."""

    def fit(self, x, y, sample_weight):
        self.lost_ = 1e9 * (y.mean() - 1 + sample_weight.mean() - 2)
        return self

    def predict(self, x):
        return self.lost_ + 1e9 * (x[:, 0] - 3)


@pytest.mark.filterwarnings("ignore:Column 0 of y")
@pytest.mark.slow
def test_values_arrive_in_float64():
    steps = 1e-9 * np.arange(8)
    table = Table(3 + steps, 1 + steps, weights=2 + steps)
    trial = js.replay(js.Experiment(Sklearn(Digits()), table, 4), 0)
    ids = np.asarray(trial.sample.ids)
    assert_allclose(trial.fit.predictions(trial.sample), 2 * ids.mean() + ids, atol=1e-4)


@pytest.mark.slow
def test_a_row_that_was_changed_is_not_taken_from_the_table():
    learner = Sklearn(make_pipeline(make_column_transformer(("passthrough", ["b"])), Ridge()))
    trial = js.replay(js.Experiment(learner, Table(NUMBERS, X[:, 1]), 30), 0)
    moved = dataclasses.replace(trial.sample, x=trial.sample.x + 1)
    expected = Ridge().fit(moved.x[:, [1]], moved.y).predict(trial.sample.x[:, [1]])
    found = trial.train(moved, trial.algorithm_key).predictions(trial.sample)
    assert_allclose(found, expected, atol=1e-5)


@pytest.mark.slow
def test_code_for_arrays_still_runs_on_a_frame_of_numbers():
    estimator = make_pipeline(FunctionTransformer(lambda x: x[:, :1]), LogisticRegression())
    assert_as_a_plain_loop(estimator, Table(NUMBERS, Y), X, Y)


@pytest.mark.slow
def test_set_config_reaches_the_fits_and_names_the_computation(tmp_path):
    scale = FunctionTransformer(lambda x: x * (1 if hasattr(x, "columns") else 0))
    estimator = make_pipeline(StandardScaler(), scale, LogisticRegression())
    experiment = js.Experiment(Sklearn(estimator), Table(X, Y), 40)
    stored = js.Experiment(Sklearn(make_pipeline(StandardScaler(), Ridge())), Table(X, Y), 40)

    def risks():
        js.sweep(stored, M.Gap(), {"n": [20]}, trials=2, out=tmp_path)
        cells = (tmp_path / "jaxstab.json").read_text()
        return js.run(experiment, M.Gap(), 2).samples["risk"], "set_config" in cells

    before = risks()
    with sklearn.config_context(transform_output="pandas"):
        within = risks()
        assert_as_a_plain_loop(estimator, Table(X, Y), X, Y)
    assert (before[1], within[1]) == (False, True)
    assert (within[0] < before[0] - 0.03).all()
    assert_array_equal(risks()[0], before[0])


@pytest.mark.slow
def test_changed_text_or_labels_are_never_answered_from_a_store(tmp_path):
    def risk(frame, y):
        experiment = js.Experiment(Sklearn(named(class_weight={"no": 3})), Table(frame, y), 40)
        js.sweep(experiment, M.Gap(), {"distribution.replace": [True]}, 2, out=tmp_path)
        return js.load_sweep(tmp_path).samples()["risk"].tolist()

    telling = FRAME.assign(note=np.array(["well", "ill"])[Y])
    first = risk(FRAME, WORDS)
    assert first == risk(FRAME.copy(), WORDS)
    assert first != risk(telling, WORDS)
    assert first != risk(FRAME, np.array(["maybe", "no"])[Y])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["named columns, text labels", "sparse, ±1", "timestamps"])
def test_influence_at_probes_from_another_table(name):
    estimator, x, y = CASES[name]
    train, test = np.arange(60), np.arange(60, ROWS)
    table, probes = ((rows_of(x, ids), y[ids]) for ids in (train, test))
    found = js.influence(Sklearn(estimator), table, probes=probes, rows=[3])
    after, before = (plain_error(estimator, x, y, ids, test) for ids in (train[train != 3], train))
    assert found["risk_change"][0] == pytest.approx(after - before, abs=1e-6)


@pytest.mark.slow
def test_a_large_sparse_matrix_stays_sparse():
    rows = np.arange(20_000)
    x = sparse.csr_array((np.ones(20_000), (rows, rows % 2 * 99_999)), shape=(20_000, 100_000))
    table = Table(x, rows % 2)
    experiment = js.Experiment(Sklearn(MultinomialNB()), table, 5000, js.losses.ZeroOne())
    assert js.run(experiment, M.Gap(), 2)["risk"].value == 0
    with pytest.raises(ValueError, match=r"sparse.*8.0 GB.*toarray"):
        js.Experiment(js.learners.Ridge(), table, 10)


@pytest.mark.slow
def test_a_jax_learner_reads_small_sparse_rows_and_plus_and_minus_one():
    learner = js.learners.GD(js.losses.Hinge(), 5, 0.5)
    given, plain = (
        js.run(js.Experiment(learner, table, 20), M.Gap(), 4).samples["risk"]
        for table in (Table(COUNTS, 2 * Y - 1), Table(COUNTS.toarray(), Y))
    )
    assert_array_equal(given, plain)


def test_plus_and_minus_one_stay_amounts_for_a_regression():
    classifying = js.Experiment(js.learners.LogisticRegression(0.1), Table(X, 2 * Y - 1), 20)
    assert_array_equal(classifying.distribution.y, Y)
    regressing = dataclasses.replace(classifying, learner=js.learners.Ridge(), loss=None)
    assert_array_equal(regressing.distribution.y, 2 * Y - 1)
    assert regressing.domain.classes is None
    assert js.Experiment(js.learners.KNN(3), Table(X, Y + 1, classes=2), 20).domain.binary


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (FRAME, "'town' holds text.*read_table.*Sklearn"),
        (FRAME[["visits", "age"]], r"NaN at row \d+, column 1 \('age'\).*imputer"),
        (FRAME["note"], "holds text"),
    ],
)
def test_a_jax_learner_is_refused_with_the_cause_and_the_fix(x, message):
    with pytest.raises(ValueError, match=message):
        js.Experiment(js.learners.KNN(3), Table(x, Y), 20)


@pytest.mark.slow
def test_a_table_takes_what_read_table_returns():
    source = FRAME.drop(columns="note").assign(ill=WORDS, ward=np.arange(ROWS) // 3)
    data = js.read_table(source.drop(columns="ward"), "ill", missing="keep")
    imputing = make_pipeline(SimpleImputer(), LogisticRegression(class_weight={"yes": 2}))
    assert_as_a_plain_loop(imputing, Table(data), data.x, WORDS)
    assert_as_a_plain_loop(TREES, Table(data.x, data.y), data.x, Y)
    by_town = make_pipeline(make_column_transformer((OneHotEncoder(), ["town"])), MultinomialNB())
    assert_as_a_plain_loop(by_town, Table(data), source, Y)

    data = js.read_table(source.drop(columns="age"), "ill", group="ward")
    table = dataclasses.replace(Table(data), replace=True)
    assert_array_equal(table.x, data.x)
    assert_array_equal(table.groups, np.arange(ROWS) // 3)
    assert_array_equal(table._metadata.index, FRAME.index)
    assert (table._metadata.columns, table._metadata.labels) == (data.feature_names, ("no", "yes"))
    js.run(js.Experiment(js.learners.KNN(3), table, 10), M.Gap(), 2)


@pytest.mark.slow
def test_a_wrapper_and_a_comparison_keep_the_frame():
    learners = {"one": Sklearn(named()), "bags": js.learners.Bagged(Sklearn(named()), 2, 0.9)}
    found = js.compare(learners, Table(FRAME, pd.Categorical(WORDS)), 40, trials=2)
    assert_allclose(found["bags"].samples["risk"], found["one"].samples["risk"], atol=0.05)
