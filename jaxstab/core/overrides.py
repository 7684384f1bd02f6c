"""A built-in's quick paths and claims hold for its own code, and not for a subclass's changes."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import jax


class Overridable(eqx.Module):
    """An interface whose optional methods have a plain version, which is right for any subclass.

    Attributes:
        _assumes: For each such method, those that a built-in's version takes to be its own. If a
            user overrides one of those, a look-up of the method gives the plain version.
    """

    _assumes: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    if not TYPE_CHECKING:  # which would then allow any attribute

        def __getattribute__(self, name: str) -> Any:
            kind = type(self)
            assumed = kind._assumes.get(name)
            if assumed is None or not outdated(kind, name, assumed) or name in vars(self):
                return super().__getattribute__(name)
            plain = _plain(kind, name)
            # A pytree, as Equinox's own bound methods are, so that it can be passed through `jit`.
            return (
                plain.fget(self)
                if isinstance(plain, property)
                else jax.tree_util.Partial(plain, self)
            )


def outdated(kind: type, name: str, by: Iterable[str]) -> bool:
    """Whether `kind` inherits `name` from jaxstab, though a user overrode any of `by`."""
    changed = False
    for each in kind.__mro__:
        ours = each.__module__.startswith("jaxstab.")
        if name in vars(each):
            return ours and changed
        changed = changed or (not ours and not vars(each).keys().isdisjoint(by))
    return False


def has_users_class(parts: Any) -> bool:
    """Whether a pytree holds a user's subclass of one of jaxstab's classes."""

    def is_users(node: Any) -> bool:
        own, *bases = (each.__module__.startswith("jaxstab.") for each in type(node).__mro__)
        return not own and any(bases)

    return any(map(is_users, jax.tree.leaves(parts, is_users)))


def is_plain(part: Overridable, name: str) -> bool:
    """Whether a look-up of this optional method gives the plain version."""
    kind = type(part)
    return getattr(kind, name) is _plain(kind, name) or outdated(kind, name, kind._assumes[name])


def _plain(kind: type, name: str) -> Any:
    bases = (each for each in reversed(kind.__mro__) if issubclass(each, Overridable))
    return getattr(next(each for each in bases if name in vars(each)), name)
