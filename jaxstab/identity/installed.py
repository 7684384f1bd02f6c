"""Which installed distribution a file belongs to, by the records that installers leave."""

import base64
import csv
import functools
import hashlib
import importlib.metadata
import json
import os
from pathlib import Path
from typing import Any

from jaxstab.identity.digests import digest


class Installation:
    """One distribution, given its .dist-info or .egg-info folder."""

    def __init__(self, info: Path) -> None:
        self.metadata, self._info = importlib.metadata.Distribution.at(info), info
        # `metadata.files` would build a path for every file of every distribution.
        self._record = self.metadata.read_text("RECORD") or ""

    def has_package(self, name: str) -> bool:
        """`name` is that of a file or a folder beside the record."""
        if self._record:
            return any(f"\n{name}{end}" in f"\n{self._record}" for end in "/,")
        # Debian, and installers that write an .egg-info, list packages at most.
        listed = self.metadata.read_text("top_level.txt") or self._info.name.partition("-")[0]
        return name.partition(".")[0] in listed.split()

    def has_file(self, file: str) -> bool:
        return (
            not self._record or Path(file).relative_to(self._info.parent).as_posix() in self._code
        )

    @functools.cached_property
    def is_local_project(self) -> bool:
        """Whether it is plain Python, installed from a folder of source that is still there."""
        if "dir_info" not in self._origin:
            return False
        from urllib.request import url2pathname

        is_plain = "Root-Is-Purelib: true" in (self.metadata.read_text("WHEEL") or "")
        return is_plain and os.path.isdir(url2pathname(self._origin["url"].removeprefix("file:")))

    @functools.cached_property
    def code_hash(self) -> str | None:
        """None if its version stands for its code: it came from an index, and was never edited."""
        now, installed_at = dict(self._code), _changed_at(self._info / "RECORD")
        for path in self._code:
            file = os.path.join(self._info.parent, path)
            if path.endswith(".py") and _changed_at(file) > installed_at:
                found = base64.urlsafe_b64encode(hashlib.sha256(Path(file).read_bytes()).digest())
                now[path] = f"sha256={found.decode().rstrip('=')}"
        return digest(now) if self._origin or now != self._code else None

    @functools.cached_property
    def _code(self) -> dict[str, str]:
        """The hash of each module, by its path."""
        rows = filter(None, csv.reader(self._record.splitlines()))
        return {row[0]: row[1] for row in rows if row[0].endswith((".py", ".so", ".pyd"))}

    @functools.cached_property
    def _origin(self) -> dict[str, Any]:
        """Where it was installed from, if not from an index (PEP 610)."""
        return json.loads(self.metadata.read_text("direct_url.json") or "{}")


@functools.cache
def installation_of(file: str) -> Installation | None:
    """None for the files of an editable install too, which no record lists."""
    return next((each for each in installations_at(file) if each.has_file(file)), None)


def installations_at(path: str) -> list[Installation]:
    """Those that put files in the top-level package that `path` is in."""
    folder, *names = Path(path).parts
    for name in names:
        if found := _with_package(folder, _changed_at(folder), name):
            return found
        folder = os.path.join(folder, name)
    return []


@functools.lru_cache(maxsize=4096)
def _with_package(folder: str, changed_at: int, name: str) -> list[Installation]:
    return [each for each in _in_folder(folder, changed_at) if each.has_package(name)]


@functools.lru_cache(maxsize=256)
def _in_folder(folder: str, changed_at: int) -> list[Installation]:
    """The time is part of the key, since a package may be installed while this process runs."""
    # The .egg-info that a build leaves beside a project's source has no version in its name.
    return [*map(Installation, sorted(Path(folder).glob("*-*.*-info")))]


def _changed_at(path: str | Path) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0
