"""A sample is tied to its table only while its rows are the table's."""

import copy
import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxstab as js
from jaxstab.core.source_table import source_of
from jaxstab.kernels import passes

KEY = jax.random.key(0)


def table():
    return js.distributions.Table(np.arange(12.0).reshape(6, 2), np.arange(6.0) / 7)


def in_a_first_pass(check):
    jax.eval_shape(lambda: passes.first_pass(check))


def test_moving_rows_keeps_the_tie_and_rebuilding_them_drops_it():
    def check():
        rows, equal = table(), table()
        sample, first = rows.sample(KEY, 4), jnp.array([0])
        source = source_of(sample)
        assert len(source) == 6
        for moved in sample.take(first), js.Edits(first).apply(sample), rows.sample(KEY, 2):
            assert source_of(sample.join(moved)) is source
        assert source_of(sample.join(equal.sample(KEY, 2))) is None
        assert source_of(dataclasses.replace(sample, x=2 * sample.x)) is None
        assert source_of(eqx.tree_at(lambda each: each.y, sample, -sample.y)) is None
        assert source_of(copy.copy(sample)) is None
        assert source_of(jax.tree.map(jnp.flip, sample)) is None

    in_a_first_pass(check)
    assert source_of(table().sample(KEY, 4)) is None


def test_a_tied_sample_has_the_pytree_of_a_plain_one():
    def check():
        sample = table().sample(KEY, 4)
        plain = js.Dataset(sample.x, sample.y, ids=sample.ids, domain=sample.domain)
        assert jax.tree.structure(sample) == jax.tree.structure(plain)
        assert source_of(jax.lax.cond(sample.y[0] > 0, lambda: sample, lambda: plain)) is None

    in_a_first_pass(check)
