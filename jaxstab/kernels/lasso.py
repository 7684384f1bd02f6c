"""The lasso by conjugate gradients within an orthant, which need only products with the rows.

Trials that weigh the rows of one table differently then share each matrix product. While no weight
changes its sign the objective is quadratic, so each step can be as long as is best. A weight that
would cross 0 stops there.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxstab.kernels.fusion import fused_sum, stored
from jaxstab.kernels.lanes import in_lanes

PerRow, PerColumn, PerLane = (
    Float[Array, "n lanes"],
    Float[Array, "d lanes"],
    Float[Array, " lanes"],
)
_TOLERANCES = {"float32": 4e-6, "float64": 1e-11}  # of the slope, in spreads of the labels
_ROUNDS, _STEPS = 100, 500  # each round starts from residuals without the rounding of the last


class _State(NamedTuple):
    """`slope` is the objective's least subgradient, and `steepness` its squared size."""

    w: PerColumn
    residual: PerRow
    slope: PerColumn
    direction: PerColumn
    steepness: PerLane
    unsolved: Array


def solve(
    x: Float[Array, "n d"],
    y: Float[Array, " n"],
    mass: Float[Array, " n"],
    l1: float | Array,
    l2: float | Array,
    centred: bool,
) -> Float[Array, " d"]:
    """Minimise ½·Σ massᵢ·(xᵢ·w − yᵢ)² + l1·‖w‖₁ + l2/2·‖w‖². NaN if that was not reached.

    With `centred`, x and y count from their means by mass. They should be near that already.
    """
    shared = stored(x), stored(x.T), jnp.array([l1, l2], x.dtype)
    return in_lanes(functools.partial(_solve, centred), shared, y, mass)


def _solve(centred: bool, shared: tuple[Array, ...], y: PerRow, mass: PerRow) -> PerColumn:
    x, columns, (l1, l2) = shared
    product = functools.partial(jnp.matmul, precision="highest")

    def centre(values: PerRow) -> PerRow:
        return stored(values - fused_sum(mass * values)) if centred else values

    def bend(move: PerColumn, shift: PerRow) -> PerLane:
        return fused_sum(mass * shift**2) + l2 * fused_sum(move**2)

    sizes = product(columns**2, mass)
    spreads = stored(sizes - product(columns, mass) ** 2 if centred else sizes)
    varies = spreads > 8 * jnp.finfo(x.dtype).eps * sizes
    scales = stored(jnp.where(varies, 1 / (spreads + l2), 0))
    y = centre(y)
    tolerance, level = _TOLERANCES[x.dtype.name] ** 2, fused_sum(mass * y**2)

    def examined(w: PerColumn, residual: PerRow, last: _State | None = None) -> _State:
        pull = stored(product(columns, stored(mass * residual))) + l2 * w
        slope = stored(pull + jnp.where(w == 0, -jnp.clip(pull, -l1, l1), l1 * jnp.sign(w)))
        steepness, direction = fused_sum(scales * slope**2), -scales * slope
        if last is not None:  # Polak and Ribière's rule
            kept = (steepness - fused_sum(scales * slope * last.slope)) / last.steepness
            kept = stored(jnp.where(kept > 0, kept, 0))
            direction += jnp.where(w == 0, 0, kept * last.direction)
        solved = steepness <= tolerance * (level + fused_sum(spreads * w**2))
        unsolved = ~solved & jnp.isfinite(steepness)
        return _State(w, residual, slope, stored(direction), steepness, unsolved)

    def step(state: _State) -> _State:
        w, direction = state.w, state.direction
        fall = -fused_sum(state.slope * direction)
        length = fall / bend(direction, centre(product(x, direction)))
        length = stored(jnp.where(state.unsolved & (fall > 0), jnp.minimum(length, 1e12), 0))
        move = stored(jnp.where((w + length * direction) * w < 0, -w, length * direction))
        shift = centre(product(x, move))
        # Stopping some weights at 0 can spoil the step. It is then cut back, and is not followed.
        best = -fused_sum(state.slope * move) / bend(move, shift)
        share = stored(jnp.where(best > 0.5, 1, jnp.where(best > 0, best, 0)).astype(x.dtype))
        last = state._replace(steepness=jnp.where(share == 1, state.steepness, jnp.inf))
        new = examined(stored(w + share * move), state.residual + share * shift, last)
        return new._replace(unsolved=new.unsolved & state.unsolved)

    def advanced(state: _State) -> _State:
        """A lane that has ended stays as it is, whatever the others of its batch still need."""
        w = _while_unsolved(step, _STEPS, state).w
        new = examined(w, centre(product(x, w) - y))
        return new._replace(unsolved=new.unsolved & state.unsolved)

    end = _while_unsolved(advanced, _ROUNDS, examined(0 * scales, -y))
    return jnp.where(end.unsolved | ~jnp.isfinite(end.steepness), jnp.nan, end.w)


def _while_unsolved(advance: Callable[[_State], _State], most: int, state: _State) -> _State:
    def goes_on(counted: tuple[Array, _State]) -> Array:
        return (counted[0] < most) & counted[1].unsolved.any()

    return lax.while_loop(goes_on, lambda c: (c[0] + 1, advance(c[1])), (jnp.int32(0), state))[1]
