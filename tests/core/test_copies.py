"""A module that is copied, or sent to a worker, is freed like any other."""

import gc
import pickle
import weakref

import equinox as eqx
import numpy as np
import pytest

import jaxstab as js
from jaxstab.core.memo import deep_copied
from jaxstab.pickling import packed


class Holder(eqx.Module):
    rows: np.ndarray


@pytest.mark.parametrize("copy", [deep_copied, lambda tree: pickle.loads(packed(tree))])
def test_a_copy_is_equal_and_separate_and_is_freed(copy):
    table = js.distributions.Table(np.arange(9.0), np.arange(9.0) / 7)
    experiment, holder = js.Experiment(js.learners.Ridge(0.5), table, 4), Holder(np.arange(3.0))
    other, held, again = copy((experiment, holder, holder))
    assert (other.n, other.learner.l2, held.rows.tolist()) == (4, 0.5, [0, 1, 2])
    assert held is again
    assert not np.shares_memory(held.rows, holder.rows)
    alive = [weakref.ref(each) for each in (other, other.learner, held.rows)]
    del other, held, again
    gc.collect()
    assert [each() for each in alive] == [None] * 3
