"""Calls a user's model with what its signature asks for."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from jaxtyping import PyTree

from jaxstab.core import trees
from jaxstab.core.user_code import call_traced
from jaxstab.notes import Note

_USE_TORCH = "For PyTorch, use learners.Torch(build, train), with your own training loop."


def parameter_names(function: Callable) -> list[str]:
    """Its named parameters, in order; none if Python cannot tell."""
    if isinstance(function, type):  # a module class has the signature of its metaclass
        return parameter_names(function.__init__)[1:]  # type: ignore[misc]
    if isinstance(function, functools.partial):
        return parameter_names(function.func)[len(function.args) :]
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def is_torch_module(thing: Any) -> bool:
    """Whether it is an `nn.Module` or such a class, without importing PyTorch."""
    kinds = (thing if isinstance(thing, type) else type(thing)).__mro__
    return any(each.__module__ == "torch.nn.modules.module" for each in kinds)


def refuse_torch_module(thing: Any) -> None:
    if is_torch_module(thing):
        raise ValueError(f"A PyTorch module cannot be trained in JAX. {_USE_TORCH}")


def call_model(module: Any, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call `module` or one of its methods. An error names the module's class."""
    call = functools.partial(method, **options)
    call.__name__ = type(module).__name__  # type: ignore[attr-defined]
    return call_traced("model", call, *arguments)


def call_builder(build: Callable[..., Any], name: str, randomness: Any) -> Any:
    """`build(randomness)`, by keyword if it has `name`: the libraries' own layers require that."""
    if isinstance(build, type) and any("flax.linen" in each.__module__ for each in build.__mro__):
        raise ValueError(f"Give a linen module that is built: {build.__name__}(), not its class.")
    if inspect.isfunction(build) and not inspect.signature(build).parameters:
        raise ValueError(f"Your model-building function must take `{name}`. {_USE_TORCH}")

    @functools.wraps(build, updated=())
    def call(given: Any) -> Any:
        return build(**{name: given}) if name in parameter_names(build) else build(given)

    refuse_torch_module(built := call_traced("model-building", call, randomness))
    return built


def frozen_draws(first: PyTree, second: PyTree) -> tuple[Note, ...]:
    """Given the untrained arrays of two builds with different keys."""
    if trees.agree(first, second, 0.0):
        return ()
    shared = (
        "Your model draws arrays at random that are not trained, such as a mask or a fixed "
        "projection. They are drawn once, so every trial shares them and the results leave out "
        "their chance. To draw them in each trial, make them floating-point parameters, and "
        "read them through jax.lax.stop_gradient."
    )
    return (Note(shared, UserWarning),)
