"""Facts that are worked out once for one module, and anew for a copy, which may have changed."""

import copy
import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import equinox as eqx
import jax

Module = TypeVar("Module", bound=eqx.Module)
Value = TypeVar("Value")


class Memoizing(eqx.Module):
    """A module for which `memoized` keeps facts."""

    # Equinox makes a module's `__dict__` part of its pytree structure, but not a slot.
    __slots__ = ("_memo",)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)


def copied(module: Module, **fields: Any) -> Module:
    """A copy with these fields, and no memo. Its constructor is not run."""
    other = object.__new__(type(module))  # Equinox would keep what `copy.copy` makes alive for ever
    vars(other).update(vars(module), **fields)
    return other


def deep_copied(tree: Value) -> Value:
    """`copy.deepcopy`, with its modules made as in `copied`."""
    modules: dict[int, eqx.Module] = {}

    def visit(node: Any) -> bool:
        if isinstance(node, eqx.Module) and not hasattr(node, "__deepcopy__"):
            modules[id(node)] = node
        return False

    jax.tree.leaves(tree, is_leaf=visit)
    copies: dict[int, Any] = {key: object.__new__(type(each)) for key, each in modules.items()}
    for key, each in reversed(modules.items()):
        vars(copies[key]).update(copy.deepcopy(vars(each), copies))
    return copy.deepcopy(tree, copies)


def memoized(owner: Memoizing, key: Hashable, compute: Callable[[], Value]) -> Value:
    """`compute()`, which must depend only on what cannot change in `owner`."""
    if (memo := getattr(owner, "_memo", None)) is None:
        object.__setattr__(owner, "_memo", memo := {})
    if key not in memo:
        memo[key] = compute()
    return memo[key]


def cached_if_hashable(function: Callable[..., Value]) -> Callable[..., Value]:
    """`lru_cache`, for arguments that may be a user's own objects, or hold arrays."""
    cached = functools.lru_cache(maxsize=32)(function)

    def call(*arguments: Any) -> Value:
        try:
            hash(arguments)
        except TypeError:
            return function(*arguments)
        return cached(*arguments)

    return call
