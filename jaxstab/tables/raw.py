"""Named columns of cells: the form that every source takes before its cells are interpreted."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float64, Int

from jaxstab.checks import suggestion
from jaxstab.tables.data import Treatment

TEXT = pa.large_string()

_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*")
_CELLS_PER_BATCH = 100_000


class Row(NamedTuple):
    """A line's cells, in which "" is an empty one."""

    line: int
    cells: list[Any]
    quoted: bool = False  # whether the line starts with a quote

    def filled(self) -> list[str]:
        return [text for cell in self.cells if (text := str(cell).strip())]

    def mentions(self, name: str) -> bool:
        return not _NUMBER.fullmatch(name) and fold(name) in map(fold, self.filled())

    def count_numbers(self) -> int:
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in self.filled())


@dataclass(frozen=True, eq=False)
class Column:
    """Each cell is a number (else NaN in `numbers`), text (else null in `text`) or missing."""

    name: str
    numbers: Float64[np.ndarray, " rows"]
    text: pa.Array
    categorical: bool = False
    # Categorical on the file's word, not the user's, so it may still be an identifier or a date.
    nominal: bool = False
    order: tuple[str, ...] = ()  # of the categories, if the source gives them one
    treated: Treatment = field(default_factory=Treatment)

    @classmethod
    def of_numbers(cls, name: str, numbers: np.ndarray) -> "Column":
        return cls(name, np.asarray(numbers, np.float64), pa.nulls(len(numbers), TEXT))

    @classmethod
    def of_text(cls, name: str, text: pa.Array) -> "Column":
        return cls(name, np.full(len(text), np.nan), text)

    @classmethod
    def of_objects(cls, name: str, cells: Sequence[Any]) -> "Column":
        """From a mix of Python values, in which None is a missing cell."""
        numbers = [cell if _is_number(cell) else np.nan for cell in cells]
        text = [None if cell is None or _is_number(cell) else str(cell) for cell in cells]
        return cls(name, np.array(numbers, np.float64), pa.array(text, TEXT))

    @property
    def is_number(self) -> Bool[np.ndarray, " rows"]:
        return ~np.isnan(self.numbers)

    @property
    def is_text(self) -> Bool[np.ndarray, " rows"]:
        return self.text.is_valid().to_numpy(zero_copy_only=False)

    @property
    def is_missing(self) -> Bool[np.ndarray, " rows"]:
        return ~(self.is_number | self.is_text)

    @property
    def holds_numbers(self) -> bool:
        """Whether they prevail: by their rows, or by their variety beside a word such as "<LOD"."""
        numbers = self.numbers[self.is_number]
        if len(numbers) >= self.is_text.sum():
            return True
        return len(np.unique(numbers)) >= 20 and len(self.text.drop_null().unique()) <= 3

    def select(self, rows: Bool[np.ndarray, " rows"]) -> "Column":
        return replace(self, numbers=self.numbers[rows], text=self.text.filter(rows))


@dataclass(eq=False)
class RawTable:
    """The columns, where each row came from, and the notes made so far."""

    columns: list[Column]
    lines: Int[np.ndarray, " rows"]
    line_word: str = "row"
    notes: list[str] = field(default_factory=list)
    # Where commas separate the cells, 1.234 is a decimal unless other numbers say otherwise.
    comma_separated: bool = False
    # A frame's own labels for its rows and its columns.
    axes: Sequence[Any] | None = None
    # The named levels of a frame's index. They are no features, but may say whose row each is.
    index: list[Column] = field(default_factory=list)
    # What else the target may be called, with its position.
    target_aliases: dict[str, int] = field(default_factory=dict)

    def place(self, row: int | np.integer, column: Column) -> str:
        """How a message about one cell begins."""
        return f"{self.line_word.capitalize()} {self.lines[row]}, column {column.name!r}"

    def find(self, key: str, option: str) -> int:
        """The position of the column that `key` names, or else numbers."""
        names = [column.name for column in self.columns]
        if option == "target" and key in self.target_aliases:
            return self.target_aliases[key]
        if key in names:
            return names.index(key)
        matches = [at for at, name in enumerate(names) if fold(name) == fold(key)]
        if len(matches) == 1:
            return matches[0]
        if re.fullmatch(r"-?\d+", key) and -len(names) <= int(key) < len(names):
            return int(key) % len(names)
        fix = suggestion(key, names)
        if names == plain_names(len(names)):
            fix = (
                f"The table has no header, so its columns are x0 to {names[-1]}. "
                "Give one of these, or a position: 0 is the first, -1 the last."
            )
        raise ValueError(f"{option}: there is no column {key!r}. {fix}")

    def rename(self, names: list[str]) -> None:
        if len(names) != len(self.columns):
            raise ValueError(
                f"names has {len(names)} entries, but the table has {len(self.columns)} columns. "
                "Give one for each column, the target included."
            )
        names = column_names(names)
        self.columns = [replace(c, name=name) for c, name in zip(self.columns, names, strict=True)]
        self.axes = self.axes and [self.axes[0], names]


def text_columns(
    names: list[str], rows: Iterator[Row]
) -> tuple[list[Column], Int[np.ndarray, " rows"]]:
    """The columns of `rows`, which have one text for each name, and their lines."""
    # Batches keep the cells in Arrow's buffers, which take far less room than Python strings.
    lines, batches = [], [pa.array([], TEXT)]
    while batch := list(itertools.islice(rows, 1 + _CELLS_PER_BATCH // max(1, len(names)))):
        lines += [row.line for row in batch]
        batches.append(pa.array([row.cells for row in batch], pa.list_(TEXT)).flatten())
    cells = pa.concat_arrays(batches)
    columns = [
        Column.of_text(name, cells.take(np.arange(at, len(cells), len(names))))
        for at, name in enumerate(names)
    ]
    return columns, np.array(lines)


def number_text(number: float) -> str:
    """The shortest spelling: 2.0 is "2"."""
    return np.format_float_positional(number + 0.0, trim="-")  # adding zero turns -0.0 into 0.0


def tidy(text: str) -> str:
    """`text` without stray spaces or invisible marks, its accents composed."""
    return " ".join(re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFC", text)).split())


def fold(name: str) -> str:
    """What all spellings of a column's name share: "Body Mass" is "body_mass"."""
    return re.sub(r"^# (?=\w+$)|[\s_]", "", unicodedata.normalize("NFKC", tidy(name))).casefold()


def words(name: str) -> str:
    """`PassengerId` and `passenger_id` both give "passenger id"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_.-]+", " ", name).strip().lower()


def column_names(header: Iterable[Any]) -> list[str]:
    """The header's names, with "unnamed 3" for a blank third one. Repeats are refused."""
    positions: dict[str, int] = {}
    for position, cell in enumerate(header, 1):
        name = tidy(str(cell)) or f"unnamed {position}"
        if name in positions:
            raise ValueError(
                f"Columns {positions[name]} and {position} are both named {name!r}. Rename one."
            )
        positions[name] = position
    return list(positions)


def plain_names(count: int) -> list[str]:
    """The names of columns that have no header."""
    return [f"x{position}" for position in range(count)]


def listing(items: Iterable[Any], most: int = 8) -> str:
    """The first few `items`, for a message."""
    items = list(items)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(repr, items[:most])) + rest


def line_listing(line_word: str, lines: Sequence[int]) -> str:
    """Such as "line 4" or "lines 4, 9"."""
    return f"{line_word}{'s' if len(lines) > 1 else ''} {listing(lines)}"


def _is_number(cell: Any) -> bool:
    # As floats, long identifiers would run together.
    if isinstance(cell, int | np.integer):
        return not isinstance(cell, bool) and abs(int(cell)) <= 2**53
    if isinstance(cell, Decimal):
        return cell.is_finite() and abs(cell) <= 2**53
    return isinstance(cell, float | np.floating)
