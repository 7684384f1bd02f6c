"""The one way to tell the user something about a result."""

import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Self


class Note(str):
    """A sentence for the reader of a result. Its `notes`, page and file all hold it.

    Args:
        text: The sentence.
        category: If the numbers may mislead, the warning to issue as well.
        background: Whether it leaves the reading of the numbers as it is, as does a sentence on
            how they were made. The printout then leaves it out, unless it is a warning.

    Examples:
        >>> note = js.Note("Ties count as errors.", UserWarning)
        >>> print(note, note.category.__name__)
        Ties count as errors. UserWarning
    """

    category: type[Warning] | None
    background: bool

    def __new__(
        cls, text: str, category: type[Warning] | None = None, *, background: bool = False
    ) -> Self:
        note = super().__new__(cls, text)
        note.category = category or getattr(text, "category", None)
        note.background = not note.category and (background or getattr(text, "background", False))
        return note

    def reworded(self, text: str) -> "Note":
        """A note of the same kind.

        Args:
            text: Its sentence.

        Returns:
            The new note.
        """
        return Note(text, self.category, background=self.background)


class FailedTrialsWarning(RuntimeWarning):
    """Some trials gave NaN or blew up. Each estimate counts them in `failed`.

    Means and maxima leave those trials out, and they never count as agreeing.

    Examples:
        >>> import warnings
        >>> odds = js.learners.from_functions(lambda key, x, y: y.sum() / (1 - y).sum())
        >>> experiment = js.Experiment(odds, js.distributions.RandomBits(1), n=2)
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     result = js.run(experiment, js.measures.Replicability(), trials=200)
        >>> caught[0].category is js.FailedTrialsWarning, result["replicability"].failed > 0
        (True, True)
    """


def background(text: str) -> Note:
    """A note that the printout leaves out."""
    return Note(text, background=True)


def in_front(notes: Iterable[str]) -> list[str]:
    """Those that change how a result is read."""
    return [each for each in notes if not Note(each).background]


def distinct(notes: Iterable[str | None]) -> list[Note]:
    """Each once, in their order."""
    return [*dict.fromkeys(Note(each) for each in notes if each)]


def merged(parts: Iterable[tuple[str, Sequence[Note]]]) -> list[Note]:
    """The notes of several named results. One that not all of them have names its own."""
    parts = list(parts)
    return distinct(
        each if all(each in other for _, other in parts) else each.reworded(f"{name}: {each}")
        for name, notes in parts
        for each in distinct(notes)
    )


def warn(notes: Iterable[str | None]) -> None:
    """Issue those that have a category, as from the line at which the user called jaxstab."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_INSIDE):
        level, frame = level + 1, frame.f_back
    for note in distinct(notes):
        if note.category is not None:
            warnings.warn(str(note), note.category, stacklevel=level)


_INSIDE = ("jaxstab.", "contextlib", "functools", "equinox.", "jax.")
