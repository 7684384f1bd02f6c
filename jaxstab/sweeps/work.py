"""What is left of a sweep to compute."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import jax

from jaxstab.engine.task import Job
from jaxstab.sweeps.grid.cells import Cell
from jaxstab.sweeps.store.folder import Store

Work = list[tuple[Cell, Job]]


class Shard(NamedTuple):
    """The part of a sweep that one of `count` independent processes computes."""

    number: int = 0
    total: int = 1

    @classmethod
    def of(cls, shard: str | tuple[int, int] | None) -> "Shard":
        """From "I/N", (I, N) or "host". Shard N is shard 0, so arrays may count from 0 or 1."""
        if shard is None:
            return cls()
        if isinstance(shard, str) and shard == "host":
            if jax.process_count() == 1:
                raise ValueError(
                    'shard="host" divides a sweep among the hosts that JAX spans, and it sees only '
                    "this one. Give I/N, or call jax.distributed.initialize() first. It cannot be "
                    "combined with --workers or --scheduler."
                )
            return cls(jax.process_index(), jax.process_count())
        with contextlib.suppress(TypeError, ValueError):
            index, total = map(int, shard.split("/") if isinstance(shard, str) else shard)
            if 0 <= index <= total and total > 0:
                return cls(index % total, total)
        raise ValueError(
            "shard must be I/N, with I from 0 to N − 1 or from 1 to N, as in 3/10, or else "
            f'"host"; got {shard!r}.'
        )


def work_left(cells: Sequence[Cell], trials: int, store: Store, shard: Shard) -> Work:
    """A shard takes an equal slice of each program's trials, so shards take equally long.

    A cell keeps the place of the one that it replaces, of which other shards may know nothing.
    """
    groups: dict[str, list[Cell]] = {}
    for cell in {(cell.replaces or cell).id: cell for cell in cells}.values():
        if shard.total > 1 or store.missing(cell.id, 0, trials):  # shards must agree on the cells
            groups.setdefault((cell.replaces or cell).program, []).append(cell)
    work: dict[str, Work] = {}
    for group in groups.values():
        low, high = (len(group) * trials * (shard.number + end) // shard.total for end in (0, 1))
        for position, cell in enumerate(group):
            start, stop = max(0, low - position * trials), min(trials, high - position * trials)
            for first, last in store.missing(cell.id, start, stop):
                job = Job(cell.task, cell.seed, first, last, cell.program)
                work.setdefault(cell.program, []).append((cell, job))
    return [each for of_program in work.values() for each in of_program]
