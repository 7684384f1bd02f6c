"""Size limits. Each is checked before the work that it bounds."""

import io
import re

MAX_BYTES = 2_000_000_000
MAX_CELLS = 200_000_000
MAX_COLUMNS = 50_000
MAX_CLASSES = 1_000


class TooLarge(ValueError):
    """A table that is beyond a limit, and not damaged."""


def check_bytes(size: int) -> None:
    """Refuse a file that is too large, as it is or unpacked."""
    if size > MAX_BYTES:
        raise TooLarge(
            f"The table holds {size:,} bytes or more, and the limit is {MAX_BYTES:,}. "
            "Save a sample of its rows."
        )


def check_lines(content: bytes) -> None:
    """Refuse a line with far too many cells, before any is parsed."""
    most = 4 * MAX_COLUMNS  # commas and spaces also stand inside cells
    for line, text in enumerate(io.TextIOWrapper(io.BytesIO(content), "utf-8"), 1):
        if len(text) > most and len(re.split(r"[,;|\t]| +", text, maxsplit=most)) > most:
            raise TooLarge(
                f"Line {line} has over {most:,} cells or words, and the limit is {MAX_COLUMNS:,} "
                "columns. Put each row on a line of its own, or use fewer columns."
            )


def check_shape(rows: int, columns: int) -> None:
    """Refuse a table with too many columns or cells."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise TooLarge(
            f"The table comes to {rows:,} rows × {columns:,} columns, and the limit is "
            f"{MAX_CELLS:,} cells and {MAX_COLUMNS:,} columns. Use fewer rows or columns."
        )
