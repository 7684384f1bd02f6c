"""Compressed files, and archives that hold one table."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from jaxstab.notes import background
from jaxstab.tables import limits
from jaxstab.tables.raw import listing

# zipfile raises RuntimeError for a password, and for an unknown version or compression.
ERRORS = zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError

_OPENERS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}
_NO_TABLE = re.compile(
    r"(?i)(^|/)(\.[^/]+|index|(readme|licen[cs]e)[^/]*)$|[.-](names|info|md|pdf|docx?|html?)$"
)


def unpack(content: bytes, path: Path, notes: list[str]) -> bytes:
    """What one layer of packing holds, or `content` itself if there is none."""
    for signature, opener in _OPENERS.items():
        if re.match(signature, content):
            return _read(opener(io.BytesIO(content)))
    if content[257:263] in (b"ustar\0", b"ustar ") and b"\0" in content[:257]:
        with tarfile.open(fileobj=io.BytesIO(content)) as tar:
            files = [member.name for member in tar if member.isfile()]
            return _read(tar.extractfile(_the_table(files, path, notes)))
    if zip_kind(content) == "zip":
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            files = [member.filename for member in archive.infolist() if not member.is_dir()]
            return _read(archive.open(_the_table(files, path, notes)))
    return content


def zip_kind(content: bytes) -> str | None:
    """Whether `content` is "xlsx", "npz" or another "zip" archive. None if it is not one."""
    if not content.startswith(b"PK\x03\x04"):
        return None
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        limits.check_bytes(sum(member.file_size for member in archive.infolist()))
        members = archive.namelist()
    if any(member.startswith("xl/") for member in members):
        return "xlsx"
    return "npz" if members and all(member.endswith(".npy") for member in members) else "zip"


def _the_table(files: list[str], path: Path, notes: list[str]) -> str:
    tables = [name for name in files if not _NO_TABLE.search(name)] or files
    if len(tables) != 1:
        raise ValueError(
            f"{path} is an archive of {len(tables)} files: {listing(tables)}. "
            "Unpack it and name the table's file, or save the table as CSV."
        )
    notes.append(background(f"Read {tables[0]!r} from the archive."))
    return tables[0]


def _read(stream: Any) -> bytes:
    """In pieces, since only unpacking shows the size."""
    unpacked = io.BytesIO()
    with stream:
        while piece := stream.read(2**24):
            unpacked.write(piece)
            limits.check_bytes(unpacked.tell())
    return unpacked.getvalue()
