"""One fit on a whole table, and its predictions, as tasks of one trial."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree, UInt32

from jaxstab.core import random, trees
from jaxstab.core.data import Dataset, only
from jaxstab.core.domain import Domain
from jaxstab.core.fit import Fit
from jaxstab.core.learner import Learner
from jaxstab.core.model import Model, contents, require_comparable
from jaxstab.core.trees import is_key
from jaxstab.distributions.table.table import Table, all_rows
from jaxstab.engine.task import Task
from jaxstab.identity import source
from jaxstab.kernels import passes
from jaxstab.kernels.fusion import stored


@dataclasses.dataclass(frozen=True, eq=False)
class _Form:
    """All of a pytree but its JAX arrays.

    Attributes:
        others: By place, the leaves that are none.
        keys: By place, the generator of each array of random keys.
    """

    structure: Any
    others: dict[int, Any]
    keys: dict[int, Any]

    def __repr__(self) -> str:  # which is part of a program's name
        return source.read(self).digest

    def __eq__(self, other: object) -> bool:
        return type(other) is _Form and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


class Packed(eqx.Module):
    """Any model, as plain arrays that a program can take and give."""

    arrays: list[Array]
    form: _Form = eqx.field(static=True)

    @classmethod
    def of(cls, model: Model) -> "Packed":
        leaves, structure = jax.tree.flatten(model)
        others = {at: leaf for at, leaf in enumerate(leaves) if not isinstance(leaf, jax.Array)}
        keys = {at: jax.random.key_impl(leaf) for at, leaf in enumerate(leaves) if is_key(leaf)}
        arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
        return cls([*map(_plain, arrays)], _Form(structure, others, keys))

    def model(self) -> Model:
        form, supply = self.form, iter(self.arrays)
        places = range(form.structure.num_leaves)
        leaves = [form.others[at] if at in form.others else next(supply) for at in places]
        for at, generator in form.keys.items():
            leaves[at] = jax.random.wrap_key_data(leaves[at], impl=generator)
        return jax.tree.unflatten(form.structure, leaves)


class Training(Task):
    """The model of the experiment's whole table, the arrays of its result, and whether it is sound.

    Attributes:
        constants: If the result is to have the same bits everywhere, the learner's floats by their
            place. Python then computes on those in float64, and each operation rounds by itself.
    """

    constants: tuple[tuple[int, float], ...] | None = eqx.field(static=True)

    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> Any:
        def trained() -> Any:
            words, rows = _tied_to(seed, training_rows(self._table, self.experiment.domain))
            model = self._learner.fit(published_key(words), rows)
            require_comparable(model, None)  # since only its leaves can leave the program
            return self._result(model, rows)

        if self.constants is None:
            return trained()
        values, valid = _rounded_as_written(passes.passed_on(trained))
        passes.require(valid)
        return values

    def uncompiled(self, seed: UInt32[Array, "2"]) -> Any:
        learner, key = self.experiment.learner, published_key(seed)
        rows = training_rows(self._table, self.experiment.domain)
        summary = learner.declaration.summary or (lambda model: model)

        def require_visible(key: PRNGKeyArray) -> None:
            """Refuse a result that hides arrays from comparison, which two traces show."""
            require_comparable(*(summary(learner.fit(key, rows)) for _ in range(2)))

        jax.eval_shape(require_visible, key)
        return self._result(learner.fit(key, rows), rows)

    @property
    def _table(self) -> Any:
        return self.experiment.distribution

    @property
    def _learner(self) -> Learner:
        leaves, structure = jax.tree.flatten(self.experiment.learner)
        return jax.tree.unflatten(
            structure, (dict(enumerate(leaves)) | dict(self.constants or ())).values()
        )

    def _result(self, model: Model, rows: Dataset) -> tuple[Packed, list[Array], Bool[Array, ""]]:
        return Packed.of(model), *output_of(Fit(self.experiment, model, rows), self._learner)


class Prediction(Task):
    """What a model says of all the rows of the experiment's table."""

    packed: Packed

    def values(
        self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]
    ) -> Float[Array, "n *output"]:
        _, rows = _tied_to(seed, all_rows(self.experiment.distribution))  # type: ignore[arg-type]
        return jnp.asarray(self.experiment.learner.predict(self.packed.model(), rows.x))

    def uncompiled(self, seed: UInt32[Array, "2"]) -> Float[Array, "n *output"]:
        return self.values(seed, jnp.uint32(0))


def published_key(seed: UInt32[Array, "2"]) -> PRNGKeyArray:
    return random.fold(random.trial_key(seed, jnp.uint32(0)), random.Role.ALGORITHM.value)


def output_of(fitted: Fit, learner: Learner) -> tuple[list[Array], Array]:
    """The arrays by which two results are the same or not, and whether the fit is sound."""
    summary = learner.declaration.summary
    output: PyTree = contents(fitted.model if summary is None else summary(fitted.model))
    keys = [jax.random.key_data(leaf) for leaf in jax.tree.leaves(output) if is_key(leaf)]
    return [*trees.numbers(output), *keys], fitted.sound & trees.bounded(output, jnp.inf)


def training_rows(table: Table, domain: Domain) -> Dataset:
    rows = all_rows(table)
    if domain.padded:  # a learner may then count on weights
        rows = only(rows, jnp.ones(len(rows), bool))
    return rows.within(domain)


def _tied_to(seed: UInt32[Array, "2"], rows: Dataset) -> tuple[UInt32[Array, "2"], Dataset]:
    """The engine compiles by itself any work that needs no seed, which gains one trial nothing."""
    return stored((seed, rows))


def _rounded_as_written(function: Callable[[], PyTree]) -> PyTree:
    """`function()`, with each step rounded by itself, as it is uncompiled.

    XLA would join a product and a sum into one instruction if the processor has that, and would
    fold constants together. It does neither across a barrier, and JAX has no setting for it.
    """
    closed, shapes = jax.make_jaxpr(function, return_shape=True)()
    steps, constants = [], set(closed.jaxpr.constvars)

    def barrier(step: Any, given: Any, result: Any) -> Any:
        wiring = {"invars": [given], "outvars": [result]}
        primitive = lax.optimization_barrier_p
        return step.replace(primitive=primitive, params={}, effects=frozenset(), **wiring)

    def is_float(value: Any) -> bool:
        return jnp.issubdtype(value.aval.dtype, jnp.inexact)

    for step in closed.jaxpr.eqns:
        operands = [*step.invars]
        for place, operand in enumerate(step.invars):
            if is_float(operand) and (isinstance(operand, core.Literal) or operand in constants):
                operands[place] = core.Var(operand.aval)
                steps.append(barrier(step, operand, operands[place]))
        computed = [core.Var(each.aval) if is_float(each) else each for each in step.outvars]
        steps.append(step.replace(invars=operands, outvars=computed))
        pairs = zip(computed, step.outvars, strict=True)
        steps += [barrier(step, new, old) for new, old in pairs if new is not old]
    rewritten = core.ClosedJaxpr(closed.jaxpr.replace(eqns=steps), closed.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), core.jaxpr_as_fun(rewritten)())


def _plain(array: Array) -> Array:
    return jax.random.key_data(array) if is_key(array) else array
