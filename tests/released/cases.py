"""What the fixtures of a release were made from, in public names alone. Only ever add to it."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeRegressor

import jaxstab as js
from tests.released import faults

A, D, L, M, P = js.adaptive, js.distributions, js.learners, js.measures, js.perturbations
E, losses, projections = js.Experiment, js.losses, js.projections

X = np.sin(np.arange(180.0) ** 2).reshape(60, 3).round(3)
AMOUNTS, CLASSES = (X @ [1.0, -2.0, 0.5]).round(3), np.arange(60) % 3
BITS, SPHERE, LINE = D.RandomBits(12), D.LogisticSphere(3), D.LinearGaussian(3)
GAP, CHANGE = M.Gap(8), M.ParameterChange()
STEPS = {"steps": 6, "learning_rate": 0.2}


def _analysis(mechanism):
    return E(A.Analysis(A.QueryAnalyst(), mechanism), BITS, 24), A.Overstatement(8)


def _descent(**options):
    return E(L.GD(losses.Squared(), **STEPS | options), LINE, 12), CHANGE


# Each built-in part is in at least one of these.
CELLS = {
    "knn": (E(L.KNN(3), D.GaussianClasses(2), 20), [GAP, M.Stability(8), M.Churn(8)]),
    "knn, classes": (
        E(L.KNN(3), D.Table(X, CLASSES, classes=3), 20, losses.ZeroOne()),
        [M.Stability(8, P.FlipLabel()), M.SampleChange(8)],
    ),
    "knn, integer features": (E(L.KNN(2), D.Table((9 * X).astype(int), AMOUNTS), 20), GAP),
    "mean": (E(L.Mean(), D.Table(X, AMOUNTS, True), 9), [M.ExcessRisk(), M.AverageStability()]),
    "mean, vector labels": (E(L.Mean(), D.Table(X, X > 0), 9), [GAP, M.Stability(8)]),
    "ridge": (E(L.Ridge(0.1, intercept=True), LINE, 12, losses.Huber(0.5)), [GAP, CHANGE]),
    "logistic": (E(L.LogisticRegression(0.1), SPHERE, 12), M.ParameterChange(P.RemoveOne())),
    "gd, ball": _descent(projection=projections.Ball(0.5)),
    "gd, box": _descent(projection=projections.Box(-0.2, 0.2), l2=0.1),
    "gd, simplex": _descent(
        projection=projections.Simplex(), learning_rate=js.schedules.InverseTime(0.2)
    ),
    "gd, l1": _descent(
        projection=projections.L1Ball(), learning_rate=js.schedules.InverseSqrt(0.2)
    ),
    "sgd": (E(L.SGD(losses.Logistic(), radius=1.0, **STEPS), SPHERE, 8), [GAP, M.Trajectory(2)]),
    "sgd, hinge": (
        E(
            L.SGD(losses.Hinge(), order="reshuffle", model=js.models.Linear(True), **STEPS),
            SPHERE,
            4,
        ),
        M.ParameterChange(P.ReplaceSeveral(2)),
    ),
    "sgd, network": (
        E(
            L.SGD(
                losses.CrossEntropy(),
                order="shuffle-once",
                batch_size=2,
                model=js.models.MLP(4, dropout=0.2),
                optimizer=optax.adam,
                **STEPS,
            ),
            D.Table(X, CLASSES),
            10,
        ),
        [M.SeedChange(8), M.ParameterChange(P.ReplaceOne(1))],
    ),
    "query": (E(L.QueryLearner(), D.RandomBits(30, signal=0.2, informative=4), 16), [GAP, CHANGE]),
    "query, shortcut": (E(L.QueryLearner(), D.RandomBits(1024), 16), GAP),
    "statistical queries": (E(L.StatisticalQueries(), D.RandomBits(3, 0.3), 50), M.QueryError()),
    "rstat": (E(L.ReplicableQueries(0.3), D.RandomBits(2), 50), M.Replicability()),
    "replicable query": (E(L.ReplicableQueryLearner(0.05, 0.2, 0.01), BITS, 30), GAP),
    "bagged": (E(L.Bagged(L.KNN(1), 5), SPHERE, 12, losses.Absolute()), M.Stability(8)),
    "bagged query": (E(L.Bagged(L.QueryLearner(), 3), BITS, 16), GAP),
    "sklearn": (E(L.Sklearn(make_pipeline(StandardScaler(), Ridge(2.0))), LINE, 12), GAP),
    "plain": _analysis(A.Plain()),
    "splitting": _analysis(A.SampleSplitting()),
    "noise": _analysis(A.GaussianNoise(0.05)),
    "rounding": _analysis(A.RSTAT(0.1)),
    "thresholdout": (
        E(
            A.Analysis(A.TopFeatures((1, 3)), A.Thresholdout(0.1, 0.02, 2)),
            D.GaussianClasses(5),
            40,
        ),
        A.Overstatement(8),
    ),
}
TRIALS, SEED = 6, 11

# The arguments of `sweep` for each stored folder.
SWEEPS = {
    "sgd": (CELLS["sgd"][0], CHANGE, {"learner.learning_rate": [0.1, 0.4]}),
    "query": (E(L.QueryLearner(), BITS, 16), GAP, {"seed": [1, 2]}),
    "vector": (CELLS["sgd"][0], M.Trajectory(2), {"learner.radius": [0.2, 1.0]}),
    "sklearn": (E(L.Sklearn(Ridge()), LINE, 12), GAP, {"learner.estimator.alpha": [0.1, 10.0]}),
    "bagged-query": (*CELLS["bagged query"], {"seed": [1]}),
}
STORED_TRIALS = 20
SEARCHED = E(L.SGD(losses.Logistic(), radius=1.0, **STEPS), SPHERE, 5)

_MEAN, _MARKED = E(L.Mean(), D.RandomBits(1), 8), M.Gap(prefix="<b>")


def _stored(folder):
    js.sweep(_MEAN, _MARKED, {"seed": [1, 2]}, 20, out=folder / "sweep")
    return js.load_sweep(folder / "sweep")


# One of each kind of result, given a folder to work in.
RESULTS = {
    "run": lambda _: js.run(*CELLS["sgd"], 30),
    "comparison": lambda _: js.compare(
        {"<b>": L.Mean(), "b": L.Mean()}, D.RandomBits(1), 8, _MARKED, 20
    ),
    "family": lambda _: js.worst_over(_MEAN, [D.RandomBits(1, p) for p in (0.2, 0.5)], _MARKED, 20),
    "influence": lambda _: js.influence(L.Mean(), (X[:6], AMOUNTS[:6])),
    "certificate": lambda _: js.certify(_MEAN, _MARKED, "<b>risk", at_most=0.9),
    "sample size": lambda _: js.sample_size(
        E(L.Mean(), D.RandomBits(1), 1), _MARKED, "<b>risk", at_most=0.9, trials=200
    ),
    "worst case": lambda _: js.worst_case(_MEAN, rounds=5),
    "sweep": _stored,
}


# From here on, the fixtures are those of 0.2.0.

NOISY = (AMOUNTS + np.cos(np.arange(60.0) ** 2)).round(3)
ILL, WEIGHTS, GROUPS = NOISY > 0, 1.0 + np.arange(60) % 3, (np.arange(60) ** 0.8).astype(int)
ITEMS = D.Categorical([0.4, 0.25, 0.15, 0.1, 0.1])
FRAME = pd.DataFrame(X, [f"<b>{row}" for row in range(60)], ["age", "dose", "weight"])
RIDGE, LOGISTIC = L.Ridge(0.1, intercept=True), L.LogisticRegression(0.1, intercept=True)
LASSO = L.Lasso(0.3, intercept=True)


def _noisy_mean(key, x, y):
    return y.mean() + 0.1 * jax.random.normal(key)


def _constant(model, x):
    return jnp.full(len(x), model)


def _noisy_slopes(rng, x, y):
    return x.T @ y / len(x) + 0.1 * rng.normal(size=3)


def _linear(model, x):
    return x @ model


def _coefficients(fitted):
    return fitted.coef_


def _first_is_large(x):
    return (x[:, 0] > 0) * 1.0


def _second_is_small(x):
    return (x[:, 1] < 0) * 1.0


def _often_fails(key, x, y):
    return jnp.where(jax.random.uniform(key) < 0.3, jnp.nan, y.mean())


IN_JAX, FAILING = (
    L.from_functions(_noisy_mean, _constant),
    L.from_functions(_often_fails, _constant),
)
ON_HOST = L.from_functions(_noisy_slopes, _linear, host=True, processes=False)
ESTIMATOR = L.Sklearn(Ridge(2.0), summary=_coefficients, processes=False)

_CELSIUS = (37 + X[:, 0] / 2).round(1)
_TWO_UNITS = D.Table(np.column_stack([_CELSIUS, _CELSIUS + 273.15, X[:, 1]]), NOISY)


def _with(*names):
    return {name: CELLS[name] for name in names}


# The cells of each stored sweep.
FAMILIES = {
    "linear": _with("mean", "mean, vector labels", "ridge", "logistic")
    | {
        "ridge, table": (E(RIDGE, D.Table(X, NOISY), 12), [CHANGE, GAP]),
        "ridge, no intercept": (E(L.Ridge(0.1, intercept=False), D.Table(X, NOISY), 12), GAP),
        "ridge, float64": (E(L.Ridge(intercept=False), LINE, 12, dtype="float64"), GAP),
        "logistic, table": (E(LOGISTIC, D.Table(FRAME, ILL), 20), [GAP, M.Score(test_size=16)]),
        "lasso": (E(L.Lasso(0.1, intercept=False), LINE, 12), GAP),
        "lasso, table": (E(LASSO, D.Table(X, NOISY), 12), GAP),
    },
    "gradient": _with("gd, ball", "gd, box", "gd, simplex", "gd, l1", "sgd", "sgd, hinge"),
    "network": _with("sgd, network")
    | {
        "sgd, epochs": (
            E(
                L.SGD(losses.Squared(), None, 0.1, epochs=2, batch_size=3, model=js.models.MLP(3)),
                LINE,
                6,
            ),
            GAP,
        )
    },
    "knn": _with("knn", "knn, classes", "knn, integer features"),
    "query": _with("query", "query, shortcut", "statistical queries"),
    "replicable": _with("rstat", "replicable query")
    | {
        "coin": (E(L.CoinTest(0.1), D.RandomBits(2), 30), [M.Replicability(), M.Agreement()]),
        "heavy hitters": (E(L.HeavyHitters(0.2, 0.05), ITEMS, 50), [M.Agreement(), M.Accuracy()]),
        "quantile": (E(L.ReplicableQuantile(0.5, 0.2, -1, 1, 6), SPHERE, 30), CHANGE),
        "choice": (
            E(L.ReplicableChoice([L.Mean(), L.KNN(3)], 0.2), SPHERE, 20),
            [M.Replicability(), GAP],
        ),
        "correlated": (
            E(L.CorrelatedSampling(), ITEMS, 6),
            [M.Replicability(), M.GlobalStability()],
        ),
        "rounded": (E(L.Rounded(L.Mean(), 0.5), LINE, 12), [M.Agreement(), M.RoundingCost(8)]),
    },
    "bagged": _with("bagged"),
    "adaptive": _with("plain", "splitting", "noise", "rounding", "thresholdout"),
    "own": _with("sklearn")
    | {
        "sklearn, random": (
            E(L.Sklearn(ExtraTreeRegressor(max_depth=2), processes=False), LINE, 12),
            [GAP, M.SeedChange(8)],
        ),
        "sklearn, frame": (
            E(L.Sklearn(LogisticRegression(), processes=False), D.Table(FRAME, ILL), 20),
            GAP,
        ),
        "host functions": (E(ON_HOST, LINE, 12), [GAP, CHANGE]),
        "jax functions": (E(IN_JAX, LINE, 12), GAP),
        "failed trials": (E(FAILING, LINE, 12), GAP),
    },
    "tables": {
        "groups": (E(L.Mean(), D.Table(X, NOISY, groups=GROUPS), 6), [GAP, CHANGE]),
        "strata": (E(L.KNN(3), D.Table(X, ILL, stratify=True), 12), [GAP, M.Churn(8)]),
        "weights": (E(RIDGE, D.Table(X, NOISY, weights=WEIGHTS), 12), M.Gap()),
    },
    "faults": faults.CELLS,
    "repeated": {
        "ridge, two units": (E(L.Ridge(1e-4, intercept=True), _TWO_UNITS, 30), CHANGE),
        "excess risk, two units": (
            E(L.GD(losses.Squared(), 3, 1e-9), _TWO_UNITS, 30),
            M.ExcessRisk(8),
        ),
    },
}

_FEW, _NEW = slice(14), slice(54, None)
_VISITS = pd.MultiIndex.from_arrays([GROUPS, np.arange(60)], names=["person", "visit"])

# The arguments of `refit`, but for `trials`.
REFITS = {
    "bootstrap": {"learner": LOGISTIC, "table": (FRAME[:24], np.where(ILL, "ill", "well")[:24])},
    "subsample": {
        "learner": L.KNN(3),
        "table": D.Table(X[_FEW], CLASSES[_FEW], classes=3),
        "design": js.designs.Subsample(0.6),
        "at": X[_NEW],
    },
    "coins": {
        "learner": L.Mean(),
        "table": D.Table(X[_FEW], NOISY[_FEW], weights=WEIGHTS[_FEW]),
        "design": js.designs.Coins(),
        "at": (X[_NEW], NOISY[_NEW]),
    },
    "halves": {
        "learner": LASSO,
        "table": (FRAME[:20], NOISY[:20]),
        "design": js.designs.Halves(),
        "level": 0.9,
    },
    "seeds": {
        "learner": L.SGD(losses.Logistic(), **STEPS),
        "table": (X[_FEW], ILL[_FEW]),
        "design": js.designs.Seeds(),
        "at": (X[40:], ILL[40:]),
    },
    "groups": {
        "learner": L.Mean(),
        "table": D.Table(FRAME.set_index(_VISITS)[_FEW], NOISY[_FEW], groups=GROUPS[_FEW]),
        "seed": SEED,
    },
    "host": {"learner": ON_HOST, "table": (X[_FEW], NOISY[_FEW]), "loss": losses.Absolute()},
    "sklearn": {"learner": ESTIMATOR, "table": (FRAME[_FEW], NOISY[_FEW])},
    "failures": {"learner": FAILING, "table": (X[:6], NOISY[:6])},
    "sums": {"learner": L.Mean(), "table": (X[:6], NOISY[:6]), "memory": 0},
}
# Refits are kept in blocks, so it takes many to leave some out.
REFITS_TRIALS = dict.fromkeys(REFITS, 12) | {"sums": 300}


def refitted(name, more=0, **options):
    return js.refit(**REFITS[name], trials=REFITS_TRIALS[name] + more, **options)


_ROUNDABLE = E(L.Mean(), D.Table(X, 3 + NOISY, True), 50, losses.Squared())
_COIN = E(L.CoinTest(0.1), D.RandomBits(2), 30)

# The kinds of result that `RESULTS` lacks.
MORE_RESULTS = {
    "run with failures": lambda _: js.run(*FAMILIES["own"]["failed trials"], 30),
    "run with events": lambda _: js.run(*CELLS["query"], 30, intervals="guaranteed"),
    "run to a precision": lambda _: js.run(_MEAN, _MARKED, precision=0.5),
    "bias and variance": lambda _: js.bias_variance(E(L.Mean(), LINE, 8, losses.Squared()), 20),
    "output law": lambda _: js.output_law(_COIN, 100, shared_seed=3),
    "replicable": lambda _: js.make_replicable(E(RIDGE, LINE, 400), 0.5, trials=200),
    "size to replicate": lambda _: js.sample_size(_ROUNDABLE, rho=0.5, cost=0.5, trials=200),
    "weighted worst case": lambda _: _weighted_worst_case(),
    "weighted witness": lambda _: _weighted_worst_case().witness,
    "optimism": lambda _: refitted("bootstrap").optimism("auc"),
    "selection": lambda _: refitted("halves").selection(),
    "seed variance": lambda _: refitted("seeds").seed_variance(),
} | {f"refits {name}": lambda _, name=name: refitted(name) for name in REFITS}


def _weighted_worst_case():
    return js.worst_case(E(L.Mean(), D.Table(X, NOISY, weights=WEIGHTS), 4), rounds=3, trials=64)


_SHARES, _COINS = (X + 1) / 2, (X > 0) * 1.0
_SEEN = (np.arange(60) ** 2 % 11 % 7).tolist()

# The learner and the rows for `fit`, and its options.
MODELS = {
    "queries": (L.ReplicableQueries(0.1), _SHARES, {}),
    "queries by accuracy": (L.ReplicableQueries(tau=0.1, rho=0.3, delta=0.01), _COINS, {}),
    "query learner": (L.ReplicableQueryLearner(0.05, 0.2, 0.01), (_COINS, ILL), {}),
    "coin": (L.CoinTest(0.3), _COINS, {}),
    "heavy hitters": (L.HeavyHitters(0.2, 0.15), _SEEN, {}),
    "quantile": (L.ReplicableQuantile(0.3, 0.1, -1, 1), X, {}),
    "choice of rules": (L.ReplicableChoice([_first_is_large, _second_is_small], 0.9), (X, ILL), {}),
    "choice of learners": (L.ReplicableChoice([L.Mean(), LOGISTIC], 0.9), (X, ILL), {}),
    "correlated sampling": (L.CorrelatedSampling(), _SEEN, {}),
    "rounded mean": (L.Rounded(L.Mean(), 0.5), D.Table(X, NOISY, weights=WEIGHTS), {}),
    "rounded ridge": (L.Rounded(RIDGE, 0.5), (FRAME, NOISY), {}),
    "rounded ridge, float64": (L.Rounded(RIDGE, 0.5), (X, NOISY), {"dtype": "float64"}),
    "rounded lasso": (L.Rounded(LASSO, 0.5), (X, NOISY), {}),
    "rounded logistic": (L.Rounded(L.LogisticRegression(0.1, intercept=False), 0.5), (X, ILL), {}),
    "rounded sgd": (L.Rounded(L.SGD(losses.Squared(), **STEPS), 0.5), (X, NOISY), {}),
    "rounded network": (
        L.Rounded(L.GD(losses.Squared(), model=js.models.MLP(2), **STEPS), 0.5),
        (X, NOISY),
        {},
    ),
    "rounded choice": (L.Rounded(L.ReplicableChoice([L.Mean(), RIDGE], 0.9), 0.5), (X, ILL), {}),
    "rounded sklearn": (L.Rounded(ESTIMATOR, 0.5), (X, NOISY), {}),
    "rounded host functions": (L.Rounded(ON_HOST, 0.5), (X, NOISY), {}),
    "rounded jax functions": (L.Rounded(IN_JAX, 0.05), (X, NOISY), {}),
}
PUBLISHED_SEEDS = (0, 1, 2026, 2**63 + 5)
