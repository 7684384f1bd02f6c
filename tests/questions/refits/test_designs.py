"""A count of 2 is the row twice, and 0 is no row, for every kind of learner."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model, pipeline, preprocessing

import jaxstab as js

D, L, Z = js.distributions, js.learners, js.designs
RNG = np.random.default_rng(0)
X = RNG.normal(size=(24, 2)) * [1, 5] + 3
Y = X[:, 0] + RNG.normal(size=24)
NEW = RNG.normal(size=(5, 2)) + 3
PEOPLE = RNG.permutation(np.repeat(np.arange(9), [1, 2, 2, 3, 3, 3, 3, 3, 4]))
DESIGNS = [Z.Bootstrap(), Z.Subsample(), Z.Coins(), Z.Halves(), Z.Seeds()]


def scaled_fit(key, x, y):
    z = (x - x.mean(0)) / x.std(0)
    return x.mean(0), z.T @ y / len(x) / x.std(0)


def careless_fit(key, x, y, weights):
    return x.mean(0), weights * y @ (x - x.mean(0)) / weights.sum()


def careful_fit(key, x, y, weights):
    centre = weights @ x / weights.sum()
    return centre, weights * y @ (x - centre) / weights.sum()


def linear(model, x):
    return (x - model[0]) @ model[1]


def by_function(fit, *extra):
    return lambda x, y, at: linear(fit(None, x, y, *(np.ones(len(y)) for _ in extra)), at)


def scaled_ridge():
    return pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge())


def by_ridge(x, y, at):
    return linear_model.Ridge(len(y) * 0.1 / 2).fit(x, y).predict(at)


def by_neighbours(x, y, at):
    return y[np.linalg.norm(at[:, None] - x, axis=2).argsort(1, kind="stable")[:, :2]].mean(1)


LEARNERS = {
    "ridge": (L.Ridge(0.1, intercept=True), by_ridge),
    "knn": (L.KNN(2), by_neighbours),
    "pipeline": (L.Sklearn(scaled_ridge()), lambda x, y, at: scaled_ridge().fit(x, y).predict(at)),
    "plain": (L.from_functions(scaled_fit, linear), by_function(scaled_fit)),
    "careless": (L.from_functions(careless_fit, linear), by_function(careless_fit, 1)),
    "careful": (L.from_functions(careful_fit, linear), by_function(careful_fit, 1)),
}


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("name", "design", "groups"),
    [
        ("pipeline", Z.Bootstrap(), PEOPLE),
        ("careless", Z.Coins(), None),
        *(("ridge", each, None) for each in DESIGNS),
        ("ridge", Z.Halves(), PEOPLE),
        ("knn", Z.Bootstrap(), None),
        ("knn", Z.Coins(), PEOPLE),
        ("pipeline", Z.Coins(), None),
        ("plain", Z.Bootstrap(), None),
        ("plain", Z.Subsample(), PEOPLE),
        ("careful", Z.Coins(), None),
    ],
)
def test_a_refit_is_a_fit_on_the_rows_themselves(name, design, groups):
    learner, by_hand = LEARNERS[name]
    fits = js.refit(learner, D.Table(X, Y, groups=groups), design, 4, at=NEW)
    for counts, said in zip(fits.counts, fits.predictions, strict=True):
        rows = np.repeat(np.arange(24), counts)
        np.testing.assert_allclose(said, by_hand(X[rows], Y[rows], NEW), atol=2e-4)
    np.testing.assert_allclose(fits.instability().prediction, by_hand(X, Y, NEW), atol=2e-4)


@pytest.mark.slow
def test_a_learner_that_ignores_its_weights_in_part_is_refused_on_uneven_groups():
    table = D.Table(X, Y, groups=PEOPLE)
    with pytest.raises(ValueError, match="means and counts too"):
        js.run(js.Experiment(LEARNERS["careless"][0], table, 4), js.measures.Gap(), 2)
    assert js.run(js.Experiment(LEARNERS["careful"][0], table, 4), js.measures.Gap(), 2).trials == 2


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("design", DESIGNS[:4])
def test_each_design_has_its_law(design):
    counts = js.refit(L.Mean(), (np.zeros(21), np.zeros(21)), design, 4000).counts
    size, variance = {
        "Bootstrap": (21, 20 / 21),
        "Subsample": (15, 15 * 6 / 21**2),
        "Coins": (10.5, 1 / 4),
        "Halves": (10, 10 * 11 / 21**2),
    }[type(design).__name__]
    assert np.abs(counts.mean(0) - size / 21).max() < 4.5 * np.sqrt(variance / 4000)
    assert abs(counts.var() - variance) < 4.5 * np.sqrt(3 / counts.size)
    assert isinstance(design, Z.Coins) or set(counts.sum(1)) == {size}
    assert not isinstance(design, Z.Halves) or (counts[::2] + counts[1::2]).max() == 1


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS[:4])
def test_designs_keep_groups_whole_and_every_class(design):
    y = np.isin(PEOPLE, (1, 5))
    counts = js.refit(L.Mean(), D.Table(X, y, groups=PEOPLE, stratify=True), design, 200).counts
    assert (counts == counts[:, np.unique(PEOPLE, return_index=True)[1]][:, PEOPLE]).all()
    assert (counts @ y).min() > 0
    assert (counts @ ~y).min() > 0
    assert (counts.min(0) == 0).all()


@pytest.mark.slow
def test_a_network_trains_on_the_real_rows_alone():
    """A row that is left out may hold anything."""
    sgd = L.SGD(
        js.losses.Squared(), None, 1e-3, epochs=2, order="reshuffle", model=js.models.MLP(3)
    )
    one, other = (js.refit(sgd, (X, y), Z.Coins(), 8, at=NEW) for y in (Y, Y + 9 * np.eye(24)[3]))
    same = (one.predictions == other.predictions).all(1)
    assert (same == (one.counts[:, 3] == 0)).all()


@pytest.mark.slow
def test_a_frame_reaches_its_pipeline_and_keeps_its_index():
    from sklearn.compose import make_column_transformer

    frame = pd.DataFrame(
        {"size": X[:, 0], "town": list("abc") * 8}, index=[*"ABCDEFGHIJKLMNOPQRSTUVWX"]
    )
    columns = make_column_transformer(
        (preprocessing.OneHotEncoder(), ["town"]), remainder="passthrough"
    )
    model = pipeline.make_pipeline(columns, linear_model.LogisticRegression())
    y, learner = np.where(Y > 3, "ill", "well"), L.Sklearn(model, summary=lambda f: f[-1].coef_)
    fits = js.refit(learner, (frame, y), trials=4, at=frame.iloc[[5, 2]])
    found = fits.instability()
    assert [*found.index] == ["F", "C"]
    np.testing.assert_allclose(
        found.prediction, model.fit(frame, y).predict_proba(frame)[[5, 2], 1], atol=1e-5
    )
    assert fits.out_of_bag().index.equals(frame.index)
    assert fits.selection().frequencies.index[0] == "entry 0"


def test_a_replay_holds_the_rows_of_its_refit():
    fits = js.refit(
        L.from_functions(lambda key, x, y: y.sum(), lambda m, x: jnp.full(len(x), m)),
        (X, Y),
        trials=5,
    )
    trial = fits.replay(3)
    assert (np.bincount(trial.sample.ids, minlength=24) == fits.counts[3]).all()
    assert trial.model == pytest.approx(fits.predictions[3, 0])


@pytest.mark.slow
@pytest.mark.parametrize("on_host", [False, True])
def test_new_rows_are_matched_by_name_and_encoded_as_the_table_was(on_host):
    from sklearn.compose import make_column_transformer

    frame = pd.DataFrame({"size": X[:, 0], "town": list("abc") * 8, "sex": list("fm") * 12})
    data = js.read_table(frame.assign(y=np.array(["low", "mid", "top"])[Y.argsort() % 3]), "y")
    text = (preprocessing.OneHotEncoder(), ["town", "sex"])
    columns = make_column_transformer(text, remainder="passthrough")
    model = pipeline.make_pipeline(columns, linear_model.LogisticRegression())
    labelled = L.Sklearn(
        model, summary=lambda f: pd.Series(f[1].coef_[0], f[0].get_feature_names_out())
    )
    learner, new = labelled if on_host else L.KNN(3), frame.iloc[[7, 1], ::-1].assign(id=0)
    fits, own = (js.refit(learner, data, trials=2, at=at) for at in (new, None))
    np.testing.assert_allclose(fits.predictions, own.predictions[:, [7, 1]], atol=1e-6)
    assert set(own.instability()["class"]) <= {"low", "mid", "top"}
    assert not on_host or fits.selection().frequencies.index[-1] == "remainder__size"
    for wrong, message in (new.assign(town="z"), "'z' in the column"), (new[["size"]], "lack"):
        with pytest.raises(ValueError, match=message):
            js.refit(learner, data, trials=2, at=wrong)


def test_rows_are_never_paired_or_split_wrongly():
    frame = pd.DataFrame({"patient_id": PEOPLE + 100, "size": X[:, 0], "y": Y})
    assert D.Table(js.read_table(frame, "y")).capacity == len(set(PEOPLE))
    with pytest.raises(ValueError, match="in another order"):
        D.Table(frame[["size"]], frame.y[::-1])
