"""What is known of one object, and not of a copy, which may have been changed."""

import weakref
from typing import Generic, TypeVar

Mark = TypeVar("Mark")


class Marks(Generic[Mark]):
    """Marks by identity, for as long as their objects live. A mark must not hold its object.

    An attribute would not do: it changes a module's tree structure, so that `jax.tree.map` and
    `lax.cond` refuse a marked one beside a plain one.
    """

    def __init__(self) -> None:
        self._marks: dict[int, Mark] = {}

    def put(self, thing: object, mark: Mark) -> None:
        weakref.finalize(thing, self._marks.pop, id(thing), None)
        self._marks[id(thing)] = mark

    def of(self, thing: object) -> Mark | None:
        return self._marks.get(id(thing))
