"""A built-in's quick paths and claims hold for its own code, and not for a subclass's changes."""

from collections.abc import Iterable


def outdated(kind: type, name: str, by: Iterable[str]) -> bool:
    """Whether `kind` inherits `name` from jaxstab, though a user overrode any of `by`."""
    changed = False
    for each in kind.__mro__:
        ours = each.__module__.startswith("jaxstab.")
        if name in vars(each):
            return ours and changed
        changed = changed or (not ours and not vars(each).keys().isdisjoint(by))
    return False


def fall_back(kind: type, base: type, names: Iterable[str], by: Iterable[str]) -> None:
    """Give `kind` the plain version, from `base`, of each of `names` that is outdated."""
    for name in names:
        if outdated(kind, name, by):
            setattr(kind, name, vars(base)[name])
