"""Result rows as CSV and JSON, and writing that never leaves half a file."""

import contextlib
import csv
import glob
import io
import json
import math
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Rows = Sequence[Mapping[str, Any]]
_ABANDONED_AFTER = 600  # seconds; another process may still be writing a younger file


def to_json(rows: Rows) -> str:
    """One array. JSON has no NaN or infinity, so those become null."""

    def plain(value: Any) -> Any:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps([{key: plain(v) for key, v in row.items()} for row in rows], indent=2)


def to_csv(rows: Rows) -> str:
    """NaN is an empty cell. Text that a spreadsheet would run as a formula gets a leading '."""

    def cell(value: Any) -> Any:
        if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r")):
            return f"'{value}"
        return "" if isinstance(value, float) and math.isnan(value) else value

    columns = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(cell, columns))
    writer.writerows([cell(row.get(column, "")) for column in columns] for row in rows)
    return text.getvalue()


def prepare_folder(folder: Path) -> None:
    """Make the folder and try it, so that a long run does not end with nowhere to write."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is a file" if folder.is_file() else error.strerror
        raise ValueError(f"Cannot write to the folder {folder}: {cause}. Choose another.") from None


def write_atomically(path: Path, content: str | bytes) -> None:
    """After a crash or a full disk, `path` holds either all of the old or all of the new.

    As with `open`, it keeps its permissions and its group, and a link is written through.
    """
    content = content.encode() if isinstance(content, str) else content
    if path.exists() and not path.is_file():  # such as a pipe, which must not be replaced
        path.write_bytes(content)
        return
    path = Path(os.path.realpath(path))
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            with contextlib.suppress(OSError):  # it is new, or this file system has no modes
                shutil.copystat(path, partial)  # with its access list, of which the mode is a mask
                os.utime(partial)
            with contextlib.suppress(OSError, AttributeError):  # Windows has no groups
                os.chown(partial, -1, path.stat().st_gid)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    for left in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 32}.partial"):
        with contextlib.suppress(OSError):
            if time.time() - left.stat().st_mtime > _ABANDONED_AFTER:
                left.unlink()
