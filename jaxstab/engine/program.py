"""A task, traced once and compiled into a loop over batches of trials."""

import collections
import functools
import math
import threading
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.interpreters import partial_eval
from jaxtyping import Array, PyTree, UInt32

from jaxstab.core.scope import Scope
from jaxstab.engine import compiling, hardware
from jaxstab.engine.cost import cost_of
from jaxstab.engine.hardware import Device
from jaxstab.engine.task import Task
from jaxstab.hosted.calls import gathered
from jaxstab.identity.computation import Outline, outline_of, split
from jaxstab.identity.digests import Arrays, digest
from jaxstab.identity.trace import TraceReading, read_trace

_TURN = threading.Lock()
_PROGRAMS_KEPT = 128
_RECENT = collections.OrderedDict[str, "Program"]()  # by outline, and by name
_LOOKING = threading.Lock()


class Loop(NamedTuple):
    """Compiled code: `call(numbers, seed, start, batches)` fills the first rows of its buffers."""

    call: Any
    batch_size: int
    capacity: int
    working_memory: int
    memory: int  # with the buffers


class Program:
    """One trace, and its loops by device and batch size. It serves any task that traces alike.

    Attributes:
        name: Is equal for programs that compute the same.
        foreign: Whether it was traced from any code but jaxstab's.
    """

    def __init__(self, task: Task, outline: Outline) -> None:
        numbers, rebuilt = split(task)
        with Scope(task.experiment.dtype, object() if outline.foreign else None).entered():
            self._x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]
            self._inputs = [
                jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)
                for aval in map(jax.typeof, numbers)
            ]
            trace = jax.make_jaxpr(
                lambda given, *trial: rebuilt(given).values(*trial), return_shape=True
            )
            jaxpr, self._output = trace(self._inputs, _words(2), _words())
        self._jaxpr, self._loops = gathered(jaxpr), dict[tuple[Device, int], Loop]()
        self._trial = jax.jit(core.jaxpr_as_fun(self._jaxpr))
        self._compiling, self.foreign = threading.Lock(), outline.foreign
        self.cost = cost_of(self._jaxpr)
        self.name = self.trace_digest if outline.foreign else outline.key

    @functools.cached_property
    def reading(self) -> TraceReading:
        return read_trace(self._jaxpr)

    @property
    def trace_digest(self) -> str:
        return digest([self.reading.digest, str(jax.tree.structure(self._output)), self._x64])

    @functools.cached_property
    def reads_seed(self) -> bool:
        """Whether a trial's values could depend on the seed. If not, nothing in it is random."""
        jaxpr = self._jaxpr.jaxpr
        return partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1][-2]

    def is_intact(self) -> bool:
        """Whether the arrays and host code that its trace points to are as they were."""
        return not self.foreign or self.reading.still_holds()

    def place(self, number: Any, device: Device) -> Array:
        with jax.enable_x64(self._x64):
            return jax.device_put(number, device)

    def jitted(self, batch_size: int, platform: str = "cpu") -> Any:
        """The loop. Its number of batches is an argument, so any run can use it."""
        shapes, structure = jax.tree.flatten(self._output)

        def run_batches(
            numbers: list[Array], seed: UInt32[Array, "2"], start: Array, batches: Array
        ) -> PyTree:
            def run_batch(batch: Array, buffers: list[Array]) -> list[Array]:
                first, trial = (
                    batch * np.uint32(batch_size),
                    functools.partial(self._trial, *numbers, seed),
                )
                if batch_size == 1:  # outside vmap, gathers and loops take simpler forms
                    values = [value[None] for value in trial(start + first)]
                else:
                    values = jax.vmap(trial)(start + first + lax.iota(jnp.uint32, batch_size))
                pairs = zip(buffers, values, strict=True)
                return [lax.dynamic_update_slice_in_dim(*pair, first, 0) for pair in pairs]

            capacity = self.capacity(batch_size, platform)
            buffers = [jnp.zeros((capacity, *each.shape), each.dtype) for each in shapes]
            return jax.tree.unflatten(
                structure, lax.fori_loop(jnp.uint32(0), batches, run_batch, buffers)
            )

        return jax.jit(run_batches)

    def capacity(self, batch_size: int, platform: str = "cpu") -> int:
        per_trial = sum(math.prod(each.shape) for each in jax.tree.leaves(self._output))
        values = hardware.batch_limits(platform).values_per_call
        return batch_size * max(1, values // (batch_size * per_trial))

    def arguments(self, device: Device | None = None) -> tuple:
        """The shapes of the loop's arguments."""
        sharding = device and jax.device_put(np.uint32(0), device).sharding
        shapes = (self._inputs, _words(2), _words(), _words())
        return jax.tree.map(lambda shape: shape.update(sharding=sharding), shapes)

    def loop(self, device: Device, batch_size: int) -> Loop:
        with self._compiling, jax.enable_x64(self._x64):
            if (device, batch_size) not in self._loops:
                lowered = self.jitted(batch_size, device.platform).lower(*self.arguments(device))
                options = hardware.compiler_options(device)
                compiled = compiling.compiled(lowered, options, cache=not self.cost.calls_host)
                usage = compiled.memory_analysis()
                working = usage.temp_size_in_bytes if usage else 0
                memory = working + usage.output_size_in_bytes if usage else 0
                in_turn = hardware.deadlocks_side_by_side(device, self.cost, batch_size)
                call = functools.partial(_call, compiled, self._x64, in_turn)
                capacity = self.capacity(batch_size, device.platform)
                self._loops[device, batch_size] = Loop(call, batch_size, capacity, working, memory)
            return self._loops[device, batch_size]


class Programs:
    """Finds a task's program, and compiles none that this process already has.

    One of these lasts for one question, during which the user's code is taken to stay as it is. So
    that code is read, or else traced, once for the question and not for each task.
    """

    def __init__(self) -> None:
        self._arrays = Arrays()
        self._own: dict[str, tuple[Program, Task]] = {}  # the task keeps its code alive

    def __call__(self, task: Task) -> Program:
        key = outline_of(task, self._arrays, code=False).key
        if key not in self._own:
            self._own[key] = self._find(task), task
        return self._own[key][0]

    def _find(self, task: Task) -> Program:
        outline = outline_of(task, self._arrays)
        if outline.settled and (known := self._known(outline.key)):
            return known
        program = Program(task, outline)
        program = self._known(program.name) or program
        if outline.foreign:  # tracing may have filled a cache or a log of the user's
            outline = outline_of(task, self._arrays)
        self._remember(program, {program.name, outline.key} if outline.settled else {program.name})
        return program

    def _known(self, key: str) -> Program | None:
        with _LOOKING:
            if (program := _RECENT.get(key)) is not None:
                _RECENT.move_to_end(key)
        return program if program is not None and program.is_intact() else None

    def _remember(self, program: Program, keys: set[str]) -> None:
        with _LOOKING:
            _RECENT.update(dict.fromkeys(keys, program))
            while len(_RECENT) > _PROGRAMS_KEPT:
                _RECENT.popitem(last=False)


def _call(compiled: Any, x64: bool, in_turn: bool, *arguments: Any) -> PyTree:
    with jax.enable_x64(x64):
        if not in_turn:
            return compiled(*arguments)
        with _TURN:
            return jax.block_until_ready(compiled(*arguments))


def _words(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.uint32)
