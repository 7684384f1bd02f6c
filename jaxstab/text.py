"""Bytes as text, for tables and study files alike."""

import charset_normalizer

# Left to choose among all encodings, it takes a short Western text for something rarer.
_ENCODINGS = ["utf_8", "cp1252"]
# These write a line break with a zero byte. Without one, digits and tabs would pass for Chinese.
_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def decode(raw: bytes, source: object) -> tuple[str, str]:
    """The text, and the name of its encoding. `source` is what an error calls it."""
    # It judges by how much the text looks like prose, which a table's first names do and its cells
    # do not. And a file's word on its own encoding outlives being saved in another.
    found = charset_normalizer.from_bytes(
        raw,
        steps=1,
        chunk_size=16,
        threshold=10,
        cp_isolation=_ENCODINGS + (_WIDE_ENCODINGS if b"\0" in raw else []),
        preemptive_behaviour=False,
    ).best()
    if found is None:
        raise ValueError(
            f"{source} holds binary data, or text that is not UTF-8, UTF-16 or Windows-1252. "
            "Save it as text in UTF-8."
        )
    return str(found), found.encoding
