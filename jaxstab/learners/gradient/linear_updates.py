"""Any optimizer's update and any projection, for linear runs that lie side by side."""

import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.interpreters import partial_eval
from jaxtyping import Array, Float, PyTree

from jaxstab.core.data import Dataset
from jaxstab.learners.gradient import optimizer_states as states
from jaxstab.learners.gradient.linear_steps import as_parameters
from jaxstab.learners.gradient.optimizers import Objective, Stepper
from jaxstab.learners.gradient.training import Trainer

_Weights = Float[Array, "columns *classes runs"]


class Updates(eqx.Module):
    """From the runs' weights and gradients to their next weights.

    Attributes:
        first: The optimizer's state before any step.
        axes: Where each array of that state has its runs. A count of steps is the same for all,
            and so is what follows from it, such as Adam's powers.
    """

    stepper: Stepper
    project: Callable[[PyTree], PyTree] | None
    first: states.OptState
    axes: tuple[int | None, ...] = eqx.field(static=True)
    intercept: bool = eqx.field(static=True)

    @classmethod
    def of(
        cls, training: Trainer, stepper: Stepper, project: Callable | None, batch: Dataset
    ) -> "Updates | None":
        """None if the optimizer draws, keeps two points, or reads more of a batch than g."""
        start = training.start
        leaves, structure = jax.tree.flatten(start.optimizer)
        parts = (part for part, _ in states.parts_of(start.optimizer))
        if any(map(states.is_key, leaves)) or any(map(states.has_two_points, parts)):
            return None

        def step(leaves: list[Array], batch: Dataset, params: PyTree, g: PyTree) -> tuple:
            state = states.State(params, jax.tree.unflatten(structure, leaves))
            moved = training.step(jnp.int32(0), state, batch, None, lambda _: g)
            return jax.tree.leaves(moved.optimizer), moved.params

        # An optimizer does not declare what each result depends on. Its trace shows that.
        jaxpr = jax.make_jaxpr(step)(leaves, batch, start.params, start.params).jaxpr
        outputs = range(len(jaxpr.outvars))
        read = partial_eval.dce_jaxpr(jaxpr, [True for _ in outputs])[1]
        if any(read[len(leaves) :][: len(jax.tree.leaves(batch))]):
            return None

        def axis(leaf: int) -> int | None:
            read = partial_eval.dce_jaxpr(jaxpr, [each == leaf for each in outputs])[1]
            return -1 if any(read[:leaf]) or any(read[leaf + 1 :]) else None

        axes = tuple(map(axis, range(len(leaves))))
        return cls(stepper, project, start.optimizer, axes, isinstance(start.params, tuple))

    def start(self, runs: int) -> list[Array]:
        return [
            leaf if axis is None else jnp.repeat(jnp.asarray(leaf)[..., None], runs, -1)
            for leaf, axis in zip(jax.tree.leaves(self.first), self.axes, strict=True)
        ]

    def __call__(
        self, weights: _Weights, state: list[Array], gradient: _Weights
    ) -> tuple[_Weights, list[Array]]:
        split, axes = functools.partial(as_parameters, intercept=self.intercept), [*self.axes]
        step = jax.vmap(self._step, (-1, axes, -1), (-1, axes))
        params, state = step(split(weights), state, split(gradient))
        return jnp.concatenate([params[0], params[1][None]]) if self.intercept else params, state

    def _step(self, params: PyTree, leaves: list[Array], g: PyTree) -> tuple[PyTree, list[Array]]:
        state = states.State(params, jax.tree.unflatten(jax.tree.structure(self.first), leaves))
        unread = Objective(lambda w: 0 * jax.tree.leaves(w)[0].sum(), lambda _: None)
        moved = self.stepper.step(state, unread._replace(gradient=lambda _: g))
        params = moved.params if self.project is None else self.project(moved.params)
        return params, jax.tree.leaves(moved.optimizer)
