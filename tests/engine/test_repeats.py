import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxstab as js
from jaxstab.engine.executor import Executor
from jaxstab.engine.task import Task
from jaxstab.kernels import passes
from jaxstab.kernels.calls import shared_call

MEAN = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), 8)


def tripled(x, shift, unread):
    """3x + shift, which the first pass gets wrong if x holds 7."""
    total = lax.scan(lambda total, _: (total + x, None), shift + 0 * x, length=3)[0]
    if not passes.in_first_pass():
        return total
    passes.require(x != 7)
    return jnp.where(x == 7, 0, total)


class Calls(Task):
    def values(self, seed, index):
        x, shift = index + jnp.zeros(1, jnp.uint32), jnp.uint32(5)
        first, second = (shared_call(tripled, x + step, shift, index) for step in (0, 1))
        again = shared_call(tripled, x + 1, shift, index + 1)
        later = [shared_call(tripled, each, shift, index) for each in (first, second)]
        wider = shared_call(tripled, jnp.tile(x, 2), shift, index)
        return jnp.concatenate([first, second, again, *later, wider])


def test_independent_calls_of_one_shape_are_one_loop_and_equal_ones_are_made_once():
    with Executor(once=True) as executor:
        values = executor.gather(Calls(MEAN), 0, 0, 10)
        steps = executor.program(Calls(MEAN)).trace().trial.eqns
    x = np.arange(10)[:, None] + [0, 1, 1, 0, 1, 0, 0]
    x[:, 3:5] = 3 * x[:, 3:5] + 5
    assert values.tolist() == (3 * x + 5).tolist()
    assert [step.params["length"] for step in steps if step.primitive.name == "scan"] == [2, 2]
