"""One trace of a task, compiled into a loop over batches of trials."""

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
from jaxtyping import Array, PyTree, UInt32

from jaxstab.engine import compiling, hardware
from jaxstab.engine.cost import cost_of
from jaxstab.engine.hardware import Device
from jaxstab.engine.sharing import divided
from jaxstab.kernels import forms

_TURN = threading.Lock()


class Loop(NamedTuple):
    """Compiled code: `call(numbers, seed, start, batches)` fills the first rows of its buffers.

    They hold the trials' values, and whether each is sure, or None if all always are.
    """

    call: Any
    batch_size: int
    capacity: int
    working_memory: int
    memory: int  # with the buffers


class Loops:
    """A trace in the form for one platform and one pass, and its loops by device and batch size.

    Args:
        jaxpr: Takes the task's numbers, the seed and a trial's index.
        output: The shapes of what it gives.
        x64: Whether it was traced with 64-bit types.
    """

    def __init__(self, jaxpr: core.ClosedJaxpr, output: PyTree, platform: str, x64: bool) -> None:
        self.output, self._platform, self._x64 = output, platform, x64
        with jax.enable_x64(x64):
            self._common, trial = divided(jaxpr)
        self.cost = cost_of(trial)
        self._inputs, self._trial = trial.in_avals[:-2], jax.jit(core.jaxpr_as_fun(trial))
        self._loops = dict[tuple[Device, int], Loop]()
        self._preparers = dict[Device, Callable[..., list[Array]]]()
        self._compiling = threading.Lock()

    def place(self, number: Any, device: Device) -> Array:
        with jax.enable_x64(self._x64):
            return jax.device_put(number, device)

    def prepared(self, numbers: list[Array], device: Device) -> list[Array]:
        """What a loop takes: the work that all trials share, and then the task's own numbers."""
        if self._common is None:
            return numbers
        with self._compiling, jax.enable_x64(self._x64):
            if device not in self._preparers:
                trace, cost = self._common, cost_of(self._common)

                def run_batches_prepare(*numbers: Array) -> list[Array]:
                    return core.jaxpr_as_fun(trace)(*numbers)

                lowered = jax.jit(run_batches_prepare).lower(*_shapes(trace.in_avals, device))
                options = hardware.compiler_options(device, cost)
                self._preparers[device] = compiling.compiled(lowered, options, cache=True)
        return [*_call(self._preparers[device], self._x64, True, *numbers), *numbers]

    def jitted(self, batch_size: int) -> Any:
        """The loop. Its number of batches is an argument, so any run can use it."""
        shapes, structure = jax.tree.flatten(self.output)
        capacity = self.capacity(batch_size)

        def run_batches(
            numbers: list[Array], seed: UInt32[Array, "2"], start: Array, batches: Array
        ) -> PyTree:
            trial = functools.partial(self._trial, *numbers, seed)

            def batch_from(first: Array) -> list[Array]:
                if batch_size == 1:  # outside vmap, gathers and loops take simpler forms
                    return [value[None] for value in trial(start + first)]
                with forms.traced_for(self._platform):  # a kernel's rule for vmap traces it anew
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

    def capacity(self, batch_size: int) -> int:
        per_trial = sum(math.prod(each.shape) for each in jax.tree.leaves(self.output))
        values = hardware.batch_limits(self._platform).values_per_call
        return batch_size * max(1, values // (batch_size * per_trial))

    def arguments(self, device: Device | None = None) -> tuple:
        """The shapes of the loop's arguments."""
        words = [jax.core.ShapedArray(shape, jnp.uint32) for shape in ((2,), (), ())]
        return _shapes(self._inputs, device), *_shapes(words, device)

    def loop(self, device: Device, batch_size: int) -> Loop:
        with self._compiling, jax.enable_x64(self._x64):
            if (device, batch_size) not in self._loops:
                lowered = self.jitted(batch_size).lower(*self.arguments(device))
                options = hardware.compiler_options(device, self.cost)
                compiled = compiling.compiled(lowered, options, cache=not self.cost.calls_host)
                usage = compiled.memory_analysis()
                working = usage.temp_size_in_bytes if usage else 0
                memory = working + usage.output_size_in_bytes if usage else 0
                in_turn = hardware.deadlocks_side_by_side(device, self.cost, batch_size)
                call = functools.partial(_call, compiled, self._x64, in_turn)
                capacity = self.capacity(batch_size)
                self._loops[device, batch_size] = Loop(call, batch_size, capacity, working, memory)
            return self._loops[device, batch_size]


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
