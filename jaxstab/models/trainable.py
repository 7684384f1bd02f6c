"""Reads the argument `trainable`, in each of its forms, as a choice of parameters."""

import fnmatch
import inspect
import re
import sys
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
from jaxtyping import PyTree

from jaxstab import tracing
from jaxstab.models.architecture import Architecture
from jaxstab.models.nnx_model import NnxModel
from jaxstab.models.paths import by_name, lies_in, plain_key
from jaxstab.notes import Note

_FORMS = (
    "a layer's name such as \"Dense_1\", a list of names, a function of a parameter's name, a "
    "pytree of booleans, or an NNX filter"
)
_NAMES_SHOWN = 40


def as_filter(trainable: Any) -> Any:
    """`trainable`, checked, and with no leaf that a run would trace."""
    if isinstance(trainable, set | frozenset):
        trainable = sorted(trainable, key=str)
    if _is_mask(trainable):
        return jax.tree.map(bool, trainable)
    if isinstance(trainable, re.Pattern):
        return trainable.search
    if isinstance(trainable, list | tuple):
        return tuple(map(as_filter, trainable))
    if not isinstance(trainable, str) and not callable(trainable):
        raise ValueError(f"trainable must be {_FORMS}. Got {type(trainable).__name__}.")
    return trainable


def chosen(trainable: Any, model: Architecture, parameters: PyTree) -> list[bool]:
    """Whether each leaf of `parameters` is trained."""
    names = model.parameter_names(parameters)
    if _is_mask(trainable):
        found = _masked(trainable, parameters, names)
    elif isinstance(trainable, tuple):
        each = [chosen(part, model, parameters) for part in trainable]
        found = [any(choices) for choices in zip(*each, strict=True)]
    elif isinstance(trainable, str):
        patterns = trainable, f"{trainable}/*"
        found = [any(fnmatch.fnmatchcase(name, each) for each in patterns) for name in names]
    else:
        found = _filtered(trainable, model, parameters, names)
    if not any(found):
        what = f"{trainable!r} in trainable" if isinstance(trainable, str) else "trainable"
        raise ValueError(f"{what} matches no parameter. {_listed(names)}")
    return found


def _is_mask(trainable: Any) -> bool:
    def is_flag(leaf: Any) -> bool:
        return isinstance(leaf, bool) or (
            eqx.is_array(leaf) and leaf.dtype == bool and not leaf.ndim
        )

    leaves = jax.tree.leaves(trainable)
    return bool(leaves) and all(map(is_flag, leaves))


def _masked(mask: PyTree, parameters: PyTree, names: list[str]) -> list[bool]:
    """A boolean may stand for a whole module."""
    if isinstance(mask, Mapping) and "params" in mask and not lies_in(names[0], "params"):
        mask = mask["params"]
    given, found = by_name(mask), []
    for name, path in zip(names, by_name(parameters), strict=True):
        # NNX's own trees have a level more, for the variable around each value.
        parts = [p for p in given if lies_in(name, p) or lies_in(path, p) or lies_in(p, path)]
        if not parts:
            raise ValueError(
                f"trainable does not say whether {name!r} is trained. Give True or False for every "
                f"layer, or a list of those to train. {_listed(names)}"
            )
        found.append(given[parts[0]])
    return found


def _filtered(test: Any, model: Architecture, parameters: PyTree, names: list[str]) -> list[bool]:
    try:
        if isinstance(test, type) and isinstance(model, NnxModel):
            test = sys.modules["flax.nnx"].OfType(test)
        if _takes_two(test):
            paths = [
                tuple(map(plain_key, path)) for path, _ in jax.tree.leaves_with_path(parameters)
            ]
            answers = list(map(test, paths, model._variables(parameters)))
        else:
            answers = list(map(test, names))
        found = list(map(bool, answers))
    except Exception as error:
        raise ValueError(
            f"trainable raised {type(error).__name__}: {error}. A function is given each "
            f"parameter's name, as text, and returns True or False. {_listed(names)}"
        ) from error
    if all(found) and inspect.isfunction(test):
        tracing.note(
            Note(
                f"trainable is true for every parameter, so none is frozen. {_listed(names)}",
                UserWarning,
            )
        )
    return found


def _takes_two(test: Any) -> bool:
    """Whether it is a filter of (path, value), as Flax's are."""
    try:
        inspect.signature(test).bind("name")
    except TypeError:
        return True
    except ValueError:  # it has no signature to read
        return False
    return False


def _listed(names: list[str]) -> str:
    shown, more = names, ""
    if len(names) > _NAMES_SHOWN:
        shown = [*names[: _NAMES_SHOWN // 2], "…", *names[-_NAMES_SHOWN // 2 :]]
        more = f" ({len(names):,} in all)"
    return f"The parameters are {', '.join(shown)}{more}."
