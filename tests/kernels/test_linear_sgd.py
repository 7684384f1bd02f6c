"""Linear SGD in vector lanes, against NumPy and against the loop that trains any model."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxstab as js
from tests import references as ref

KEY, N, D, STEPS = jax.random.key(0), 11, 29, 45  # several blocks of steps, the last one short
SPHERE = js.distributions.LogisticSphere(D)


def sgd(rate=0.5, **settings):
    model = js.models.Linear(intercept=True)
    return js.learners.SGD(js.losses.Logistic(), STEPS, rate, 0.8, 0.1, model=model, **settings)


def general(**settings):
    return sgd(optimizer=lambda learning_rate: optax.sgd(learning_rate), **settings)


def test_samples_and_seeds_under_nested_vmaps_each_get_their_own_run():
    learner, keys = sgd(), jax.random.split(KEY, 3)

    def of_sample(key):
        sample = SPHERE.sample(key, N)
        return sample, jax.vmap(lambda key: (learner.batches(key, N), learner.fit(key, sample)))(
            keys
        )

    samples, (batches, (w, b)) = jax.device_get(jax.jit(jax.vmap(of_sample))(keys[:2]))
    for i, j in np.ndindex(2, 3):
        x, ball = np.column_stack([samples.x[i], np.ones(N)]), lambda w: ref.onto_ball(w, 0.8)
        path = ref.descend(x, samples.y[i], "logistic", batches[i, j], [0.5] * STEPS, ball, l2=0.1)
        np.testing.assert_allclose([*w[i, j], b[i, j]], path[-1], atol=1e-5)


def test_settings_can_be_mapped_over():
    def fits(scale):
        sample = SPHERE.sample(KEY, N)
        scaled = (
            jax.tree.map(lambda x: scale * x if isinstance(x, float) else x, each)
            for each in (sgd(), general())
        )
        return [learner.fit(KEY, sample)[0] for learner in scaled]

    np.testing.assert_allclose(*jax.jit(jax.vmap(fits))(jnp.array([0.5, 2.0])), atol=1e-5)


def test_training_can_be_differentiated():
    def slope(learner, x, y):
        return jax.grad(lambda x: learner.fit(KEY, js.Dataset(x, y))[0][0])(x)

    @jax.jit
    def slopes():
        sample = SPHERE.sample(KEY, N)
        return [slope(learner, sample.x, sample.y) for learner in (sgd(), general())]

    found, expected = slopes()
    assert np.abs(expected).max() > 1e-2
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("batch_size", [3, None])
@pytest.mark.optimized
@pytest.mark.quick_cases(0)
def test_a_run_gives_the_general_loops_values(batch_size):
    def changes(learner, **options):
        experiment = js.Experiment(learner, SPHERE, N)
        result = js.run(experiment, js.measures.ParameterChange(), 100, **options)
        return result.samples["parameter_change"]

    np.testing.assert_allclose(changes(sgd(), batch_size=batch_size), changes(general()), atol=1e-5)
