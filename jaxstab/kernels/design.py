"""The products of a linear fit, on rows that are a trial's own or that all trials share."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxstab.kernels.fusion import dot, lookup, stored

_MOST_PRODUCTS = 2**21  # which stay near the cache


class Regressors(NamedTuple):
    """Rows x.

    Attributes:
        extents: Each column's largest absolute value.
        products: For shared rows, each one's products of two features. The Gram matrices of a batch
            of trials are then one matrix product.
    """

    x: Float[Array, "n d"]
    extents: Float[Array, " d"]
    products: Float[Array, "n pairs"] | None = None

    @classmethod
    def own(cls, x: Float[Array, "n d"]) -> "Regressors":
        return cls(stored(x), jnp.abs(x).max(0))

    @classmethod
    def shared(cls, x: Float[Array, "n d"]) -> "Regressors":
        first, second = np.triu_indices(x.shape[1])
        return cls.own(x)._replace(products=lookup(x.T, first).T * lookup(x.T, second).T)

    def scores(self, weights: Float[Array, "m d"]) -> Float[Array, "m n"]:
        return jnp.einsum("md,nd->mn", weights, self.x, precision="highest")

    def pulled(self, values: Float[Array, "m n"]) -> Float[Array, "m d"]:
        return dot(stored(values), self.x)

    def gram(self, weights: Float[Array, " n"] | None) -> Float[Array, "d d"]:
        """Σ weightsᵢ·xᵢxᵢᵀ."""
        if self.products is None or weights is None:
            weighted = self.x if weights is None else stored(weights[:, None] * self.x)
            return jnp.einsum("na,nb->ab", weighted, self.x, precision="highest")
        return lookup(*self.packed_gram(weights))

    def packed_gram(
        self, weights: Float[Array, " n"]
    ) -> tuple[Float[Array, " entries"], Int[np.ndarray, "d d"]]:
        """The entries of `gram`, and the place of each among them."""
        d = self.x.shape[1]
        if self.products is None:
            return self.gram(weights).ravel(), np.arange(d * d, dtype=np.int32).reshape(d, d)
        places = np.zeros((d, d), np.int32)
        places[np.triu_indices(d)] = np.arange(self.products.shape[1])
        sums = dot(stored(weights), self.products)
        return sums, np.maximum(places, places.T)


def can_share(n: int, d: int) -> bool:
    return n * d * (d + 1) // 2 <= _MOST_PRODUCTS
