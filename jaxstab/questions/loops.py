"""Loops within one trial, such as a block of refits or a Markov chain."""

from collections.abc import Callable

import jax
import numpy as np
from jax.extend import core
from jaxtyping import PyTree

from jaxstab.core import host_calls
from jaxstab.engine import hoisting


def prepared(function: Callable[[PyTree], PyTree], like: PyTree) -> Callable[[PyTree], PyTree]:
    """`function`, with all its work that does not read its argument done now.

    The engine takes such work out of a trial, but not out of a loop within one.
    """
    unread = [np.uint32(0)] * (hoisting.PER_TRIAL - len(jax.tree.leaves(like)))  # it counts inputs
    traced = jax.make_jaxpr(lambda _, given: function(given), return_shape=True)
    jaxpr, output = traced(unread, like)
    invariant, rest = hoisting.hoisted(host_calls.gathered(jaxpr))
    shared = core.jaxpr_as_fun(invariant)() if invariant else []
    return lambda given: jax.tree.unflatten(
        jax.tree.structure(output),
        core.jaxpr_as_fun(rest)(*shared, *unread, *jax.tree.leaves(given)),
    )
