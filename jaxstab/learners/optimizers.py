"""Drives an optax optimizer the way optax documents it, or refuses it.

What an optimizer needs is read from its state and from what its update asks for, never from its
name, so it is found inside chains and wrappers too. All of that happens while tracing.
"""

import contextlib
import functools
import inspect
import numbers
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab import checks
from jaxstab.core import random

Built: TypeAlias = optax.GradientTransformation | optax.MultiSteps
Optimizer: TypeAlias = Built | Callable[..., Built]

_EXTRAS = ("value", "grad", "value_fn", "obj_fn", "grad_fn")
_PROBE_STEPS = 8

# Parts and wrappers go by the names of their states, which optax does not all export.
_PRIVATE, _LOOKAHEAD = "DifferentiallyPrivateAggregateState", "LookaheadState"
_SCHEDULE_FREE, _SAM = "ScheduleFreeState", "SAMState"
_INJECTED = {"InjectHyperparamsState", "InjectStatefulHyperparamsState"}
_PASS_GRADIENTS_IN = {*_INJECTED, _LOOKAHEAD, _SCHEDULE_FREE}
_PASS_UPDATES_OUT = {
    *_INJECTED,
    *("ApplyIfFiniteState", "ConditionallyMaskState", "MultiStepsState"),
    *("MaskedState", "PartitionState", "dict"),
}
_TWO_POINTS = {_SCHEDULE_FREE: "schedule_free", _LOOKAHEAD: "lookahead", _SAM: "sam"}


class State(NamedTuple):
    """`params` are the optimizer's own iterate. The model is `evaluation_point(state)`."""

    params: PyTree
    optimizer: optax.OptState


class Objective(NamedTuple):
    """What one step minimises.

    Attributes:
        value: The mean over the step's rows, as a function of the parameters.
        row_gradients: Each row's gradient at some parameters, along a new first axis.
    """

    value: Callable[[PyTree], Float[Array, ""]]
    row_gradients: Callable[[PyTree], PyTree]


class Stepper(NamedTuple):
    """An optimizer with its settings, any of whose floats may be traced."""

    optimizer: Optimizer
    learning_rate: float | Callable[[Array], Array] | None
    options: Mapping[str, Any]
    projected: bool

    def check(self) -> None:
        """Refuse what can be refused before the model's parameters are known."""
        if not isinstance(self.optimizer, Built):
            self._check_factory()
        elif self.options:
            raise ValueError("optimizer_options are for a factory, such as optax.adam itself.")
        built = self._build()
        try:
            outline = _outline(built, jax.ShapeDtypeStruct((2,), jnp.float32))
        except Exception:
            return  # it may need the model's own tree, as a mask does, so `start` decides
        self._check_parts(outline)
        if self.learning_rate is None or self._name.startswith("scale_by"):
            settings = self._replace(options=tuple(self.options.items()))  # type: ignore[arg-type]
            if _ascends(settings) if _hashable(settings) else _ascends.__wrapped__(settings):
                raise ValueError(
                    f"{self._title} steps up the gradient: nothing in it multiplies by minus a "
                    "learning rate. Give it a learning rate, or if it is only a part of an "
                    "optimizer, chain it with one, such as optax.sgd(0.1)."
                )

    def start(self, params: PyTree, key: Callable[[], PRNGKeyArray]) -> State:
        """`key()` replaces the optimizer's own random keys. It is called only if there are any."""
        built = self._build()
        with self._explained("cannot start from this model's parameters"):
            outline = _outline(built, params)
        self._check_parts(outline)
        if _holds(outline, _LOOKAHEAD):
            params = optax.LookaheadParams.init_synced(params)
        state = State(params, _reseeded(built.init(params), key))
        with self._explained("keeps a point to evaluate that is not shaped like the model"):
            jax.eval_shape(evaluation_point, state)
        return state

    def step(self, state: State, objective: Objective) -> State:
        params = state.params
        here = params.fast if isinstance(params, optax.LookaheadParams) else params
        by_row = _holds(state.optimizer, _PRIVATE)
        gradient = (objective.row_gradients if by_row else jax.grad(objective.value))(here)
        offers = {
            "value": lambda: objective.value(here),
            "grad": lambda: jax.grad(objective.value)(here) if by_row else gradient,
            "value_fn": lambda: objective.value,
            "obj_fn": lambda: objective.value,
            "grad_fn": lambda: lambda point, _: jax.grad(objective.value)(point),
        }
        update = functools.partial(self._build().update, gradient, state.optimizer, params)
        with self._explained("cannot take a step"):
            updates, optimizer_state = _call_with_what_it_asks(update, offers)
            if _shapes(updates) != _shapes(params):
                raise ValueError(
                    "its updates are not shaped like the parameters. If it expects a gradient "
                    "for each row: only dpsgd and differentially_private_aggregate are given those"
                )
            if len({*map(jax.tree.structure, (optimizer_state, state.optimizer))}) > 1:
                raise ValueError(
                    "its state changes structure, which a compiled loop cannot hold. If it has "
                    "an optax.monitor, leave that out"
                )
        return State(optax.apply_updates(params, updates), optimizer_state)

    @property
    def _name(self) -> str:
        return getattr(_unwrapped(self.optimizer), "__name__", "")

    @property
    def _title(self) -> str:
        return f"The optimizer {self._name}".strip()

    @property
    def _from_optax(self) -> bool:
        module = getattr(_unwrapped(self.optimizer), "__module__", None) or ""
        return module.partition(".")[0] == "optax"

    def _build(self) -> Built:
        if isinstance(self.optimizer, Built):
            return self.optimizer
        arguments = dict(self.options)
        if self.learning_rate is not None:
            arguments["learning_rate"] = self.learning_rate
        key = _parameters(self.optimizer).get("key") if self._from_optax else None
        if key and key.default in (None, key.empty) and not {"key", "seed"} & set(arguments):
            arguments["key"] = 0  # optax asks for one, and `start` replaces it
        with self._explained("cannot be built"):
            built = self.optimizer(**arguments)
        if not isinstance(built, optax.MultiSteps):
            checks.instance("optimizer", built, optax.GradientTransformation, "optax.adam")
        return built

    def _check_factory(self) -> None:
        checks.function("optimizer", self.optimizer, "such as optax.adam, or a built optimizer")
        parameters = _parameters(self.optimizer)
        rate = parameters.get("learning_rate")
        if "learning_rate" in self.options:
            raise ValueError("Give learning_rate to the learner, not among optimizer_options.")
        if self.learning_rate is None and rate and rate.default is rate.empty:
            raise ValueError("learning_rate is missing: give a number or a schedule.")
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        if self.learning_rate is not None and not rate and not takes_any:
            raise ValueError(
                f"{self._title} takes no learning_rate. Leave it out, and give its own arguments "
                f"({', '.join(parameters) or 'none'}) in optimizer_options."
            )
        for name, value in self.options.items():
            if self._from_optax and name in parameters:
                _check_option(parameters[name], value)

    def _check_parts(self, state: optax.OptState) -> None:
        for part, around in _parts(state):
            kind = _kind(part)
            if kind == _PRIVATE and not _reached(around, 0, _PASS_GRADIENTS_IN):
                raise ValueError(
                    "dpsgd and differentially_private_aggregate take each row's gradient, which "
                    "what comes before or around them here cannot pass on. Put the aggregate "
                    "first: optax.chain(differentially_private_aggregate(…), the_rest)."
                )
            if kind == _SAM and any(map(_is_key, jax.tree.leaves(part.adv_state))):
                raise ValueError(
                    "sam restarts its adv_optimizer from a fixed key, so every trial would draw "
                    "the same noise. Put the randomness in its outer optimizer."
                )
            if not _has_two_points(part):
                continue
            name = _TWO_POINTS[kind]
            otherwise = ", or give sam opaque_mode=True" if kind == _SAM else ""
            wrappers = _INJECTED if kind == _LOOKAHEAD else _PASS_UPDATES_OUT
            if not _reached(around, -1, wrappers):
                raise ValueError(
                    f"{name} keeps a second point to evaluate, which what comes after or around "
                    f"it here would put out of step. Make {name} the outermost wrapper, or the "
                    f"last in its chain{otherwise}."
                )
            if self.projected:
                raise ValueError(
                    f"{name} takes gradients at one point and is evaluated at another, and optax "
                    f"defines no projected form of it. Leave out radius and projection{otherwise}."
                )

    @contextlib.contextmanager
    def _explained(self, failure: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise ValueError(f"{self._title} {failure}: {cause}. {self._advice(error)}") from error

    def _advice(self, error: Exception) -> str:
        if isinstance(error, jax.errors.JAXTypeError):
            return (
                "It needs a plain number, but learning_rate and the floats in optimizer_options "
                "are traced. Pass a built optimizer, or fix that number with functools.partial."
            )
        asks = "required keyword|update_fn.*unexpected keyword|must be provided"
        if re.search(asks, str(error)):
            return (
                f"An update is given any of {', '.join(_EXTRAS)}. But lookahead, sam, and "
                "MultiSteps within a chain pass none of them on: move that part out of them."
            )
        if self.options:
            return f"Check optimizer_options: {', '.join(map(str, self.options))}."
        if callable(self.learning_rate):
            return "It may need a number for learning_rate, not a schedule."
        return "Check that it trains this model in a plain optax loop."


def evaluation_point(state: State) -> PyTree:
    """The parameters that optax says to evaluate. For most optimizers, the iterate itself."""
    params = state.params
    for part, _ in _parts(state.optimizer):
        if not _has_two_points(part):
            continue
        if _kind(part) == _LOOKAHEAD:
            return params.slow
        kept = part.cache if _kind(part) == _SAM else part.z
        params = jax.tree.map(functools.partial(_evaluated, part), params, kept)
    return params


def _evaluated(part: Any, iterate: Array, kept: Array | optax.MaskedNode) -> Array:
    if isinstance(kept, optax.MaskedNode):
        return iterate
    if jnp.shape(kept) != jnp.shape(iterate):
        raise ValueError("a wrapper such as optax.flatten reshapes it")
    if _kind(part) == _SAM:  # between two true steps, the iterate is the adversary's
        return jnp.where(part.steps_since_sync == 0, iterate, kept)
    return optax.contrib.schedule_free_eval_params(part._replace(z=kept), iterate)


def _call_with_what_it_asks(
    update: Callable[..., Any], offers: Mapping[str, Callable[[], Any]]
) -> Any:
    """A chain hides its parts' signatures, and a line search rejects arguments that it does not
    know. So each is given only once an error has named it."""
    given: dict[str, Any] = {}
    while True:
        try:
            return update(**given)
        except (TypeError, ValueError, KeyError) as error:
            words = re.findall(r"\w+", str(error))
            if not (asked := [name for name in offers if name in words and name not in given]):
                raise
        given |= {name: offers[name]() for name in asked}


def _outline(built: Built, params: PyTree) -> optax.OptState:
    """The first state's shapes. A pair is tried first, since lookahead logs a warning otherwise."""

    def outline(params: PyTree) -> optax.OptState:
        return jax.eval_shape(lambda params: built.init(params), params)  # a new function: no cache

    with contextlib.suppress(Exception):
        if _holds(paired := outline(optax.LookaheadParams.init_synced(params)), _LOOKAHEAD):
            return paired
    return outline(params)


class _Place(NamedTuple):
    parent: Any
    position: int
    siblings: int


def _parts(node: Any, around: tuple[_Place, ...] = ()) -> Iterator[tuple[Any, tuple[_Place, ...]]]:
    """Every node of a state, with the nodes around it."""
    yield node, around
    children = jax.tree.leaves(node, is_leaf=lambda each: each is not node)
    for position, child in enumerate(children):
        if child is not node:
            yield from _parts(child, (*around, _Place(node, position, len(children))))


def _reached(around: tuple[_Place, ...], end: int, wrappers: set[str]) -> bool:
    """Whether a part lies at this end (0 or −1) of each chain, and within only these wrappers."""
    return all(
        position == end % siblings
        if type(parent) in (tuple, OrderedDict)
        else _kind(parent) in wrappers
        for parent, position, siblings in around
    )


def _kind(part: Any) -> str:
    return type(part).__name__


def _holds(state: optax.OptState, kind: str) -> bool:
    return any(_kind(part) == kind for part, _ in _parts(state))


def _has_two_points(part: Any) -> bool:
    is_opaque = _kind(part) == _SAM and part.cache is None
    return _kind(part) in _TWO_POINTS and not is_opaque


def _is_key(leaf: Any) -> bool:
    if (dtype := getattr(leaf, "dtype", None)) is None:
        return False
    is_raw = dtype == np.uint32 and leaf.shape[-1:] == (2,)  # from jax.random.PRNGKey
    return is_raw or jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def _reseeded(state: optax.OptState, key: Callable[[], PRNGKeyArray]) -> optax.OptState:
    leaves, structure = jax.tree.flatten(state)
    for number, place in enumerate(i for i, leaf in enumerate(leaves) if _is_key(leaf)):
        old, new = leaves[place], random.fold(key(), number)
        is_raw = old.dtype == np.uint32
        if shape := old.shape[:-1] if is_raw else old.shape:
            new = jax.random.split(new, shape)
        leaves[place] = jax.random.key_data(new) if is_raw else new
    return jax.tree.unflatten(structure, leaves)


@functools.lru_cache(maxsize=32)  # a sweep builds the same optimizer's learner many times
def _ascends(settings: Stepper) -> bool:
    """Whether the first move is uphill. Comparing two opposite slopes cancels noise and decay."""
    stepper = settings._replace(options=dict(settings.options))

    def path(slope: Float[Array, ""]) -> Float[Array, "steps 2"]:
        def value(params: Array) -> Array:
            return 9 + slope * params.sum()

        def step(state: State, _: None) -> tuple[State, Array]:
            state = stepper.step(state, Objective(value, lambda w: jax.grad(value)(w)[None]))
            return state, evaluation_point(state)

        start = stepper.start(jnp.ones(2, jnp.float32), lambda: jax.random.key(0))
        if any("Linesearch" in _kind(part) for part, _ in _parts(start.optimizer)):
            return jnp.zeros((1, 2))  # it goes downhill or nowhere, and is slow to compile
        return lax.scan(step, start, length=_PROBE_STEPS)[1]

    try:
        rising, falling = np.asarray(jax.jit(jax.vmap(path))(np.array([1, -1], np.float32)))
    except Exception:
        return False  # no verdict: if it fails on the model too, the fit says why
    moves = [move for move in rising - falling if move.any()]
    return bool(moves and (moves[0] > 0).all())


def _check_option(parameter: inspect.Parameter, value: Any) -> None:
    """optax checks few types itself: it would take nesterov="false" for true."""
    name, default = f"optimizer_options[{parameter.name!r}]", parameter.default
    if isinstance(default, bool):
        checks.flag(name, value)
        return
    if parameter.annotation is int and isinstance(value, float):
        raise ValueError(f"{name} must be a whole number, not {value!r}.")
    hint = str(parameter.annotation)
    hints_number = re.search(r"\b(float|int)\b", hint) and not re.search("(?i)tuple|dtype", hint)
    has_no_default = default is None or default is parameter.empty
    wants_number = isinstance(default, numbers.Real) or (has_no_default and hints_number)
    is_number = isinstance(value, numbers.Number) or eqx.is_array(value)
    may_be_none = default is None or re.search("None|Optional", hint)
    if wants_number and not (is_number or callable(value) or (value is None and may_be_none)):
        raise ValueError(f"{name} must be a number, not {value!r}.")


def _parameters(factory: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(factory).parameters
    except ValueError:  # it has no signature to read, so it is taken to accept anything
        return {"options": inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)}


def _unwrapped(factory: Any) -> Any:
    return _unwrapped(factory.func) if isinstance(factory, functools.partial) else factory


def _shapes(tree: PyTree) -> list[tuple[int, ...]]:
    return [jnp.shape(leaf) for leaf in jax.tree.leaves(tree)]


def _hashable(thing: Any) -> bool:
    try:
        hash(thing)
    except TypeError:
        return False
    return True
