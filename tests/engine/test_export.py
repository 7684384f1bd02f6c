"""Lowering for an accelerator needs none to be present. It proves no more than that."""

import re

import jax
import numpy as np
import optax
import pytest

import jaxstab as js
from jaxstab.engine.plan import Plan
from jaxstab.engine.program import Program

L, D, M, P = js.learners, js.distributions, js.measures, js.perturbations
losses, projections = js.losses, js.projections
X, Y = np.random.default_rng(0).normal(size=(60, 20)), np.arange(60) % 3
SPHERE = D.LogisticSphere(3)
OWN = D.from_function(lambda key, n: (jax.random.normal(key, (n, 2)), np.zeros(n)))
EVERYTHING = [
    M.Gap(8),
    M.Stability(8),
    M.ParameterChange(P.ReplaceSeveral(2)),
    M.Stability(8, P.RemoveOne(), prefix="removal_"),
    M.Replicability(),
    M.SeedChange(8),
]
CASES = {
    "query": (L.QueryLearner(), D.RandomBits(40, signal=0.1, informative=3), EVERYTHING),
    "query, wide": (L.QueryLearner(), D.RandomBits(1030), M.Gap()),
    "replicable query": (L.ReplicableQueryLearner(0.1, 0.1, 0.01), D.RandomBits(4), M.Gap()),
    "queries": (L.StatisticalQueries(), D.RandomBits(3), M.QueryError()),
    "mean": (L.Mean(), D.RandomBits(1), [M.ExcessRisk(), M.AverageStability()]),
    "ridge": (L.Ridge(), D.LinearGaussian(2), M.ExcessRisk()),
    "logistic": (L.LogisticRegression(0.1), SPHERE, M.ParameterChange()),
    "rstat": (L.ReplicableQueries(0.1), D.RandomBits(3), [M.Replicability(), M.ParameterChange()]),
    "knn": (
        L.KNN(3),
        D.GaussianClasses(2),
        [*(m for m in EVERYTHING if type(m) is not M.ParameterChange), M.Churn(8, P.FlipLabel())],
    ),
    "knn, table": (L.KNN(3), D.Table(X, Y, classes=3), [M.Stability(8), M.SampleChange(8)]),
    "gd": (
        L.GD(losses.Squared(), 3, 0.1, projection=projections.Simplex()),
        D.LinearGaussian(3),
        EVERYTHING,
    ),
    "sgd": (L.SGD(losses.Logistic(), 3, 0.1, 1.0), SPHERE, EVERYTHING),
    "reshuffle": (
        L.SGD(losses.Hinge(), 3, 0.1, order="reshuffle", projection=projections.L1Ball()),
        SPHERE,
        M.ParameterChange(P.RemoveOne()),
    ),
    "adam, table": (
        L.SGD(
            losses.CrossEntropy(),
            3,
            0.1,
            order="shuffle-once",
            optimizer=optax.adam,
            projection=projections.Box(),
        ),
        D.Table(X, Y, replace=True),
        M.Gap(),
    ),
    "functions": (
        L.from_functions(lambda key, x, y: x[0], lambda w, x: (x * w).sum(1)),
        OWN,
        M.Gap(8),
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.quick_cases(0)
def test_lowers_for_cuda_and_tpu_with_full_precision(case):
    learner, distribution, measures = CASES[case]
    program = Program.of(Plan.of(js.Experiment(learner, distribution, 12), measures).recipe)
    loops = program.trace("gpu")
    exported = jax.export.export(loops.loop(4), platforms=["cuda", "tpu"])(*loops.arguments())
    assert exported.platforms == ("cuda", "tpu")
    products = re.findall(r"stablehlo\.dot_general.*", exported.mlir_module())
    assert all("HIGHEST" in product for product in products)
