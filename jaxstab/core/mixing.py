"""Finds out from its trace whether a user's loss of one row depends on the others."""

import contextlib

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxstab.core.loss import Loss
from jaxstab.core.memo import cached_if_hashable

_MARKED_ROWS = 7919  # a prime, by which a trace shows the axis of the rows


@cached_if_hashable
def mixes_rows(loss: Loss, *shapes: tuple[int, ...]) -> bool:
    """Whether a user's loss reads across its batch, for each of these shapes of a row's scores that
    it takes. It must then be given no padding, and no rows of other runs."""
    found = []
    for shape in shapes if loss._is_users else ():
        scores = jax.ShapeDtypeStruct((_MARKED_ROWS, *shape), jnp.float32)
        y = jax.ShapeDtypeStruct((_MARKED_ROWS,), jnp.int32)
        with contextlib.suppress(Exception):  # if it fails on real rows too, the step says why
            traced = jax.make_jaxpr(lambda scores, y: loss.of_score(scores, y))(scores, y)
            found.append(_crosses_rows(traced.jaxpr))
    return bool(found) and all(found)


def _crosses_rows(jaxpr: core.Jaxpr) -> bool:
    def axes(variables: list) -> int:
        shapes = (getattr(each.aval, "shape", ()) for each in variables)
        return max((sum(size % _MARKED_ROWS == 0 for size in each) for each in shapes), default=0)

    return any(
        axes(step.outvars) < axes(step.invars)
        or (step.primitive.name.startswith(("cum", "sort")) and _along_rows(step))
        or any(map(_crosses_rows, core.jaxprs_in_params(step.params)))
        for step in jaxpr.eqns
    )


def _along_rows(step: core.JaxprEqn) -> bool:
    axis = step.params.get("axis", step.params.get("dimension"))
    return step.invars[0].aval.shape[axis] == _MARKED_ROWS  # type: ignore[attr-defined]
