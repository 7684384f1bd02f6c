"""Loop-invariant work is kept between runs, and only for numbers with the same bits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js
from jaxstab.engine import invariants, program
from jaxstab.engine.executor import Executor
from jaxstab.engine.task import Task

MEAN = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), 8)


class Ranked(Task):
    rows: np.ndarray
    shift: float

    def values(self, seed, index):
        return jnp.sort(self.rows)[index] + self.shift


def test_work_is_repeated_only_when_what_it_reads_has_changed(monkeypatch):
    def smallest(rows, shift):
        with Executor() as executor:
            return executor.gather(Ranked(MEAN, rows, shift), 0, 0, 1).item(), len(done)

    done, call = [], program.call
    monkeypatch.setattr(program, "call", lambda *a, **k: done.append(1) or call(*a, **k))
    program.forget()
    rows = np.arange(2**14, 0, -1, np.float32)
    first = rows.copy()
    assert smallest(rows, 0.0) == (1, 1)
    assert smallest(first, 0.5) == (1.5, 1)
    rows[77] = -3
    assert smallest(rows, 0.0) == (-3, 2)
    assert smallest(jnp.asarray(first), 0.0) == (1, 2)


@pytest.mark.parametrize("limit", [{"_MOST_RESULTS": 2}, {"_MOST_BYTES": 2500, "_ALWAYS_ROOM": 0}])
def test_the_results_that_were_last_used_are_kept(limit, monkeypatch):
    for name, value in limit.items():
        monkeypatch.setattr(invariants, name, value)
    invariants.forget()
    done = []
    for number in (1.0, 2.0, 1.0, 3.0, 1.0, 2.0):

        def compute(number=number):
            done.append(number)
            return [np.full(1000, number, np.uint8)]

        assert invariants.kept("work", [number], jax.devices()[0], compute)[0][0] == number
    assert done == [1, 2, 3, 2]
