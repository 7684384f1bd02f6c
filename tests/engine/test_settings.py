"""A question gives the same answer under the user's own settings of JAX."""

import jax
import numpy as np
import pytest

import jaxstab as js
from jaxstab.engine import program
from tests.engine.test_run import python

L, D, M = js.learners, js.distributions, js.measures
X = np.random.default_rng(0).normal(size=(40, 3))
Y = np.int32(X[:, 0] + X[:, 1] ** 2 > 1)
SETTINGS = {
    "mesh": lambda: jax.set_mesh(jax.make_mesh((1,), ("data",))),
    "ranks": lambda: jax.numpy_rank_promotion("raise"),
    "types": lambda: jax.numpy_dtype_promotion("strict"),
}


def sgd():
    return js.Experiment(L.SGD(js.losses.Logistic(), 5, 0.1, 1.0), D.LogisticSphere(3), 8)


QUESTIONS = {
    "run": lambda: js.run(js.Experiment(L.Ridge(0.1), D.Table(X, X[:, 0] ** 2), 20), M.Gap(), 8),
    "bounds": lambda: js.run(sgd(), M.ParameterChange(), 8),
    "replay": lambda: js.replay(sgd(), 0).neighbour().model,
    "fit": lambda: js.fit(L.KNN(3), (X, Y), seed=0).predict(X),
    "refit": lambda: js.refit(L.LogisticRegression(0.1), (X, Y), trials=8).optimism("auc"),
    "influence": lambda: js.influence(L.KNN(3), (X, Y)),
    "worst case": lambda: js.worst_case(sgd(), rounds=2),
}


def numbers(answer):
    if hasattr(answer, "to_pandas"):
        return answer.to_pandas().select_dtypes("number").to_numpy(float)
    return np.asarray(answer)


@pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)
@pytest.mark.slow
def test_a_mesh_and_strict_promotion_change_nothing(ask):
    program.forget()
    with SETTINGS["mesh"](), SETTINGS["ranks"](), SETTINGS["types"]():
        found = numbers(ask())
    np.testing.assert_allclose(found, numbers(ask()), atol=1e-6)


@pytest.mark.slow
def test_the_default_device_is_used_under_a_mesh_of_all():
    used = python(
        """
        import json, jax, jaxstab as js
        from jaxstab.engine.executable import Executable
        used, build = [], Executable.__init__
        Executable.__init__ = lambda *given: used.append(given[3].id) or build(*given)
        experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), 8)
        jax.set_mesh(jax.make_mesh((2,), ("data",)))
        with jax.default_device(jax.devices()[1]):
            js.run(experiment, js.measures.ParameterChange(), 50)
        print(json.dumps(used))
        """,
        JAX_NUM_CPU_DEVICES="2",
    )
    assert set(used) == {1}
