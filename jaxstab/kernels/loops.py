"""A loop whose length is an argument of the program, and the same in every trial."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jaxtyping import Array, Int

State = TypeVar("State")


def repeated(
    step: Callable[[State, Int[Array, ""]], State], start: State, times: Int[Array, ""], most: int
) -> State:
    """`step` at 0, …, times − 1, for `times` up to `most`. It has no derivative in reverse."""

    def counted(carry: tuple[State, Array]) -> tuple[State, Array]:
        return step(*carry), carry[1] + 1

    def unfinished(carry: tuple[State, Array]) -> Array:
        return lax.lt(carry[1], lax.min(times, np.int32(most)))

    return lax.while_loop(unfinished, counted, (start, jnp.int32(0)))[0]


def most_trips(equation: Any) -> int | None:
    """`most`, if this step of a trace is such a loop. No trial waits for another in it."""
    tests = equation.params["cond_jaxpr"].jaxpr.eqns if equation.primitive.name == "while" else []
    if [each.primitive.name for each in tests] != ["min", "lt"]:
        return None
    bound = tests[0].invars[1]
    return int(bound.val) if isinstance(bound, core.Literal) else None
