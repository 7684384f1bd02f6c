"""Hashes of descriptions and of arrays."""

import hashlib
import json
from typing import Any, Self

import jax
import numpy as np


def digest(description: Any) -> str:
    text = json.dumps(description, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def contents(array: Any) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()


def on_host(array: Any) -> np.ndarray:
    """A key becomes its words."""
    is_key = jax.dtypes.issubdtype(getattr(array, "dtype", float), jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array)


def is_frozen(array: Any) -> bool:
    """Whether an array's contents can never change."""
    if isinstance(array, np.ndarray):
        return not array.flags.writeable and array.flags.owndata
    return isinstance(array, jax.Array | np.generic | int | float | complex)


class Digested:
    """Something large that never changes, and is known by a hash of it that is taken once."""

    @property
    def digest(self) -> str:
        raise NotImplementedError

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is type(self) and self.digest == other.digest)

    def __deepcopy__(self, memo: dict) -> Self:
        return self


class Arrays:
    """Describes arrays by their contents. One that many cells share is hashed once.

    Args:
        at_rest: Whether none of the user's code runs between the calls, to change an array.
    """

    def __init__(self, at_rest: bool = True) -> None:
        self._at_rest = at_rest
        self._known: dict[int, tuple[Any, dict[str, Any]]] = {}

    def __call__(self, array: Any) -> dict[str, Any]:
        if id(array) in self._known:
            return self._known[id(array)][1]
        plain = on_host(array)
        described = {
            "dtype": plain.dtype.name,
            "shape": plain.shape,
            "sha256": contents(plain).hex(),
        }
        if self._at_rest or is_frozen(array):
            self._known[id(array)] = array, described
        return described
