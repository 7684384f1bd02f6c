"""Finds out from its trace whether a user's loss of one row depends on the others."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxstab.core.loss import Loss
from jaxstab.core.memo import cached_if_hashable

_MARKED_ROWS = 7919  # a prime, by which a trace shows the axis of the rows


def mixes_rows(loss: Loss, *shapes: tuple[int, ...], label: tuple[int, ...] = ()) -> bool:
    """Whether a user's loss reads across its batch, for each of these shapes of a row's scores that
    it takes with such a `label`. It must then be given no padding, and no rows of other runs."""
    traced = [_traced(loss, shape, label) for shape in shapes if loss._is_users]
    found = [each for each in traced if each is not None]
    return bool(found) and all(found)


def mixes_rows_on(loss: Loss, y: Any, classes: int | None) -> bool:
    """`mixes_rows` before there are scores, for any that a learner may give on these labels."""
    label, classes = getattr(y, "shape", ())[1:], classes or 0
    shapes = [label] * (classes <= 2) + [(*label, classes)] * bool(classes)
    return any(mixes_rows(loss, shape, label=label) for shape in shapes)


@cached_if_hashable
def _traced(loss: Loss, shape: tuple[int, ...], label: tuple[int, ...]) -> bool | None:
    """None if it takes no such rows. If it fails on real ones too, the step says why."""
    scores = jax.ShapeDtypeStruct((_MARKED_ROWS, *shape), jnp.float32)
    for dtype in jnp.int32, jnp.float32:
        y = jax.ShapeDtypeStruct((_MARKED_ROWS, *label), dtype)
        with contextlib.suppress(Exception):
            traced = jax.make_jaxpr(lambda scores, y: loss.of_score(scores, y))(scores, y)
            return _crosses_rows(traced.jaxpr)
    return None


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
