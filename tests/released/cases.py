"""What the fixtures of a release were made from, in public names alone. Only ever add to it."""

import numpy as np
import optax
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxstab as js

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
