"""Cells whose trials 0.1.0 computed wrongly, in the public names of that release."""

import numpy as np
import optax
from sklearn.neighbors import KNeighborsClassifier

import jaxstab as js

A, D, L, M, P = js.adaptive, js.distributions, js.learners, js.measures, js.perturbations
E, losses = js.Experiment, js.losses

X = np.sin(np.arange(180.0) ** 2).reshape(60, 3).round(3)
UNEVEN = D.Table(X * [1, 1e4, 1], (X @ [1.0, -2.0, 0.5]).round(3))
BITS, SPHERE, LINE = D.RandomBits(12), D.LogisticSphere(3), D.LinearGaussian(3)
ANALYSIS = E(A.Analysis(A.QueryAnalyst(), A.Plain()), BITS, 24)

CELLS = {
    "log loss of a certain vote": (E(L.KNN(1), SPHERE, 8, losses.Logistic()), M.Gap(8)),
    "two analyses' distance": (ANALYSIS, M.ParameterChange()),
    "two analyses' agreement": (ANALYSIS, M.Replicability()),
    "replicability within a tolerance": (E(L.Mean(), BITS, 10), M.Replicability(0.1)),
    "dropout with a row removed": (
        E(L.GD(losses.Squared(), 3, 0.2, model=js.models.MLP(4, dropout=0.5)), LINE, 6),
        M.ParameterChange(P.RemoveOne()),
    ),
    "an estimator's tied vote": (
        E(L.Sklearn(KNeighborsClassifier(2)), SPHERE, 8, losses.ZeroOne()),
        M.Gap(8),
    ),
    "churn of a tied vote": (E(L.Sklearn(KNeighborsClassifier(2)), SPHERE, 8), M.Churn(8)),
    "ridge on uneven columns": (E(L.Ridge(0.1, intercept=False), UNEVEN, 12), M.Gap(8)),
    "excess risk on uneven columns": (
        E(L.GD(losses.Squared(), 3, 1e-9), UNEVEN, 12),
        M.ExcessRisk(8),
    ),
    "noisy sgd": (E(L.GD(losses.Squared(), 3, 0.2, optimizer=optax.noisy_sgd), LINE, 6), M.Gap(8)),
    "events of a bagged learner": (E(L.Bagged(L.QueryLearner(), 3), BITS, 16), M.Gap(8)),
}
