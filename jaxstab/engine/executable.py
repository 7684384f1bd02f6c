"""From the trace of one trial to machine code: `jit` of a loop over `vmap`."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jaxtyping import Array, Bool, PyTree, UInt32

from jaxstab import notes, tracing
from jaxstab.core.host_calls import Log
from jaxstab.engine import cache, hardware
from jaxstab.engine.cost import Cost, cost_of
from jaxstab.engine.hardware import Device
from jaxstab.engine.hoisting import PER_TRIAL, hoisted
from jaxstab.engine.task import Values

_TURN = threading.Lock()  # see `hardware.deadlocks_side_by_side`


class Trace(NamedTuple):
    """One trial, in the form for one platform and one pass.

    Attributes:
        invariant: The work that all trials share, if there is any.
        output: The shapes of its values, and of its validity flag or None.
        x64: Whether it was traced with 64-bit types.
    """

    invariant: core.ClosedJaxpr | None
    trial: core.ClosedJaxpr
    output: PyTree
    cost: Cost
    platform: str
    x64: bool

    @classmethod
    def of(cls, jaxpr: core.ClosedJaxpr, output: PyTree, platform: str, x64: bool) -> "Trace":
        with jax.enable_x64(x64), tracing.usual_rules():
            invariant, trial = hoisted(jaxpr)
        return cls(invariant, trial, output, cost_of(trial), platform, x64)

    def capacity(self, batch_size: int) -> int:
        """The trials that one call of the loop has buffers for."""
        per_trial = sum(math.prod(each.shape) for each in jax.tree.leaves(self.output))
        values = hardware.batch_limits(self.platform).values_per_call
        return batch_size * max(1, values // (batch_size * per_trial))

    def loop(self, batch_size: int) -> Any:
        """The jitted loop. Its number of batches is an argument, so any run can use it."""
        shapes, structure = jax.tree.flatten(self.output)
        capacity, one_trial = self.capacity(batch_size), jax.jit(core.jaxpr_as_fun(self.trial))

        def run_batches(
            numbers: list[Array],
            handle: UInt32[Array, ""],
            seed: UInt32[Array, "2"],
            start: UInt32[Array, ""],
            batches: UInt32[Array, ""],
        ) -> PyTree:
            trial = functools.partial(one_trial, *numbers, handle, seed)

            def batch_from(first: Array) -> list[Array]:
                if batch_size == 1:  # outside vmap, gathers and loops take simpler forms
                    return [value[None] for value in trial(start + first)]
                with tracing.traced_for(self.platform):  # a kernel's rule for vmap traces it anew
                    return jax.vmap(trial)(start + first + lax.iota(jnp.uint32, batch_size))

            def run_batch(batch: Array, buffers: list[Array]) -> list[Array]:
                first = batch * np.uint32(batch_size)
                pairs = zip(buffers, batch_from(first), strict=True)
                return [lax.dynamic_update_slice_in_dim(*pair, first, 0) for pair in pairs]

            if capacity == batch_size:
                return jax.tree.unflatten(structure, batch_from(jnp.uint32(0)))
            buffers = [jnp.zeros((capacity, *each.shape), each.dtype) for each in shapes]
            return jax.tree.unflatten(
                structure, lax.fori_loop(jnp.uint32(0), batches, run_batch, buffers)
            )

        return jax.jit(run_batches)

    def arguments(self, device: Device | None = None) -> tuple:
        """The shapes of the loop's arguments."""
        words = [jax.core.ShapedArray(shape, jnp.uint32) for shape in ((), (2,), (), ())]
        return _shapes(self.trial.in_avals[:-PER_TRIAL], device), *_shapes(words, device)

    def compile_invariant(self, device: Device) -> Callable[..., list[Array]]:
        """Gives what the loop takes before the task's own numbers."""
        if (jaxpr := self.invariant) is None:
            return lambda *numbers: []

        def run_batches_prepare(*numbers: Array) -> list[Array]:
            return core.jaxpr_as_fun(jaxpr)(*numbers)

        with jax.enable_x64(self.x64), tracing.usual_rules():
            lowered = jax.jit(run_batches_prepare).lower(*_shapes(jaxpr.in_avals, device))
            compiled = _compile(lowered, device, cost_of(jaxpr))
        return functools.partial(_call, compiled, self.x64, True)


class Executable:
    """A trace's loop, compiled for one device and one batch size.

    Attributes:
        working_memory: The bytes that a batch needs while it runs.
        memory: The same, with the buffers of a call.
    """

    def __init__(self, trace: Trace, device: Device, batch_size: int) -> None:
        self.batch_size, self.capacity = batch_size, trace.capacity(batch_size)
        with jax.enable_x64(trace.x64), tracing.usual_rules():
            lowered = trace.loop(batch_size).lower(*trace.arguments(device))
            compiled = _compile(lowered, device, trace.cost)
        usage = compiled.memory_analysis()
        self.working_memory = usage.temp_size_in_bytes if usage else 0
        self.memory = self.working_memory + usage.output_size_in_bytes if usage else 0
        in_turn = hardware.deadlocks_side_by_side(device, trace.cost, batch_size)
        self._call = functools.partial(_call, compiled, trace.x64, in_turn)

    def batches(self, start: int, stop: int) -> range:
        """A trial keeps its place in its batch wherever a range starts, and so its rounding too."""
        return range(start - start % self.batch_size, stop, self.batch_size)

    def __call__(
        self, arguments: list[Array], log: Log, seed: np.ndarray, start: int, stop: int
    ) -> tuple[Values, Bool[np.ndarray, " trials"] | None]:
        """Trials start, …, stop − 1, and their validity flags, or None if all always hold."""
        batches = self.batches(start, stop)
        first, count = batches.start, np.uint32(len(batches))
        buffers = self._call(arguments, log.handle, seed, np.uint32(first), count)
        values = jax.tree.map(lambda each: np.asarray(each)[start - first : stop - first], buffers)
        if log.error is not None:
            raise log.error
        return values


def _compile(lowered: Any, device: Device, cost: Cost) -> Any:
    cache.enable()
    options = hardware.compiler_options(device, cost)
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError:
        # A CPU's options only tune, and a later XLA may lack one. A GPU's keep equal fits equal.
        unknown = [*_unknown(options, device)] if device.platform == "cpu" else []
        if not unknown:
            raise
    message = f"This XLA does not take {', '.join(unknown)}, so trials may be slower."
    notes.warn([notes.Note(f"{message} Upgrade jaxstab.", RuntimeWarning)])
    return lowered.compile({name: options[name] for name in options if name not in unknown})


def _unknown(options: dict[str, Any], device: Device) -> list[str]:
    """Those with which even an empty function does not compile."""
    empty = jax.jit(lambda x: x).lower(*_shapes([jax.core.ShapedArray((), jnp.uint32)], device))
    known = []
    for name, value in options.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            empty.compile({name: value})
            known.append(name)
    return [name for name in options if name not in known]


def _shapes(types: list[Any], device: Device | None) -> list[jax.ShapeDtypeStruct]:
    sharding = device and jax.sharding.make_single_device_sharding(device)
    return [
        jax.ShapeDtypeStruct(each.shape, each.dtype, weak_type=each.weak_type, sharding=sharding)
        for each in types
    ]


def _call(compiled: Any, x64: bool, in_turn: bool, *arguments: Any) -> PyTree:
    with jax.enable_x64(x64):
        if not in_turn:
            return compiled(*arguments)
        with _TURN:
            return jax.block_until_ready(compiled(*arguments))
