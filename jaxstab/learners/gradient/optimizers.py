"""Drives an optax optimizer the way optax documents it, or refuses it.

What an optimizer needs is read from its state and from what its update asks for, never from its
name, so it is found inside chains and wrappers too. All of that happens while tracing.
"""

import contextlib
import functools
import inspect
import numbers
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab import checks, startup
from jaxstab.core.memo import cached_if_hashable
from jaxstab.learners.gradient import optimizer_states as states
from jaxstab.learners.gradient.optimizer_states import (
    Built,
    OptState,
    State,
    evaluation_point,
    is_built,
)

Optimizer: TypeAlias = "Built | Callable[..., Built]"

RATE_IS_MISSING = "learning_rate is missing: give a number or a schedule."
_EXTRAS = ("value", "grad", "value_fn", "obj_fn", "grad_fn")
_PROBE_STEPS = 8


class Objective(NamedTuple):
    """What one step minimises.

    Attributes:
        value: The mean over the step's rows, as a function of the parameters.
        row_gradients: Each row's gradient at some parameters, along a new first axis.
        with_state: For a model that keeps state, `value` and the state after the step.
        gradient: A quicker way to the gradient of `value`, if there is one.
    """

    value: Callable[[PyTree], Float[Array, ""]]
    row_gradients: Callable[[PyTree], PyTree]
    with_state: Callable[[PyTree], tuple[Float[Array, ""], PyTree]] | None = None
    gradient: Callable[[PyTree], PyTree] | None = None


class Stepper(NamedTuple):
    """An optimizer with its settings, any of whose floats may be traced."""

    optimizer: Optimizer
    learning_rate: float | Callable[[Array], Array] | None
    options: Mapping[str, Any]
    projected: bool

    def check(self) -> None:
        """Refuse what can be refused before the model's parameters are known."""
        if not is_built(self.optimizer):
            self._check_factory()
        elif self.options:
            raise ValueError("optimizer_options are for a factory, such as optax.adam itself.")
        if (outline := self._outline()) is None:
            return  # `start` decides
        self._check_parts(outline)
        if self.learning_rate is None or self._name.startswith("scale_by"):
            settings = self._replace(options=tuple(self.options.items()))  # type: ignore[arg-type]
            if _ascends(settings):
                raise ValueError(
                    f"{self._title} steps up the gradient: nothing in it multiplies by minus a "
                    "learning rate. Give it a learning rate, or if it is only a part of an "
                    "optimizer, chain it with one, such as optax.sgd(0.1)."
                )

    def may_count_rows(self) -> bool:
        """Whether it may take each row's own gradient, and so count padding too."""
        outline = self._outline()
        return outline is None or states.holds(outline, states.PRIVATE)

    def start(self, params: PyTree, key: Callable[[], PRNGKeyArray]) -> State:
        """`key()` replaces the optimizer's own random keys. It is called only if there are any."""
        built = self._build()
        with self._explained("cannot start from this model's parameters"):
            outline = states.outline_of(built, params)
        self._check_parts(outline)
        if states.holds(outline, states.LOOKAHEAD):
            import optax

            params = optax.LookaheadParams.init_synced(params)
        state = State(params, states.reseeded(built.init(params), key))
        with self._explained("keeps a point to evaluate that is not shaped like the model"):
            jax.eval_shape(evaluation_point, state)
        return state

    def step(self, state: State, objective: Objective) -> State:
        import optax

        params = state.params
        here = params.fast if isinstance(params, optax.LookaheadParams) else params
        by_row = states.holds(state.optimizer, states.PRIVATE)
        if objective.with_state is None or by_row:
            of_mean = objective.gradient or jax.grad(objective.value)
            gradient = (objective.row_gradients if by_row else of_mean)(here)
            model_state = objective.with_state(here)[1] if objective.with_state else None
        else:
            gradient, model_state = jax.grad(objective.with_state, has_aux=True)(here)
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
        return State(optax.apply_updates(params, updates), optimizer_state, model_state)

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

    def _outline(self) -> OptState | None:
        """Its state's shapes, or None if it needs the model's own tree, as a mask does."""
        built = self._build()
        try:
            return states.outline_of(built, jax.ShapeDtypeStruct((2,), jnp.float32))
        except Exception:
            return None

    def _build(self) -> Built:
        import optax

        if is_built(self.optimizer):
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
            raise ValueError(RATE_IS_MISSING)
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        if self.learning_rate is not None and not rate and not takes_any:
            raise ValueError(
                f"{self._title} takes no learning_rate. Leave it out, and give its own arguments "
                f"({', '.join(parameters) or 'none'}) in optimizer_options."
            )
        for name, value in self.options.items():
            if self._from_optax and name in parameters:
                _check_option(parameters[name], value)

    def _check_parts(self, state: OptState) -> None:
        for part, around in states.parts_of(state):
            kind = states.kind_of(part)
            if kind == states.PRIVATE and not states.reached(around, 0, states.PASS_GRADIENTS_IN):
                raise ValueError(
                    "dpsgd and differentially_private_aggregate take each row's gradient, which "
                    "what comes before or around them here cannot pass on. Put the aggregate "
                    "first: optax.chain(differentially_private_aggregate(…), the_rest)."
                )
            if kind == states.SAM and any(map(states.is_key, jax.tree.leaves(part.adv_state))):
                raise ValueError(
                    "sam restarts its adv_optimizer from a fixed key, so every trial would draw "
                    "the same noise. Put the randomness in its outer optimizer."
                )
            if not states.has_two_points(part):
                continue
            name = states.TWO_POINTS[kind]
            otherwise = ", or give sam opaque_mode=True" if kind == states.SAM else ""
            wrappers = states.INJECTED if kind == states.LOOKAHEAD else states.PASS_UPDATES_OUT
            if not states.reached(around, -1, wrappers):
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


@cached_if_hashable  # a sweep builds the same optimizer's learner many times
def _ascends(settings: Stepper) -> bool:
    """Whether the first move is uphill. Comparing two opposite slopes cancels noise and decay."""
    startup.require_unforked()
    stepper = settings._replace(options=dict(settings.options))

    def path(slope: Float[Array, ""]) -> Float[Array, "steps 2"]:
        def value(params: Array) -> Array:
            return 9 + slope * params.sum()

        def step(state: State, _: None) -> tuple[State, Array]:
            state = stepper.step(state, Objective(value, lambda w: jax.grad(value)(w)[None]))
            return state, evaluation_point(state)

        start = stepper.start(jnp.ones(2, jnp.float32), lambda: jax.random.key(0))
        if any(
            "Linesearch" in states.kind_of(part) for part, _ in states.parts_of(start.optimizer)
        ):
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
    is_number &= not (isinstance(value, bool) and isinstance(default, float))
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
