import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import jaxstab as js
from jaxstab.learners import KNN
from jaxstab.stats.summary import PROVISIONAL

COINS = js.distributions.GaussianClasses(2, separation=0.0)


@pytest.fixture(scope="module")
def found():
    learners = {"k1": KNN(1), "k4": KNN(4), "<again>": KNN(4)}
    return js.compare(learners, COINS, 32, js.measures.Gap(64), trials=600, seed=3)


def test_the_difference_of_gaps_is_the_exact_one(found):
    difference = found.difference("k1", "k4", "gap")  # on coin flips the gap is 1/(2k)
    assert 1 / 2 - 1 / 8 in difference
    assert difference.high - difference.low < 0.03
    assert found.difference("k4", "k1", "gap").low == pytest.approx(-difference.high)


def test_the_learners_see_the_same_draws(found):
    assert_array_equal(found["k1"].replay(5).sample.x, found["k4"].replay(5).sample.x)
    same = found.differences["k4", "<again>", "risk"]
    assert (same.value, same.stderr) == (0, 0)


def test_the_intervals_are_paired_and_widened_for_the_whole_family(found):
    assert {quantity for _, _, quantity in found.differences} == {"train_risk", "risk", "gap"}
    paired = found["k1"].samples["risk"] - found["k4"].samples["risk"]
    low, high = stats.ttest_1samp(paired, 0).confidence_interval(1 - 0.05 / 9)
    estimate = found.differences["k1", "k4", "risk"]
    assert estimate.low <= low + 1e-12 < high - 1e-12 <= estimate.high
    assert estimate.high - estimate.low < 1.1 * (high - low)


def test_it_prints_and_tabulates(found):
    frame = found.to_pandas()
    assert len(frame) == 3 * 4 + 9
    assert frame.query("minus == 'k4' and quantity == 'gap'")["learner"].tolist() == ["k1"]
    assert "k4 is lower" in repr(found)
    assert "<again>" not in found._repr_html_()


@pytest.mark.slow
def test_a_learner_with_a_shortcut_gets_the_same_rows_and_failures_are_counted():
    fragile = js.learners.from_functions(
        lambda key, x, y: jnp.where(y[0] == 1, jnp.nan, 0.5), lambda m, x: jnp.full(len(x), m)
    )
    learners = [js.learners.QueryLearner(), fragile]
    with pytest.warns(js.FailedTrialsWarning):
        found = js.compare(
            learners, js.distributions.RandomBits(8), 16, trials=50, quantities="gap"
        )
    assert found["QueryLearner"].shortcuts == ()
    (difference,) = found.differences.values()
    assert difference.failed == np.isnan(found["FunctionLearner"].samples["gap"]).sum() > 0
    assert any(note.startswith("FunctionLearner: ") for note in found.notes)


@pytest.mark.parametrize(
    ("learners", "options", "message"),
    [
        ([KNN(1)], {}, "two learners"),
        ([KNN(1), KNN(1)], {}, "same name"),
        ([KNN(1), "knn"], {}, "must be a Learner"),
        ([KNN(1), KNN(99)], {}, r"For 'KNN\(k=99\)'"),
        ([KNN(1), KNN(2)], {"quantities": ["gapp"]}, "Did you mean 'gap'"),
        ([KNN(1), KNN(2)], {"shortcuts": True}, "Unknown option"),
    ],
)
def test_mistakes_are_named(learners, options, message):
    with pytest.raises(ValueError, match=message):
        js.compare(learners, COINS, 32, **options)


def test_no_difference_or_quantile_is_given_once_a_trial_ran_out_of_time():
    learners = {"a": js.learners.Mean(), "b": js.learners.Mean()}
    found = js.compare(learners, js.distributions.RandomBits(1), 8, js.measures.Replicability(), 20)
    found["b"]._values["replicability"][3] = PROVISIONAL
    assert np.isnan(found.difference("a", "b", "replicability").value)
    assert np.isnan(found["b"].quantile("replicability", 0.5).value)


def test_a_users_maximum_has_no_difference():
    class Largest(js.measures.Measure):
        def quantities(self, experiment):
            return {"largest": js.measures.Quantity("largest training risk", "maximum")}

        def __call__(self, trial):
            return {"largest": trial.fit.risk(trial.sample)}

    learners = [js.learners.Mean(), js.learners.Ridge()]
    with pytest.raises(ValueError, match="no estimate to compare"):
        js.compare(learners, js.distributions.LinearGaussian(1), 4, Largest(), trials=2)
