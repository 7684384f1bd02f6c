"""Gradient descent on a linear model, for many weightings of the same rows side by side."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Shaped

from jaxstab.kernels.fusion import short_sum, transposed
from jaxstab.kernels.lanes import in_lanes


class SharedSteps(eqx.Module):
    """w ← Π(w − αₜ·g) from w = 0. A step of all the runs is two matrix products.

    Attributes:
        loss: Each row's loss, from its score and label.
        project: Π.
    """

    x: Float[Array, "n d"]
    y: Shaped[Array, " n"]
    loss: Callable[[Array, Array], Array]
    learning_rate: float | Callable[[Array], Array]
    l2: float
    project: Callable[[Array], Array]
    steps: int = eqx.field(static=True)

    def __call__(
        self, *masses: Float[Array, " n"]
    ) -> tuple[list[Float[Array, " d"]], Float[Array, " steps"]]:
        """Each run's last iterate, and how far the last run is from the first after each step."""
        numbers, rest = eqx.partition(self, eqx.is_array)
        return in_lanes(lambda own, *each: eqx.combine(own, rest)._train(*each), numbers, *masses)

    def _train(self, *masses: Float[Array, "n lanes"]) -> tuple[list[Array], Array]:
        columns, lanes = transposed(self.x), masses[0].shape[1]

        def moved(taken: Array, w: Float[Array, "d lanes"], mass: Array) -> Array:
            rate = self.learning_rate(taken) if callable(self.learning_rate) else self.learning_rate
            scores, labels = _dot(self.x, w).ravel(), jnp.repeat(self.y, lanes)
            slopes = jax.grad(lambda scores: self.loss(scores, labels).sum())(scores)
            gradient = _dot(columns, mass * slopes.reshape(mass.shape)) + self.l2 * w
            return jax.vmap(self.project, 1, 1)((w - rate * gradient).astype(w.dtype))

        def step(runs: list[Array], taken: Array) -> tuple[list[Array], Array]:
            runs = [moved(taken, *run) for run in zip(runs, masses, strict=True)]
            return runs, jnp.sqrt(short_sum(jnp.square(runs[0] - runs[-1]), 0))

        start = jnp.zeros((len(columns), lanes), columns.dtype)
        return lax.scan(step, [start] * len(masses), lax.iota(jnp.int32, self.steps))


def _dot(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")
