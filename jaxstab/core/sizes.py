"""Sizes that are arguments of a program, each within a static capacity.

One program then serves every n, k or number of steps up to its capacity. Row i is drawn from
(key, i), so a trial has the same rows at any capacity, and the same values to rounding.

A part takes such sizes only if its own class says so, which no subclass inherits: a learner by the
method `_with_capacities`, and a measure, distribution or perturbation by `_takes_padding`.
"""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

Part = TypeVar("Part")

# Nanoseconds of one core, for all the trials. A compilation takes about 1.5·10⁹.
_NEGLIGIBLE, _WORTH_COMPILING = 1.5e8, 2e9
_PER_ROW, _PER_FEATURE = 20, 4  # to draw and to score


class Size(eqx.Module):
    """A whole number from `least` to `most`, which is its capacity.

    Attributes:
        formula: How it was computed, so that a trial can tell when two are the same.
    """

    value: Int[Array, ""]
    least: int = eqx.field(static=True)
    most: int = eqx.field(static=True)
    formula: str = eqx.field(default="n", static=True)

    def __add__(self, other: "Count") -> "Count":
        return _combined("add", operator.add, operator.add, self, other)

    __radd__ = __add__

    def __mul__(self, other: "Count") -> "Count":
        return _combined("multiply", operator.mul, operator.mul, self, other)

    __rmul__ = __mul__

    def __neg__(self) -> "Count":
        return self * -1

    def __sub__(self, other: "Count") -> "Count":
        return self + -other

    def __rsub__(self, other: int) -> "Count":
        return -self + other

    def __bool__(self) -> NoReturn:
        raise TypeError("A Size is not known while tracing. Read its least or its most.")


Count = int | Size


def value(size: Count) -> int | Int[Array, ""]:
    return size.value if isinstance(size, Size) else size


def least(size: Count) -> int:
    return size.least if isinstance(size, Size) else size


def most(size: Count) -> int:
    return size.most if isinstance(size, Size) else size


def formula(size: Count) -> str:
    return size.formula if isinstance(size, Size) else str(size)


def smaller(first: Count, second: Count) -> Count:
    return _combined("min", min, jnp.minimum, first, second)


def larger(first: Count, second: Count) -> Count:
    return _combined("max", max, jnp.maximum, first, second)


def mask(size: Count) -> Bool[Array, " capacity"]:
    """Which places within the capacity lie below the size."""
    return lax.iota(jnp.int32, most(size)) < value(size)


@dataclasses.dataclass(frozen=True)
class Capacities:
    """Chooses a size's capacity from that size, its cost and the trials, and from no other cell.

    Attributes:
        n: The number of training rows.
        trials: How many will run. It is infinite for a program that serves any number.
        width: The numbers in a row's features.
        table: The number of rows in the table, if they come from one.
        limit: The largest capacity for n, or 0 if n must be exact.
        watched: Whether a measure reads single steps of the training, whose number is then static.
        counted: Whether samples are drawn as counts, and nothing but the learner reads them.
    """

    n: int
    trials: float
    width: int
    table: int | None = None
    limit: int = 0
    watched: bool = False
    counted: bool = False

    def of(
        self, size: int, cost: float, *, shared: int = 512, least: int = 1, most: int | None = None
    ) -> Count:
        """`size` within a capacity, or as it is where padding would cost about a compilation.

        Args:
            size: The exact size.
            cost: The nanoseconds that a trial takes for each unit of capacity. With 0, even the
                longest run is padded.
            shared: The one capacity of all smaller sizes, or as many halvings of it as make it
                cheap. Beyond it capacities grow fourfold while that is cheap too, and then twofold.
            least: The least size that the program need serve.
            most: The largest.
        """
        each = self.trials * cost if cost else 0
        while shared > 1 and shared * each > _NEGLIGIBLE:
            shared //= 2
        low, high = 1, shared
        while high < size:
            low, high = high + 1, high * (4 if 0 < high * each <= _NEGLIGIBLE else 2)
        low, high = max(low, least), min(high, most or high, 2**28)
        if low == high or not low <= size <= high or high * each > _WORTH_COMPILING:
            return size
        return Size(np.int32(size), low, high)  # type: ignore[arg-type]

    def rows(
        self, cost: float, *, shared: int = 512, least: int = 1, most: int | None = None
    ) -> Count:
        """`of` for n, given what a row costs the learner alone."""
        if not self.limit:
            return self.n
        cost = cost and cost + _PER_ROW + _PER_FEATURE * self.width
        most = min(most or self.limit, self.limit)
        return self.of(self.n, cost, shared=shared, least=least, most=most)


def of_counts(learner: Part, capacities: Capacities) -> tuple[Part, Count]:
    """`_with_capacities` for a learner that reads only its `statistic` and `size_of`."""
    n = capacities.n
    return learner, Size(np.int32(n), 1, 2**31 - 1) if capacities.counted else n  # type: ignore[arg-type]


def with_capacities(learner: Part, capacities: Capacities) -> tuple[Part, Count]:
    """The learner and n, as a program that serves other sizes too takes them."""
    claim = _own(learner, "_with_capacities")
    return claim(capacities) if claim else (learner, capacities.n)


def takes_padding(part: object) -> bool:
    """Whether a measure, a distribution or a perturbation is right where n is a `Size`."""
    return bool(_own(part, "_takes_padding"))


def _own(part: object, name: str) -> Any:
    kind = type(part)
    return kind.__module__.startswith("jaxstab.") and name in vars(kind) and getattr(part, name)


def _combined(
    name: str, of_ends: Callable[[int, int], int], of_values: Callable, first: Count, second: Count
) -> Count:
    """For an operation that is monotone in each operand."""
    ends = [of_ends(a(first), b(second)) for a in (least, most) for b in (least, most)]
    if min(ends) == max(ends):
        return ends[0]
    known_as = f"{name}({formula(first)}, {formula(second)})"
    return Size(of_values(value(first), value(second)), min(ends), max(ends), known_as)
