"""Size limits. Each is checked before the work that it bounds."""

MAX_BYTES = 2_000_000_000
MAX_CELLS = 200_000_000
MAX_COLUMNS = 50_000


def check_bytes(size: int) -> None:
    """Refuse a file, or the unpacked content of an archive, that is too large."""
    if size > MAX_BYTES:
        raise ValueError(
            f"The file holds {size:,} bytes or more, and the limit is {MAX_BYTES:,}. "
            "Save a sample of its rows."
        )


def allows(rows: int, columns: int) -> bool:
    return columns <= MAX_COLUMNS and rows * columns <= MAX_CELLS


def check_shape(rows: int, columns: int) -> None:
    """Refuse a table with too many columns or cells."""
    if not allows(rows, columns):
        raise ValueError(
            f"The table comes to {rows:,} rows × {columns:,} columns, and the limit is "
            f"{MAX_CELLS:,} cells and {MAX_COLUMNS:,} columns. Use fewer rows or columns."
        )
