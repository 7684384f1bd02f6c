"""Features of any structure, labels or none, weights and ids."""

import collections

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, neighbors

import jaxstab as js

D, L, M, P, losses = js.distributions, js.learners, js.measures, js.perturbations, js.losses
RNG = np.random.default_rng(0)
X, TOKENS = RNG.normal(size=(60, 3)), RNG.integers(7, size=(60, 4))
AMOUNTS, BINARY = X @ [1, -1, 0.5] + RNG.normal(size=60), (X[:, 0] + RNG.normal(size=60) > 0) * 1
WEIGHTS = RNG.integers(1, 5, size=60)


def arrays(rows):
    return jax.tree.map(lambda each: np.asarray(each, float), (rows.x, rows.y, rows.weights))


class Tagger(linen.Module):
    @linen.compact
    def __call__(self, x):
        assert (x["tokens"].dtype, x["keep"].dtype) == (jnp.int32, bool)
        return linen.Dense(7)(linen.Embed(7, 4)(x["tokens"]) * x["keep"][..., None])


@pytest.mark.slow
def test_a_dict_of_tokens_reaches_an_embedding_and_each_token_is_scored():
    table = D.Table({"tokens": TOKENS, "keep": TOKENS > 0}, (TOKENS + 1) % 7)
    learner = L.SGD(losses.CrossEntropy(), 20, 0.5, batch_size=4, model=Tagger())
    measures = [M.Gap(8), M.Churn(8, P.FlipLabel())]
    result = js.run(js.Experiment(learner, table, 20), measures, 3, batch_size=1)
    trial = result.replay(1)
    model, ids = jax.tree.map(np.asarray, trial.model), np.asarray(trial.sample.ids)
    hidden = model["Embed_0"]["embedding"][TOKENS[ids]] * (TOKENS[ids] > 0)[..., None]
    scores = hidden @ model["Dense_0"]["kernel"] + model["Dense_0"]["bias"]
    right = np.take_along_axis(scores, (TOKENS[ids, :, None] + 1) % 7, -1)[..., 0]
    expected = (np.log(np.exp(scores).sum(-1)) - right).mean()
    assert result.samples["train_risk"][1] == pytest.approx(expected, rel=1e-4)
    assert expected < 0.8 * np.log(7)
    assert_allclose(result.samples["churn"] * 32, np.round(result.samples["churn"] * 32), atol=1e-4)


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("loss", [losses.Logistic(), losses.CrossEntropy()], ids=repr)
@pytest.mark.slow
def test_two_classes_per_token_are_one_problem_per_token(loss):
    y = np.stack([BINARY, 1 - BINARY, X[:, 1] > 0], 1)
    trial = js.replay(js.Experiment(L.GD(loss, 1, 3.0), D.Table(X, y), 20), 0)
    x, labels, _ = arrays(trial.sample)
    scores = x @ x.T @ (labels - 0.5) / 20 * (1 if isinstance(loss, losses.Logistic) else 2)
    expected = np.logaddexp(0, (1 - 2 * labels) * scores).mean(1)
    assert_allclose(trial.fit.scores(trial.sample).loss, expected, rtol=1e-5)


Pair = collections.namedtuple("Pair", "tokens extra")


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("given", "types"),
    [
        ((TOKENS,), ["float32"]),
        ((TOKENS, {"keep_dtype": True}), ["int32"]),
        ((Pair(TOKENS.astype(np.uint8), X),), ["uint8", "float32"]),
        (((TOKENS, X > 0),), ["int32", "bool"]),
        (({"a": {"b": TOKENS.tolist()}},), ["int32"]),
    ],
)
def test_features_keep_their_types_in_a_pytree_or_when_asked(given, types):
    x, options = (*given, {})[:2]
    trial = js.replay(js.Experiment(L.KNN(1), D.Table(x, BINARY, **options), 5), 0)
    for rows in (trial.sample, trial.neighbour().sample):
        assert [leaf.dtype.name for leaf in jax.tree.leaves(rows.x)] == types
        assert_array_equal(jax.tree.leaves(rows.x)[0], TOKENS[np.asarray(rows.ids)])


@pytest.mark.parametrize(
    "learner",
    [L.KNN(3), L.Ridge(0.1, intercept=False), L.SGD(losses.Squared(), 5, 0.05)],
    ids=lambda e: type(e).__name__,
)
@pytest.mark.slow
def test_built_in_learners_read_a_dict_as_its_columns(learner):
    whole, parts = (
        js.run(js.Experiment(learner, D.Table(x, AMOUNTS), 20), M.Stability(8), 4).samples[
            "loss_change"
        ]
        for x in (X, {"a": X[:, 0], "b": X[:, 1:]})
    )
    assert_allclose(parts, whole, rtol=1e-4)


@pytest.mark.slow
def test_ids_follow_rows_into_every_sample():
    trial = js.replay(js.Experiment(L.Mean(), D.Table(X, BINARY), 10), 3)
    changes = P.ReplaceOne(), P.RemoveOne(), P.FlipLabel(), P.ReplaceSeveral(3)
    parts = [trial.sample, trial.replica_sample, trial.test_rows(9), trial.probes(5)]
    for rows in (*parts, *(trial.neighbour(change).sample for change in changes)):
        assert_allclose(rows.x, X[np.asarray(rows.ids)], rtol=1e-6)
    assert len({*np.concatenate([rows.ids for rows in parts[:3]]).tolist()}) == 29
    foreign = js.Edits(jnp.array([2]), js.Dataset(jnp.zeros((1, 3)), jnp.zeros(1, int)))
    assert foreign.apply(trial.sample).ids[2] == -1


class Memory(L.Learner):
    def fit(self, key, sample):
        return sample

    def predict(self, model, x):
        return jnp.zeros(len(x))


@pytest.mark.slow
def test_ids_are_no_part_of_a_model():
    experiment = js.Experiment(Memory(), D.Table(np.ones(30), np.ones(30)), 5)
    result = js.run(experiment, [M.ParameterChange(), M.Replicability()], 8)
    assert (result["parameter_change"].value, result["replicability"].value) == (0, 1)


CENTRE = L.from_functions(lambda key, x, y: x.mean(0), lambda centre, x: x - centre)


@pytest.mark.slow
def test_rows_need_no_labels():
    experiment = js.Experiment(CENTRE, D.Table(X, replace=True), 10)
    result = js.run(experiment, [M.Stability(4), M.SampleChange(4)], 5)
    assert list(result) == [
        "prediction_change",
        "max_prediction_change",
        "sample_prediction_change",
    ]
    leaving, entering = result.replay(2).neighbour().touched.x
    expected = np.abs(leaving - entering).max() / 10
    assert result.samples["prediction_change"][2] == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ValueError, match=r"Gap.. needs a loss"):
        js.run(experiment, M.Gap())
    found = js.influence(CENTRE, D.Table(X))
    assert list(found.samples) == ["prediction_change"]
    assert_allclose(found["prediction_change"], np.abs(X - X.mean(0)).max(1) / 59, rtol=1e-3)
    js.testing.check_learner(CENTRE, D.Table(X), 10)
    js.testing.check_distribution(D.Table({"a": TOKENS, "b": X}, weights=WEIGHTS))


def test_a_loss_of_ones_own_scores_rows_without_labels():
    spread = losses.from_function(lambda residual, y: (residual**2).sum(1))
    normal = D.from_function(lambda key, n: (jax.random.normal(key, (n, 2)), None))
    result = js.run(js.Experiment(CENTRE, normal, 8, spread), M.Gap(32), 4000, level=0.9999)
    assert 2 * 2 / 8 in result["gap"]  # 2d/n


def test_an_integer_row_that_breaks_its_domain_fails_its_trial():
    def sample(key, n):
        return jnp.zeros((n, 2), int) + 3, jnp.full(n, 2 * (n == 4))

    rows = D.from_function(sample, classes=2, keep_dtype=True)
    with pytest.raises(ValueError, match=r"Every trial fails.*domain"):
        js.run(js.Experiment(L.Mean(), rows, 4), M.Gap(8), 3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: js.Experiment(L.KNN(1), D.Table(X), 5), "KNN needs labels"),
        (lambda: js.Experiment(CENTRE, D.Table(X), 5, losses.Squared()), "Squared needs labels"),
        (lambda: D.Table({"a": X, "b": X[:9]}), r"x\['b'\] has 9"),
        (lambda: D.Table({"id": TOKENS + 2**40}, BINARY), "does not fit in 32 bits"),
        (lambda: D.Table({"a": np.full(3, np.nan)}), r"x\['a'\] holds NaN at row 0"),
        (lambda: D.Table({}, BINARY), "has none"),
        (lambda: D.Table(X, BINARY, weights=WEIGHTS[:5]), "one for each of the 60 rows"),
        (lambda: D.Table(X, BINARY, weights=WEIGHTS - 2), "at least 0"),
        (lambda: js.Experiment(L.Mean(), D.Table(X, BINARY), 5, dtype="half"), "Unknown dtype"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def weighted_mean(key, x, y, weights=None):
    return jnp.average(y, weights=weights)


WEIGHED = {
    "mean": (L.Mean(), AMOUNTS),
    "ridge": (L.Ridge(0.3, intercept=True), AMOUNTS),
    "logistic": (L.LogisticRegression(0.1, intercept=True), BINARY),
    "gd": (L.GD(losses.Squared(), 10, 0.1, l2=0.2), AMOUNTS),
    "sklearn": (L.Sklearn(linear_model.Ridge(5.0)), AMOUNTS),
    "functions": (L.from_functions(weighted_mean, lambda m, x: jnp.full(len(x), m)), AMOUNTS),
}


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("name", WEIGHED)
def test_a_weight_of_three_is_the_row_three_times(name):
    learner, y = WEIGHED[name]
    x, y, key = jnp.asarray(X), jnp.asarray(y), jax.random.key(0)
    predictions = jax.jit(lambda rows: learner.predict(learner.fit(key, rows), x))
    weighted = js.Dataset(x, y, weights=jnp.asarray(WEIGHTS, float))
    repeated = js.Dataset(np.repeat(x, WEIGHTS, 0), np.repeat(y, WEIGHTS))
    assert_allclose(predictions(weighted), predictions(repeated), atol=1e-4)
    assert np.abs(predictions(weighted) - predictions(js.Dataset(x, y))).max() > 1e-2


@pytest.mark.slow
def test_weights_count_in_votes_risks_and_changes_and_withhold_the_bounds():
    table = D.Table(X, AMOUNTS, weights=WEIGHTS)
    result = js.run(js.Experiment(L.KNN(3), table, 20), [M.Gap(10), M.Stability(10)], 3)
    trial = result.replay(2)

    def predicted(sample, rows):
        x, y, weights = arrays(sample)
        nearest = neighbors.NearestNeighbors().fit(x).kneighbors(arrays(rows)[0], 3)[1]
        return np.average(y[nearest], 1, weights[nearest])

    test, probes = trial.test_rows(10), trial.probes(10, replacements=1)
    errors = np.abs(predicted(trial.sample, test) - test.y)
    moved = np.abs(predicted(trial.sample, probes) - predicted(trial.neighbour().sample, probes))
    assert moved.any()
    for name, values, rows in (("risk", errors, test), ("prediction_change", moved, probes)):
        expected = np.average(values, weights=WEIGHTS[np.asarray(rows.ids)])
        assert result.samples[name][2] == pytest.approx(expected, rel=1e-4)
    assert {bound.reason for bound in result.bounds} == {
        "a table drawn without replacement does not give independent rows",
        "the rows have weights, and the theorem is for rows that all count alike",
    }


@pytest.mark.slow
def test_sgd_scales_each_step_by_its_rows_weight():
    learner = L.SGD(losses.Squared(), 12, 0.05, batch_size=2)
    trial = js.replay(js.Experiment(learner, D.Table(X, AMOUNTS, weights=WEIGHTS), 5), 1)
    near = trial.neighbour()
    for rows, model in ((trial.sample, near.before.model), (near.sample, near.model)):
        (x, y, weights), w = arrays(rows), np.zeros(3)
        for batch in np.asarray(learner.batches(trial.algorithm_key, 5)):
            w -= 0.05 * (weights / weights.mean() * (x @ w - y))[batch] @ x[batch]
        assert_allclose(model, w, atol=1e-5)


def test_influence_weighs_the_rows():
    found = js.influence(L.Mean(), D.Table(X, AMOUNTS, weights=WEIGHTS))
    expected = WEIGHTS * np.abs(AMOUNTS - np.average(AMOUNTS, weights=WEIGHTS))
    assert_allclose(found["prediction_change"], expected / (WEIGHTS.sum() - WEIGHTS), atol=1e-6)


class Scaled(eqx.Module):
    rest: js.Fitted


@pytest.mark.slow
def test_distances_are_over_parameters_and_agreement_over_all():
    learner = L.from_functions(
        lambda key, x, y: Scaled(js.Fitted(jnp.ones(2), state=1e9 * y.mean())),
        lambda model, x: x[:, 0],
    )
    experiment = js.Experiment(L.Bagged(learner, 2), D.LinearGaussian(1), 8)
    result = js.run(experiment, [M.ParameterChange(), M.Replicability()], 16)
    assert [(each.value, each.failed) for each in result.values()] == [(0, 0), (0, 0)]


@pytest.mark.slow
def test_the_worst_case_among_rows_of_tokens_is_found_and_saved(tmp_path):
    table = D.Table({"tokens": TOKENS}, BINARY, weights=np.ones(60))
    experiment = js.Experiment(L.Mean(), table, 4)
    worst = js.worst_case(experiment, rounds=10, on="prediction")
    assert worst.lower.value == 1 / 4
    worst.witness.save(tmp_path / "witness")
    loaded = js.Witness.load(tmp_path / "witness")
    assert_array_equal(loaded.x["tokens"], worst.witness.x["tokens"])
    assert loaded.replay(experiment, 4).value == 1 / 4
    with pytest.raises(ValueError, match="one array of float features"):
        js.worst_case(experiment, radius=1)
