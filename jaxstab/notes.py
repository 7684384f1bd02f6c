"""The one way to tell the user something about a result."""

import sys
import warnings
from collections.abc import Iterable
from typing import Self


class Note(str):
    """A sentence that a reader of a result must see. Its printout, page and file all hold it.

    Args:
        text: The sentence.
        category: If it changes how the numbers are read, the warning to issue as well.

    Examples:
        >>> note = js.Note("Ties count as errors.", UserWarning)
        >>> print(note, note.category.__name__)
        Ties count as errors. UserWarning
    """

    category: type[Warning] | None

    def __new__(cls, text: str, category: type[Warning] | None = None) -> Self:
        note = super().__new__(cls, text)
        note.category = category or getattr(text, "category", None)
        return note


def distinct(notes: Iterable[str | None]) -> list[Note]:
    """Each once, in their order."""
    return [*dict.fromkeys(Note(each) for each in notes if each)]


def warn(notes: Iterable[str | None]) -> None:
    """Issue those that have a category, as from the line at which the user called jaxstab."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_INSIDE):
        level, frame = level + 1, frame.f_back
    for note in distinct(notes):
        if note.category is not None:
            warnings.warn(str(note), note.category, stacklevel=level)


_INSIDE = ("jaxstab.", "contextlib", "functools", "equinox.", "jax.")
