"""A size within a capacity gives the trials of the exact size, and compiles once."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js
from jaxstab.core import random, sizes
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan
from jaxstab.identity.computation import cache_key

D, L, M, P = js.distributions, js.learners, js.measures, js.perturbations
TRIALS = 24


def table(rows=90, seed=0, **options):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3)).astype(np.float32)
    return D.Table(x, x[:, 0] + rng.normal(size=rows) > 0, **options)


LEARNERS = {
    "mean": L.Mean(),
    "knn": L.KNN(4),
    "ridge": L.Ridge(0.1),
    "logistic": L.LogisticRegression(0.1),
    "lasso": L.Lasso(0.02),
}
LAWS = {
    "classes": D.GaussianClasses(3),
    "table": table(),
    "sphere": D.LogisticSphere(3),
    "bits": D.RandomBits(3, p=0.4, signal=0.2, informative=2),
    "bootstrap": table(replace=True),
    "long": table(3000),
    "weighted": table(weights=np.random.default_rng(1).uniform(0.5, 2, 90)),
}
MEASURES = {
    "risks": [M.Gap(), M.Stability(), M.SampleChange()],
    "removal": [M.Stability(perturbation=P.RemoveOne()), M.AverageStability(), M.Score("brier")],
    "several": [M.Stability(perturbation=P.ReplaceSeveral(3)), M.SeedChange(), M.Score("auc")],
    "models": [M.Stability(9, P.FlipLabel()), M.Replicability(0.111, probes=20)],
}


def assert_padding_changes_nothing(experiment, measures, trials=TRIALS):
    plan = Plan.of(experiment, measures)
    task = plan.task(trials)
    leaves = jax.tree.leaves(task, lambda each: isinstance(each, sizes.Size))
    assert any(isinstance(each, sizes.Size) for each in leaves)
    with Executor(quiet=True) as executor:
        exact, padded = (executor.gather(each, 5, 0, trials) for each in (plan.recipe, task))
    assert np.isfinite(exact).mean() > 0.9
    np.testing.assert_allclose(padded, exact, rtol=1e-3, atol=2e-5)


def cases():
    """Each learner meets each law and each set of measures, and the first meets every pair."""
    first, *others = LEARNERS
    yield from ((first, law, asked) for asked in MEASURES for law in LAWS)
    for shift, learner in enumerate(others):
        asked = itertools.islice(itertools.cycle(MEASURES), shift, None)
        yield from ((learner, *pair) for pair in zip(LAWS, asked, strict=False))


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(("learner", "law", "measures"), [*cases()])
def test_padded_trials_are_those_of_the_exact_size(learner, law, measures):
    experiment = js.Experiment(LEARNERS[learner], LAWS[law], 37)
    assert_padding_changes_nothing(experiment, MEASURES[measures])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "measures", "dtype"),
    [
        (1, [M.Gap(), M.ParameterChange()], None),
        (2, [M.Churn(perturbation=P.RemoveOne()), M.ExcessRisk(best_risk=0.0)], "float64"),
        (45, [M.GlobalStability(0.0501)], None),
        (89, [M.Gap(), M.ParameterChange()], None),
        (90, [M.ParameterChange(P.FlipLabel(89))], None),
    ],
)
def test_padding_holds_from_one_row_to_the_whole_table(n, measures, dtype):
    assert_padding_changes_nothing(js.Experiment(L.Mean(), table(), n, dtype=dtype), measures)


@pytest.mark.slow
def test_test_rows_grow_with_n_within_a_capacity():
    experiment = js.Experiment(L.Mean(), D.GaussianClasses(2), 300)
    assert_padding_changes_nothing(experiment, [M.Score("brier"), M.Score("f1", test_size=2048)])


@pytest.mark.slow
def test_a_row_that_fails_fails_each_mean_and_each_score():
    class Scored(M.Measure):
        def quantities(self, experiment):
            return {name: M.Quantity("of one row") for name in ("loss", "change")}

        def __call__(self, trial):
            rows = trial.probes(8, replacements=1)
            change = trial.neighbour().changes(rows).prediction[0]
            return {"loss": trial.fit.scores(rows).loss[0], "change": change}

    learner = L.from_functions(
        lambda key, x, y: y.mean(),
        lambda model, x: jnp.full(len(x), model).at[-1].set(jnp.inf),
    )
    measures = [M.Gap(8), M.Stability(8), M.SampleChange(8), M.Churn(8), Scored()]
    experiment = js.Experiment(learner, LAWS["table"], 9, js.losses.ZeroOne())
    with Executor(quiet=True) as executor:
        values = executor.gather(Plan.of(experiment, measures).task(), 0, 0, 4)
    assert np.isnan(values).all()


def test_one_nan_among_many_rows_is_noticed():
    x = np.ones((64, 400, 3), np.float32)
    x[::2, 7, 1] = np.nan
    found = jax.jit(jax.vmap(lambda each: js.Dataset(each).magnitude()))(x)
    np.testing.assert_array_equal(found, [np.nan, 1] * 32)


def test_draws_do_not_depend_on_the_capacity():
    @jax.jit
    def drawn(n):
        key = jax.random.key(3)
        return random.shuffled(key, n, jnp.arange(5)), random.integers(key, (5,), n)

    for n in (5, 64):
        exact = jax.jit(lambda n=n: drawn.__wrapped__(n))()
        np.testing.assert_array_equal(drawn(sizes.Size(np.int32(n), 1, 512)), exact)


def test_capacities_are_shared_by_short_runs_and_exact_in_long_ones():
    def capacity(size, trials, cost=100):
        found = sizes.Capacities(size, trials, 1).of(size, cost)
        return (found.least, found.most) if isinstance(found, sizes.Size) else found

    assert {capacity(n, 1000) for n in (1, 7, 300, 512)} == {(1, 512)}
    assert capacity(513, 1000) == capacity(2048, 1000) == (513, 2048)
    assert capacity(2049, 1000) == (2049, 4096)
    assert capacity(100, 10**5) == (65, 128)
    assert capacity(100, 10**6) == capacity(100, np.inf) == 100
    assert capacity(100, np.inf, cost=0) == (1, 512)


def key_of(experiment, measures, *trials):
    return cache_key(Plan.of(experiment, measures).task(*trials)).digest


def test_a_users_part_sees_exactly_n_rows():
    class Own(L.Mean):
        pass

    class Counted(M.Gap):
        pass

    class Law(D.GaussianClasses):
        pass

    class First(P.ReplaceOne):
        pass

    law = LAWS["classes"]
    for learner, rows, measure, programs in [
        (L.Mean(), law, M.Stability(), 1),
        (Own(), law, M.Gap(), 2),
        (L.Mean(), law, Counted(), 2),
        (L.Mean(), Law(2), M.Gap(), 2),
        (L.Mean(), law, M.Stability(perturbation=First()), 2),
        (L.Mean(), table(stratify=True), M.Gap(), 2),
    ]:
        keys = {key_of(js.Experiment(learner, rows, n), measure, 100) for n in (20, 21)}
        assert len(keys) == programs


def test_tables_of_one_shape_have_one_program_unless_a_users_code_could_tell():
    class Reach(M.Gap):
        pass

    rng = np.random.default_rng(0)
    tables = [
        D.Table(scale * rng.normal(size=(50, 2)), scale * rng.normal(size=50)) for scale in (1, 9)
    ]
    for measure, programs in (M.Gap(), 1), (Reach(), 2):
        keys = {key_of(js.Experiment(L.Ridge(0.1), each, 20), measure) for each in tables}
        assert len(keys) == programs


@pytest.mark.slow
@pytest.mark.parametrize("n", [2, 30])
def test_the_excess_risk_of_a_padded_sample(n):
    experiment = js.Experiment(L.Ridge(0.3), D.LinearGaussian(3), n)
    assert_padding_changes_nothing(experiment, [M.ExcessRisk(), M.ParameterChange()])


@pytest.mark.slow
def test_a_rounded_learner_takes_the_capacities_of_its_own():
    experiment = js.Experiment(L.Rounded(L.Ridge(0.1), 0.5), D.LinearGaussian(3), 30)
    assert_padding_changes_nothing(experiment, [M.Agreement(), M.RoundingCost()])
