"""A task's program: it is named, traced and compiled once, and sizes its own batch."""

import collections
import functools
import gc
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import partial_eval
from jaxtyping import Array, PyTree

from jaxstab import notes, tracing
from jaxstab.core import random
from jaxstab.core.host_calls import Request, gathered
from jaxstab.engine import hardware, hoisting
from jaxstab.engine.cost import cost_of
from jaxstab.engine.executable import Executable, Trace
from jaxstab.engine.hardware import Device
from jaxstab.engine.task import Task
from jaxstab.identity.computation import CacheKey, cache_key, jax_settings, split, with_settings
from jaxstab.identity.digests import Arrays, digest
from jaxstab.identity.trace import TraceReading, read_trace
from jaxstab.kernels import passes

_PROGRAMS_KEPT = 128
_RECENT = collections.OrderedDict[str, "Program"]()  # by cache key, and by name
_RECENT_LOCK = threading.Lock()
_USABLE_SHARE = 0.8  # of free memory
SHRINK = "Lower n, d, steps, probes or test_size"


class Sizing(NamedTuple):
    """What is known of a run that bears on its batch size.

    Attributes:
        batch_size: The user's choice, if any.
        trials: The most trials that a job has. It caps an accelerator's batch.
        host_batch: The most trials in a batch, if they call the host.
        few: Whether `trials` are few and costly, so that they cap a CPU's batch too.
    """

    batch_size: int | None = None
    trials: int = random.MOST_TRIALS
    host_batch: int = 1
    few: bool = False


class Program:
    """What a task computes. It serves any task that traces alike. `Program.of` finds it.

    Its name comes from the first pass on a CPU, so that every machine finds the same. Other traces
    are made when they are first needed.

    Attributes:
        name: Is equal for programs that compute the same.
        cost: A rough price of one trial.
        notes: What was noticed while it was traced.
    """

    def __init__(self, task: Task, key: CacheKey) -> None:
        numbers, self._task_with = split(task)
        self._has_user_code, self._dtype = key.has_user_code, task.experiment.dtype
        self._settings = jax_settings()
        with tracing.Scope(self._dtype).entered():
            self._x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]
            self._inputs = [
                jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)
                for aval in map(jax.typeof, numbers)
            ]
        self._made, self._making = dict[tuple, Any](), threading.RLock()
        self._jaxpr, self._output, self.notes = self._jaxpr_for("cpu", exact=False)
        self.cost = cost_of(self._jaxpr)
        self.name = self.trace_digest if key.has_user_code else key.digest
        code = self.reading.code if self.cost.calls_host else []
        limits = [each.time_limit for each, _ in code if isinstance(each, Request)]
        if any(limits) or self.notes:  # no trace shows them
            self.name = digest([self.name, limits, self.notes])

    @classmethod
    def of(cls, task: Task, arrays: Arrays | None = None, name: str | None = None) -> "Program":
        """The task's program, which is a recent one if that provably computes the same.

        Args:
            task: What it computes.
            arrays: Hashes of arrays that are known already.
            name: Its name, if the caller has found that since the task's code last changed.
        """
        key = cache_key(task, arrays)
        name = name or (key.digest if key.proves_trace else None)
        program = _recent(name) if name else None
        if program is None:
            program = cls(task, key)
            program = _recent(program.name) or program
            if key.has_user_code:  # tracing may have filled a cache or a log of the user's
                key = cache_key(task, arrays)
            _remember(program, [program.name, *[key.digest] * key.proves_trace])
        if program._has_user_code:  # the code of an earlier task may since have changed
            program._task_with = split(task)[1]
        return program

    def trace(self, platform: str = "cpu", *, exact: bool = False) -> Trace:
        """The first pass, or with `exact` the second."""

        def traced() -> Trace:
            jaxpr, output = self._jaxpr, self._output
            if platform != "cpu" or exact:
                jaxpr, output, _ = self._jaxpr_for(platform, exact)
            return Trace.of(jaxpr, output, platform, self._x64)

        return self._once(("trace", platform, exact), traced)

    def executable(self, device: Device, batch_size: int, *, exact: bool = False) -> Executable:
        def compiled() -> Executable:
            free_mappings()
            return Executable(self.trace(device.platform, exact=exact), device, batch_size)

        return self._once(("loop", device, batch_size, exact), compiled)

    def arguments(self, numbers: list[Array], device: Device, *, exact: bool) -> list[Array]:
        """What an executable takes: the loop-invariant work, and then a task's own numbers."""
        trace = self.trace(device.platform, exact=exact)
        invariant = self._once(
            ("invariant", device, exact), lambda: trace.compile_invariant(device)
        )
        return [*invariant(*numbers), *numbers]

    def place(self, number: Any, device: Device) -> Array:
        with jax.enable_x64(self._x64):
            return jax.device_put(number, device)

    def size_batch(
        self, threads: list[Device], sizing: Sizing, *, exact: bool = False
    ) -> tuple[int, list[Device]]:
        """A batch size that suits the devices and fits their memory, and the threads that do."""
        device, fixed = threads[0], sizing.batch_size is not None
        cost, share = self.trace(device.platform, exact=exact).cost, random.MOST_TRIALS
        if device.platform != "cpu" or sizing.few:  # or else one compilation serves every run
            share = max(1, -(-sizing.trials // len(threads)))
        size = sizing.batch_size or hardware.batch_size_for(device, cost, share, sizing.host_batch)
        free = int(_USABLE_SHARE * min(map(hardware.free_memory, set(threads))))
        sharing = hardware.batch_limits(device.platform).calls_in_flight
        if device.platform == "cpu":  # all its devices have the one memory
            sharing = len(threads)

        def memory_at(size: int) -> int:
            try:
                return self.executable(device, size, exact=exact).memory
            except Exception as error:
                if not hardware.is_out_of_memory(error):
                    raise
                return free + 1  # a TPU's compiler refuses what will not fit

        # Fusion can remove an array altogether, so only a hopeless trial is refused uncompiled.
        if (needed := cost.largest_array * size) < 64 * free:
            needed = memory_at(size)
        while not fixed and size > 1 and needed * sharing > free:
            size = max(1, min(size // 2, size * free // (needed * sharing)))
            needed = memory_at(size)
        if needed > free:
            raise _too_large(size, needed, free, device)
        if needed * sharing > free and device.platform == "cpu":
            threads = threads[: free // needed]
        return size, threads

    @functools.cached_property
    def reading(self) -> TraceReading:
        closed = self._jaxpr
        if self.cost.calls_host:
            return read_trace(closed)
        # The handle of the host's log is then no part of what is computed.
        jaxpr, (*numbers, _, seed, index) = closed.jaxpr, closed.jaxpr.invars
        jaxpr = hoisting.rebuilt(jaxpr, jaxpr.eqns, [*numbers, seed, index], jaxpr.outvars)
        return read_trace(core.ClosedJaxpr(jaxpr, closed.consts))

    @property
    def trace_digest(self) -> str:
        return digest([self.reading.digest, str(jax.tree.structure(self._output)), self._x64])

    @functools.cached_property
    def reads_seed(self) -> bool:
        """Whether a trial's values could depend on the seed. If not, nothing in it is random."""
        jaxpr = self._jaxpr.jaxpr  # JAX's removal of dead code says which inputs are used
        return partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1][-2]

    def is_intact(self) -> bool:
        """Whether the arrays and host code that its trace points to are as they were."""
        return not self._has_user_code or self.reading.still_holds()

    def _jaxpr_for(
        self, platform: str, exact: bool
    ) -> tuple[core.ClosedJaxpr, PyTree, list[notes.Note]]:
        found: list[notes.Note] = []

        def trial(numbers: list[Array], handle: Array, seed: Array, index: Array) -> PyTree:
            values = functools.partial(self._task_with(numbers).values, seed, index)
            with tracing.recording(notes=found, host_log=(handle, index), first_pass=None):
                return (values(), None) if exact else passes.first_pass(values)

        scope = tracing.Scope(self._dtype, object() if self._has_user_code else None)
        words = [jax.ShapeDtypeStruct(shape, jnp.uint32) for shape in ((), (2,), ())]
        with with_settings(self._settings), scope.entered(), tracing.traced_for(platform):
            try:
                jaxpr, output = jax.make_jaxpr(trial, return_shape=True)(self._inputs, *words)
            except OverflowError as error:
                raise ValueError(
                    f"A size or another whole number is too large for JAX ({error}). Lower it."
                ) from error
        return gathered(jaxpr), output, notes.distinct(found)

    def _once(self, key: tuple, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            with self._making:
                if key not in self._made:
                    self._made[key] = make()
        return self._made[key]


def forget() -> None:
    """Drop the recent programs. Those that are in use live on."""
    with _RECENT_LOCK:
        _RECENT.clear()


def _recent(key: str) -> Program | None:
    with _RECENT_LOCK:
        if (program := _RECENT.get(key)) is not None:
            _RECENT.move_to_end(key)
    return program if program is not None and program.is_intact() else None


def _remember(program: Program, keys: list[str]) -> None:
    with _RECENT_LOCK:
        _RECENT.update(dict.fromkeys(keys, program))
        while len(_RECENT) > _PROGRAMS_KEPT:
            _RECENT.popitem(last=False)


def free_mappings() -> None:
    """Each compiled kernel holds memory mappings, and LLVM aborts the process at their limit."""
    if hardware.mappings_run_low():
        forget()
        jax.clear_caches()
        gc.collect()


def _too_large(size: int, needed: int, free: int, device: Device) -> ValueError:
    what, fix = "One trial", SHRINK
    if size > 1:
        what, fix = f"batch_size={size:,}", "Lower it, or leave it to be chosen"
    return ValueError(
        f"{what} is too large for memory: it needs about {needed / 1e9:,.1f} GB, and the "
        f"{device.platform.upper()} has {free / 1e9:,.1f} GB to spare. {fix}."
    )
