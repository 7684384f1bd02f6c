"""What is left to compute, and computing it on this machine."""

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import jax

from jaxstab.engine.cluster.work import Remark
from jaxstab.engine.entry import Engine
from jaxstab.engine.errors import explain
from jaxstab.engine.hardware import Devices
from jaxstab.engine.runner import Job, Runner
from jaxstab.sweeps.grid.cells import Cell, Compilation
from jaxstab.sweeps.store.folder import Store
from jaxstab.sweeps.store.manifest import environment
from jaxstab.sweeps.store.parts import Block


class Span(NamedTuple):
    """Trials start, …, stop − 1 of a cell."""

    cell: Cell
    start: int
    stop: int

    @property
    def job(self) -> Job:
        return Job(self.cell.numbers, self.cell.seed, self.start, self.stop)


class Failure(NamedTuple):
    cell: str
    message: str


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


Work = dict[Compilation, list[Span]]
# An executor yields None while it waits, so that its caller can show progress and see errors.
Events = Generator[Block | Failure | Remark | None, None, None]
Executor = Callable[[Work], Events]


def work_left(cells: Sequence[Cell], trials: int, store: Store, shard: Shard) -> Work:
    """A shard takes an equal slice of each compilation's trials, so shards take equally long."""
    groups: dict[Compilation, list[Cell]] = {}
    for cell in {cell.id: cell for cell in cells}.values():
        if shard.total > 1 or store.missing(cell.id, 0, trials):  # shards must agree on the cells
            groups.setdefault(cell.compilation, []).append(cell)
    work: Work = {}
    for compilation, group in groups.items():
        low, high = (len(group) * trials * (shard.number + end) // shard.total for end in (0, 1))
        for position, cell in enumerate(group):
            start, stop = max(0, low - position * trials), min(trials, high - position * trials)
            for gap in store.missing(cell.id, start, stop):
                work.setdefault(compilation, []).append(Span(cell, *gap))
    return work


@dataclasses.dataclass(frozen=True)
class Local:
    """Computes on this machine's devices, one compilation after another."""

    trials: int
    batch_size: int | None = None
    devices: Devices = None

    def __call__(self, work: Work) -> Events:
        for compilation, spans in work.items():
            yield None
            try:
                runner = self.runner(compilation)
            except Exception as error:
                message = explain(error)
                yield from (Failure(span.cell.id, message) for span in spans)
                continue
            origin = environment() | {"device": runner.device}
            with contextlib.closing(runner.pieces([span.job for span in spans])) as pieces:
                for job, start, _, values in pieces:
                    cell = spans[job].cell
                    if isinstance(values, Exception):
                        yield Failure(cell.id, explain(values))
                    else:
                        yield Block(cell.id, start, tuple(cell.plan.columns), values, origin)
            yield from map(
                Remark, compilation.plan.experiment.learner.declaration.failure_messages()
            )
            compilation.release()

    def runner(self, compilation: Compilation) -> Runner:
        engine = Engine(self.batch_size, self.devices)
        return engine.runner(compilation.program(), trials=self.trials)
