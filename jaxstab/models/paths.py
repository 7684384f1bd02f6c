"""The names of a model's parts, such as "Dense_1/kernel", and which parts are frozen."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
from jaxtyping import PyTree


def name_of(path: Iterable[Any]) -> str:
    """A path of JAX's keys, or of plain names and numbers, as one name."""
    return "/".join(str(plain_key(key)) for key in path)


def plain_key(key: Any) -> Any:
    return next((getattr(key, kind) for kind in ("key", "name", "idx") if hasattr(key, kind)), key)


def by_name(tree: PyTree) -> dict[str, Any]:
    return {name_of(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def layer_of(parameter: str) -> str:
    """The module that holds a parameter. One at the top is a layer by itself."""
    return parameter.rpartition("/")[0] or parameter


def lies_in(name: str, part: str) -> bool:
    return not part or name == part or name.startswith(f"{part}/")


class Frozen:
    """Tells by its name whether a part of a model is frozen: whether all its parameters are.

    A part that has none, such as dropout, goes with the nearest module around it that has some.

    Args:
        trained: Whether each parameter is trained, by its name.
    """

    def __init__(self, trained: Mapping[str, bool]) -> None:
        self._trained = trained

    def __call__(self, part: str) -> bool:
        within = [trained for name, trained in self._trained.items() if lies_in(name, part)]
        return not any(within) if within or not part else self(part.rpartition("/")[0])


def overlaid(tree: PyTree, leaves: Mapping[str, Any]) -> PyTree:
    """`tree`, with these leaves in place of those of the same names."""
    return jax.tree.map_with_path(lambda path, leaf: leaves.get(name_of(path), leaf), tree)
