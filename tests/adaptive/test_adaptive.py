import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js
from jaxstab.engine.plan import Plan
from jaxstab.engine.program import Program

A, D, KEY = js.adaptive, js.distributions, jax.random.key(0)
RNG = np.random.default_rng(0)
COLUMNS = RNG.random((40, 4000)).astype("f")
MECHANISMS = [
    A.Plain(),
    A.SampleSplitting(),
    A.GaussianNoise(0.1),
    A.RSTAT(0.1),
    A.Thresholdout(0.1, 0.02, budget=3),
]


def analyst(analyse):
    return A.from_functions(analyse, lambda model, x: jnp.ones(len(x)))


def fit(learner, x, y=None):
    sample = js.Dataset(x, np.ones(len(x), "f") if y is None else y)
    return jax.tree.map(np.asarray, jax.jit(lambda rows: learner.fit(KEY, rows))(sample))


def twice(key, oracle):
    return oracle.ask(lambda x, y: x), oracle.ask(lambda x, y: x)


@pytest.mark.parametrize("n", [100, 77])
def test_the_query_analyst_with_plain_answers_is_the_query_learner(n):
    x, y = RNG.integers(2, size=(n, 5000)).astype("f"), RNG.integers(2, size=n).astype("f")
    outcome = fit(A.Analysis(A.QueryAnalyst()), x, y)
    np.testing.assert_array_equal(outcome.model, fit(js.learners.QueryLearner(), x, y))
    assert outcome.reported == pytest.approx(np.mean((x[:, outcome.model].mean(1) >= 0.5) == y))


def test_sample_splitting_gives_each_round_its_own_rows():
    def analyse(key, oracle):
        first = jnp.zeros(4).at[0].set(oracle.ask(lambda x, y: x[:, 0]))
        return oracle.repeat(
            3, lambda i, a: a.at[i + 1].set(oracle.ask(lambda x, y: x[:, 0])), first
        )

    x, y = RNG.random((23, 1)).astype("f"), RNG.integers(2, size=23).astype("f")
    outcome = fit(A.Analysis(analyst(analyse), A.SampleSplitting()), x, y)
    np.testing.assert_allclose(outcome.model, x[:16].reshape(4, 4).mean(1), rtol=1e-6)
    assert outcome.reported == y[16:20].mean()


def test_gaussian_noise_has_its_size_and_is_new_in_each_round():
    errors = fit(A.Analysis(analyst(twice), A.GaussianNoise(0.02)), COLUMNS).model - COLUMNS.mean(0)
    np.testing.assert_allclose(np.cov(errors / 0.02), np.eye(2), atol=4 * np.sqrt(2 / 4000))


def test_rstat_errs_uniformly_within_half_a_width():
    errors = fit(A.Analysis(analyst(twice), A.RSTAT(0.1)), COLUMNS).model - COLUMNS.mean(0)
    assert np.abs(errors).max() <= 0.05 + 1e-6
    assert np.abs(errors).mean() == pytest.approx(0.025, abs=4 * 0.05 / np.sqrt(12 * 8000))


@pytest.mark.parametrize("budget", [None, 1500])
def test_thresholdout_without_noise(budget):
    outcome = fit(A.Analysis(analyst(twice), A.Thresholdout(0.1, 0, budget)), COLUMNS)
    training, holdout = (np.tile(half.mean(0), 2) for half in np.split(COLUMNS, 2))
    far = np.flatnonzero(np.abs(training - holdout) > 0.1)
    assert len(far) / 2 < 1500 < len(far)
    training[far[:budget]] = holdout[far[:budget]]
    np.testing.assert_allclose(np.ravel(outcome.model), training, atol=1e-6)
    assert outcome.over_budget == (budget is not None)


def test_thresholdout_draws_independent_noise_for_threshold_and_answer():
    x = np.repeat([[0.25], [0.5]], 4000, axis=1).astype("f")
    answers = np.ravel(fit(A.Analysis(analyst(twice), A.Thresholdout(0.24, 0.01)), x).model)
    noise = (answers[answers != 0.25] - 0.5) / 0.01
    assert len(noise) / 8000 == pytest.approx(0.8413, abs=4 * np.sqrt(0.8413 * 0.1587 / 8000))
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=4 / np.sqrt(len(noise)))


def test_top_features_against_numpy():
    x, y = RNG.normal(size=(202, 3000)).astype("f"), RNG.integers(2, size=202).astype("f")
    ks = [1, 20, 400]  # fewer than 400 are kept
    outcome = fit(A.Analysis(A.TopFeatures(ks)), x, y)
    training, holdout = (half.mean(0) for half in np.split(x * (2 * y - 1)[:, None], 2))
    kept = np.flatnonzero(
        (training * holdout > 0) & (np.abs([training, holdout]) > 101**-0.5).all(0)
    )
    best = kept[np.argsort(-np.abs(training[kept]))]
    votes = [x[101:, best[:k]] @ np.sign(training[best[:k]]) >= 0 for k in ks]
    np.testing.assert_allclose(outcome.reported, (votes == y[101:]).mean(1), atol=1e-6)


@pytest.mark.slow
def test_a_run_measures_the_exact_overstatement_of_the_query_learner():
    experiment = js.Experiment(A.Analysis(A.QueryAnalyst()), D.RandomBits(100), 100)
    result = js.run(experiment, [A.Overstatement(100), js.measures.Gap()], 2000, level=0.9999)
    assert result["overstatement"].low < 0.144298 < result["overstatement"].high
    assert result["truth"].low < 0.5 < result["truth"].high
    np.testing.assert_allclose(
        result.samples["reported"], 1 - result.samples["train_risk"], atol=1e-6
    )


@pytest.mark.slow
def test_a_query_out_of_range_fails_its_trial_even_if_the_model_hides_it():
    hiding = analyst(lambda key, oracle: oracle.ask(lambda x, y: x) > 0)
    experiment = js.Experiment(A.Analysis(hiding), D.GaussianClasses(2), 30)
    with pytest.warns(js.FailedTrialsWarning, match="5 of 5 trials failed"):
        assert js.run(experiment, A.Overstatement(4), 5)["reported"].failed == 5


def asks_in_a_scan(key, oracle):
    return jax.lax.map(lambda i: oracle.ask(lambda x, y: y), jnp.arange(2))


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (lambda: A.Analysis(A.QueryAnalyst(), A.Plain), "call it"),
        (lambda: A.Analysis(A.QueryAnalyst()), "all 0 or 1"),
        (lambda: A.Analysis(A.TopFeatures(4)), "more than the 3 features"),
        (lambda: A.Analysis(A.TopFeatures([])), "at least one"),
        (lambda: A.Analysis(A.TopFeatures(1), training_share=0), "0 training rows"),
        (lambda: A.Analysis(analyst(twice), A.SampleSplitting()), "each of 3 rounds"),
        (lambda: A.Analysis(analyst(lambda key, oracle: oracle.training.x)), "training_share"),
        (lambda: A.Analysis(analyst(lambda k, o: o.ask(lambda x, y: y.mean()))), "not their mean"),
        (lambda: A.Analysis(analyst(asks_in_a_scan)), "oracle.repeat"),
        (lambda: A.Analysis(A.TopFeatures(1), A.Thresholdout(-1, 0)), "threshold must be"),
        (lambda: js.learners.KNN(1), "reports on itself"),
    ],
)
def test_refusals(learner, message):
    with pytest.raises(ValueError, match=message):
        js.run(js.Experiment(learner(), D.GaussianClasses(3), 2), A.Overstatement(4), 2)


def test_unbounded_labels_need_a_report():
    with pytest.raises(ValueError, match="give report"):
        js.Experiment(A.Analysis(analyst(twice)), D.LinearGaussian(2), 10)


@pytest.mark.parametrize("mechanism", MECHANISMS, ids=lambda each: type(each).__name__)
@pytest.mark.quick_cases(0)
def test_lowers_for_cuda_and_tpu_with_full_precision(mechanism):
    experiment = js.Experiment(
        A.Analysis(A.TopFeatures([1, 2]), mechanism), D.GaussianClasses(3), 12
    )
    program = Program.of(Plan.of(experiment, A.Overstatement(4)).recipe)
    loops = program.trace("gpu")
    exported = jax.export.export(loops.loop(4), platforms=["cuda", "tpu"])(*loops.arguments())
    products = re.findall(r"stablehlo\.dot_general.*", exported.mlir_module())
    assert products
    assert all("HIGHEST" in product for product in products)


def always_zero():
    return js.adaptive.from_functions(
        lambda key, oracle: 0 * oracle.ask(lambda x, y: y), lambda model, x: jnp.zeros(len(x))
    )


def test_under_strata_the_truth_counts_each_class_for_its_share_of_the_table():
    table = js.distributions.Table(np.zeros(20), np.arange(20) < 5, stratify=True)
    experiment = js.Experiment(js.adaptive.Analysis(always_zero()), table, n=14)
    result = js.run(experiment, js.adaptive.Overstatement(), trials=4)
    np.testing.assert_allclose(result.samples["truth"], 0.75, rtol=1e-6)


@pytest.mark.parametrize("mechanism", ["SampleSplitting", "Thresholdout"])
def test_a_report_is_not_judged_where_a_group_lies_on_both_sides_of_a_cut(mechanism):
    groups = np.repeat(np.arange(8), 2)
    table = js.distributions.Table(np.zeros(16), groups % 2, groups=groups)
    settings = (0.1, 0.0) if mechanism == "Thresholdout" else ()
    analysis = js.adaptive.Analysis(always_zero(), getattr(js.adaptive, mechanism)(*settings))

    def trace(n):
        recipe = Plan.of(js.Experiment(analysis, table, n), js.adaptive.Overstatement()).recipe
        return jax.eval_shape(recipe.values, np.zeros(2, np.uint32), np.uint32(0))

    assert trace(4).shape == (3,)
    with pytest.raises(ValueError, match="would part the rows of a group"):
        trace(3)
