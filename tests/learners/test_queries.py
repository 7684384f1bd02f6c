import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxstab as js
from jaxstab.core import random
from jaxstab.engine.plan import Plan
from jaxstab.learners.query.votes import promising_count
from tests import references

L, M, P, RandomBits = js.learners, js.measures, js.perturbations, js.distributions.RandomBits
KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("n", "d", "gap"),
    [
        (100, 100, 0.144298),
        (100, 1000, 0.389327),
        (100, 3500, 0.489138),
        (100, 6000, 0.498679),
        (400, 4000, 0.380503),
    ],
)
@pytest.mark.quick_cases(0)
def test_the_exact_gap_of_the_query_learner(n, d, gap):
    result = js.run(js.Experiment(L.QueryLearner(), RandomBits(d), n), M.Gap(), 4000, level=0.999)
    assert gap in result["gap"]
    assert (result.samples["risk"] == 0.5).all()


@pytest.mark.slow
def test_the_shortcut_is_named_and_can_be_turned_off():
    experiment = js.Experiment(L.QueryLearner(), RandomBits(3500), 100)
    quick, plain = (js.run(experiment, M.Gap(), 4000, shortcuts=on) for on in (True, False))
    assert (quick.shortcuts, plain.shortcuts) == (("promising features first",), ())
    errors = [np.rint(100 * result.samples["train_risk"]).clip(0, 4) for result in (quick, plain)]
    assert stats.chi2_contingency([np.bincount(np.int64(each)) for each in errors]).pvalue > 1e-4


@pytest.mark.slow
@given(st.integers(1, 2**31) | st.integers(1, 40_000).map(lambda root: root**2))
def test_the_threshold_is_the_least_count_that_reaches_the_mark(n):
    excess = promising_count(n) - Fraction(n, 2)
    assert excess**2 >= n > (excess - 1) ** 2


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("perturbation", "n", "vote", "bits"),
    [
        (P.ReplaceOne(), 100, "majority", RandomBits(70)),
        (P.RemoveOne(), 37, "majority", RandomBits(1100, signal=0.2, informative=90)),
        (P.FlipLabel(3), 33, "floor", RandomBits(70)),
        (P.ReplaceSeveral(5), 65, "majority", RandomBits(300)),
    ],
)
def test_the_query_learner_and_its_adjusted_counts_match_numpy(perturbation, n, vote, bits):
    learner = L.QueryLearner(vote=vote)
    experiment = Plan.of(js.Experiment(learner, bits, n), ()).recipe.experiment

    def parts(key):
        trial = js.Trial(experiment, key, perturbation)
        near = trial.neighbour()
        fitted = trial.fit.predictions(trial.sample), learner.predict(trial.model, trial.sample.x)
        return trial.sample.dense(), near.sample, trial.model, near.model, fitted

    batch = jax.device_get(jax.jit(jax.vmap(parts))(jax.random.split(KEY, 100)))
    for i in range(100):
        sample, edited, before, after, fitted = jax.tree.map(lambda leaf: leaf[i], batch)  # noqa: B023
        assert np.array_equal(before, references.query_kept(sample.x, sample.y))
        assert np.array_equal(after, references.query_kept(edited.x, edited.y))
        assert (fitted == references.query_predict(before, sample.x, vote == "floor")).all()
    assert (batch[2] != batch[3]).any()


def test_how_often_nothing_is_kept_is_reported():
    result = js.run(
        js.Experiment(L.QueryLearner(), RandomBits(10), 100), M.Gap(), 4000, level=0.999
    )
    kept = sum(math.comb(100, count) for count in range(60, 101)) / 2**100
    assert (1 - kept) ** 10 in result.diagnostics["nothing_kept"]
    assert "no feature was kept" in str(result)


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("p", "n", "width", "exact", "shortcuts"),
    [
        (0.5, 1000, 0.1, 0.821610, True),
        (0.5, 1000, 0.1, 0.821610, False),
        (0.5, 4680, 0.0825, 0.900038, True),
        (0.3, 10**8, 0.001, 0.948291, True),
    ],
)
def test_the_exact_replicability_of_rstat(p, n, width, exact, shortcuts):
    experiment = js.Experiment(L.ReplicableQueries(width), RandomBits(1, p), n)
    result = js.run(experiment, M.Replicability(), 200_000, level=0.999, shortcuts=shortcuts)
    assert exact in result["replicability"]
    assert result.shortcuts == ("binomial counts",) * shortcuts


@pytest.mark.parametrize("shortcuts", [True, False])
@pytest.mark.slow
def test_rstat_and_its_adjusted_sums_match_numpy(shortcuts):
    experiment = js.Experiment(L.ReplicableQueries(0.13), RandomBits(60, 0.07), 21)
    trial = js.replay(experiment, 5, shortcuts=shortcuts)
    offsets = 0.13 * np.float64(random.uniform(trial.algorithm_key, (60,)))
    for side in (trial, trial.neighbour(P.ReplaceOne()), trial.neighbour(P.RemoveOne())):
        expected = references.rstat(np.float64(side.sample.x).mean(0), offsets, 0.13)
        np.testing.assert_allclose(side.model, expected, atol=1e-6)


@pytest.mark.slow
def test_a_perturbation_can_map_over_the_rows_that_a_shortcut_gives():
    class SecondOfTwo(js.perturbations.ReplaceOne):
        def edits(self, key, sample, fresh):
            both = jax.tree.map(lambda *a: jnp.concatenate(a), sample.take(jnp.arange(1)), fresh())
            return js.Edits(jnp.arange(1), jax.tree.map(lambda a: a[1:], both))

    experiment = js.Experiment(js.learners.QueryLearner(), js.distributions.RandomBits(1024), 16)
    trial = js.replay(experiment, 0)
    mapped, plain = (trial.neighbour(each) for each in (SecondOfTwo(), None))
    assert (mapped.edits.replacements.x == plain.edits.replacements.x).all()
    assert (mapped.model == experiment.learner.fit(trial.algorithm_key, mapped.sample)).all()
