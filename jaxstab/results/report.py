"""What every kind of result can do."""

import abc
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from jaxstab.results import archive
from jaxstab.results.display import Block
from jaxstab.results.estimates import COLUMNS

if TYPE_CHECKING:
    import pandas


class Report(archive.Saved, abc.ABC):
    """A subclass gives its rows and its blocks of text. The frame, text, HTML and file follow."""

    _saved: ClassVar[tuple[str, ...]] = ()  # the attributes that make it up; they are a format

    @abc.abstractmethod
    def to_rows(self) -> list[dict[str, Any]]:
        """A dictionary per estimate."""

    @abc.abstractmethod
    def _blocks(self) -> Sequence[Block]: ...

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
        return "".join(block.html() for block in self._blocks())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `jaxstab.load` reads. It holds numbers and text, and no code.

        Args:
            path: Where to write it.
        """
        whole = self if self._saved else Snapshot(self.to_rows(), list(self._blocks()))
        archive.write(Path(path).expanduser(), whole)

    def _columns(self) -> list[str]:
        return list(COLUMNS)

    def _state(self) -> dict[str, Any]:
        return {name.lstrip("_"): getattr(self, name) for name in self._saved}

    @classmethod
    def _restored(cls, state: dict[str, Any]) -> Self:
        report = cls.__new__(cls)
        vars(report).update({name: state[name.lstrip("_")] for name in cls._saved})
        return report

    def __repr__(self) -> str:
        return "\n\n".join(block.text().rstrip() for block in self._blocks())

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
