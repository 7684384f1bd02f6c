"""A part: one Parquet file of trials, which is named after its contents and never changes.

PyArrow is imported when first used, so that a sweep loads it while XLA compiles.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxstab.stats.summary import UNDEFINED, is_provisional

NAME = re.compile(r"[0-9a-f]{32}\.parquet")
_METADATA = b"jaxstab"


class CellTrials(NamedTuple):
    """Consecutive trials of one cell, with the software and device that computed them.

    Attributes:
        notes: What was noticed while they were computed.
    """

    cell: str
    start: int
    columns: tuple[str, ...]
    values: Float[np.ndarray, "trials columns"]
    origin: dict[str, str]
    notes: Sequence[str] = ()


class PartIndex(NamedTuple):
    """What a part holds: (cell, start, stop) for each run of its rows, and who computed them.

    `provisional` lists the rows whose failure may have been the machine's doing.
    """

    ranges: list[tuple[str, int, int]]
    origins: list[dict[str, str]]
    provisional: list[int]
    notes: dict[str, list[str]]  # by cell


def encode(
    blocks: Sequence[CellTrials], origins: list[dict[str, str]] | None = None
) -> tuple[str, bytes]:
    """The name and bytes of a part, of blocks with the same columns. `origins` replace theirs."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    blocks = sorted(blocks, key=lambda block: (block.cell, block.start))
    ranges: list[list[Any]] = []
    notes: dict[str, list[str]] = {}
    for cell, start, _, values, _, said in blocks:
        if said:
            notes[cell] = [*dict.fromkeys([*notes.get(cell, ()), *said])]
        if ranges and ranges[-1][::2] == [cell, start]:
            ranges[-1][2] += len(values)
        else:
            ranges.append([cell, start, start + len(values)])
    cells, codes = np.unique([cell for cell, _, _ in ranges], return_inverse=True)
    sizes = [stop - start for _, start, stop in ranges]
    origins = origins or [*{json.dumps(block.origin): block.origin for block in blocks}.values()]
    facts: dict[str, Any] = {"ranges": ranges, "origins": origins} | (
        {"notes": notes} if notes else {}
    )
    values = np.concatenate([block.values for block in blocks])
    if len(provisional := np.flatnonzero(is_provisional(values).any(1))):
        facts["provisional"] = provisional.tolist()
    table = pa.table(
        [
            pa.DictionaryArray.from_arrays(np.repeat(codes.astype(np.int32), sizes), cells),
            np.concatenate([np.arange(start, stop) for _, start, stop in ranges]),
            *map(_with_nulls, values.T),
        ],
        names=["cell", "trial", *blocks[0].columns],
        metadata={_METADATA: json.dumps(facts)},
    )
    file = pa.BufferOutputStream()
    deltas = {"trial": "DELTA_BINARY_PACKED"}
    pq.write_table(table, file, use_dictionary=["cell"], column_encoding=deltas)
    content = file.getvalue().to_pybytes()
    return name_of(content), content


def contents_of(name: str, content: bytes) -> PartIndex | None:
    """None if the bytes are not those that the name promises."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if name_of(content) != name:
        return None
    stored = json.loads(pq.read_metadata(pa.BufferReader(content)).metadata[_METADATA])
    ranges = [tuple(each) for each in stored["ranges"]]
    return PartIndex(
        ranges, stored["origins"], stored.get("provisional", []), stored.get("notes", {})
    )


def read_values(path: Path) -> dict[str, Float[np.ndarray, " rows"]]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        table = file.read(file.schema_arrow.names[2:], use_threads=False)
    return {name: _without_nulls(table[name]) for name in table.column_names}


def _with_nulls(values: Float[np.ndarray, " rows"]) -> Any:
    import pyarrow as pa

    undefined = values == UNDEFINED
    return pa.array(values, mask=undefined) if undefined.any() else values


def _without_nulls(column: Any) -> Float[np.ndarray, " rows"]:
    return (column.fill_null(UNDEFINED) if column.null_count else column).to_numpy()


def name_of(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:32]}.parquet"
