"""A task's program: it is named, traced and compiled once, and sizes its own batch."""

import collections
import functools
import gc
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import partial_eval
from jaxtyping import Array, PyTree

from jaxstab import notes, startup, tracing
from jaxstab.core import random
from jaxstab.core.host_calls import Request, gathered
from jaxstab.engine import cache, hardware, hoisting, invariants
from jaxstab.engine.compilation import Compilation, Lower
from jaxstab.engine.cost import Cost, cost_of
from jaxstab.engine.executable import Executable, Outline, Trace, call
from jaxstab.engine.hardware import Device, Effort
from jaxstab.engine.task import Task
from jaxstab.identity.computation import CacheKey, cache_key, jax_settings, split, with_settings
from jaxstab.identity.digests import Arrays, digest
from jaxstab.identity.trace import TraceReading, read_trace
from jaxstab.kernels import passes

_PROGRAMS_KEPT = 128
_RECENT = collections.OrderedDict[str, "Program"]()  # by cache key, and by name
_RECENT_LOCK = threading.Lock()
_USABLE_SHARE = 0.8  # of free memory
_LITTLE_WORK = 2**20  # array elements, which unoptimised code computes in a few milliseconds
_FIRST = ("jaxpr", "cpu", False)
SHRINK = "Lower n, d, steps, probes or test_size"


class Sizing(NamedTuple):
    """What is known of a run that bears on its batch size.

    Attributes:
        batch_size: The user's choice, if any.
        trials: The most trials that a job has. It caps an accelerator's batch.
        host_batch: The most trials in a batch, if they call the host.
        few: Whether `trials` are few and costly, so that they cap a CPU's batch too.
        once: Whether the program will not be run again, so that compiling it is the main cost.
        most: The most trials in a batch that is left to be chosen.
    """

    batch_size: int | None = None
    trials: int = random.MOST_TRIALS
    host_batch: int = 1
    few: bool = False
    once: bool = False
    most: int = random.MOST_TRIALS


class Batching(NamedTuple):
    """How one pass is run: the trials in a batch, and how far its code is optimised."""

    size: int
    effort: Effort


class Program:
    """What a task computes. It serves any task that traces alike. `Program.of` finds it.

    Its name comes from the first pass on a CPU, so that every machine finds the same. Traces are
    made when they are first needed, which is never if an earlier process stored all that is.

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
        self._made, self._locks = dict[tuple, Any](), dict[tuple, threading.RLock]()
        self._entry = entry = cache.entry(key.digest) if key.lasting else None
        self.name: str
        self.cost: Cost
        self.notes: list[notes.Note]
        if known := entry and entry.read():
            self.name, self.cost, self.notes = known
            return
        jaxpr, _, self.notes = self._jaxpr_for("cpu", False)
        self.cost = cost_of(jaxpr)
        self.name = self._named(key)
        if self.cost.calls_host:  # its machine code points into this process
            self._entry = None
        elif entry:
            entry.write((self.name, self.cost, self.notes))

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

            def key_now() -> CacheKey:  # tracing may change a cache, a log or a seed of the user's
                return cache_key(task, arrays) if key.has_user_code else key

            before = key, _numpy_state()
            program = cls(task, key)
            key = key_now()
            if known := _recent(program.name):
                program = known
            elif not key.proves_trace or (key, _numpy_state()) != before:
                program._require_repeatable()
                key = key_now()
            _remember(program, [program.name, *[key.digest] * key.proves_trace])
        if program._has_user_code:  # the code of an earlier task may since have changed
            program._task_with = split(task)[1]
            program._entry = program._entry if key.lasting else None
        return program

    def trace(self, platform: str = "cpu", *, exact: bool = False) -> Trace:
        """The first pass, or with `exact` the second."""

        def traced() -> Trace:
            jaxpr, output, _ = self._jaxpr_for(platform, exact)
            with jax.enable_x64(self._x64), tracing.usual_rules():
                return Trace.of(jaxpr, output, platform, exact)

        return self._once(("trace", platform, exact), traced)

    def outline(self, platform: str, exact: bool) -> Outline:
        key = "outline", platform, exact
        return self._stored(key, lambda: self.trace(platform, exact=exact).outline)

    def executable(
        self, device: Device, batch_size: int, effort: Effort = "full", *, exact: bool = False
    ) -> Executable:
        """The loop. If it must be compiled, that has only begun."""

        def lower(suffix: str) -> jax.stages.Lowered:
            trace = self.trace(device.platform, exact=exact)
            return trace.loop(batch_size, suffix).lower(*trace.arguments(device))

        outline = self.outline(device.platform, exact)
        code = self._compilation(("loop", batch_size, exact), lower, device, outline.cost, effort)
        return Executable(code, outline, device, batch_size)

    def arguments(
        self,
        numbers: list[Any],
        device: Device,
        *,
        exact: bool,
        once: bool = False,
        placed: list[Array] | None = None,
    ) -> list[Array]:
        """What an executable takes: the loop-invariant work, and then a task's own numbers.

        Args:
            numbers: The task's, as `split` gives them.
            device: Where to put them.
            exact: For which pass.
            once: As in `Sizing`.
            placed: The same numbers, if they are on that device already.
        """
        given = [self.place(each, device) for each in numbers] if placed is None else placed
        if (code := self._invariant(device, exact, once)) is None:
            return given
        reads = self.outline(device.platform, exact).invariant_reads

        def compute() -> list[Array]:
            return call(code, *(given[place] for place in reads), in_turn=True)

        return [*invariants.kept(code, [numbers[p] for p in reads], device, compute), *given]

    def place(self, number: Any, device: Device) -> Array:
        with jax.enable_x64(self._x64):
            return jax.device_put(number, device)

    def begin(
        self, threads: list[Device], sizing: Sizing, *, exact: bool = False
    ) -> tuple[Batching, int]:
        """Start to compile the batching that suits the devices. Gives it, and the free memory."""
        device = threads[0]
        cost, share = self.outline(device.platform, exact).cost, sizing.most
        if device.platform != "cpu" or sizing.few:  # or else one compilation serves every run
            share = min(share, max(1, -(-sizing.trials // len(threads))))
        size = sizing.batch_size or hardware.batch_size_for(device, cost, share, sizing.host_batch)
        effort = hardware.effort_repaid(cost, sizing.trials) if sizing.once else "full"
        batching = Batching(size, effort)
        free = int(_USABLE_SHARE * min(map(hardware.free_memory, set(threads))))
        if not _is_hopeless(cost, size, free):
            self.executable(device, *batching, exact=exact)
            self._invariant(device, exact, sizing.once)
        return batching, free

    def size_batch(
        self, threads: list[Device], sizing: Sizing, *, exact: bool = False
    ) -> tuple[Batching, list[Device]]:
        """A batching that suits the devices and fits their memory, and the threads that do."""
        device, fixed = threads[0], sizing.batch_size is not None
        (size, effort), free = self.begin(threads, sizing, exact=exact)
        cost = self.outline(device.platform, exact).cost
        sharing = hardware.batch_limits(device.platform).calls_in_flight
        if device.platform == "cpu":  # all its devices have the one memory
            sharing = len(threads)

        def memory_at(size: int) -> int:
            try:
                return self.executable(device, size, effort, exact=exact).memory
            except Exception as error:
                if not hardware.is_out_of_memory(error):
                    raise
                return free + 1  # a TPU's compiler refuses what will not fit

        needed = cost.largest_array * size if _is_hopeless(cost, size, free) else memory_at(size)
        while not fixed and size > 1 and needed * sharing > free:
            size = max(1, min(size // 2, size * free // (needed * sharing)))
            needed = memory_at(size)
        if needed > free:
            raise _too_large(size, needed, free, device)
        if needed * sharing > free and device.platform == "cpu":
            threads = threads[: free // needed]
        return Batching(size, effort), threads

    @functools.cached_property
    def reading(self) -> TraceReading:
        closed = self._jaxpr_for("cpu", False)[0]
        if self.cost.calls_host:
            return read_trace(closed)
        # The handle of the host's log is then no part of what is computed.
        jaxpr, (*numbers, _, seed, index) = closed.jaxpr, closed.jaxpr.invars
        jaxpr = hoisting.rebuilt(jaxpr, jaxpr.eqns, [*numbers, seed, index], jaxpr.outvars)
        return read_trace(core.ClosedJaxpr(jaxpr, closed.consts))

    @property
    def trace_digest(self) -> str:
        output = self._jaxpr_for("cpu", False)[1]
        return digest([self.reading.digest, str(jax.tree.structure(output)), self._x64])

    @property
    def reads_seed(self) -> bool:
        """Whether a trial's values could depend on the seed. If not, nothing in it is random."""

        def reads() -> bool:  # JAX's removal of dead code says which inputs are used
            jaxpr = self._jaxpr_for("cpu", False)[0].jaxpr
            return partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1][-2]

        return self._stored(("reads seed",), reads)

    def is_intact(self) -> bool:
        """Whether the arrays and host code that its trace points to are as they were."""
        return not self._has_user_code or _FIRST not in self._made or self.reading.still_holds()

    def _require_repeatable(self) -> None:
        """Noise from NumPy is drawn once, in the trace, and would pass for a constant."""
        traces = self._jaxpr_for("cpu", False), self._traced("cpu", False)
        if len({read_trace(each[0], code=False).digest for each in traces}) > 1:
            raise ValueError(
                "Your code gives two results for the same rows and key. Noise that does not come "
                "from the key is drawn only once, so all trials would share it. Draw it by "
                "jax.random, or in a fit from `rng` with from_functions(fit, host=True)."
            )

    def _named(self, key: CacheKey) -> str:
        name = self.trace_digest if key.has_user_code else key.digest
        code = self.reading.code if self.cost.calls_host else []
        limits = [each.time_limit for each, _ in code if isinstance(each, Request)]
        # No trace shows those, or the notes.
        return digest([name, limits, self.notes]) if any(limits) or self.notes else name

    def _jaxpr_for(
        self, platform: str, exact: bool
    ) -> tuple[core.ClosedJaxpr, PyTree, list[notes.Note]]:
        return self._once(("jaxpr", platform, exact), lambda: self._traced(platform, exact))

    def _traced(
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
        if any(isinstance(each, jax.core.Tracer) for each in jaxpr.consts):  # of an earlier trace
            raise ValueError(
                "Your code keeps a JAX array from one call for the next, as in a global key. Draw "
                "from the key that it is given, and make constants outside the function."
            )
        return gathered(jaxpr), output, notes.distinct(found)

    def _invariant(self, device: Device, exact: bool, once: bool) -> Compilation | None:
        def lower(suffix: str) -> jax.stages.Lowered:
            return self.trace(device.platform, exact=exact).lower_invariant(device, suffix)

        if (cost := self.outline(device.platform, exact).invariant_cost) is None:
            return None
        effort = hardware.effort_repaid(cost, 1) if once or cost.work <= _LITTLE_WORK else "full"
        return self._compilation(("shared", exact), lower, device, cost, effort)

    def _compilation(
        self, what: tuple, lower: Lower, device: Device, cost: Cost, effort: Effort
    ) -> Compilation:
        def begun() -> Compilation:
            free_mappings()
            options = hardware.compiler_options(device, cost, effort)
            kind = device.platform, device.id, device.device_kind, device.client.platform_version
            entry = self._entry and self._entry.part(what, kind, options)
            return Compilation(lower, device, options, self._x64, entry)

        # The cause of a failure may have passed.
        return self._once((*what, device, effort), begun, again=lambda code: code.failed)

    def _stored(self, key: tuple, make: Callable[[], Any]) -> Any:
        def found() -> Any:
            entry = self._entry and self._entry.part(key)
            if (value := entry and entry.read()) is None:
                value = make()
                if entry:
                    entry.write(value)
            return value

        return self._once(key, found)

    def _once(self, key: tuple, make: Callable[[], Any], again: Any = lambda _: False) -> Any:
        with self._locks.setdefault(key, threading.RLock()):
            if key not in self._made or again(self._made[key]):
                with startup.without_collection():
                    self._made[key] = make()
            return self._made[key]


def forget() -> None:
    """Drop the recent programs, and their loop-invariant work. Those in use live on."""
    invariants.forget()
    with _RECENT_LOCK:
        _RECENT.clear()


def _numpy_state() -> bytes:
    """Of its global generator, from which a library such as scikit-learn draws unseen."""
    return cache.pickled(np.random.get_state(legacy=False))  # noqa: NPY002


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


def _is_hopeless(cost: Cost, size: int, free: int) -> bool:
    """Fusion can remove an array altogether, so only such a batch is refused uncompiled."""
    return cost.largest_array * size >= 64 * free


def _too_large(size: int, needed: int, free: int, device: Device) -> ValueError:
    what, fix = "One trial", SHRINK
    if size > 1:
        what, fix = f"batch_size={size}", "Lower it, or leave it to be chosen"
    return ValueError(
        f"{what} is too large for memory: it needs about {needed / 1e9:,.1f} GB, and the "
        f"{device.platform.upper()} has {free / 1e9:,.1f} GB to spare. {fix}."
    )
