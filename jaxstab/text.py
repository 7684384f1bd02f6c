"""Bytes as text, for tables and study files alike."""

import sys

import chardet

# Those that the manual promises. Any other must be named.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def decode(raw: bytes, encoding: str | None = None) -> tuple[str, str]:
    """The text, and the name of its encoding. Raises `UnicodeError` if it is not such text."""
    if encoding is None:
        found = chardet.detect(raw, include_encodings=_ENCODINGS, max_bytes=sys.maxsize)
        encoding = (found["encoding"] or "utf-8").lower()
    return raw.decode(encoding).removeprefix("\ufeff"), encoding
