"""The limits that Linux control groups put on this process, as Slurm and containers set them.

A limit may lie on the process's own group or on any group above it, and the tightest holds.
Version 1 has a tree for each resource and version 2 has one for all. A machine may have both.
"""

import functools
import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_PROCESS = Path("/proc/self")
_NO_LIMIT = 2**62  # version 1 writes the largest number of bytes that it can count


def memory_left() -> float:
    """The bytes that may still be taken before some group is full. Infinite if none has a limit."""
    return min(map(_memory_left_in, _groups("memory")), default=math.inf)


def cpu_quota() -> float:
    """How many cores' worth of time may be used. Infinite if no group has a quota."""
    return min(map(_cpu_quota_of, _groups("cpu")), default=math.inf)


def _memory_left_in(group: Path) -> float:
    # Beyond memory.high a process is not killed, but it is slowed almost to a halt.
    limits = _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
    is_version_1 = (group / "memory.limit_in_bytes").exists()
    if not limits and not is_version_1:
        return math.inf
    words = _text(group / "memory.stat").split()
    stats = dict(zip(words[::2], map(int, words[1::2]), strict=False))
    # This one also tells of the groups above a container's, which cannot be seen from inside.
    limit = min([*limits, stats.get("hierarchical_memory_limit", _NO_LIMIT)])
    if limit >= _NO_LIMIT:
        return math.inf
    # Other processes of the group count against its limit. Cached files do too, but they give way.
    prefix = "total_" if is_version_1 else ""
    cached = stats.get(f"{prefix}active_file", 0) + stats.get(f"{prefix}inactive_file", 0)
    used = _numbers(group, "memory.current", "memory.usage_in_bytes")
    return max(0, limit - (used[0] - cached if used else psutil.Process().memory_info().rss))


def _cpu_quota_of(group: Path) -> float:
    match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
        case [quota, period]:
            return quota / period
    return math.inf


def _groups(resource: str) -> tuple[Path, ...]:
    """The folders of this process's groups and of all above them."""
    return _folders(_PROCESS / "mountinfo", _text(_PROCESS / "cgroup"), resource)


@functools.lru_cache(8)  # a machine may have thousands of mounts
def _folders(mountinfo: Path, memberships: str, resource: str) -> tuple[Path, ...]:
    paths = {}
    for line in memberships.splitlines():
        _, resources, path = line.split(":", 2)
        if not resources or resource in resources.split(","):
            paths["cgroup" if resources else "cgroup2"] = PurePosixPath(path)
    folders = []
    for kind, top, mounted_at in _mounts(mountinfo, resource):
        if kind in paths:
            # A container mounts only its own part of the tree, which the path may not name.
            within = paths[kind].is_relative_to(top) and ".." not in paths[kind].parts
            own = paths[kind].relative_to(top) if within else PurePosixPath()
            folders += [Path(mounted_at, each) for each in (own, *own.parents)]
    return tuple(dict.fromkeys(folders))


def _mounts(mountinfo: Path, resource: str) -> Iterator[tuple[str, str, str]]:
    """For each tree that may hold the resource: its kind, its top group, and where that lies."""
    for line in _text(mountinfo).splitlines():
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        if system[0] == "cgroup2" or (system[0] == "cgroup" and resource in system[-1].split(",")):
            top, mounted_at = (
                re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), each)
                for each in mount[3:5]
            )
            yield system[0], top, mounted_at


def _numbers(group: Path, *names: str) -> list[int]:
    """The numbers in those of the files that exist. "max" and −1 mean no limit, and give none."""
    return [int(word) for name in names for word in _text(group / name).split() if word.isdigit()]


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
