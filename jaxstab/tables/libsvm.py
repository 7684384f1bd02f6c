"""The sparse format of LIBSVM and SVMlight: a label, then index:value pairs."""

import io
import itertools
import re
from collections.abc import Iterator

import numpy as np

from jaxstab.notes import background
from jaxstab.tables import limits
from jaxstab.tables.raw import Column, RawTable

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf)"
_ROW = re.compile(rf"(?ia)({_NUMBER})(?:\s+qid:(\d+))?((?:\s+\d{{1,18}}:{_NUMBER})*+)")
_LOOKS_LIKE_ROW = re.compile(
    rf"(?i)(({_NUMBER}|[\d,]+|[a-z]+)\s+)?(qid|\d+):{_NUMBER}(\s+\d+:\S+)*"
)
_LABEL_KEYS = ("-1", "y", "target", "class")


def is_libsvm(content: bytes) -> bool:
    head = [text for _, text in itertools.islice(_lines(content), 200)]
    # A row of zeros is a label alone.
    rows = [text for text in head if len(text.split()) > 1 or ":" in text]
    fits = sum(bool(_LOOKS_LIKE_ROW.fullmatch(text)) for text in rows)
    # A number and a time of day fit too, but their header does not.
    return 2 * fits > len(rows) and bool(
        _LOOKS_LIKE_ROW.fullmatch(head[0]) or _ROW.fullmatch(head[0])
    )


def load_libsvm(content: bytes, target: str, notes: list[str]) -> RawTable:
    """The columns are label, qid if there is one, and x1, x2, … by the file's own indices."""
    lines, labels, queries, pairs = [], [], [], []
    for line, text in _lines(content):
        found = _ROW.fullmatch(text)
        if found is None:
            raise ValueError(
                f"Line {line}: {text[:60]!r} is no LIBSVM row. Write a single number as its "
                "label, then index:value pairs, as in 1 3:0.5 7:2."
            )
        cells = np.array(found[3].replace(":", " ").split(), np.float64).reshape(-1, 2)
        if len(set(cells[:, 0].tolist())) < len(cells):
            raise ValueError(f"Line {line} gives an index twice. Keep one of its values.")
        lines.append(line)
        labels.append(found[1])
        queries.append(found[2])
        pairs.append(cells)
    indices, values = np.concatenate(pairs).T
    first, last = int(indices.min(initial=1)), int(indices.max(initial=0))
    limits.check_shape(len(lines), last - first + 2)
    x = np.zeros((last - first + 1, len(lines)))
    x[indices.astype(int) - first, np.repeat(range(len(lines)), list(map(len, pairs)))] = values

    columns = [Column.of_numbers("label", np.array(labels, np.float64))]
    if any(queries):
        columns.append(Column.of_objects("qid", queries))
    columns += [Column.of_numbers(f"x{index}", each) for index, each in enumerate(x, first)]
    notes.append(
        background(
            f"Read as LIBSVM: a label, and x{first} to x{last}, which are 0 where not given."
        )
    )
    # Whoever asks for the last column, as for other files without a header, means the label.
    aliases = {target: 0} if target.lower() in _LABEL_KEYS else {}
    return RawTable(columns, np.array(lines), "line", notes, target_aliases=aliases)


def _lines(content: bytes) -> Iterator[tuple[int, str]]:
    for line, text in enumerate(io.TextIOWrapper(io.BytesIO(content), "utf-8"), 1):
        if text := text.partition("#")[0].strip():
            yield line, text
