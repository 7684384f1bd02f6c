"""The lasso by conjugate gradients within an orthant, which need only products with the rows.

Trials that weigh the rows of one table differently then share each matrix product. While no weight
changes its sign the objective is quadratic, so each step can be as long as is best. A weight that
would cross 0 stops there. Which weights those are is decided at the last step's length, so that a
step takes two products and not three.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxstab.kernels.fusion import fused_reduce, fused_sum, stored
from jaxstab.kernels.lanes import in_lanes

PerRow = Float[Array, "n lanes"]
PerColumn = Float[Array, "d lanes"]
PerLane = Float[Array, " lanes"]
_TOLERANCES = {"float32": 4e-6, "float64": 1e-11}  # of the slope, in spreads of the labels
_ROUNDS, _STEPS = 100, 500  # each round starts from residuals without the rounding of the last


class Columns(NamedTuple):
    """Rows x, in each form that a product needs."""

    x: Float[Array, "n d"]
    transposed: Float[Array, "d n"]
    squares: Float[Array, "d n"]

    @classmethod
    def of(cls, x: Float[Array, "n d"]) -> "Columns":
        return cls(*stored((x, x.T, x.T**2)))


class _State(NamedTuple):
    """`slope` is the objective's least subgradient, and `steepness` its squared size."""

    w: PerColumn
    residual: PerRow
    slope: PerColumn
    direction: PerColumn
    steepness: PerLane
    length: PerLane
    unsolved: Array


def solve(
    columns: Columns,
    y: Float[Array, " n"],
    mass: Float[Array, " n"],
    l1: float | Array,
    l2: float | Array,
    centred: bool,
) -> Float[Array, " d"]:
    """Minimise ½·Σ massᵢ·(xᵢ·w − yᵢ)² + l1·‖w‖₁ + l2/2·‖w‖². NaN if that was not reached.

    With `centred`, x and y count from their means by mass. They should be near that already.
    """
    shared = *columns, jnp.array([l1, l2], y.dtype)
    return stored(in_lanes(functools.partial(_solve, centred), shared, y, mass))


def _solve(centred: bool, shared: tuple[Array, ...], y: PerRow, mass: PerRow) -> PerColumn:
    x, columns, squares, (l1, l2) = shared
    product = functools.partial(jnp.matmul, precision="highest")

    def centre(values: PerRow) -> PerRow:
        return stored(values - fused_sum(mass * values)) if centred else values

    sizes = product(squares, mass)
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
        length = jnp.ones_like(level) if last is None else last.length
        return _State(w, residual, slope, stored(direction), steepness, length, unsolved)

    def step(state: _State) -> _State:
        w, tried = state.w, state.length * state.direction
        move = stored(jnp.where((w + tried) * w < 0, -w, tried))
        shift = centre(product(x, move))
        bend = fused_sum(mass * shift**2) + l2 * fused_sum(move**2)
        best = stored(-fused_sum(state.slope * move) / bend)
        # The share of the move at which each weight arrives at 0. It is 1 for those that were cut.
        arrivals = stored(jnp.where(w * move < 0, -w / move, jnp.inf))
        room = fused_reduce(arrivals, jnp.array(jnp.inf, x.dtype), jnp.minimum)
        downhill = state.unsolved & (best > 0) & jnp.isfinite(best)
        share = jnp.where(room == 1, jnp.where(best > 0.5, 1, best), jnp.minimum(best, room))
        share = stored(jnp.where(downhill, share, 0))
        last = state._replace(
            direction=move / state.length,
            steepness=jnp.where(downhill, state.steepness, jnp.inf),
            length=stored(jnp.clip(state.length * jnp.where(downhill, best, 0.25), 1e-12, 1e12)),
        )
        moved = stored(jnp.where(arrivals <= share, 0, w + share * move))
        new = examined(moved, state.residual + share * shift, last)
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
