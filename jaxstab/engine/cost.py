"""A rough price of one trial, read off its trace, from which the batch size is chosen."""

import math
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

from jax.extend import core

from jaxstab.kernels.loops import most_trips

_ASSUMED_LOOP_TRIPS = 4  # for a loop whose length depends on the data
_LINEAR_ALGEBRA = frozenset(
    "cholesky eig eigh geqp3 geqrf hessenberg householder_product lu ormqr qr schur svd "  # noqa: SIM905
    "triangular_solve tridiagonal tridiagonal_solve".split()
)
_UNFUSED = frozenset(
    "conv_general_dilated dot_general optimization_barrier scan sort top_k while".split()  # noqa: SIM905
)


class Cost(NamedTuple):
    largest_array: int = 0  # bytes
    work: int = 0  # array elements computed
    operations: int = 0
    waits: bool = False  # whether a loop's length can differ between the trials of a batch
    calls_host: bool = False
    matrices: int = 0  # the most that one call of a linear-algebra library is given
    unfused: bool = False  # whether XLA keeps some result of it in memory
    adds_in_any_order: bool = False  # as a GPU does for a convolution or a scattered sum
    lanes: bool = False  # whether a kernel puts a batch's trials into one machine vector
    equations: int = 0  # with a loop's body counted once, as for compiling
    products: int = 0  # the part of the work that is in matrix products


_BY_TRIP = "work", "operations", "products"
_TOTALS: list[Any] = [sum if name in (*_BY_TRIP, "equations") else max for name in Cost._fields]


def cost_of(jaxpr: Any) -> Cost:
    return _total(map(cost_of_step, jaxpr.eqns))


def cost_of_step(equation: Any) -> Cost:
    if not (inner := [*map(cost_of, core.jaxprs_in_params(equation.params))]):
        return _own_cost(equation)
    each, trips = _total(inner), _trips(equation)
    repeated = each._replace(**{name: trips * getattr(each, name) for name in _BY_TRIP})
    return _total([_own_cost(equation), repeated])


def _total(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(operator.call, _TOTALS, zip(Cost(), *costs, strict=True)))


def _own_cost(equation: Any) -> Cost:
    name = equation.primitive.name
    arrays = [variable.aval for variable in equation.outvars if hasattr(variable.aval, "shape")]
    scatters_floats = name == "scatter-add" and arrays[0].dtype.kind not in "iub"
    work = sum(math.prod(array.shape) for array in arrays) * _terms_per_element(equation)
    return Cost(
        max((math.prod(array.shape) * array.dtype.itemsize for array in arrays), default=0),
        work,
        1,
        waits=name == "while" and most_trips(equation) is None,
        calls_host=name in ("host_call", "pure_callback", "io_callback"),
        matrices=math.prod(equation.invars[0].aval.shape[:-2]) if name in _LINEAR_ALGEBRA else 0,
        unfused=name in _UNFUSED or name in _LINEAR_ALGEBRA,
        adds_in_any_order=scatters_floats or name == "conv_general_dilated",
        lanes=name == "custom_vmap_call",
        equations=1,
        products=work if name == "dot_general" else 0,
    )


def _trips(equation: Any) -> int:
    if equation.primitive.name == "while":
        return max(_ASSUMED_LOOP_TRIPS, (most_trips(equation) or 0) // 8)  # few fill a capacity
    return equation.params["length"] if equation.primitive.name == "scan" else 1


def _terms_per_element(equation: Any) -> int:
    if equation.primitive.name != "dot_general":
        return 1
    (summed, _), _ = equation.params["dimension_numbers"]
    return math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
