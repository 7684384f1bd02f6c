"""Reads an optax state: the parts that it is made of, its random keys and the point to evaluate."""

import contextlib
import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxstab.core import random

if TYPE_CHECKING:  # it is slow to import, and plain linear SGD has no need of it
    import optax

Built: TypeAlias = "optax.GradientTransformation | optax.MultiSteps"
OptState: TypeAlias = PyTree

# Parts and wrappers go by the names of their states, which optax does not all export.
PRIVATE, LOOKAHEAD = "DifferentiallyPrivateAggregateState", "LookaheadState"
_SCHEDULE_FREE, SAM = "ScheduleFreeState", "SAMState"
INJECTED = {"InjectHyperparamsState", "InjectStatefulHyperparamsState"}
PASS_GRADIENTS_IN = {*INJECTED, LOOKAHEAD, _SCHEDULE_FREE}
PASS_UPDATES_OUT = {
    *INJECTED,
    *("ApplyIfFiniteState", "ConditionallyMaskState", "MultiStepsState"),
    *("MaskedState", "PartitionState", "dict"),
}
TWO_POINTS = {_SCHEDULE_FREE: "schedule_free", LOOKAHEAD: "lookahead", SAM: "sam"}


class State(NamedTuple):
    """`params` are the optimizer's own iterate. Those to predict with are `evaluation_point`.

    `model` is the model's own state, if it keeps any.
    """

    params: PyTree
    optimizer: OptState
    model: PyTree = None


def is_built(optimizer: Any) -> TypeGuard[Built]:
    if optimizer is None:
        return False
    import optax

    return isinstance(optimizer, optax.GradientTransformation | optax.MultiSteps)


def evaluation_point(state: State) -> PyTree:
    """The parameters that optax says to evaluate. For most optimizers, the iterate itself."""
    params = state.params
    for part, _ in parts_of(state.optimizer):
        if not has_two_points(part):
            continue
        if kind_of(part) == LOOKAHEAD:
            return params.slow
        kept = part.cache if kind_of(part) == SAM else part.z
        params = jax.tree.map(functools.partial(_evaluated, part), params, kept)
    return params


def _evaluated(part: Any, iterate: Array, kept: "Array | optax.MaskedNode") -> Array:
    import optax

    if isinstance(kept, optax.MaskedNode):
        return iterate
    if jnp.shape(kept) != jnp.shape(iterate):
        raise ValueError("a wrapper such as optax.flatten reshapes it")
    if kind_of(part) == SAM:  # between two true steps, the iterate is the adversary's
        return jnp.where(part.steps_since_sync == 0, iterate, kept)
    return optax.contrib.schedule_free_eval_params(part._replace(z=kept), iterate)


def outline_of(built: Built, params: PyTree) -> OptState:
    """The first state's shapes. A pair is tried first, since lookahead logs a warning otherwise."""
    import optax

    def outline(params: PyTree) -> OptState:
        return jax.eval_shape(lambda params: built.init(params), params)  # a new function: no cache

    with contextlib.suppress(Exception):
        if holds(paired := outline(optax.LookaheadParams.init_synced(params)), LOOKAHEAD):
            return paired
    return outline(params)


class _Place(NamedTuple):
    parent: Any
    position: int
    siblings: int


def parts_of(
    node: Any, around: tuple[_Place, ...] = ()
) -> Iterator[tuple[Any, tuple[_Place, ...]]]:
    """Every node of a state, with the nodes around it."""
    yield node, around
    children = jax.tree.leaves(node, is_leaf=lambda each: each is not node)
    for position, child in enumerate(children):
        if child is not node:
            yield from parts_of(child, (*around, _Place(node, position, len(children))))


def reached(around: tuple[_Place, ...], end: int, wrappers: set[str]) -> bool:
    """Whether a part lies at this end (0 or −1) of each chain, and within only these wrappers."""
    return all(
        position == end % siblings
        if type(parent) in (tuple, OrderedDict)
        else kind_of(parent) in wrappers
        for parent, position, siblings in around
    )


def kind_of(part: Any) -> str:
    return type(part).__name__


def holds(state: OptState, kind: str) -> bool:
    return any(kind_of(part) == kind for part, _ in parts_of(state))


def has_two_points(part: Any) -> bool:
    is_opaque = kind_of(part) == SAM and part.cache is None
    return kind_of(part) in TWO_POINTS and not is_opaque


def is_key(leaf: Any) -> bool:
    if (dtype := getattr(leaf, "dtype", None)) is None:
        return False
    is_raw = dtype == np.uint32 and leaf.shape[-1:] == (2,)  # from jax.random.PRNGKey
    return is_raw or jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def reseeded(state: OptState, key: Callable[[], PRNGKeyArray]) -> OptState:
    leaves, structure = jax.tree.flatten(state)
    for number, place in enumerate(i for i, leaf in enumerate(leaves) if is_key(leaf)):
        old, new = leaves[place], random.fold(key(), number)
        is_raw = old.dtype == np.uint32
        if shape := old.shape[:-1] if is_raw else old.shape:
            new = jax.random.split(new, shape)
        leaves[place] = jax.random.key_data(new) if is_raw else new
    return jax.tree.unflatten(structure, leaves)
