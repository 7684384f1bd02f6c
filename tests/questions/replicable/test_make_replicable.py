import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxstab as js

D, L, M = js.distributions, js.learners, js.measures
QUIET = {"progress": False}


def normal_entries(d):
    """A model of d independent normal entries, of mean 1 and spread 0.01."""
    learner = L.from_functions(lambda key, x, y: 1 + 0.01 * x[0])
    return js.Experiment(learner, D.LinearGaussian(d), 1)


def true_rho(width, d):
    edge = width / (0.01 * np.sqrt(2))
    one = special.erf(edge / np.sqrt(2)) - 2 * (stats.norm.pdf(0) - stats.norm.pdf(edge)) / edge
    return 1 - one**d


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("d", [2, 100])
def test_the_width_is_little_more_than_the_finest(d, tmp_path):
    found = js.make_replicable(normal_entries(d), 0.3, trials=10_000, level=0.999, **QUIET)
    finest = optimize.brentq(lambda width: true_rho(width, d) - 0.3, 0.001, 100)
    assert finest <= found.width <= 1.1 * finest
    assert found.learner.width == found.width == float(f"{found.width:.3g}")
    assert found.replicability.low >= 0.7
    assert not found.replicability.approximate
    for width, (agreement, _) in found.curve.items():
        assert agreement.low <= 1 - true_rho(width, d) <= agreement.high
    found.save(tmp_path / "found.jaxstab")
    loaded = js.load(tmp_path / "found.jaxstab")
    assert (str(loaded), loaded.to_rows()) == (str(found), found.to_rows())
    assert list(loaded.plot()[0].lines[0].get_xdata()) == list(found.curve)


@pytest.mark.slow
def test_it_misses_rho_no_more_often_than_its_level_allows():
    experiment = normal_entries(2)
    widths = [
        js.make_replicable(experiment, 0.2, seed, trials=400, level=0.8, **QUIET).width
        for seed in range(200)
    ]
    assert (true_rho(np.array(widths), 2) > 0.2).sum() <= stats.binom.ppf(0.999, 200, 0.2)


@pytest.mark.slow
def test_a_rare_jump_that_the_search_misses_does_not_break_the_level():
    """One fit in 36 lands far away, so no width below that distance reaches ρ = 0.05."""
    jump = stats.norm.isf(1 / 36)
    learner = L.from_functions(lambda key, x, y: 1000 + 100 * (x[0] > jump).astype(float))
    experiment = js.Experiment(learner, D.LinearGaussian(1), 1)
    widths = np.array(
        [
            js.make_replicable(experiment, 0.05, seed, trials=200, level=0.8, **QUIET).width
            for seed in range(200)
        ]
    )
    rhos = 2 * 35 / 36**2 * np.minimum(1, 100 / widths)
    assert (rhos > 0.05).sum() <= stats.binom.ppf(0.999, 200, 0.2)


@pytest.mark.slow
def test_the_cost_is_the_rise_in_risk_and_a_run_agrees():
    experiment = js.Experiment(L.Ridge(), D.LinearGaussian(2), 1000)
    found = js.make_replicable(experiment, 0.2, trials=2000, level=0.9999, **QUIET)
    assert 2 * found.width**2 / 12 in found.cost
    assert 1 + 2 / (1000 - 3) in found.unrounded_risk
    assert found.naive_risk.value == pytest.approx(2, abs=0.02)
    again = js.run(found.experiment, M.Replicability(), 4000, seed=1, level=0.9999, **QUIET)
    assert again["replicability"].low <= found.replicability.high
    assert again["replicability"].high >= found.replicability.low


@pytest.mark.slow
def test_groups_in_float64():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(400), rng.integers(1, 4, 400))
    x = rng.normal(size=(len(groups), 1))
    table = D.Table(x, 2 * x[:, 0] + rng.normal(size=len(x)), groups=groups)
    experiment = js.Experiment(L.Ridge(intercept=False), table, 200, dtype="float64")
    found = js.make_replicable(experiment, 0.2, trials=400, **QUIET)
    assert found.replicability.low >= 0.8
    assert found.experiment.dtype == "float64"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "words"),
    [
        (js.Experiment(L.Ridge(), D.LinearGaussian(10), 40), "learnt nothing.*takes a width"),
        (js.Experiment(L.Ridge(), D.LinearGaussian(2, noise=30), 20), "Even unrounded"),
        (js.Experiment(L.QueryLearner(), D.RandomBits(20), 100), "integers or truth values"),
    ],
)
def test_it_refuses_what_cannot_replicate_and_learn(experiment, words):
    with pytest.raises(ValueError, match=words):
        js.make_replicable(experiment, 0.1, trials=700, **QUIET)


@pytest.mark.slow
def test_a_failed_fit_counts_as_a_disagreement():
    def fit(key, x, y):
        return jnp.where(jax.random.uniform(key) < 0.05, jnp.nan, 1 + 0.01 * x[0])

    experiment = js.Experiment(L.from_functions(fit), D.LinearGaussian(1), 1)
    with pytest.warns(js.FailedTrialsWarning):
        found = js.make_replicable(experiment, 0.1, level=0.999, **QUIET)
    assert 0.95 * (1 - true_rho(found.width, 1)) in found.replicability
    with pytest.raises(ValueError, match="a fit failed in"):
        js.make_replicable(experiment, 0.03, trials=5000, **QUIET)


@pytest.mark.slow
def test_the_rows_for_a_rho_at_a_cost():
    """The mean of n fair labels: the cost is width²/12, and ρ is about 1/(width·√(πn))."""
    experiment = js.Experiment(L.Mean(), D.RandomBits(1), 200)
    with pytest.warns(RuntimeWarning, match="not sure"):  # a squared loss has no range
        found = js.sample_size(experiment, rho=0.1, cost=0.01, trials=20_000, **QUIET)
    least = 1 / (np.pi * 0.1**2 * 12 * 0.01)
    assert least <= found.n <= 1.3 * least
    assert found.width**2 / 12 <= 0.01
    counts = np.arange(found.n + 1)
    mass = stats.binom.pmf(counts, found.n, 0.5)
    assert mass @ np.abs(counts[:, None] - counts) @ mass / (found.n * found.width) <= 0.1
    assert not found.estimates["agreement ≥ 0.9"].approximate


SMALL = js.Experiment(L.Mean(), D.RandomBits(1), 10)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: js.make_replicable(SMALL, 0), "rho must be above 0"),
        (lambda: js.make_replicable(SMALL, 1), "rho must be below 1"),
        (lambda: js.make_replicable(L.Mean()), "experiment must be"),
        (
            lambda: js.make_replicable(js.Experiment(L.Mean(), D.Table([1, 2, 3], [0, 1, 0]), 2)),
            "two disjoint samples",
        ),
        (lambda: js.sample_size(SMALL, rho=0.1), "both rho and cost"),
        (lambda: js.sample_size(SMALL, M.Gap(), rho=0.1, cost=0.1), "not both"),
        (lambda: js.run(SMALL, M.RoundingCost()), "needs a rounded learner"),
        (lambda: js.run(SMALL, M.Accuracy()), "does not say what is acceptable"),
        (lambda: js.run(SMALL, M.QueryError()), "truth="),
        (lambda: js.fit(L.Mean(), D.RandomBits(1), seed=0), "is a distribution"),
        (lambda: js.fit(L.Mean(), ([1], [1]), seed=-1), "seed must be"),
    ],
)
def test_refusals_name_their_cause(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.slow
def test_a_constant_is_scored_with_its_strata_in_proportion():
    y = (np.arange(200) >= 4) * 1
    table = D.Table(y + 0.001 * np.sin(np.arange(200)), y, replace=True, stratify=True)
    found = js.make_replicable(js.Experiment(L.Ridge(), table, 10), 0.2, trials=300)
    assert found.naive_risk.value == pytest.approx(0.98 * 0.02, rel=1e-3)


def test_float64_allows_a_grid_that_is_fine_beside_the_model():
    learner = L.from_functions(lambda key, x, y: 1e5 + 0.01 * x[0])
    experiment = js.Experiment(learner, D.LinearGaussian(1), 1, dtype="float64")
    found = js.make_replicable(experiment, 0.3, trials=4000, level=0.999, **QUIET)
    finest = optimize.brentq(lambda width: true_rho(width, 1) - 0.3, 0.001, 100)
    assert finest <= found.width <= 1.2 * finest


@pytest.mark.slow
def test_features_that_are_constant_within_groups_must_beat_a_constant():
    """The slope gains 0.09 on a constant, and a width near 1 costs more than that."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(100), 20)
    x = rng.normal(size=100)[groups]
    table = D.Table(x, 5 + 0.3 * x + rng.normal(size=len(x)), groups=groups)
    with pytest.raises(ValueError, match=r"and 1\.\d+ \S+ \S+ for a constant"):
        js.make_replicable(js.Experiment(L.Ridge(0.01), table, 30), trials=600, **QUIET)
