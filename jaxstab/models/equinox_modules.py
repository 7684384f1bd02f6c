"""Equinox modules as architectures."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab import checks
from jaxstab.core.data import Features, row_count
from jaxstab.core.user_code import one_array
from jaxstab.models.architecture import Architecture
from jaxstab.models.signatures import (
    call_builder,
    call_model,
    mode_flags,
    parameter_names,
    state_error,
    warn_of_frozen_draws,
)


class EquinoxModel(Architecture):
    """The architecture that `from_equinox` builds. Its parameters are the floating-point arrays.

    Attributes:
        build: Makes a module from a key, or None to start from `arrays`.
        arrays: One module's arrays.
        settings: That module's other leaves. They are static, so that it can branch on them.
    """

    build: Callable[[PRNGKeyArray], eqx.Module] | None = eqx.field(static=True)
    arrays: PyTree = eqx.field(repr=False)
    settings: tuple[Any, ...] = eqx.field(static=True, repr=False)

    def init(self, key: PRNGKeyArray, x: Features, output: tuple[int, ...]) -> PyTree:
        module = self.arrays if self.build is None else _built(self.build, key)
        return eqx.filter(module, eqx.is_inexact_array)

    def apply(
        self, params: PyTree, x: Features, key: PRNGKeyArray | None
    ) -> Float[Array, "n *output"]:
        # Leaf by leaf: two builds differ as trees if each makes a lambda for a static field.
        trained, structure = _flatten(params)
        sources = zip(trained, _flatten(self.arrays)[0], self.settings, strict=True)
        leaves = [next((leaf for leaf in each if leaf is not None), None) for each in sources]
        module = eqx.nn.inference_mode(structure.unflatten(leaves), key is None)
        options: dict[str, Any] = mode_flags(module.__call__, key is not None)
        takes_key = "key" in parameter_names(module.__call__)

        def score(row: PyTree, row_key: PRNGKeyArray | None) -> Array:
            keyed = {"key": row_key} if takes_key else {}
            return one_array("model", call_model(module, module, row, **options, **keyed))

        return jax.vmap(score)(x, None if key is None else jax.random.split(key, row_count(x)))


def from_equinox(model: Any) -> Architecture:
    """An Equinox module, which takes one row and gives its score.

    While training, its `__call__` is given a `key` for each row if it has that parameter. While
    predicting, it is put in inference mode.

    Args:
        model: `build(key) -> module`, so that each trial draws its own first weights. Or a
            module, and then every fit starts from the weights that it has.
    """
    checks.function("model", model, "build(key) -> module, or an Equinox module")
    build = None if isinstance(model, eqx.Module) else model
    module = model if build is None else _built(build, jax.random.key(0, impl="threefry2x32"))
    if any(map(_is_state, jax.tree.leaves(module, is_leaf=_is_state))):
        raise state_error("an eqx.nn.StateIndex")
    arrays, settings = eqx.partition(module, eqx.is_array)
    if build is not None and (untrained := _untrained(module)):
        other = _built(build, jax.random.key(1, impl="threefry2x32"))
        warn_of_frozen_draws(untrained, _untrained(other))
    return EquinoxModel(build, arrays, tuple(_flatten(settings)[0]))


def _built(build: Callable[..., Any], key: PRNGKeyArray) -> eqx.Module:
    module = call_builder(build, "key", key)
    if not isinstance(module, eqx.Module) or not callable(module):
        raise ValueError(
            f"Your model-building function must return a callable Equinox module, but it returned "
            f"{type(module).__name__}. For Flax use models.from_flax, and for plain functions "
            "give the pair (init, apply)."
        )
    return module


def _untrained(module: eqx.Module) -> list[Array]:
    return [a for a in jax.tree.leaves(module) if eqx.is_array(a) and not eqx.is_inexact_array(a)]


def _flatten(tree: PyTree) -> tuple[list[Any], Any]:
    return jax.tree.flatten(tree, is_leaf=lambda node: node is None)


def _is_state(node: Any) -> bool:
    return isinstance(node, eqx.nn.StateIndex)
