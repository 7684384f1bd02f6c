import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxstab as js

L, D, M, P, losses = js.learners, js.distributions, js.measures, js.perturbations, js.losses
E = js.Experiment
X, Y = np.arange(40.0).reshape(20, 2), np.arange(20) % 2
GAUSS, KNN = D.GaussianClasses(2), L.KNN(3)
SMALL, SGD = E(KNN, GAUSS, 10), L.SGD(losses.Logistic(), 5, 0.1)


def own(fit=lambda key, x, y: y.mean(), predict=lambda model, x: jnp.full(len(x), model)):
    return js.run(E(L.from_functions(fit, predict), GAUSS, 10), M.Gap(8))


MISTAKES = {
    "k ≤ n, but k = 3 and there are n = 2": lambda: E(KNN, GAUSS, 2),
    "After RemoveOne.*k ≤ n": lambda: js.run(E(KNN, GAUSS, 3), M.Stability(4, P.RemoveOne())),
    "k must be a whole number, not 2.5": lambda: L.KNN(2.5),
    "k must be a whole number, not True": lambda: L.KNN(True),
    "needs 21 distinct rows at n = 21, but the table has 20": lambda: E(KNN, D.Table(X, Y), 21),
    "rows left out needs 21": lambda: js.run(E(KNN, D.Table(X, Y), 20), M.Gap()),
    "two disjoint samples, needs 22": lambda: js.run(E(KNN, D.Table(X, Y), 11), M.Replicability()),
    "at least one probe, needs 21": lambda: js.run(E(KNN, D.Table(X, Y), 19), M.Stability()),
    "trials must be at least 1, not 0": lambda: js.run(SMALL, M.Gap(), trials=0),
    "seed must be at least 0": lambda: js.run(SMALL, M.Gap(), seed=-1),
    "seed must be at most": lambda: js.run(SMALL, M.Gap(), seed=2**64),
    "level must be below 1, not 95": lambda: js.run(SMALL, M.Gap(), level=95),
    "batch_size must be at least 1": lambda: js.run(SMALL, M.Gap(), batch_size=0),
    "sees no 'abacus' device": lambda: js.run(SMALL, M.Gap(), devices="abacus"),
    "nothing to measure": lambda: js.run(SMALL, []),
    "is the class Gap; call it": lambda: js.run(SMALL, [M.Gap]),
    "Two measures yield 'train_risk'": lambda: js.run(SMALL, [M.Gap(), M.Gap()]),
    "learning_rate must be at least 0, not -0.1": lambda: L.SGD(losses.Logistic(), 5, -0.1),
    "learning_rate must be a finite number": lambda: L.GD(losses.Logistic(), 5, np.nan),
    "learning_rate is missing": lambda: L.GD(losses.Logistic(), 5),
    "schedule must give": lambda: L.GD(losses.Squared(), 9, optax.linear_schedule(1, -1, 9)),
    "Did you mean 'reshuffle'": lambda: L.SGD(losses.Hinge(), 5, 0.1, order="reshufle"),
    "no gradient to train on": lambda: L.GD(losses.ZeroOne(), 5, 0.1),
    "radius or projection": lambda: L.GD(losses.Hinge(), 5, 0.1, 1.0, projection=abs),
    "x holds NaN at row 3, column 1": lambda: js.Experiment(
        js.learners.Mean(), D.Table(np.where(X == 7, np.nan, X), Y), 2
    ),
    "y holds a value that is infinite": lambda: D.Table(X, Y + 1e300),
    "x has 20 rows but y has 19": lambda: D.Table(X, Y[1:]),
    "rectangular array of real numbers": lambda: D.Table([[1], [2, 3]], [0, 1]),
    "takes the labels 0 and 1, but these": lambda: E(SGD, D.Table(X, np.arange(20) % 3 - 1), 5),
    "takes the labels 0 and 1.*any number": lambda: E(
        SGD, D.LinearGaussian(2), 5, losses.Squared()
    ),
    "takes class labels": lambda: E(KNN, D.Table(X, X[:, 0] / 3), 5, losses.ZeroOne()),
    "these features are not": lambda: E(L.QueryLearner(), GAUSS, 5),
    "makes none": lambda: js.run(E(L.ReplicableQueries(0.1), D.RandomBits(2), 5), M.Stability()),
    "p must be at most 1": lambda: D.RandomBits(3, p=1.5),
    "signal can be at most 0.1": lambda: D.RandomBits(3, p=0.9, signal=0.2),
    "beyond the sample": lambda: js.run(SMALL, M.Stability(perturbation=P.ReplaceOne(10))),
    "more rows than the sample has": lambda: js.run(SMALL, M.ParameterChange(P.ReplaceSeveral(11))),
    "FlipLabel.. needs class labels": lambda: js.run(
        E(KNN, D.LinearGaussian(2), 5), M.Stability(4, P.FlipLabel())
    ),
    "cannot be compared entry by entry": lambda: js.run(
        E(L.from_functions(lambda key, x, y: x, lambda model, x: x[:, 0] > 0), GAUSS, 10),
        M.ParameterChange(P.RemoveOne()),
    ),
    "n = 1,000,000,000,000 is too large for memory": lambda: E(KNN, GAUSS, 10**12),
    "too large for memory: it would draw": lambda: js.run(
        E(KNN, D.GaussianClasses(10**5), 10**7), M.Gap()
    ),
    "One trial is too large for memory: it needs about": lambda: own(
        fit=lambda key, x, y: jnp.sort(jnp.ones((10**6, 10**6)) * y[0])[0, 0]
    ),
    "x that sample drew holds NaN": lambda: D.from_function(
        lambda key, n: (jnp.log(jax.random.normal(key, (n,))), jnp.zeros(n))
    ),
    "must have n rows": lambda: D.from_function(lambda key, n: (jnp.zeros(3), jnp.zeros(3))),
    "fit function .* cannot be traced.*NumPy": lambda: own(fit=lambda k, x, y: np.asarray(x)),
    "cannot be traced.*branches": lambda: own(fit=lambda k, x, y: 1.0 if y[0] > 0 else 0.0),
    r"predict returned shape \(\) for 10 rows": lambda: own(predict=lambda model, x: model),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused_with_its_cause(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()
