"""Switches a user's model, or a frozen part of it, between training and inference."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from jaxstab.models.signatures import parameter_names

# The customary flags, with their values while training.
_FLAGS = dict.fromkeys(("train", "training", "is_training"), True)
_FLAGS |= dict.fromkeys(("deterministic", "inference", "use_running_average"), False)
_AT_REST = {name: not value for name, value in _FLAGS.items()} | {"update_stats": False}


def mode_flags(function: Callable, training: bool) -> dict[str, bool]:
    """The keyword arguments, by their customary names, that switch it to or from training."""
    return {name: _FLAGS[name] == training for name in parameter_names(function) if name in _FLAGS}


def mode_attributes(module: Any, training: bool) -> dict[str, bool]:
    """The same for the flags that a module holds."""
    held = vars(module)
    return {name: _FLAGS[name] == training for name in _FLAGS if isinstance(held.get(name), bool)}


def inference_arguments(function: Callable, arguments: tuple, options: dict) -> tuple[tuple, dict]:
    """The arguments of a call, with each flag that is set turned to inference."""
    if _AT_REST.keys().isdisjoint(parameter_names(function)):
        return arguments, options
    call = inspect.signature(function).bind(*arguments, **options)
    for name, parameter in call.signature.parameters.items():
        if name in _AT_REST and call.arguments.get(name, parameter.default) is not None:
            call.arguments[name] = _AT_REST[name]
    return call.args, call.kwargs


def hold_in_inference(module: Any) -> None:
    """Change our own copy of a module, so that it infers even if its parent tells it to train."""
    for name, value in mode_attributes(module, training=False).items():
        object.__setattr__(module, name, value)
    if callable(module) and not _AT_REST.keys().isdisjoint(parameter_names(module.__call__)):
        object.__setattr__(module, "__class__", _inferring(type(module)))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)
def _inferring(kind: type) -> type:
    @functools.wraps(kind.__call__)
    def call(*arguments: Any, **options: Any) -> Any:
        arguments, options = inference_arguments(kind.__call__, arguments, options)
        return kind.__call__(*arguments, **options)

    return type(kind)(kind.__name__, (kind,), {"__call__": call, "__module__": kind.__module__})  # type: ignore[misc]
