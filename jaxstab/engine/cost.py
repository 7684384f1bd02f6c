"""A rough price of one trial, read off its trace, from which the batch size is chosen."""

import math
from typing import Any, NamedTuple

from jax.extend import core

_ASSUMED_LOOP_TRIPS = 4  # for a loop whose length depends on the data
_LINEAR_ALGEBRA = frozenset(
    "cholesky eig eigh geqp3 geqrf hessenberg householder_product lu ormqr qr schur svd "  # noqa: SIM905
    "triangular_solve tridiagonal tridiagonal_solve".split()
)


class Cost(NamedTuple):
    largest_array: int = 0  # bytes
    work: int = 0  # array elements computed
    operations: int = 0
    waits: bool = False  # whether a loop's length can differ between the trials of a batch
    calls_host: bool = False
    matrices: int = 0  # the most that one call of a linear-algebra library is given

    def then(self, other: "Cost", times: int = 1) -> "Cost":
        return Cost(
            max(self.largest_array, other.largest_array),
            self.work + times * other.work,
            self.operations + times * other.operations,
            self.waits or other.waits,
            self.calls_host or other.calls_host,
            max(self.matrices, other.matrices),
        )


def cost_of(jaxpr: Any) -> Cost:
    total = Cost()
    for equation in jaxpr.eqns:
        total = total.then(_own_cost(equation))
        for inner in core.jaxprs_in_params(equation.params):
            total = total.then(cost_of(inner), _trips(equation))
    return total


def _own_cost(equation: Any) -> Cost:
    name = equation.primitive.name
    arrays = [variable.aval for variable in equation.outvars if hasattr(variable.aval, "shape")]
    return Cost(
        max((math.prod(array.shape) * array.dtype.itemsize for array in arrays), default=0),
        sum(math.prod(array.shape) for array in arrays) * _terms_per_element(equation),
        1,
        name == "while",
        name in ("host_call", "pure_callback", "io_callback"),
        math.prod(equation.invars[0].aval.shape[:-2]) if name in _LINEAR_ALGEBRA else 0,
    )


def _trips(equation: Any) -> int:
    if equation.primitive.name == "while":
        return _ASSUMED_LOOP_TRIPS
    return equation.params["length"] if equation.primitive.name == "scan" else 1


def _terms_per_element(equation: Any) -> int:
    if equation.primitive.name != "dot_general":
        return 1
    (summed, _), _ = equation.params["dimension_numbers"]
    return math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
