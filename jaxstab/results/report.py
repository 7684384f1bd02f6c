"""What every kind of result can do."""

import abc
import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from jaxstab import checks, streams
from jaxstab.notes import Note, distinct
from jaxstab.results import archive, display, latex
from jaxstab.results.display import Block, TextTable
from jaxstab.results.estimates import COLUMNS, estimate_of

if TYPE_CHECKING:
    import pandas


class Report(archive.Saved, abc.ABC):
    """A subclass gives its rows and its blocks of text. Frame, text, HTML, LaTeX and file follow.

    Attributes:
        notes: What there is to know about these numbers, with every warning that was issued. The
            HTML and the saved file hold them all, and the printout all but the `background` ones.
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
        """What `print` shows, as a fragment of a web page, with the other notes folded away.

        Returns:
            The HTML.
        """
        return "".join(block.html() for block in self._shown())

    def to_latex(
        self,
        caption: str | None = None,
        label: str | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        meanings: bool = False,
    ) -> str:
        """The printed table and its notes as LaTeX, with the digits that each interval supports.

        It needs no package, and takes the rules of booktabs if that is loaded. The heading and the
        background notes are comments.

        Args:
            caption: LaTeX of your own. With this or a label, the table is a float.
            label: For references to it.
            where: Only the lines with these values in these columns, such as {"quantity": "gap"}.
                A list stands for any of its values.
            meanings: Whether to keep the column that says what each quantity is.

        Returns:
            The LaTeX.
        """
        blocks = self._with_the_rest(self._tables())
        for column, wanted in (where or {}).items():
            blocks = _lines_with(blocks, column, wanted)
        return latex.document(blocks, caption, label, meanings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `jaxstab.load` reads. It holds numbers and text, and no code.

        Args:
            path: Where to write it.
        """
        whole: Report = self
        if not self._saved:
            whole = Snapshot(self.to_rows(), list(self._blocks())).with_notes(self.notes)
        archive.write(Path(path).expanduser(), whole)

    def _tables(self) -> Sequence[Block]:
        """The blocks for a paper. Where they are only sentences, any estimates follow those."""
        blocks = self._blocks()
        if any(isinstance(block, TextTable) for block in blocks):
            return blocks
        rows = self.to_rows()
        if not rows or not all(row.keys() >= {*COLUMNS} for row in rows):
            return blocks
        named = [([str(row["quantity"])], estimate_of(row)) for row in rows]
        header, lines = display.columns(named, "interval")
        # A row does not say how its interval was made.
        return [*blocks, TextTable([], ["quantity", "value", "interval", *header[2:]], lines)]

    def _shown(self) -> list[Block]:
        return self._with_the_rest(self._blocks())

    def _with_the_rest(self, blocks: Sequence[Block]) -> list[Block]:
        """The blocks, with the notes that none of them has placed below the last."""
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


def _lines_with(blocks: list[Block], column: str, wanted: Any) -> list[Block]:
    """A table that lacks the column stays whole."""
    tables = {at: each for at, each in enumerate(blocks) if isinstance(each, TextTable)}
    checks.one_of("column", column, {name: 0 for each in tables.values() for name in each.header})
    places = {at: each.header.index(column) for at, each in tables.items() if column in each.header}
    cells = {row[place]: 0 for at, place in places.items() for row in tables[at].rows}
    texts = [checks.one_of(column, display.shown(each), cells) for each in display.any_of(wanted)]
    blocks = [*blocks]
    for at, place in places.items():
        rows = [row for row in tables[at].rows if row[place] in texts]
        blocks[at] = dataclasses.replace(tables[at], rows=rows)
    return blocks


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
