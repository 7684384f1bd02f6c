"""A token model, with dict inputs, padding and row weights, under every measure."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxstab as js
from jaxstab.core.fit import Scores
from jaxstab.core.trial import Changes

D, L, M = js.distributions, js.learners, js.measures
RANDOM = np.random.default_rng(0)
TOKENS, LABELS = RANDOM.integers(6, size=(40, 3)), RANDOM.integers(1, 4, size=(40, 3))
SCALE, WEIGHTS = RANDOM.uniform(1, 2, size=40), RANDOM.uniform(1, 2, size=40)
MEASURES = [
    *(M.Gap(8, every=2), M.Stability(8), M.Churn(8), M.AverageStability(), M.ParameterChange()),
    *(M.SeedChange(8), M.SampleChange(8), M.Trajectory(2, by="layer", normalize=True)),
    *(M.Replicability(), M.Replicability(1.0, 4, prefix="probed_")),
    M.ExcessRisk(8, best_risk=0.0, best_train_risk=0.0),
    M.Score("accuracy", test_size=8),
]


def tagger(loss):
    def init(key, x):
        return {"embedding": 0.1 * jax.random.normal(key, (7, 4)), "bias": jnp.zeros(4)}

    def apply(params, x):
        return params["embedding"][x["tokens"]] * x["scale"][:, None, None] + params["bias"]

    return L.SGD(loss, 4, 1.0, batch_size=2, model=(init, apply))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The (labels lie|weights are so)")
def test_padding_changes_no_measure():
    def run(tokens, labels, **options):
        table = D.Table({"tokens": tokens, "scale": SCALE}, labels, weights=WEIGHTS)
        learner = tagger(js.losses.CrossEntropy(**options))
        return js.run(js.Experiment(learner, table, 6), MEASURES, 6).samples

    def widened(array, value):
        return np.pad(array, ((0, 0), (0, 2)), constant_values=value)

    plain, padded = run(TOKENS, LABELS), run(widened(TOKENS, 6), widened(LABELS, -100), ignore=-100)
    assert plain["churn"].any()
    for name, values in plain.items():
        assert np.isfinite(values).all()
        assert_allclose(padded[name], values, atol=1e-5, err_msg=name)


def test_churn_and_the_change_of_prediction_leave_padding_out():

    domain = js.losses.CrossEntropy(ignore=0).interpret(js.Domain(classes=3))
    rows = js.Dataset(np.zeros((1, 3)), np.array([[1, 2, 0]]), domain=domain)
    before = np.array([[[0.6, 0.4, 0], [0.6, 0.4, 0], [1, 0, 0]]])
    after = np.array([[[0.4, 0.6, 0], [0.6, 0.4, 0], [0, 0, 1]]])
    scores = Scores(before, np.zeros(1)), Scores(after, np.zeros(1))
    changes = jax.jit(lambda: Changes.between(*scores, rows))()
    assert_allclose([changes.prediction, changes.decision], [[0.2], [0.5]], atol=1e-6)
