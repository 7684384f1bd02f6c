"""Imports and calls users' code, with errors that speak of that code rather than of JAX."""

import contextlib
import importlib
import operator
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import errors

from jaxstab import checks
from jaxstab.core.trees import is_key

_AS_FLOATS = "One array of features is read as floats. For tokens, give its table keep_dtype=True."
_TRACING_ADVICE = {
    errors.TracerArrayConversionError: (
        "it hands an array to NumPy or another library. Use jax.numpy and jax.random instead"
    ),
    errors.TracerBoolConversionError: (
        "it branches on an array's value. Use jnp.where or jax.lax.cond instead of `if`"
    ),
    errors.NonConcreteBooleanIndexError: (
        "it indexes with a mask, so the shape depends on the data. Use jnp.where(mask, …) instead"
    ),
    (errors.ConcretizationTypeError, errors.TracerIntegerConversionError): (
        "it needs an array's value as a Python number. Keep values in arrays, and shapes fixed"
    ),
}


def call_traced(
    name: str, function: Callable[..., Any], *arguments: Any, otherwise: str = ""
) -> Any:
    """Call the function that the user passed as `name`. Its exception stays as the cause.

    `otherwise` is a sentence on how to do without tracing.
    """
    try:
        return function(*arguments)
    except (Exception, SystemExit) as error:
        label = f"Your {name} function ({getattr(function, '__name__', type(function).__name__)})"
        _explain_tracer(label, error, otherwise)
        given = ", ".join(map(_describe, arguments))
        if "integer" in str(error) and "float" in given:
            otherwise = f"{_AS_FLOATS} {otherwise}".rstrip()
        raise ValueError(
            f"{label} raised {type(error).__name__} when called with ({given}): {error}"
            + (f"\n{otherwise}" if otherwise else "")
        ) from error


@contextlib.contextmanager
def explaining_tracers(label: str) -> Iterator[None]:
    """Give advice for JAX's errors of tracing, and let any other error pass."""
    try:
        yield
    except (Exception, SystemExit) as error:
        _explain_tracer(label, error)
        raise


def one_array(name: str, returned: Any) -> jax.Array:
    """What the user's function `name` returned, which must be a single array."""
    if not eqx.is_array_like(returned):
        raise ValueError(
            f"Your {name} function must return one array, but it returned "
            f"{type(returned).__name__}."
        )
    return jnp.asarray(returned)


def imported(path: str, folder: Path, where: str) -> Any:
    """What "module:name" or "file.py:name" names, in `folder` or else among the installed."""
    module, _, name = path.rpartition(":")
    if module.endswith(".py"):
        folder, module = (folder / module).parent, Path(module).stem
    if str(folder.resolve()) not in sys.path:
        sys.path.insert(0, str(folder.resolve()))
    # Python trusts cached bytecode after an edit that keeps a file's size and second.
    writes_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        loaded = importlib.import_module(module)
    except SystemExit as stop:
        raise ValueError(
            f"Cannot import {module!r} for {where}: it calls sys.exit({stop.code!r}), as a script "
            'or its argument parser does. Put that under `if __name__ == "__main__":`.'
        ) from None
    except Exception as error:
        raise ValueError(
            f"Cannot import {module!r} for {where}: {type(error).__name__}: {error}. It must lie "
            f"in {folder.resolve()} or be installed, and run without error."
        ) from None
    finally:
        sys.dont_write_bytecode = writes_none
    try:
        return operator.attrgetter(name)(loaded)
    except AttributeError:
        public = [each for each in vars(loaded) if not each.startswith("_")]
        raise ValueError(
            f"{getattr(loaded, '__file__', module)} has no {name!r}, which {where} names. "
            f"{checks.suggestion(name, public)}"
        ) from None


def _explain_tracer(label: str, error: BaseException, otherwise: str = "") -> None:
    if isinstance(error, SystemExit):  # which would end the run as if it had finished
        message = f"{label} called sys.exit({error.code!r}). Let it return, or raise an error."
        raise ValueError(message) from error
    for kinds, advice in _TRACING_ADVICE.items():
        if isinstance(error, kinds):  # type: ignore[arg-type]
            message = f"{label} cannot be traced by JAX: {advice}. {otherwise}"
            raise ValueError(message.rstrip()) from error


def _describe(argument: Any) -> str:
    if isinstance(argument, dict):
        return f"{{{', '.join(f'{key}: {_describe(each)}' for key, each in argument.items())}}}"
    if argument is None:
        return "None"
    if not isinstance(argument, jax.Array):
        return repr(argument) if isinstance(argument, int) else f"a {type(argument).__name__}"
    if is_key(argument):
        return "a key"
    return f"{argument.dtype}{list(argument.shape)}"
