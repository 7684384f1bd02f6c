"""Small matrix products as sums of elementwise products, which fuse with the work around them.

On an accelerator a matrix product is a kernel of its own, and so is whatever lies between two.
For a small model, starting those kernels takes longer than running them.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array

_LONGEST_SUM, _MOST_TERMS = 64, 2**15
_FLOATS = "float32", "float64"  # products of narrower ones are added up in more bits

Value = TypeVar("Value")


def fusing_small_products(function: Callable[..., Value]) -> Callable[..., Value]:
    """`function` of pytrees of arrays. Its small products are taken at full precision."""

    def rewritten(*arguments: Any) -> Value:
        # The products are in a user's model and in its gradient, so only the jaxpr shows them.
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        products = {step.outvars[0]: step for step in closed.jaxpr.eqns if _is_small_product(step)}
        steps = [_rewritten(step, products) for step in closed.jaxpr.eqns]
        closed = core.ClosedJaxpr(closed.jaxpr.replace(eqns=steps), closed.consts)
        results = core.jaxpr_as_fun(closed)(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


def _is_small_product(step: Any) -> bool:
    if step.primitive.name != "dot_general":
        return False
    left, right, result = (variable.aval for variable in (*step.invars, *step.outvars))
    (summed, _), (batch, _) = step.params["dimension_numbers"]
    if batch or len(summed) != 1:
        return False
    length = left.shape[summed[0]]
    same_floats = left.dtype == right.dtype == result.dtype and left.dtype.name in _FLOATS
    return same_floats and 0 < length <= _LONGEST_SUM and length * result.size <= _MOST_TERMS


def _rewritten(step: Any, products: dict[core.Var, Any]) -> Any:
    """A gradient transposes its products, and XLA would do that in a kernel of its own."""
    if _is_small_product(step):
        source, order = step, range(step.outvars[0].aval.ndim)
    elif step.primitive.name == "transpose" and _is_among(step.invars[0], products):
        source, order = products[step.invars[0]], step.params["permutation"]
    else:
        return step
    product = jax.jit(functools.partial(_product, source.params["dimension_numbers"], order))
    (call,) = jax.make_jaxpr(product)(*(variable.aval for variable in source.invars)).jaxpr.eqns
    return call.replace(invars=source.invars, outvars=step.outvars)


def _is_among(value: Any, products: dict[core.Var, Any]) -> bool:
    return isinstance(value, core.Var) and value in products


def _product(dimensions: tuple, order: Sequence[int], left: Array, right: Array) -> Array:
    """`lax.dot_general` over one axis, transposed by `order`. That axis stays where it lies in
    the factors if it can, since moving it is a kernel too."""
    (left_summed,), (right_summed,) = dimensions[0]
    if left_summed == 0:
        axis = 0
    elif right_summed == right.ndim - 1:
        axis = len(order)
    else:
        axis = left.ndim - 1

    def spread(factor: Array, summed: int, others: range) -> Array:
        factor = jnp.expand_dims(jnp.moveaxis(factor, summed, -1), others)
        return factor.transpose(*order[:axis], len(order), *order[axis:])

    terms = spread(left, left_summed, range(left.ndim - 1, len(order)))
    terms *= spread(right, right_summed, range(left.ndim - 1))
    if axis == len(order):
        return terms.sum(axis)
    return functools.reduce(jnp.add, jnp.unstack(terms, axis=axis))  # a sum here would not fuse
