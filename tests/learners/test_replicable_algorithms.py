"""The replicable algorithms, against exact values and plain NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB

import jaxstab as js
from jaxstab.learners.replicable.choice import Choice
from jaxstab.measures.metrics import metric_of

D, L, M = js.distributions, js.learners, js.measures
MASSES = [0.4, 0.2, 0.1, 0.1, 0.1, 0.1]
SURE = {"level": 0.9999, "progress": False}


def keys(count):
    return jax.vmap(jax.random.key)(jnp.arange(count))


def fits(learner, rows, count):
    return jax.jit(jax.vmap(lambda key: learner.fit(key, rows)))(keys(count))


def column(values, **more):
    return js.Dataset(jnp.asarray(values)[:, None], **more)


def is_near(share, chance, count):
    return abs(share - chance) <= 4 * np.sqrt(chance * (1 - chance) / count) + 1e-6


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("coin", "n", "rho"),
    [
        (D.Categorical([0.5, 0.5]), 1000, 0.17826),
        (D.RandomBits(1), 10_000, 0.05642),
        (D.RandomBits(1), 100_000, 0.01784),
    ],
)
def test_the_coin_has_its_exact_replicability(coin, n, rho):
    measures = [M.Replicability(), M.Agreement(), M.GlobalStability()]
    result = js.run(js.Experiment(L.CoinTest(0.1), coin, n), measures, 100_000, **SURE)
    assert 1 - rho in result["replicability"]
    assert 1 - rho in result["agreement"]
    assert 0.5 in result["global_stability"]
    saved = rho * (1 - rho) - result.samples["agreement"].var()
    assert saved == pytest.approx(
        result["variance_saved"].value, abs=4 * result["agreement"].stderr
    )
    assert result["agreement"].stderr < result["replicability"].stderr / 2


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("shortcuts", "dtype"), [(True, "float32"), (False, "float32"), (True, "float64")]
)
@pytest.mark.slow
def test_heavy_hitters_on_2000_rows(shortcuts, dtype):
    counts = np.arange(2001)
    mass, listed = stats.binom.pmf(counts, 2000, 0.2), np.clip((counts / 2000 - 0.15) / 0.1, 0, 1)
    rho = mass @ np.abs(listed[:, None] - listed) @ mass  # no other item comes near the threshold
    assert round(rho, 2) == 0.10
    items = D.Categorical(MASSES)
    experiment = js.Experiment(L.HeavyHitters(0.2, 0.05), items, 2000, dtype=dtype)
    measures = [M.Replicability(), M.Agreement(), M.Accuracy()]
    result = js.run(
        experiment, measures, 20_000 if shortcuts else 4000, shortcuts=shortcuts, **SURE
    )
    assert 1 - rho in result["replicability"]
    assert 1 - rho in result["agreement"]
    assert result["acceptable"].value == 1


def test_heavy_hitters_list_each_item_as_often_as_the_threshold_lies_below_it():
    items = np.repeat([9, 2, 40, 7], [45, 24, 17, 14])
    models = fits(L.HeavyHitters(0.2, 0.05), column(items.astype(float)), 4000)
    for item, chance in (9, 1), (2, 0.9), (40, 0.2), (7, 0):
        assert is_near((models == item).any(1).mean(), chance, 4000)
    assert {tuple(row[:3]) for row in models.tolist()} == {(9, -1, -1), (2, 9, -1), (2, 9, 40)}


@pytest.mark.slow
def test_an_answer_must_hold_the_heavy_items_and_no_light_one():
    population = column(np.arange(4), weights=jnp.array([0.45, 0.25, 0.16, 0.14]))
    accepts = L.HeavyHitters(0.2, 0.05).accepts
    verdicts = {(0, 1, -1): True, (0, 1, 2): True, (0, -1, -1): False, (0, 1, 3): False}
    assert {model: bool(accepts(jnp.array(model), population)) for model in verdicts} == verdicts


@pytest.mark.slow
def test_items_that_rounding_may_have_merged_are_refused():
    learner, items = L.HeavyHitters(0.5, 0.1), np.array([0, 2**24 + 1, 2**24 + 1, 2**24 + 1])
    with pytest.raises(ValueError, match="float64"):
        js.fit(learner, items, seed=0)
    assert js.fit(learner, items, seed=0, dtype="float64").model.tolist() == [2**24 + 1, -1]


def pair_of(draw):
    rng = np.random.default_rng(1)
    return draw(rng), draw(rng)


def labelled(rng):
    x = rng.normal(size=(60, 2))
    return js.Dataset(jnp.float32(x), jnp.float32(x[:, 0] + rng.normal(size=60) > 0))


RULES = [lambda x, cut=cut: x[:, 0] > cut for cut in (-0.8, -0.4, 0, 0.4, 0.8)]
KNOWING = {
    "quantile": (L.ReplicableQuantile(0.3, 0.4, -4, 5), labelled),
    "choice": (L.ReplicableChoice(RULES, 0.3), labelled),
    "choice of none": (L.ReplicableChoice(RULES, 0.2, least=0.12), labelled),
    "choice of learners": (L.ReplicableChoice([L.KNN(1), L.KNN(9), L.Mean()], 0.2), labelled),
    "coins": (L.CoinTest(0.4, lambda x, y: x > 0), labelled),
    "heavy hitters": (L.HeavyHitters(0.25, 0.2), lambda rng: column(rng.poisson(2, 200))),
    "rounded": (L.Rounded(L.Ridge(intercept=True), 0.5), labelled),
    "rounded twice": (L.Rounded(L.Rounded(L.Ridge(intercept=False), 0.5), 0.5), labelled),
    "rSTAT": (L.ReplicableQueries(0.8), labelled),
}


@pytest.mark.quick_cases(0, 1)
@pytest.mark.parametrize(("learner", "draw"), KNOWING.values(), ids=KNOWING)
def test_a_known_chance_of_agreeing_is_how_often_the_fits_agree(learner, draw):
    first, second = pair_of(draw)
    compared = learner.declaration.summary or (lambda model: model)

    def both(key):
        one, other = (jax.tree.leaves(compared(learner.fit(key, s))) for s in (first, second))
        same = jnp.stack([(a == b).all() for a, b in zip(one, other, strict=True)]).all()
        return same, learner.agreement(key, first, second)

    same, chance = jax.jit(jax.vmap(both))(keys(20_000))
    assert 0.02 < chance.mean() < 0.98
    assert is_near(same.mean(), chance.mean(), 20_000)


@pytest.mark.slow
@pytest.mark.parametrize("q", [0.1, 0.5, 0.97])
def test_a_quantile_has_the_rank_that_it_should(q):
    x = np.random.default_rng(0).exponential(size=(500, 2)) * [1, 0.001]
    points = fits(L.ReplicableQuantile(q, 0.04, 0, 50, 30), js.Dataset(jnp.float32(x)), 200)
    ranks = (x[None] <= np.asarray(points)[:, None]).mean(1)
    assert np.abs(ranks - q).max() <= 0.03 + 1e-6


@pytest.mark.slow
def test_a_quantile_that_falls_on_an_item_is_found_and_its_bound_holds():
    experiment = js.Experiment(L.ReplicableQuantile(0.55, 0.1, 0, 7), D.Categorical(MASSES), 10**8)
    result = js.run(experiment, [M.Replicability(), M.Accuracy()], 2000, **SURE)
    assert result["acceptable"].value == 1
    assert result["replicability"].low >= 1 - js.bounds.quantile_disagreement(10**8, 0.1)
    with pytest.raises(ValueError, match="outside"):
        js.fit(L.ReplicableQuantile(0.5, 0.1), [3, 4, 5], seed=0)


@pytest.mark.slow
def test_a_choice_among_32_rules_beside_numpy():
    rates, n, rng = 0.2 + 0.005 * np.arange(32), 1000, np.random.default_rng(0)
    errors = rng.binomial(n, rates, (2, 100_000, 32)) / n
    one, other = errors <= rng.uniform(0.225, 0.275, (100_000, 1))
    jaccard = (one ^ other).sum(1) / np.maximum((one | other).sum(1), 1)
    assert round(jaccard.mean(), 2) == 0.26

    rows = D.from_function(
        lambda key, n: (jnp.float32(jax.random.uniform(key, (n, 32)) < rates), jnp.zeros(n))
    )
    learner = L.ReplicableChoice([lambda x, j=j: x[:, j] for j in range(32)], 0.1, least=0.2)
    result = js.run(js.Experiment(learner, rows, n), [M.Replicability(), M.Agreement()], 3000)
    for found in result["replicability"], result["agreement"]:
        stderr = np.hypot(found.stderr, stats.sem(jaccard))
        assert found.value == pytest.approx(1 - jaccard.mean(), abs=4 * stderr)


@pytest.mark.slow
def test_a_choice_says_when_no_candidate_is_accepted():
    rules = [lambda x: x[:, 0], lambda x: x[:, 1]]
    experiment = js.Experiment(L.ReplicableChoice(rules, 0.1, least=0), D.RandomBits(2), 200)
    result = js.run(experiment, M.Replicability(), 50)
    assert result.diagnostics["none_accepted"].value == 1
    assert js.replay(experiment, 0).model.chosen == -1


@pytest.mark.slow
@pytest.mark.parametrize("grouped", [False, True])
def test_learners_are_scored_on_rows_that_they_did_not_see(grouped):
    """1-NN has no training error, and none on a copy of a training row."""
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(150), rng.integers(2, 5, 150)) if grouped else np.arange(300)
    x, y = rng.normal(size=(300, 2))[groups], rng.normal(size=300)[groups]
    table = D.Table(x, y, groups=groups if grouped else None)
    learner = L.ReplicableChoice([L.KNN(1), L.Mean()], 0.05, loss=js.losses.Squared())
    for seed in range(2):
        trained = js.fit(learner, table, seed=seed)
        assert trained.model.chosen == 1
    assert np.ptp(trained.predict(x)) == 0


@pytest.mark.slow
def test_a_candidate_that_diverges_is_passed_over():
    broken = L.from_functions(lambda key, x, y: jnp.nan * y[0], lambda model, x: model * x[:, 0])
    learner = L.ReplicableChoice([broken, L.Ridge(intercept=False)], 0.1)
    result = js.run(js.Experiment(learner, D.LinearGaussian(1), 40), M.Accuracy(truth=1), 50)
    assert (result["acceptable"].value, result["acceptable"].failed) == (1, 0)


def test_correlated_draws_have_their_laws_and_differ_24_times_in_65():
    p, count = np.array([0.5, 0.3, 0.2]), 100_000
    draws = jax.vmap(jax.vmap(L.correlated_sample, (0, None)), (None, 0))
    one, other, none = np.asarray(jax.jit(draws)(keys(count), np.array([p, p[::-1], -p])))
    assert is_near((one != other).mean(), 24 / 65, count)
    assert all(is_near((one == item).mean(), p[item], count) for item in range(3))
    assert (none == -1).all()


@pytest.mark.slow
def test_correlated_sampling_follows_the_items_and_not_their_places():
    first, second = np.repeat([0.5, 3, 8], [5, 3, 2]), np.repeat([8, 3, 0.5], [10, 6, 4])
    one, other = (fits(L.CorrelatedSampling(), column(each), 20_000) for each in (first, second))
    assert is_near((one != other).mean(), 24 / 65, 20_000)
    assert is_near((one == 0.5).mean(), 0.5, 20_000)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: L.Rounded(L.Ridge(intercept=False), 0), "width must be above 0"),
        (lambda: L.Rounded(L.Ridge(intercept=False), float("inf")), "width must be a finite"),
        (lambda: L.Rounded(L.KNN(3), 0.1), "no parameters to round"),
        (lambda: L.Rounded(L.Bagged(L.KNN(3), 2, 0.5), 0.1), "no parameters to round"),
        (lambda: L.CoinTest(0.6), "tau must be at most"),
        (lambda: L.HeavyHitters(0.05, 0.05), "v must be above epsilon"),
        (lambda: L.HeavyHitters(0.2, 0), "epsilon must be above"),
        (lambda: L.ReplicableQuantile(1, 0.1), "q must be below"),
        (lambda: L.ReplicableQuantile(0.5, 0.1, 2, 1), "high must be above"),
        (lambda: L.ReplicableChoice([], 0.1), "candidates is empty"),
        (lambda: L.ReplicableChoice([L.Ridge], 0.1), "call it"),
        (lambda: L.ReplicableChoice([L.CoinTest(0.1)], 0.1), "must predict"),
        (lambda: L.ReplicableChoice([L.Ridge(intercept=False)], 0), "alpha must be above"),
        (lambda: D.Categorical([0.5, 0.4]), "must sum to 1, not 0.9"),
        (lambda: D.Categorical([1.5, -0.5]), "item 1 has -0.5"),
        (lambda: D.Categorical([[0.5, 0.5]]), "a number for each item"),
        (lambda: js.Experiment(L.CoinTest(0.1), D.Categorical(MASSES), 9), "features in"),
        (lambda: js.Experiment(L.HeavyHitters(0.2, 0.1), D.Table([-1, 2]), 1), "not negative"),
        (lambda: M.Accuracy(lambda model: True, truth=1), "not both"),
        (lambda: M.Accuracy(tolerance=0.1), "give truth"),
        (lambda: L.from_functions(lambda rng, x, y: 0, 1, host=True), "predict must be a function"),
    ],
)
def test_refusals_name_their_cause(build, words):
    with pytest.raises(ValueError, match=words):
        build()


def test_a_candidate_that_takes_no_weights_is_not_trained_on_a_bootstrap_samples_padding():
    own = js.learners.from_functions(lambda key, x, y: y.mean(), lambda m, x: jnp.full(len(x), m))
    rows = np.zeros(10), np.arange(10) / 3
    with pytest.raises(ValueError, match=r"copies of a row.*parameter `weights`"):
        js.refit(js.learners.ReplicableChoice([own], alpha=0.1), rows, trials=4)


@pytest.mark.parametrize(
    ("estimators", "metric"),
    [
        ([FixedThresholdClassifier(LogisticRegression(), threshold=0.0)], "f1"),
        ([DummyClassifier(), RidgeClassifier()], "auc"),
    ],
)
def test_a_choice_decides_and_ranks_as_the_chosen_estimator_does(estimators, metric):
    x, y = np.arange(12.0), np.arange(12) >= 10
    rows = js.Dataset(jnp.array(x[:, None]), jnp.array(y, int), domain=js.Domain(classes=2))
    candidates = [L.Sklearn(each, processes=False) for each in estimators]

    @jax.jit
    def found(key):
        model = Choice(jnp.int32(len(candidates) - 1), [c.fit(key, rows) for c in candidates])
        return metric_of(metric)(rows, L.ReplicableChoice(candidates, 0.1).outputs(model, rows))

    assert found(jax.random.key(0)).value == pytest.approx({"f1": 4 / 14, "auc": 1}[metric])


@pytest.mark.parametrize("loss", [js.losses.Hinge(), js.losses.Logistic()], ids=repr)
def test_a_choice_keeps_its_candidates_scores_beside_one_that_has_none(loss):
    x, y = np.array([-30.0, -20, -2, 2, 20, 30]), np.array([0, 1, 0, 1, 0, 1])
    rows = js.Dataset(jnp.array(x[:, None]), jnp.array(y), domain=js.Domain(classes=2))
    choice = L.ReplicableChoice([L.KNN(1), L.GD(loss, 1, 1.0)], 0.1)

    @jax.jit
    def found(chosen):
        outputs = choice.outputs(Choice(chosen, (rows, jnp.ones(1))), rows)
        return loss.of_outputs(outputs, rows.y), metric_of("auc")(rows, outputs).value

    margins, (losses, auc) = (2 * y - 1) * x, found(jnp.int32(1))
    exact = np.maximum(1 - margins, 0) if loss == js.losses.Hinge() else np.logaddexp(0, -margins)
    np.testing.assert_allclose(losses, exact, rtol=1e-5, atol=1e-6)
    assert auc == pytest.approx(6 / 9)
    losses, auc = found(jnp.int32(0))
    assert not losses.any()
    assert auc == pytest.approx(1)


def test_a_candidates_solver_tolerance_is_not_taken_for_a_change():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 1)) + 0.02 * rng.normal(size=(4000, 12))
    table = D.Table(x, x @ rng.normal(size=12) + 0.1 * rng.normal(size=4000))
    choice = L.ReplicableChoice([L.Lasso(1e-5)], alpha=0.01)
    usual, wide = (
        js.run(js.Experiment(choice, table, 3000, dtype=dtype), M.Stability(32), 8)
        for dtype in (None, "float64")
    )
    name = "prediction_change"
    assert usual[name].value == pytest.approx(wide[name].value, rel=0.02)


def test_a_choice_keeps_its_candidates_tails_beside_one_that_has_margins():
    x, y = np.array([-30.0, -25, -20, 20, 25, 30]), np.array([0, 1, 0, 0, 1, 1])
    rows = js.Dataset(jnp.array(x[:, None]), jnp.array(y), domain=js.Domain(classes=2))
    near = js.Dataset(
        jnp.array([[-2.0], [0], [0], [2]]), jnp.array([0, 0, 1, 1]), domain=rows.domain
    )
    bayes, logistic = L.Sklearn(GaussianNB(), processes=False), js.losses.Logistic()
    choice = L.ReplicableChoice(
        [bayes, L.GD(logistic, 1, 1.0), L.GD(js.losses.Hinge(), 1, 1.0)], 0.1
    )

    @jax.jit
    def found(chosen):
        models = bayes.fit(jax.random.key(0), near), jnp.ones(1), jnp.ones(1)
        outputs = choice.outputs(Choice(chosen, models), rows)
        return logistic.of_outputs(outputs, rows.y), metric_of("auc")(rows, outputs).value

    assert found(jnp.int32(0))[1] == pytest.approx(7 / 9)
    exact = np.logaddexp(0, -(2 * y - 1) * x)
    np.testing.assert_allclose(found(jnp.int32(1))[0], exact, rtol=1e-5, atol=1e-6)


def test_optimism_ranks_a_choice_by_the_margins_of_its_candidate():
    x = np.r_[-np.arange(20.0, 40), np.arange(20.0, 40)]
    y, hinge = np.isin(np.arange(40), [0, 1, 20, 21]) ^ (x > 0), js.losses.Hinge()
    choice = L.ReplicableChoice(
        [lambda x: x[:, 0] < 0, L.GD(hinge, 1, 1.0)], 0.1, loss=js.losses.ZeroOne()
    )
    found = js.refit(choice, (x, y), trials=4).optimism("auc")
    assert found.apparent.value == pytest.approx((x[y][:, None] > x[~y]).mean())


def test_a_choice_among_clusterings_is_refused():
    clustering = js.learners.from_functions(lambda *_: 0, lambda _, x: x[:, 0], clusters=True)
    with pytest.raises(ValueError, match="clusters or components"):
        js.learners.ReplicableChoice([clustering], alpha=0.1)


@pytest.mark.parametrize("groups", [None, jnp.arange(20)])
def test_a_removal_keeps_the_halves_of_a_choice(groups):
    """The model says which rows it was trained on, and where they stood."""
    seen = L.from_functions(
        lambda key, x, y, weights=None: y if weights is None else y * weights,
        lambda model, x: jnp.zeros(len(x)),
    )
    learner = L.ReplicableChoice([seen, L.SGD(js.losses.Squared(), 4, 0.1)], 1e6)
    rows = js.Dataset(jnp.ones((20, 1)), jnp.arange(1.0, 21), groups=groups)
    edits = js.Edits(jnp.array([7]))

    def models(key):
        return [learner._scored(key, each)[0] for each in (rows, edits.apply(rows))]

    (before, w), (after, v) = jax.device_get(jax.jit(jax.vmap(models))(keys(40)))
    if groups is None:
        np.testing.assert_array_equal(before != after, before == 8)
    for one, other in zip(before, after, strict=True):
        assert 8 not in other
        assert len({*one} ^ {*other}) <= 2
    assert (w == v).mean() > 0.5  # four visits seldom meet a row that has changed


@pytest.mark.parametrize(
    ("labels", "other"),
    [([-1, 1], L.LogisticRegression(0.1)), ([0, 1, 2], L.GD(js.losses.CrossEntropy(), 2, 0.1))],
)
def test_a_classifier_among_the_candidates_is_not_trained_on_regression_targets(labels, other):
    x, y = np.arange(12.0), np.resize(labels, 12)
    learner = L.ReplicableChoice([L.Ridge(), other], 0.1)
    with pytest.raises(ValueError, match="classes="):
        js.Experiment(learner, D.Table(x, y), 8)
    js.Experiment(learner, D.Table(x, y, classes=len(labels)), 8)
