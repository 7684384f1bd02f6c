"""Equinox modules as architectures."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab import checks
from jaxstab.core.data import Features, row_count
from jaxstab.core.model import Fitted
from jaxstab.core.user_code import one_array
from jaxstab.models.architecture import Architecture
from jaxstab.models.modes import hold_in_inference, mode_flags
from jaxstab.models.paths import Frozen, name_of
from jaxstab.models.signatures import (
    call_builder,
    call_model,
    frozen_draws,
    parameter_names,
)
from jaxstab.notes import Note

_State = eqx.nn.State | None


class EquinoxModel(Architecture):
    """The architecture that `from_equinox` builds. Its parameters are the floating-point arrays.

    Attributes:
        build: Makes a module from a key, or None to start from `arrays` and `state`.
        arrays: One module's arrays.
        settings: That module's other leaves. They are static, so that it can branch on them.
        state: That module's state, if it has any.
        notes: What a reader of its results must know.
    """

    build: Callable[[PRNGKeyArray], Any] | None = eqx.field(static=True)
    arrays: PyTree = eqx.field(repr=False)
    settings: tuple[Any, ...] = eqx.field(static=True, repr=False)
    state: _State = eqx.field(default=None, repr=False)
    notes: tuple[Note, ...] = eqx.field(
        default=(), static=True, repr=False, metadata={"named": False}
    )

    def init(self, key: PRNGKeyArray, x: Features, output: tuple[int, ...]) -> PyTree:
        module, state = (self.arrays, self.state) if self.build is None else _built(self.build, key)
        params = eqx.filter(module, eqx.is_inexact_array)
        return params if state is None else Fitted(params, state)

    def apply(
        self, params: PyTree, x: Features, key: PRNGKeyArray | None
    ) -> Float[Array, "n *output"]:
        return self._call(params, x, key, None)[0]

    def advance(
        self, params: PyTree, x: Features, key: PRNGKeyArray, frozen: Frozen | None
    ) -> tuple[Float[Array, "n *output"], PyTree]:
        return self._call(params, x, key, frozen)

    def state_names(self, model: Fitted) -> list[str]:
        indices = _indices(model.parameters).items()
        return [name for name, index in indices for _ in jax.tree.leaves(model.state.get(index))]

    def _call(
        self, model: PyTree, x: Features, key: PRNGKeyArray | None, frozen: Frozen | None
    ) -> tuple[Array, _State]:
        params, state = model if isinstance(model, Fitted) else (model, None)
        # Leaf by leaf: two builds differ as trees if each makes a lambda for a static field.
        trained, structure = _flatten(params)
        sources = zip(trained, _flatten(self.arrays)[0], self.settings, strict=True)
        leaves = [next((leaf for leaf in each if leaf is not None), None) for each in sources]
        module = eqx.nn.inference_mode(structure.unflatten(leaves), key is None)
        if frozen is not None:
            module = _with_frozen_parts(module, frozen)
        options: dict[str, Any] = mode_flags(module.__call__, key is not None)
        takes_key = "key" in parameter_names(module.__call__)

        def score(row: PyTree, row_key: PRNGKeyArray | None) -> tuple[Array, _State]:
            keyed = {"key": row_key} if takes_key else {}
            if state is None:
                return one_array("model", call_model(module, module, row, **options, **keyed)), None
            scores, after = _call_with_state(module, row, state, options | keyed)
            return scores, None if key is None else after

        keys = None if key is None else jax.random.split(key, row_count(x))
        axis = None if state is None else _batch_axis(module)
        try:
            return jax.vmap(score, out_axes=(0, None), axis_name=axis)(x, keys)
        except ValueError as error:
            if "out_axes" not in str(error):
                raise
            raise ValueError(
                "The model's new state differs from row to row. Average it over the batch, with "
                f"jax.lax.pmean(…, {axis!r})."
            ) from error


def from_equinox(model: Any, state: _State = None) -> Architecture:
    """An Equinox module, which takes one row and gives its score.

    While training, its `__call__` is given a `key` for each row if it has that parameter. While
    predicting, it is put in inference mode. One with state is called as `module(x, state)` and
    returns `(score, state)`. The rows' axis has the `axis_name` of its `BatchNorm`, or "batch".

    Args:
        model: `build(key) -> module`, or `-> (module, state)`, so that each trial draws its own
            first weights. Or a module, and then every fit starts from the weights that it has.
        state: The state of a module that is already built.

    Returns:
        An `Architecture`, for `model=` of `GD` or `SGD`.

    Examples:
        >>> import equinox as eqx
        >>> model = js.models.from_equinox(lambda key: eqx.nn.Linear(1, "scalar", key=key))
        >>> gd = js.learners.GD(js.losses.Squared(), steps=1, learning_rate=0.5, model=model)
        >>> fitted = js.fit(gd, ([1.0, -1.0], [5.0, 1.0]), seed=0)  # y = 2x + 3
        >>> round(float(fitted.predict([[2.0]])[0]), 3)
        7.0
    """
    if _is_pair(model) and state is None:
        model, state = model
    checks.function("model", model, "build(key) -> module, or an Equinox module")
    build = None if isinstance(model, eqx.Module) else model
    if build is None:
        module, state = _apart(model, state)
    elif state is None:
        module = _built(build, jax.random.key(0, impl="threefry2x32"))[0]
    else:
        raise ValueError("state is for a built module. Let your function return (module, state).")
    arrays, settings = eqx.partition(module, eqx.is_array)
    notes: tuple[Note, ...] = ()
    if build is not None and (untrained := _untrained(module)):
        other = _built(build, jax.random.key(1, impl="threefry2x32"))[0]
        notes = frozen_draws(untrained, _untrained(other))
    return EquinoxModel(build, arrays, tuple(_flatten(settings)[0]), state, notes)


def _built(build: Callable[..., Any], key: PRNGKeyArray) -> tuple[eqx.Module, _State]:
    built = call_builder(build, "key", key)
    module, state = built if _is_pair(built) else (built, None)
    if not isinstance(module, eqx.Module) or not callable(module):
        raise ValueError(
            f"Your model-building function must return a callable Equinox module, but it returned "
            f"{type(module).__name__}. For Flax use models.from_flax, and for plain functions "
            "give the pair (init, apply)."
        )
    return _apart(module, state)


def _is_pair(thing: Any) -> bool:
    return isinstance(thing, tuple) and len(thing) == 2 and isinstance(thing[1], eqx.nn.State)


def _apart(module: eqx.Module, state: _State) -> tuple[eqx.Module, _State]:
    """The module and all its state, as `make_with_state` gives them. `state` may hold only some."""
    if state is not None:
        checks.instance("state", state, eqx.nn.State, "what eqx.nn.make_with_state returns")
    if not (indices := _indices(module)):
        return module, None
    markers = [index.marker for index in indices.values()]

    def filled(path: tuple, node: Any) -> Any:
        if not _is_index(node):
            return node
        if markers.count(node.marker) > 1:
            raise ValueError(
                f"The state at {name_of(path)!r} is marked like that of another layer. Build all "
                "the layers in one call of eqx.nn.make_with_state, and use each in one place."
            )
        with contextlib.suppress(KeyError):
            return eqx.nn.StateIndex(node.init if state is None else state.get(node))
        return node

    whole = jax.tree.map_with_path(filled, module, is_leaf=_is_index)
    if lacking := [name for name, index in _indices(whole).items() if not jax.tree.leaves(index)]:
        raise ValueError(
            f"The state of {lacking[0]!r} is missing: eqx.nn.make_with_state took it out of the "
            "module. Give both of its results, as the pair (module, state)."
        )
    return eqx.nn.make_with_state(lambda: whole)()


def _call_with_state(
    module: Any, row: PyTree, state: eqx.nn.State, options: dict[str, Any]
) -> tuple[Array, eqx.nn.State]:
    state = jax.tree.map(lambda leaf: leaf, state)  # a copy, since an update spoils the old one
    if "state" in parameter_names(module.__call__):
        returned = call_model(module, module, row, state=state, **options)
    else:
        returned = call_model(module, module, row, state, **options)
    if not _is_pair(returned):
        raise ValueError(
            f"{type(module).__name__} has state, so its __call__(x, state) must return the pair "
            f"(score, state), but it returned {type(returned).__name__}."
        )
    return one_array("model", returned[0]), returned[1]


def _with_frozen_parts(node: Any, frozen: Frozen, path: tuple = ()) -> Any:
    """A copy, whose frozen modules are held in inference mode."""
    if not isinstance(node, eqx.Module):
        return node
    copy = jax.tree.map_with_path(
        lambda inner, child: _with_frozen_parts(child, frozen, (*path, *inner)),
        node,
        is_leaf=lambda child: child is not node and isinstance(child, eqx.Module),
    )
    if frozen(name_of(path)):
        hold_in_inference(copy)
    return copy


def _batch_axis(module: eqx.Module) -> Hashable:
    """The name under which every layer that averages over rows looks for them."""

    def has_axis(node: Any) -> bool:
        return isinstance(node, eqx.Module) and getattr(node, "axis_name", None) is not None

    given = [each.axis_name for each in jax.tree.leaves(module, has_axis) if has_axis(each)]
    names = [each if isinstance(each, tuple | list) else (each,) for each in given] or [("batch",)]
    if not (shared := [name for name in names[0] if all(name in each for each in names)]):
        raise ValueError(
            f"The model's layers name the batch differently: {', '.join(map(repr, given))}. Give "
            'them all one axis_name, such as "batch".'
        )
    return "batch" if "batch" in shared else shared[0]


def _untrained(module: eqx.Module) -> list[Array]:
    return [a for a in jax.tree.leaves(module) if eqx.is_array(a) and not eqx.is_inexact_array(a)]


def _flatten(tree: PyTree) -> tuple[list[Any], Any]:
    return jax.tree.flatten(tree, is_leaf=lambda node: node is None)


def _indices(module: eqx.Module) -> dict[str, eqx.nn.StateIndex]:
    nodes = jax.tree.leaves_with_path(module, is_leaf=_is_index)
    return {name_of(path): node for path, node in nodes if _is_index(node)}


def _is_index(node: Any) -> bool:
    return isinstance(node, eqx.nn.StateIndex)
