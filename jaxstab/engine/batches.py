"""One pass of a program on some devices, in batches of a size that fits their memory."""

import threading
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from jaxstab.engine import hardware
from jaxstab.engine.hardware import Device
from jaxstab.engine.loops import Loop, Loops

Chunk = Any  # the NumPy arrays that a trial gives, with a first axis for the trials

_USABLE_SHARE = 0.8  # of free memory
_SHRINK = "Lower n, d, steps, probes or test_size"


class Numbers:
    """A job's numbers. They go to a device, and are prepared there, when first needed."""

    def __init__(self, values: list[Any]) -> None:
        self._values = values
        self._placed: dict[tuple[Device, int], Array] = {}
        self._prepared: dict[tuple[Device, Loops], list[Array]] = {}
        self._preparing = threading.Lock()

    def followed_by(self, values: list[Any]) -> "Numbers":
        """The next job's, which keeps what is the same: a table is copied once."""
        kept = [new is old for new, old in zip(values, self._values, strict=False)]
        if kept and all(kept):
            return self
        following = Numbers(values)
        following._placed = {at: each for at, each in self._placed.copy().items() if kept[at[1]]}
        return following

    def on(self, device: Device, loops: Loops) -> list[Array]:
        with self._preparing:
            if (device, loops) not in self._prepared:
                for place, value in enumerate(self._values):
                    if (device, place) not in self._placed:
                        self._placed[device, place] = loops.place(value, device)
                placed = [self._placed[device, place] for place in range(len(self._values))]
                self._prepared[device, loops] = loops.prepared(placed, device)
            return self._prepared[device, loops]


class Batches:
    """Compiled loops, one for each device.

    Args:
        requested: The batch size, or None to have it chosen.
        share: The most trials that one thread will be asked for.
        host_batch: The most trials in a batch, if they call the host.

    Attributes:
        threads: Those that were given, or fewer if memory is short.
        memory: The bytes that each of them needs.
        seconds_each: How long a batch took in the last call.
    """

    def __init__(
        self,
        loops: Loops,
        threads: list[Device],
        requested: int | None,
        share: int,
        host_batch: int = 1,
    ) -> None:
        self._source, self.threads = loops, threads
        wanted = requested or hardware.batch_size_for(threads[0], loops.cost, share, host_batch)
        self.size, self.memory = self._fit_to_memory(wanted, fixed=requested is not None)
        self._loops = self._compile(self.size)
        self.working_memory = self._loops[threads[0]].working_memory
        self.seconds_each: float | None = None
        self._shrinking = threading.Lock()

    @property
    def capacity(self) -> int:
        return self._loops[self.threads[0]].capacity

    def compute(
        self, device: Device, numbers: Numbers, seed: np.ndarray, start: int, stop: int
    ) -> tuple[Chunk, np.ndarray | None]:
        """Trials start, …, stop − 1, and which are sure. A lack of memory halves the batch."""
        chunks = []
        while start < stop:
            loop = self._loops[device]
            end = min(stop, start - start % loop.batch_size + loop.capacity)
            try:
                chunks.append(self._call(loop, numbers.on(device, self._source), seed, start, end))
                start = end
            except Exception as error:
                if not hardware.is_out_of_memory(error):
                    raise
                self._halve(loop.batch_size, error)
        return chunks[0] if len(chunks) == 1 else joined(chunks)

    def _call(self, loop: Loop, numbers: list, seed: np.ndarray, start: int, stop: int) -> Chunk:
        # A trial keeps its place in its batch wherever a range starts, and so its rounding too.
        first = start - start % loop.batch_size
        batches, began = -(-(stop - first) // loop.batch_size), time.perf_counter()
        buffers = loop.call(numbers, seed, np.uint32(first), np.uint32(batches))
        values = jax.tree.map(lambda each: np.asarray(each)[start - first : stop - first], buffers)
        self.seconds_each = (time.perf_counter() - began) / batches
        return values

    def _halve(self, too_large: int, error: Exception) -> None:
        if too_large == 1:
            raise MemoryError(
                f"One trial is too large for the device's memory. {_SHRINK}."
            ) from error
        with self._shrinking:
            if self.size == too_large:  # or else another thread has seen to it
                self._loops, self.size = self._compile(too_large // 2), too_large // 2

    def _compile(self, batch_size: int) -> dict[Device, Loop]:
        return {device: self._source.loop(device, batch_size) for device in self.threads}

    def _fit_to_memory(self, size: int, fixed: bool) -> tuple[int, int]:
        """A batch size, and the bytes that each thread needs. Threads are dropped if need be."""
        device = self.threads[0]
        free = int(_USABLE_SHARE * min(map(hardware.free_memory, set(self.threads))))
        sharing = hardware.batch_limits(device.platform).calls_in_flight
        if device.platform == "cpu":  # all its devices have the one memory
            sharing = len(self.threads)
        # Fusion can remove an array altogether, so only a hopeless trial is refused uncompiled.
        needed = self._source.cost.largest_array * size
        if needed < 64 * free:
            needed = self._memory_at(size, free)
        while not fixed and size > 1 and needed * sharing > free:
            size = max(1, min(size // 2, size * free // (needed * sharing)))
            needed = self._memory_at(size, free)
        if needed > free:
            what, fix = "One trial", _SHRINK
            if size > 1:
                what, fix = f"batch_size={size:,}", "Lower it, or leave it to be chosen"
            raise ValueError(
                f"{what} is too large for memory: it needs about {needed / 1e9:,.1f} GB, and the "
                f"{device.platform.upper()} has {free / 1e9:,.1f} GB to spare. {fix}."
            )
        if needed * sharing > free and device.platform == "cpu":
            self.threads = self.threads[: free // needed]
        return size, needed

    def _memory_at(self, batch_size: int, free: int) -> int:
        try:
            return self._source.loop(self.threads[0], batch_size).memory
        except Exception as error:
            if not hardware.is_out_of_memory(error):
                raise
            return free + 1  # a TPU's compiler refuses what will not fit


def joined(chunks: Sequence[Chunk]) -> Chunk:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)
