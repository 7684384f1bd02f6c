"""What every kind of result can do."""

import abc
import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from jaxstab import streams
from jaxstab.notes import Note, distinct
from jaxstab.results import archive
from jaxstab.results.display import Block
from jaxstab.results.estimates import COLUMNS

if TYPE_CHECKING:
    import pandas


class Report(archive.Saved, abc.ABC):
    """A subclass gives its rows and its blocks of text. The frame, text, HTML and file follow.

    Attributes:
        notes: What a reader of these numbers must know, with every warning that was issued. The
            printout, the HTML and the saved file all hold them.
    """

    notes: tuple[Note, ...] = ()
    _saved: ClassVar[tuple[str, ...]] = ()  # the attributes that make it up; they are a format

    @abc.abstractmethod
    def to_rows(self) -> list[dict[str, Any]]:
        """A dictionary per estimate."""

    @abc.abstractmethod
    def _blocks(self) -> Sequence[Block]: ...

    def with_notes(self, notes: Iterable[str | None]) -> Self:
        """Add to `notes`, in place. No warning is issued.

        Args:
            notes: Sentences. Any that is None, or is there already, is skipped.

        Returns:
            This result.
        """
        vars(self)["notes"] = tuple(distinct([*self.notes, *notes]))  # a subclass may be frozen
        return self

    def to_pandas(self, *arguments: Any, **options: Any) -> "pandas.DataFrame":
        """`to_rows` as a frame.

        Args:
            *arguments: Those of `to_rows`, if it takes any.
            **options: Its keywords.

        Returns:
            A pandas frame, with a row for each dictionary.
        """
        import pandas

        rows = self.to_rows(*arguments, **options)
        return pandas.DataFrame(rows, columns=None if rows else self._columns())

    def to_html(self) -> str:
        """What `print` shows, as a fragment of a web page.

        Returns:
            The HTML.
        """
        return "".join(block.html() for block in self._shown())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `jaxstab.load` reads. It holds numbers and text, and no code.

        Args:
            path: Where to write it.
        """
        whole: Report = self
        if not self._saved:
            whole = Snapshot(self.to_rows(), list(self._blocks())).with_notes(self.notes)
        archive.write(Path(path).expanduser(), whole)

    def _shown(self) -> list[Block]:
        """The blocks, with the notes that none of them has placed below the last."""
        blocks = list(self._blocks())
        rest = [each for each in self.notes if not any(each in block.prose for block in blocks)]
        return [*blocks[:-1], blocks[-1].followed_by(rest)]

    def _columns(self) -> list[str]:
        return list(COLUMNS)

    def _state(self) -> dict[str, Any]:
        return {name.lstrip("_"): getattr(self, name) for name in (*self._saved, "notes")}

    @classmethod
    def _restored(cls, state: dict[str, Any]) -> Self:
        report = cls.__new__(cls)
        vars(report).update({name: state[name.lstrip("_")] for name in cls._saved})
        # In format 1, most kinds have one sentence under another name in place of their notes.
        notes = state.get("notes", [state.get("failures"), state.get("caveat")])
        vars(report)["notes"] = tuple(distinct(notes))
        return report

    def __repr__(self) -> str:
        return streams.encodable("\n\n".join(block.text().rstrip() for block in self._shown()))

    def _repr_html_(self) -> str:
        return self.to_html()


@dataclasses.dataclass(frozen=True, repr=False)
class Snapshot(Report):
    """The rows and text of a report that has no parts of its own to save."""

    rows: list[dict[str, Any]]
    blocks: list[Block]
    _saved = ("rows", "blocks")

    def to_rows(self) -> list[dict[str, Any]]:
        return self.rows

    def _blocks(self) -> Sequence[Block]:
        return self.blocks
