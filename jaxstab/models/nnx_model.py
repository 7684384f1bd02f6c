"""A `flax.nnx` module as an architecture."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab.core.data import Features
from jaxstab.core.model import Fitted
from jaxstab.core.user_code import one_array
from jaxstab.models.architecture import Architecture
from jaxstab.models.modes import hold_in_inference, mode_flags
from jaxstab.models.paths import Frozen, by_name, name_of, overlaid
from jaxstab.models.signatures import (
    call_builder,
    call_model,
    frozen_draws,
    parameter_names,
)
from jaxstab.notes import Note


class NnxModel(Architecture):
    """Its parameters are the `nnx.Param` variables, as a nested dictionary.

    If it has an `nnx.BatchStat`, or changes any variable as it runs, its other variables are state.

    Attributes:
        build: Makes a module from `nnx.Rngs`, or None to start from `params`.
        graph: One module's structure.
        params: Its parameters.
        keys: The keys of its random streams, which each training step replaces.
        rest: Its other variables.
        notes: What a reader of its results must know.
    """

    build: Callable[..., Any] | None = eqx.field(static=True)
    graph: Any = eqx.field(static=True, repr=False)
    params: PyTree = eqx.field(repr=False)
    keys: PyTree = eqx.field(repr=False)
    rest: PyTree = eqx.field(repr=False)
    notes: tuple[Note, ...] = eqx.field(
        default=(), static=True, repr=False, metadata={"named": False}
    )

    @classmethod
    def of(cls, model: Any) -> "NnxModel":
        from flax import nnx

        build = None if isinstance(model, nnx.Module) else model
        module = model if build is None else _built(build, jax.random.key(0, impl="threefry2x32"))
        graph, *states = nnx.split(module, nnx.Param, nnx.RngKey, ...)
        notes: tuple[Note, ...] = ()
        if build is not None and jax.tree.leaves(states[-1]) and not _has_statistics(module):
            other = _built(build, jax.random.key(1, impl="threefry2x32"))
            notes = frozen_draws(states[-1], nnx.split(other, nnx.Param, nnx.RngKey, ...)[-1])
        params, keys, rest = map(nnx.to_pure_dict, states)
        return cls(build, graph, params, keys, rest, notes)

    def init(self, key: PRNGKeyArray, x: Features, output: tuple[int, ...]) -> PyTree:
        from flax import nnx

        module = self._module(self.params) if self.build is None else _built(self.build, key)
        model = Fitted(nnx.to_pure_dict(nnx.state(module, nnx.Param)), _state_of(module))
        keeps_state = _has_statistics(module) or (model.state and self._changes(model, x, key))
        return model if keeps_state else model.parameters

    def apply(
        self, params: PyTree, x: Features, key: PRNGKeyArray | None
    ) -> Float[Array, "n *output"]:
        return self._call(params, x, key, None)[0]

    def advance(
        self, params: PyTree, x: Features, key: PRNGKeyArray, frozen: Frozen | None
    ) -> tuple[Float[Array, "n *output"], PyTree]:
        scores, module = self._call(params, x, key, frozen)
        if not isinstance(params, Fitted):
            return scores, None
        return scores, overlaid(params.state, by_name(_state_of(module)))

    def _variables(self, parameters: PyTree) -> list[Any]:
        from flax import nnx

        found = nnx.to_flat_state(nnx.state(self._module(parameters), nnx.Param))
        named = {name_of(path): variable for path, variable in found}
        return [named[name] for name in self.parameter_names(parameters)]

    def _module(self, model: PyTree, key: PRNGKeyArray | None = None) -> Any:
        from flax import nnx

        params, state = model if isinstance(model, Fitted) else (model, None)
        keys, structure = jax.tree.flatten(self.keys)
        if key is not None:
            keys = [_in_place_of(old, jax.random.fold_in(key, i)) for i, old in enumerate(keys)]
        rest = overlaid(self.rest, by_name(state))
        return nnx.merge(self.graph, params, jax.tree.unflatten(structure, keys), rest, copy=True)

    def _call(
        self, model: PyTree, x: Features, key: PRNGKeyArray | None, frozen: Frozen | None
    ) -> tuple[Array, Any]:
        """The scores, and the module as the call leaves it."""
        from flax import nnx

        module = self._module(model, key)
        module.eval() if key is None else module.train()
        if frozen is not None:
            for path, part in list(nnx.iter_graph(module)):
                if isinstance(part, nnx.Module) and frozen(name_of(path)):
                    hold_in_inference(part)
        options: dict[str, Any] = mode_flags(module.__call__, key is not None)
        if "rngs" in parameter_names(module.__call__):
            streams = len(jax.tree.leaves(self.keys))
            options["rngs"] = nnx.Rngs(0 if key is None else jax.random.fold_in(key, streams))
        return one_array("model", call_model(module, module, x, **options)), module

    def _changes(self, model: Fitted, x: Features, key: PRNGKeyArray) -> bool:
        """Whether a training step assigns to any of the state."""
        assigned: list[bool] = []

        def step(model: Fitted) -> None:
            states = model.state, self.advance(model, x, key, None)[1]
            assigned.extend(a is not b for a, b in zip(*map(jax.tree.leaves, states), strict=True))

        jax.eval_shape(step, model)
        return any(assigned)


def _in_place_of(old: PRNGKeyArray, new: PRNGKeyArray) -> PRNGKeyArray:
    """Layers that `nnx.vmap` stacked hold a key each."""
    shape = jax.random.key_data(old).shape[:-1]
    return jax.random.split(new, shape) if shape else new


def _state_of(module: Any) -> PyTree:
    from flax import nnx

    others = nnx.Not(nnx.Any(nnx.Param, nnx.RngState, nnx.Intermediate))
    return nnx.to_pure_dict(nnx.state(module, others))


def _has_statistics(module: Any) -> bool:
    from flax import nnx

    return bool(jax.tree.leaves(nnx.state(module, nnx.BatchStat)))


def _built(build: Callable[..., Any], key: PRNGKeyArray) -> Any:
    from flax import nnx

    module = call_builder(build, "rngs", nnx.Rngs(key))
    if not isinstance(module, nnx.Module) or not callable(module):
        raise ValueError(
            "Your model-building function must return a callable NNX module, but it returned "
            f"{type(module).__name__}. A linen module is given as it is, with no function."
        )
    return module
