"""No verdict says more than its trials show."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js
from jaxstab import learners, measures
from jaxstab.distributions import GaussianClasses, LinearGaussian, Table

pytestmark = pytest.mark.filterwarnings("error")


def constant(fit, **declared):
    return learners.from_functions(fit, lambda m, x: jnp.full(len(x), m), **declared)


def test_an_upper_bound_shows_only_that_the_truth_is_small():
    median = learners.from_functions(lambda k, x, y: x[:, 0].mean(), lambda t, x: 1 * (x[:, 0] > t))
    experiment, probed = (
        js.Experiment(median, LinearGaussian(1), 101),
        measures.Replicability(probes=1),
    )

    def answer(**target):
        return js.certify(experiment, probed, **target)

    assert answer(at_least=0.5).answer == answer(at_most=0.5).answer == "undecided"
    assert "upper bound" in str(answer(at_least=0.5))
    assert answer(at_least=0.5).result.trials < 200
    assert (answer(at_least=0.999).answer, answer(at_most=0.999).answer) == ("no", "yes")
    assert answer(above=0.5, at_least=0.5).answer == "undecided"
    assert answer(at_most=0.5).result.tail("replicability", below=0.5).kind == "lower bound"
    with pytest.raises(ValueError, match="upper bound"):
        js.sample_size(experiment, probed, at_least=0.9)


def test_a_rare_jump_keeps_a_size_from_being_confirmed():
    y = np.where(np.arange(20_000) == 17, 20_000, np.random.default_rng(0).random(20_000))
    experiment = js.Experiment(learners.Mean(), Table(y, y, replace=True), 8)
    with pytest.raises(ValueError, match="No n up to 8"):  # the truth there is 0.29
        js.sample_size(
            experiment,
            measures.Stability(1),
            "prediction_change",
            at_most=0.05,
            trials=2000,
            largest=8,
            seed=1,
        )


def test_without_a_range_a_size_is_not_called_confirmed():
    experiment = js.Experiment(learners.Mean(), LinearGaussian(1), 1)
    with pytest.warns(RuntimeWarning, match="seems to be enough"):
        found = js.sample_size(
            experiment, measures.Stability(1), "prediction_change", at_most=9, trials=200
        )
    assert not found.confirmed
    assert "is enough" not in str(found)


@pytest.mark.slow
def test_no_size_is_quoted_from_a_theorem_that_does_not_apply():
    table = Table(10 * np.random.default_rng(0).normal(size=200), np.zeros(200), replace=True)
    learner = learners.ReplicableQueries(tau=0.3, rho=0.5, delta=0.05)
    assert js.sample_size(js.Experiment(learner, table, 6000), trials=300).theory is None


def test_a_verdict_without_any_guaranteed_interval_says_so():
    pair = {"exact": learners.Ridge(), "damped": learners.Ridge(5.0)}
    found = js.compare(pair, LinearGaussian(1), 50, measures.Gap(), 100, quantities=["risk"])
    assert found.difference("exact", "damped", "risk").guaranteed is None
    assert "exact is lower, but not by guarantee" in " ".join(str(found).split())


@pytest.mark.slow
def test_a_learner_that_diverges_wins_nothing():
    pair = {
        "diverges": constant(lambda k, x, y: jnp.where(jax.random.uniform(k) < 0.9, 1e9, y.mean())),
        "steady": constant(lambda k, x, y: y.mean() + 1),
    }
    with pytest.warns(js.FailedTrialsWarning):
        found = js.compare(pair, LinearGaussian(1), 50, measures.Gap(64), 300)
    assert found.difference("diverges", "steady", "risk").high < 0
    assert "is lower" not in str(found)


@pytest.mark.slow
def test_influence_is_exact_only_if_the_seed_is_never_read():
    y = np.arange(14) % 2
    x = np.where(np.arange(14) < 3, 1 - y, y)
    found = js.influence(learners.ReplicableQueryLearner(0.1, 0.2, 0.01), (x, y), trials=500)
    assert not found.exact
    assert found.estimate(5).low > 0  # it is 0 in trial 0
    steps = js.influence(learners.GD(js.losses.Squared(), 5, 0.1), (x, y))
    assert (steps.exact, steps.trials) == (True, 1)


@pytest.mark.slow
def test_the_lower_end_of_a_worst_case_is_never_lifted():
    still = constant(lambda k, x, y: jnp.zeros(()), prediction_range=(0, 1), stability=9e-7)
    found = js.worst_case(js.Experiment(still, GaussianClasses(1), 3), box=(0, 1), rounds=1)
    assert (found.lower.value, found.upper) == (0, 9e-7)


def test_probes_share_the_tables_codes_for_text_labels():
    x = np.repeat([0.0, 10, 20], 5) + np.tile(np.arange(5) / 10, 3)
    y = np.where(np.arange(15) == 7, "cat", np.repeat(["cat", "dog", "fox"], 5))
    probes = [10.2, 10.21, 20.1], ["dog", "dog", "fox"]
    found = js.influence(learners.KNN(1), (x, y), rows=[7], probes=probes)
    assert found["risk_change"] == pytest.approx([-2 / 3])
    with pytest.raises(ValueError, match="'owl'"):
        js.influence(learners.KNN(1), (x, y), probes=([1.0], ["owl"]))


def test_replacements_keep_their_fractions_and_their_range():
    table, others = (np.arange(4.0), [2, 3, 4, 5]), Table([0.0, 0], [2.9, 1e5], True)
    replaced = js.perturbations.ReplaceOne()
    found = js.influence(learners.Mean(), table, replaced, replacements=others, rows=[0])
    assert found.samples["prediction_change"].min() == pytest.approx(0.9 / 4)
    assert found.estimate(0).guaranteed[1] > 1e5 / 8


@pytest.mark.slow
def test_a_tree_that_is_random_at_a_few_rows_is_not_exact():
    from sklearn.datasets import load_iris
    from sklearn.tree import DecisionTreeClassifier

    tree, table = (
        learners.Sklearn(DecisionTreeClassifier()),
        Table(*load_iris(return_X_y=True), classes=3),
    )
    assert not js.influence(tree, table, rows=[0]).exact
