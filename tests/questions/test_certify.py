import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js

L, D, M = js.learners, js.distributions, js.measures
RSTAT, EXACT = js.Experiment(L.ReplicableQueries(0.1), D.RandomBits(1), 1000), 0.821610
MEAN = js.Experiment(L.Mean(), D.RandomBits(1), 10)  # a prediction moves by 0.1 half of the time
RIDGE = js.Experiment(L.Ridge(1.0), D.LinearGaussian(1), 10)


@pytest.mark.parametrize(
    ("limit", "answer"),
    [
        ({"at_least": 0.8}, "yes"),
        ({"at_least": 0.85}, "no"),
        ({"at_most": 0.83}, "yes"),
        ({"at_least": EXACT}, "undecided"),
    ],
)
def test_is_it_replicable(limit, answer):
    certificate = js.certify(RSTAT, M.Replicability(), trials=200_000, **limit)
    assert (certificate.answer, bool(certificate)) == (answer, answer == "yes")
    assert (certificate.estimate.trials < 200_000) == (answer != "undecided")
    assert EXACT in certificate.estimate


def test_questions_on_a_tail_and_on_a_mean():
    tail = js.certify(MEAN, M.Stability(1), "prediction_change", above=0.05, at_most=0.4)
    assert (tail.answer, tail.question) == ("no", "P[prediction_change > 0.05] ≤ 0.4")
    assert js.certify(MEAN, M.Stability(1), "prediction_change", at_most=0.06).answer == "yes"


@pytest.mark.slow
def test_false_certificates_at_the_boundary_stay_within_the_level():
    runs = 200
    answers = [
        js.certify(
            RSTAT, M.Replicability(), at_least=EXACT, trials=3000, seed=seed, level=0.8
        ).answer
        for seed in range(runs)
    ]
    assert 1 - answers.count("undecided") / runs <= 0.2 + 3 * math.sqrt(0.2 * 0.8 / runs)


@pytest.mark.filterwarnings("ignore::jaxstab.FailedTrialsWarning")
@pytest.mark.slow
def test_failed_trials_count_against_a_certificate():
    flaky = L.from_functions(
        lambda key, x, y: jnp.where(jax.random.uniform(key) < 0.2, jnp.nan, 0.5),
        lambda model, x: jnp.full(len(x), model),
    )
    question = js.Experiment(flaky, D.RandomBits(1), 4), M.Stability(1), "loss_change"
    assert js.certify(*question, above=0.5, at_most=0.1).answer == "no"
    assert js.certify(*question, at_most=0.1, trials=2000).answer == "undecided"


def test_a_run_stops_at_its_precision_and_the_seed_fixes_where():
    first, second = (
        js.run(RSTAT, M.Replicability(), precision=0.02, batch_size=b) for b in (None, 7)
    )
    estimate = first["replicability"]
    assert 0.017 < estimate.high - estimate.low <= 0.02
    assert EXACT in estimate
    assert np.array_equal(first.samples["replicability"], second.samples["replicability"])


def test_a_true_zero_reaches_its_precision():
    result = js.run(MEAN, M.SeedChange(1), precision=1e-3)
    assert 0 == result["seed_loss_change"].value < result["seed_loss_change"].high <= 1e-3
    assert result.trials < 10_000


def test_a_cap_that_comes_first_is_reported():
    with pytest.warns(RuntimeWarning, match="not reached within 500 trials"):
        assert js.run(RSTAT, M.Replicability(), 500, precision=1e-3).trials == 500


@pytest.mark.slow
def test_a_ball_bounds_the_loss_and_the_distance():
    sgd = js.Experiment(L.SGD(js.losses.Logistic(), 9, 0.1, 2), D.LogisticSphere(3), 10)
    result = js.run(sgd, [M.Stability(2), M.ParameterChange()], precision=0.05)
    assert all(
        "confidence sequence" in result[name].method for name in ("loss_change", "parameter_change")
    )


def test_an_unbounded_mean_needs_a_range_that_holds():
    with pytest.raises(ValueError, match="no known bound"):
        js.run(RIDGE, M.ParameterChange(), precision=0.1)
    with pytest.raises(ValueError, match="outside its range"):
        js.run(RIDGE, M.ParameterChange(), precision=1e-3, ranges={"parameter_change": (0, 0.01)})
    assert js.certify(RIDGE, M.ParameterChange(), at_most=1, ranges={"parameter_change": (0, 20)})


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"at_most": 0.1}, "Say which quantity"),
        ({"quantity": "loss_change"}, "exactly one of at_most, at_least"),
        ({"quantity": "max_loss_change", "at_most": 0.1}, "sampled maximum"),
        (
            {"quantity": "loss_change", "above": 0.1, "at_most": 5},
            "a probability, must be at most 1",
        ),
    ],
)
def test_an_unclear_question_is_refused(question, message):
    with pytest.raises(ValueError, match=message):
        js.certify(MEAN, M.Stability(1), **question)


@pytest.mark.parametrize("question", [{"above": 0.2, "at_most": 1e-3}, {"at_most": 0.052}])
def test_an_undecided_certificate_says_how_many_trials_would_decide(question):
    def ask(trials):
        return js.certify(MEAN, M.Stability(1), "prediction_change", trials=trials, **question)

    early = ask(2000)
    assert early.answer == "undecided"
    assert f"about {early.needed:,} trials would decide" in str(early)
    decided = ask(10**6)
    assert (decided.answer, decided.needed) == ("yes", None)
    # An event that never happens is forecast up to the checkpoints; a mean's estimate moves.
    factor = 1.25 if "above" in question else 4
    assert 1 / factor < decided.estimate.trials / early.needed < factor
