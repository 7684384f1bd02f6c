"""A training loop that takes readings along the way, and keeps no earlier parameters."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PyTree

from jaxstab.core.learner import Watch
from jaxstab.core.model import Model


def watched_scan(
    step: Callable[[PyTree, Any], tuple[PyTree, Any]],
    start: PyTree,
    inputs: Any,
    models: Callable[[PyTree], list[Model]],
    watches: Sequence[Watch],
) -> tuple[PyTree, Any, list[PyTree]]:
    """`lax.scan`, and each watch's readings of `models(state)`, stacked along a first axis."""
    if not watches:
        return *lax.scan(step, start, inputs), []
    steps = len(jax.tree.leaves(inputs)[0])

    def blank(watch: Watch) -> PyTree:
        shapes = jax.eval_shape(lambda state: watch.read(*models(state)), start)
        return jax.tree.map(
            lambda a: jnp.zeros((-(-steps // watch.every), *a.shape), a.dtype), shapes
        )

    def note(watch: Watch, log: PyTree, state: PyTree, taken: Int[Array, ""]) -> PyTree:
        """Each entry is last written at the step that it stands for."""
        every = min(watch.every, steps)
        due = ((taken + 1) % every == 0) | (taken + 1 == steps)
        # All trials are at the same step, so this stays a true branch under vmap.
        reading = lax.cond(
            due,
            lambda: watch.read(*models(state)),
            lambda: jax.tree.map(lambda a: jnp.zeros(a.shape[1:], a.dtype), log),
        )
        return jax.tree.map(
            lambda a, entry: lax.dynamic_update_index_in_dim(a, entry, taken // every, 0),
            log,
            reading,
        )

    def watched_step(carry: tuple, each: tuple) -> tuple[tuple, Any]:
        (state, logs), (taken, given) = carry, each
        state, output = step(state, given)
        logs = [note(watch, log, state, taken) for watch, log in zip(watches, logs, strict=True)]
        return (state, logs), output

    numbered = lax.iota(jnp.int32, steps), inputs
    (end, logs), outputs = lax.scan(watched_step, (start, [*map(blank, watches)]), numbered)
    return end, outputs, logs
