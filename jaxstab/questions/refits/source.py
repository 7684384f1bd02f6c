"""The code behind some refits, from which more can be computed."""

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstab.core import random
from jaxstab.core.experiment import Experiment
from jaxstab.core.host_calls import Failures
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Loss
from jaxstab.designs import Design, Seeds
from jaxstab.distributions.table.resampled import Resampled
from jaxstab.distributions.table.table import Table
from jaxstab.engine import hardware
from jaxstab.engine.executor import Executor
from jaxstab.engine.program import Sizing
from jaxstab.engine.progress import Progress, reporting
from jaxstab.identity.computation import cache_key
from jaxstab.intake.padding import require_padding_skipped
from jaxstab.notes import Note
from jaxstab.questions.refits.blocks import Block, Reader
from jaxstab.questions.refits.record import cells_in, reblocked
from jaxstab.questions.refits.task import Refit, Refitted, RefitTrial, Sizes
from jaxstab.tracing import Scope

FRESH = 2**31  # the first refit that no `refit` or `extend` reaches
_MANY_SIZES = 16
# The cells of a block that a device reads, and the fewest blocks that are worth compiling for. The
# host reads 10⁸ cells a second, which a CPU's cores, but no accelerator, take longer to compute.
_CPU_BLOCKS, _ACCELERATOR_BLOCKS = (2**21, 256), (2**23, 4)
_MOST_IN_BLOCK = 2**14  # refits, whose sums are in float32


@dataclasses.dataclass(frozen=True)
class Source:
    """Refits of one learner on one table, by their numbers.

    Attributes:
        quiet: Whether to show neither warnings nor progress.
        once: As for `Executor`.
        failures: The errors of code on the host, and `notes` all that has been noted, so far.
    """

    task: Refit
    whole: Refit
    seed: int = 0
    batch_size: int | None = None
    devices: Any = None
    progress: Progress = None
    client: Any = None
    failures: Failures = dataclasses.field(default_factory=Failures)
    notes: list[Note] = dataclasses.field(default_factory=list)
    quiet: bool = False
    once: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"client": None}  # a connection cannot be pickled

    @classmethod
    def of(
        cls,
        learner: Learner,
        table: Table,
        design: Design,
        points: Table | None,
        labelled: bool,
        loss: Loss | None,
        dtype: str | None,
    ) -> "Source":
        def experiment_on(drawn: Resampled, dtype: str | None = dtype) -> Experiment:
            experiment = Experiment(learner, drawn, drawn.size, loss, dtype=dtype)
            require_padding_skipped(experiment)
            return experiment

        if not isinstance(design, Seeds) and (table.capacity or 2) < 2:
            raise ValueError(f"The table has one {table.domain.unit}. A design needs two or more.")
        drawn, sizes = Resampled.of(table, design), None
        try:
            experiment = experiment_on(drawn)
        except ValueError:  # if padding is not the cause, this raises it again
            experiment, sizes = experiment_on(dataclasses.replace(drawn, padded=False)), ()
        on_all = experiment_on(Resampled.of(table, Seeds()), experiment.dtype)
        task = Refit(experiment, points, labelled, sizes)
        return cls(task, Refit(on_all, points, labelled, whole=True))

    def in_float64(self, why: str) -> "Source":
        """The same refits afresh, with a sentence on what float32 would lose."""
        task, whole = (
            dataclasses.replace(each, experiment=each.experiment.in_float64(why))
            for each in (self.task, self.whole)
        )
        return dataclasses.replace(self, task=task, whole=whole, failures=Failures(), notes=[])

    def begin(self, trials: int) -> None:
        """Start to compile so many refits, while the whole table is fitted."""
        if self.task.sizes is None:
            self._executor(self.batch_size, self.client).compile_together([self.task], trials)

    def whole_fit(self) -> Refitted:
        with Executor(None, self.devices, quiet=True, once=self.once) as executor:
            return executor.gather(self.whole, self.seed, 0, 1, few=True)  # the refits warn

    def chunks(self, start: int, stop: int) -> Generator[Refitted, None, None]:
        task, batch_size = self.task, self.batch_size
        if task.sizes is not None:
            task, batch_size = dataclasses.replace(task, sizes=self._sizes(start, stop)), 1
        executor = self._executor(batch_size, self._open_client)
        with executor, contextlib.closing(executor.stream(task, self.seed, start, stop)) as stream:
            yield from stream

    def read(self, numbers: range, like: Refitted, reader: Callable[[Refitted], Any]) -> Iterator:
        """What `reader` gives for each block of these refits, which have the shapes of `like`."""
        blocks = self.blocks_among(numbers if isinstance(reader, Reader) else numbers[:0], like)
        if numbers.start < (stop := blocks.start if blocks else numbers.stop):
            yield from map(reader, reblocked(self.chunks(numbers.start, stop)))
        yield from self.read_on_device(blocks, reader)  # type: ignore[arg-type]

    def blocks_among(self, numbers: range, like: Refitted) -> range:
        """Where each block starts that a device is to read. They end where `numbers` do."""
        none = range(numbers.stop, numbers.stop)
        if not numbers or self._open_client is not None or self.task.sizes is not None:
            return none
        on_cpu = hardware.choose_devices(self.devices)[0].platform == "cpu"
        cells, fewest = _CPU_BLOCKS if on_cpu else _ACCELERATOR_BLOCKS
        size = min(2 ** max(1, (cells // cells_in(like)).bit_length() - 1), _MOST_IN_BLOCK)
        if len(numbers) * cells_in(like) < fewest * cells:
            return none
        if self._executor(None, None).program(self.task).cost.calls_host:
            return none  # its statuses are kept by trial
        return range(numbers.start + len(numbers) % size, numbers.stop, size)

    def read_on_device(self, blocks: range, reader: Reader) -> Generator[Any, None, None]:
        if not blocks:
            return
        executor = self._executor(1, None, progress=False)
        plain = executor.runner(executor.program(self.task), Sizing(self.batch_size, blocks.step))
        sizes: Any = {"size": blocks.step, "batch_size": plain.executable().batch_size}
        task = Block(**vars(self.task), reader=reader, first=np.uint32(blocks.start), **sizes)
        done = blocks.start % FRESH
        total = done + len(blocks) * blocks.step
        with (
            executor,
            reporting(not self.quiet and self.progress, lambda: executor.device) as report,
            contextlib.closing(executor.stream(task, self.seed, 0, len(blocks))) as stream,
        ):
            for leaves, structure in map(jax.tree.flatten, stream):
                for reading in zip(*leaves, strict=True):
                    yield jax.tree.unflatten(structure, reading)
                    report(done := done + blocks.step, total)

    def note(self, found: Iterable[str | None]) -> None:
        """Keep these, and issue those that are new."""
        self._executor(None, None).note(found)

    def replay(self, index: int) -> RefitTrial:
        with Scope(self.task.experiment.dtype, cache_key(self.task).code).entered():
            seed = jnp.asarray(random.seed_words(self.seed))
            return RefitTrial(self.task.experiment, seed, jnp.uint32(index))

    @property
    def _open_client(self) -> Any:
        is_closed = getattr(self.client, "status", None) in ("closing", "closed")
        return None if is_closed else self.client

    def _executor(self, batch_size: int | None, client: Any, progress: bool = True) -> Executor:
        shown = progress and self.progress
        executor = Executor(
            batch_size, self.devices, shown, client=client, quiet=self.quiet, once=self.once
        )
        executor.failures, executor.notes = self.failures, self.notes
        return executor

    def _sizes(self, start: int, stop: int) -> tuple[int, ...]:
        with Executor(None, self.devices, quiet=True) as executor:
            sizes = np.unique(executor.gather(Sizes(self.task.experiment), self.seed, start, stop))
        if len(sizes) > _MANY_SIZES:
            text = (
                f"The samples have {len(sizes)} sizes, and this learner cannot skip rows of weight "
                "0, so it is compiled for each size. That is slow. A fit that uses a parameter "
                "`weights` in all that it computes is compiled once."
            )
            self.note([Note(text, UserWarning)])
        return tuple(sizes.tolist())
