"""A `flax.linen` module as an architecture."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab import checks, tracing
from jaxstab.core.data import Features
from jaxstab.core.model import Fitted
from jaxstab.core.user_code import one_array
from jaxstab.models.architecture import Architecture
from jaxstab.models.modes import inference_arguments, mode_attributes, mode_flags
from jaxstab.models.paths import Frozen, by_name, layer_of, name_of, overlaid
from jaxstab.models.signatures import call_model
from jaxstab.notes import Note


class LinenModel(Architecture):
    """Its parameters are the collection "params", and its state is the other collections.

    Attributes:
        variables: Those to start from. Any that it lacks are drawn.
    """

    module: Any  # no pytree, so a leaf, which need not be hashable
    variables: Mapping[str, PyTree] | None = eqx.field(default=None, repr=False)

    def init(self, key: PRNGKeyArray, x: Features, output: tuple[int, ...]) -> PyTree:
        streams = {"params": key, "dropout": jax.random.fold_in(key, 0)}
        flags = self._flags(training=False)
        state = dict(call_model(self.module, self.module.init, streams, x, **flags))
        if self.variables is not None:
            state = _pretrained(state, self.variables)
        state.pop("intermediates", None)
        params = state.pop("params", {})
        return Fitted(params, state) if state else params

    def apply(
        self, params: PyTree, x: Features, key: PRNGKeyArray | None
    ) -> Float[Array, "n *output"]:
        infers = key is None and isinstance(params, Fitted)
        return self._call(params, x, key, (lambda name: True) if infers else None)[0]

    def advance(
        self, params: PyTree, x: Features, key: PRNGKeyArray, frozen: Frozen | None
    ) -> tuple[Float[Array, "n *output"], PyTree]:
        scores, state = self._call(params, x, key, frozen)
        if state is not None:
            _note_idle_statistics(params.state, state, frozen)
        return scores, state

    def parameter_names(self, parameters: PyTree) -> list[str]:
        from flax import linen

        return super().parameter_names(linen.meta.unbox(parameters))

    def state_names(self, model: Fitted) -> list[str]:
        return [name.partition("/")[2] for name in super().state_names(model)]

    def _flags(self, training: bool) -> dict[str, bool]:
        flags = mode_flags(self.module.__call__, training)
        if "use_running_average" in mode_attributes(self.module, training):
            flags.pop("use_running_average", None)  # BatchNorm refuses to be told twice
        return flags

    def _call(
        self,
        model: PyTree,
        x: Features,
        key: PRNGKeyArray | None,
        infers: Callable[[str], bool] | None,
    ) -> tuple[Array, PyTree]:
        training = key is not None
        module = self.module.clone(**mode_attributes(self.module, training))
        options: dict[str, Any] = self._flags(training)
        options["rngs"] = {"dropout": key} if training else None
        with _in_inference(infers):
            if not isinstance(model, Fitted):
                scores = call_model(module, module.apply, {"params": model}, x, **options)
                return one_array("model", scores), None
            variables = {"params": model.parameters, **model.state}
            options["mutable"] = list(model.state)
            scores, state = call_model(module, module.apply, variables, x, **options)
        return one_array("model", scores), dict(state)


def as_variables(variables: Any) -> dict[str, PyTree]:
    """What `module.init` gives, or its "params" alone, as plain dictionaries."""
    from flax.core import unfreeze

    checks.instance("variables", variables, Mapping, "what module.init returns")
    variables = unfreeze(variables)
    return variables if "params" in variables else {"params": variables}


def _in_inference(infers: Callable[[str], bool] | None) -> contextlib.AbstractContextManager:
    """Within this, those modules take no notice of a flag that tells them to train."""
    from flax import linen

    def intercept(method: Callable, arguments: tuple, options: dict, context: Any) -> Any:
        module = context.module
        if infers is None or module.scope is None or not infers(name_of(module.path)):
            return method(*arguments, **options)
        flags = mode_attributes(module, training=False)
        before = {name: vars(module)[name] for name in flags}
        arguments, options = inference_arguments(context.orig_method, arguments, options)
        vars(module).update(flags)
        try:
            return method(*arguments, **options)
        finally:
            vars(module).update(before)

    return contextlib.nullcontext() if infers is None else linen.intercept_methods(intercept)


def _pretrained(drawn: dict[str, PyTree], variables: Mapping[str, PyTree]) -> dict[str, PyTree]:
    needed = by_name(drawn)
    given = by_name({name: each for name, each in variables.items() if name != "intermediates"})
    for name, value in given.items():
        if name not in needed:
            raise ValueError(
                f"variables holds {name!r}, which the module lacks. "
                f"{checks.suggestion(name, needed)}"
            )
        if jnp.shape(value) != jnp.shape(needed[name]):
            raise ValueError(
                f"variables holds {name!r} with shape {jnp.shape(value)}, but on these rows the "
                f"module needs {jnp.shape(needed[name])}. Leave that layer out to have it drawn."
            )
    layers = {layer_of(name).partition("/")[2] for name in given}
    for name in sorted(needed.keys() - given.keys()):
        collection, _, layer = layer_of(name).partition("/")
        if collection == "batch_stats" and layer in layers:
            raise ValueError(
                f"variables holds the parameters of {layer!r}, but not {name!r}. Give every "
                'collection: {"params": …, "batch_stats": …}.'
            )
    return overlaid(drawn, {name: jnp.asarray(value) for name, value in given.items()})


def _note_idle_statistics(old: PyTree, new: PyTree, frozen: Frozen | None) -> None:
    before, after = (by_name(state.get("batch_stats")) for state in (old, new))
    live = [name for name in before if frozen is None or not frozen(name)]
    if live and all(after.get(name) is before[name] for name in live):
        tracing.note(
            Note(
                "Training does not update the model's batch_stats. Give its __call__ a parameter "
                "`train`, and BatchNorm use_running_average=not train. To freeze a layer, leave "
                "it out of trainable=.",
                UserWarning,
            )
        )
