"""Calls of one function, such as a trial's several fits, that are traced and compiled once."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx

from jaxstab.kernels import passes

Value = TypeVar("Value")


def shared_call(function: Callable[..., Value], *arguments: Any) -> Value:
    """`function(*arguments)`, for a function that makes no note and does not call the host.

    Where a trial makes several with arguments of one shape, the engine makes them one loop.
    """
    value, valid = _shared(function, passes.in_first_pass(), arguments)
    passes.require(valid)
    return value


def is_shared_call(step: Any) -> bool:
    return step.params.get("name") == _shared.__name__


@eqx.filter_jit
def _shared(function: Callable[..., Any], first: bool, arguments: tuple) -> tuple[Any, Any]:
    called = functools.partial(function, *arguments)
    return passes.first_pass(called) if first else (called(), None)
