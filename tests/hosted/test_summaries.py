"""Summaries and their distances, against plain fits on the same rows."""

import itertools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import NMF, PCA, FactorAnalysis, FastICA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import RFE, SelectKBest, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import jaxstab as js
from jaxstab.distributions import Table
from jaxstab.learners import Sklearn, from_functions
from jaxstab.measures import distances
from jaxstab.perturbations import ReplaceSeveral

M, RNG = js.measures, np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(90, 6)), columns=[*"abcdef"])
Y = X["a"].to_numpy() + RNG.normal(size=90)
BLOBS = RNG.normal(size=(90, 2)) + 50 * np.eye(3, 2)[np.arange(90) % 3]
CHANGE = ReplaceSeveral(10)


def jaccard(a, b):
    return len(set(a) ^ set(b)) / max(1, len(set(a) | set(b)))


def in_best_order(a, b):
    return min(np.linalg.norm(a - b[[*order]]) for order in itertools.permutations(range(len(a))))


def support(fitted):
    return np.flatnonzero(fitted.coef_)


def names(fitted):
    return [*fitted.feature_names_in_[support(fitted)]]


def flat(parts):
    return np.append(parts["w"], parts["b"])


LASSO, BEST = Lasso(0.2), SelectKBest(f_regression, k=3)
CASES = {
    "indices": (LASSO, support, "jaccard", jaccard),
    "components": (
        PCA(2),
        lambda fitted: fitted.components_,
        "subspace",
        lambda a, b: np.sin(subspace_angles(a.T, b.T).max()),
    ),
    "names": (LASSO, names, "jaccard", jaccard),
    "names as masks": (LASSO, names, "euclidean", lambda a, b: len(set(a) ^ set(b)) ** 0.5),
    "other names": (LASSO, lambda f: {f"{each}²" for each in names(f)}, "jaccard", jaccard),
    "mask": (
        BEST,
        lambda fitted: fitted.get_support(),
        "jaccard",
        lambda a, b: (a ^ b).sum() / (a | b).sum(),
    ),
    "dict": (
        LASSO,
        lambda fitted: {"w": fitted.coef_, "b": fitted.intercept_},
        "euclidean",
        lambda a, b: np.linalg.norm(flat(a) - flat(b)),
    ),
    "sorted series": (
        LASSO,
        lambda fitted: pd.Series(fitted.coef_, fitted.feature_names_in_).sort_values(),
        "euclidean",
        lambda a, b: np.linalg.norm(a - b),
    ),
    "function of names": (LASSO, names, lambda a, b: len({*a, "f"} - {*b}), None),
    "function in JAX": (LASSO, lambda f: f.coef_, lambda a, b: abs(a - b).max(), None),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_parameter_change_is_the_distance_between_plain_summaries(name):
    estimator, summary, distance, plain = CASES[name]
    table = Table(X) if name == "components" else Table(X, Y)
    experiment = js.Experiment(Sklearn(estimator, summary=summary), table, 30)
    result = js.run(experiment, M.ParameterChange(CHANGE, distance=distance), 4, batch_size=4)
    expected = []
    for trial in map(result.replay, range(4)):
        both = [np.asarray(rows.ids) for rows in (trial.sample, trial.neighbour().sample)]
        fits = [summary(clone(estimator).fit(X.iloc[ids], Y[ids])) for ids in both]
        expected.append((plain or distance)(*fits))
    assert max(expected) > 0
    assert_allclose(result.samples["parameter_change"], expected, atol=2e-6)


@pytest.mark.slow
def test_a_list_of_names_gives_a_mask_by_column():
    learner = Sklearn(LASSO, summary=lambda fitted: ["e", "b"])
    trial = js.replay(js.Experiment(learner, Table(X, Y), 30), 0)
    listed = learner.declaration.summary(trial.model).parameters
    assert_array_equal(listed.mask(6), [0, 1, 0, 0, 1, 0])


@pytest.mark.slow
def test_a_summary_of_another_shape_fails_its_trial_alone_and_says_why():
    y = np.where(np.arange(90) < 3, 2, Y > 0)
    learner = Sklearn(LogisticRegression(), summary=lambda fitted: fitted.coef_)
    measures = [M.Gap(), M.ParameterChange(js.perturbations.RemoveOne())]
    with pytest.warns(js.FailedTrialsWarning, match=r"shape \(1, 6\).*lacks a class"):
        result = js.run(js.Experiment(learner, Table(X, y, classes=3), 25), measures, 12)
    lacks = [2 not in result.replay(i).neighbour().sample.y for i in range(12)]
    assert_array_equal(np.isnan(result.samples["parameter_change"]), lacks)
    assert result["risk"].failed == 0


@pytest.mark.slow
def test_replicability_compares_summaries():
    learner = Sklearn(Lasso(0.25), summary=names)
    result = js.run(js.Experiment(learner, Table(X, Y), 40), M.Replicability(), 12)
    expected = []
    for trial in map(result.replay, range(12)):
        both = [np.asarray(rows.ids) for rows in (trial.sample, trial.replica_sample)]
        one, other = (names(Lasso(0.25).fit(X.iloc[ids], Y[ids])) for ids in both)
        expected.append(one == other)
    assert 0 < sum(expected) < 12
    assert_array_equal(result.samples["replicability"], expected)


@pytest.mark.slow
def test_distances_of_arrays():
    a, b = RNG.normal(size=(2, 3, 7))
    mixed = RNG.normal(size=(3, 3)) @ a
    assert distances.between("subspace", a, mixed) < 1e-5
    assert distances.between("subspace", a.T, mixed.T) < 1e-5
    assert distances.between("subspace", a, a * np.array([[1], [1], [0]])) == pytest.approx(1)
    assert distances.between("matching", a, b) == pytest.approx(in_best_order(a, b))
    lasso = (jnp.array([1.0, 0, 2, 0]), jnp.float32(3)), (jnp.array([5.0, 1, 0, 0]), jnp.float32(1))
    assert distances.between("jaccard", *lasso) == pytest.approx(2 / 3)
    assert distances.between("jaccard", jnp.array([0, 4, 2]), jnp.array([2, 0, 5])) == 0.5
    assert distances.between("jaccard", jnp.array([0, 1, 1]), jnp.array([0, 0, 1])) == 0.5


@pytest.mark.parametrize("estimator", [KMeans(3, n_init=2), GaussianMixture(3)])
@pytest.mark.slow
def test_the_same_clusters_under_other_numbers_are_no_change(estimator):
    learner = Sklearn(
        estimator,
        summary=lambda f: (
            getattr(f, "means_", None) if hasattr(f, "means_") else f.cluster_centers_
        ),
    )
    measures = [each(distance="partition") for each in (M.SampleChange, M.SeedChange, M.Churn)]
    measures += [M.Replicability(distance="partition"), M.ParameterChange(distance="matching")]
    result = js.run(js.Experiment(learner, Table(BLOBS), 30), measures, 4, batch_size=4)
    assert [result[name].value for name in ("sample_churn", "seed_churn", "churn")] == [0, 0, 0]
    assert result["replicability"].value == 1
    assert 0 < result["parameter_change"].value < 1


@pytest.mark.slow
def test_partition_is_the_least_share_that_differs():
    def nearest(centres, x):
        return ((x[:, None] - centres) ** 2).sum(-1).argmin(1)

    learner = from_functions(lambda key, x, y: x[:3], nearest, clusters=True)
    result = js.run(js.Experiment(learner, Table(X), 20), M.SampleChange(distance="partition"), 3)
    for index, found in enumerate(result.samples["sample_churn"]):
        trial = result.replay(index)
        probes = np.asarray(trial.probes(256, samples=2).x)
        one, other = (nearest(np.asarray(m), probes) for m in (trial.model, trial.replica_model))
        orders = itertools.permutations(range(3))
        assert found == pytest.approx(min((np.array(o)[one] != other).mean() for o in orders))


@pytest.mark.parametrize(
    "measure", [M.SampleChange(), M.Stability(), M.Churn(), M.Gap(), M.Replicability(probes=8)]
)
def test_a_clusters_number_is_never_an_amount(measure):
    experiment = js.Experiment(Sklearn(KMeans(3)), Table(BLOBS, np.zeros(90)), 30)
    with pytest.raises(ValueError, match=r'arbitrary.*distance="partition"'):
        js.run(experiment, measure)


def test_components_are_not_compared_by_their_coordinates():
    with pytest.raises(ValueError, match=r"signs and order are arbitrary.*subspace"):
        js.run(js.Experiment(Sklearn(PCA(2)), Table(X), 30), js.measures.SampleChange())


@pytest.mark.parametrize("measure", [js.measures.ParameterChange(), js.measures.Replicability(0.1)])
def test_components_are_not_compared_with_their_signs(measure):
    def described(summary):
        return measure.quantities(js.Experiment(Sklearn(PCA(2), summary=summary), Table(X), 10))

    with pytest.raises(ValueError, match=r"signs and order are arbitrary.*subspace"):
        described(lambda fitted: fitted.components_)
    assert described(lambda fitted: np.abs(fitted.components_))
    assert described(lambda fitted: fitted.components_.T @ fitted.components_)
    assert described(lambda fitted: fitted.explained_variance_)


def weights(fitted):
    return fitted[-1].coef_


def weights_of_best(fitted):
    return weights(fitted.best_estimator_)


BEST, ROTATED = SelectKBest(k=2), make_pipeline(PCA(), Lasso())


@pytest.mark.parametrize(
    ("estimator", "summary"),
    [
        (RFE(Lasso()), lambda fitted: fitted.estimator_.coef_),
        (make_pipeline(make_pipeline(BEST), Lasso()), weights),
        (make_pipeline(make_column_transformer((BEST, [0, 1, 2])), Lasso()), weights),
        (make_pipeline(TfidfVectorizer(max_features=5), Lasso()), weights),
        (GridSearchCV(make_pipeline(None, Lasso()), {"nonetype": [BEST]}), weights_of_best),
        (ROTATED, weights),
        (ROTATED, lambda fitted: fitted[0].components_),
    ],
)
def test_entries_whose_meaning_each_fit_chooses_are_not_compared(estimator, summary):
    with pytest.raises(ValueError, match="two fits"):
        distances.require_aligned("euclidean", Sklearn(estimator, summary=summary))


@pytest.mark.parametrize(
    ("estimator", "summary"),
    [
        (make_pipeline(TfidfVectorizer(vocabulary=["a", "b"]), Lasso()), weights),
        (make_pipeline(FrozenEstimator(PCA(2).fit(X)), Lasso()), weights),
        (ROTATED, lambda fitted: fitted[-1].coef_ @ fitted[0].components_),
    ],
)
def test_entries_of_one_meaning_are_compared(estimator, summary):
    distances.require_aligned("euclidean", Sklearn(estimator, summary=summary))


@pytest.mark.parametrize(
    ("step", "is_ordered"),
    [
        (PCA(), True),
        (FactorAnalysis(), True),
        (FactorAnalysis(rotation="varimax"), False),
        (FastICA(), False),
        (NMF(), False),
        (KMeans(), False),
    ],
)
def test_only_components_in_order_of_size_are_counted_as_selected(step, is_ordered):
    learner = Sklearn(make_pipeline(step, Lasso()), summary=weights)
    assert distances.follows_selector(learner)
    assert distances.follows_selector(learner, signed=False) != is_ordered


def test_a_check_is_given_the_summary_itself():
    learner = Sklearn(Lasso(), summary=lambda fitted: np.array([1.0, 2.0]), processes=False)
    is_right = M.Accuracy(lambda summary: summary[1] == 2)
    assert js.run(js.Experiment(learner, Table(X, Y), 30), is_right, 2)["acceptable"].value == 1


@pytest.mark.slow
def test_a_transformer_predicts_its_output():
    experiment = js.Experiment(Sklearn(PCA(2)), Table(X), 30)
    trial = js.replay(experiment, 0)
    found = trial.fit.predictions(trial.sample)
    assert_allclose(found, PCA(2).fit_transform(X.iloc[np.asarray(trial.sample.ids)]), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("summary", "distance", "message"),
    [
        (lambda fitted: fitted.coefs_, "euclidean", "AttributeError in the summary"),
        (lambda fitted: fitted, "euclidean", "a Lasso cannot be compared"),
        (support, "euclidean", "look like indices"),
        (None, "jaccard", "summary="),
        (lambda fitted: fitted.coef_, lambda a: 0, "distance function raised TypeError"),
        (lambda fitted: fitted.coef_, lambda a, b: a - b, "one number"),
    ],
)
def test_mistakes_are_named(summary, distance, message):
    experiment = js.Experiment(Sklearn(LASSO, summary=summary), Table(X, Y), 30)
    with pytest.raises(ValueError, match=message):
        js.run(experiment, M.ParameterChange(distance=distance), 2)
