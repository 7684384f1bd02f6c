import collections
import itertools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from sklearn.tree import DecisionTreeClassifier

import jaxstab as js
from jaxstab.core.data import only
from jaxstab.engine.plan import Plan
from jaxstab.engine.program import Program

L, D, M, P = js.learners, js.distributions, js.measures, js.perturbations
RNG, KEY = np.random.default_rng(0), jax.random.key(3)
X, PROBES = RNG.normal(size=(21, 2)).astype("f"), RNG.normal(size=(9, 2)).astype("f")
CLASSES = js.Domain(labels=js.Range(0.0, 2.0), whole_labels=True, classes=3)
REMOVAL = M.Stability(4, P.RemoveOne())


@pytest.mark.parametrize("multiclass", [False, True])
def test_predicts_the_mean_over_its_bags(multiclass):
    y = np.arange(21) % 3 if multiclass else np.linspace(-5, 5, 21, dtype="f")
    sample = js.Dataset(X, y, domain=CLASSES if multiclass else js.Domain())
    learner = L.Bagged(L.KNN(1), bags=11, share=0.4)
    found, bags = jax.jit(
        lambda: (learner.predict(learner.fit(KEY, sample), PROBES), learner.members(KEY, 21))
    )()
    bags = np.asarray(bags)
    assert [len(set(bag)) for bag in bags] == [9] * 11
    nearest = [bag[((PROBES[:, None] - X[bag]) ** 2).sum(2).argmin(1)] for bag in bags]
    targets = np.eye(3)[y] if multiclass else y
    np.testing.assert_allclose(found, targets[nearest].mean(0), atol=1e-6)


def test_a_removal_changes_only_its_own_places_and_leaves_the_bags_uniform():
    learner, removed = L.Bagged(L.Mean(), bags=6000, share=0.3), np.array([1, 4])
    before, after = jax.jit(
        lambda: (learner.members(KEY, 6), learner.members(KEY, 4, jnp.asarray(removed)))
    )()
    before, after = np.asarray(before), np.array([0, 2, 3, 5])[after]
    np.testing.assert_array_equal(before != after, np.isin(before, removed))
    counts = collections.Counter(map(tuple, after))
    assert set(counts) == set(itertools.permutations([0, 2, 3, 5], 2))
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("removal", [False, True])
def test_fit_pair_equals_refitting_and_keeps_the_bags_without_the_row(removal):
    base = L.from_functions(
        lambda key, x, y: (y @ x + jax.random.uniform(key), jnp.tanh),
        lambda model, x: model[1](x @ model[0] / 20),
    )
    learner, sample = L.Bagged(base, bags=30), js.Dataset(X, np.linspace(1, 2, 21, dtype="f"))
    edits = js.Edits(jnp.array([5]), None if removal else js.Dataset(PROBES[:1], jnp.ones(1)))

    @jax.jit
    def both_ways():
        pair, refit = learner.fit_pair(KEY, sample, edits), learner.fit(KEY, edits.apply(sample))
        quick = pair.contrast(js.Dataset(PROBES, jnp.zeros(9)))[1].prediction
        predictions = quick, learner.predict(refit, PROBES)
        return pair.before[0], pair.after[0], refit[0], predictions, learner.members(KEY, 21)

    before, after, refit, predictions, bags = both_ways()
    np.testing.assert_allclose(after, refit, atol=1e-5)
    np.testing.assert_allclose(*predictions, atol=1e-6)
    np.testing.assert_array_equal((before != after).any(1), (bags == 5).any(1))


def test_the_bound_holds_for_majority_by_enumeration():
    n, size, bags = 12, 5, 7
    y = np.arange(n) % 2
    chance = lambda ones, rows: stats.hypergeom.sf(size // 2, rows, ones, size)  # noqa: E731
    squared = np.mean([(chance(y.sum(), n) - chance(y.sum() - one, n - 1)) ** 2 for one in y])
    assert 0.5 < squared / js.bounds.bagging(n, size / n) <= 1
    assert js.bounds.bagging(n, size / n, bags) == pytest.approx(5 / (4 * 11 * 7) + 5 / 84)


@pytest.mark.slow
def test_a_run_shows_the_bound_and_obeys_it():
    parity = L.from_functions(
        lambda key, x, y: y.sum() % 2, lambda m, x: jnp.full(len(x), m), prediction_range=(0, 1)
    )
    experiment = js.Experiment(L.Bagged(parity, bags=64), D.GaussianClasses(1), 40)
    result = js.run(experiment, REMOVAL, trials=400)
    bound = result.bound("prediction_change").value
    assert bound == pytest.approx(math.sqrt(1 / 156 + 1 / 128))
    assert 0 < result["prediction_change"].low < result["prediction_change"].high < bound
    assert result.bound("max_prediction_change") is None


def test_the_bound_counts_the_entries_of_a_prediction():
    table = D.Table(X, np.arange(21) % 3, classes=3)
    found = js.bounds.applicable(js.Experiment(L.Bagged(L.KNN(1), 50), table, 10), [REMOVAL])
    assert found[0].value == pytest.approx(math.sqrt(3 * (1 / 36 + 1 / 100)))


@pytest.mark.parametrize(
    ("distribution", "measures", "reason"),
    [
        (D.LinearGaussian(2), [REMOVAL], "unbounded"),
        (D.GaussianClasses(2), [M.Stability()], "removing a random row"),
        (D.GaussianClasses(2), [M.Stability(4, P.RemoveOne(0))], "removing a random row"),
        (D.GaussianClasses(2), None, "removing a random row"),
    ],
)
def test_the_bound_says_why_it_does_not_apply(distribution, measures, reason):
    found = js.bounds.applicable(js.Experiment(L.Bagged(L.KNN(1)), distribution, 10), measures)
    assert not any(bound.applies for bound in found)
    assert reason in found[0].reason


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: L.Bagged(L.StatisticalQueries()), "makes none"),
        (lambda: L.Bagged(L.KNN), "call it"),
        (
            lambda: L.Bagged(L.from_functions(lambda *_: 0, lambda _, x: x[:, 0], clusters=True)),
            "clusters or components in an order of its own",
        ),
        (lambda: L.Bagged(L.KNN(1), share=1), "share must be below 1"),
        (lambda: L.Bagged(L.KNN(1), bags=0), "bags must be at least 1"),
        (
            lambda: js.Experiment(L.Bagged(L.KNN(8), share=0.07), D.RandomBits(2), 100),
            "Each bag holds 7 of the 100 rows. KNN needs",
        ),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.slow
@pytest.mark.parametrize(
    "base", [L.SGD(js.losses.Logistic(), 10, 0.1), L.Sklearn(DecisionTreeClassifier())]
)
def test_other_learners_keep_the_contract_when_bagged(base):
    js.testing.check_learner(L.Bagged(base, bags=3))


@pytest.mark.slow
def test_lowers_for_cuda_and_tpu_with_full_precision():
    learner = L.Bagged(L.SGD(js.losses.Logistic(), 5, 0.1), bags=10)
    experiment = js.Experiment(learner, D.LogisticSphere(3), 12)
    assert experiment.loss == js.losses.Logistic()
    program = Program.of(Plan.of(experiment, REMOVAL).recipe)
    loops = program.trace("gpu")
    exported = jax.export.export(loops.loop(4), platforms=["cuda", "tpu"])(*loops.arguments())
    assert exported.platforms == ("cuda", "tpu")
    products = re.findall(r"stablehlo\.dot_general.*", exported.mlir_module())
    assert all("HIGHEST" in product for product in products)


def test_a_distance_between_all_the_bags_says_so():
    experiment = js.Experiment(L.Bagged(L.Ridge(), 32), js.distributions.LinearGaussian(1), 8)
    (quantity,) = js.measures.ParameterChange().quantities(experiment).values()
    assert "two lists of all 32 bags' models" in quantity.meaning


def test_a_row_that_turns_into_padding_leaves_the_others_in_their_places():
    seen = js.learners.from_functions(lambda key, x, y, weights: y * weights, lambda m, x: x[:, 0])
    rows, places = js.Dataset(jnp.zeros((60, 1)), jnp.arange(1.0, 61)), np.arange(60)
    fit = jax.jit(
        lambda kept: js.learners.Bagged(seen, 200).fit(jax.random.key(0), only(rows, kept))
    )
    before, after = np.asarray(fit(places < 56)), np.asarray(fit((places < 56) & (places != 9)))
    assert (before != after).sum(1).mean() < 2
    for bags, real in (before, {*range(1, 57)}), (after, {*range(1, 57)} - {10}):
        assert all(len({*bag} & real) == (bag > 0).sum() == 28 for bag in bags)
        assert {*bags.ravel()} == {0, *real}
