"""From the trace of one trial to its loop: `jit` of a loop over `vmap`."""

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
from jaxtyping import Array, Bool, Int, PyTree, UInt32

from jaxstab import tracing
from jaxstab.core.host_calls import Log
from jaxstab.engine import hardware
from jaxstab.engine.compilation import Compilation, shapes
from jaxstab.engine.cost import Cost, cost_of
from jaxstab.engine.hardware import Device
from jaxstab.engine.hoisting import PER_TRIAL, hoisted, without_unread
from jaxstab.engine.repeats import without_repeats
from jaxstab.engine.task import Values

Flags = Bool[np.ndarray, " trials"] | None  # of validity, or None if all always hold

_TURN = threading.Lock()  # see `hardware.deadlocks_side_by_side`
_MOST_LISTED = 1024  # trials, in one call of a second pass


class Outline(NamedTuple):
    """All that must be known of a trace to run its machine code.

    Attributes:
        exact: Whether it is the second pass, whose loop takes a list of trials and not a range.
        values: How many numbers a trial gives.
        invariant_cost: That of the work which all trials share, if there is any.
        invariant_reads: The positions of the task's numbers that this work takes.
    """

    platform: str
    exact: bool
    cost: Cost
    values: int
    invariant_cost: Cost | None
    invariant_reads: tuple[int, ...]

    def capacity(self, batch_size: int) -> int:
        """The trials that one call of the loop has buffers for."""
        limits = hardware.batch_limits("cpu" if self.exact else self.platform)
        trials = limits.values_per_call // max(1, self.values)
        return batch_size * max(
            1, min(trials, _MOST_LISTED if self.exact else trials) // batch_size
        )


class Trace(NamedTuple):
    """One trial, in the form for one platform and one pass.

    Attributes:
        invariant: The work that all trials share, if there is any.
        output: The shapes of its values, and of its validity flag or None.
    """

    invariant: core.ClosedJaxpr | None
    trial: core.ClosedJaxpr
    output: PyTree
    outline: Outline

    @classmethod
    def of(cls, jaxpr: core.ClosedJaxpr, output: PyTree, platform: str, exact: bool) -> "Trace":
        invariant, trial = hoisted(jaxpr)
        invariant, reads = without_unread(invariant) if invariant else (None, ())
        trial = without_repeats(trial)
        values = sum(math.prod(each.shape) for each in jax.tree.leaves(output))
        shared = cost_of(invariant) if invariant else None
        outline = Outline(platform, exact, cost_of(trial), values, shared, reads)
        return cls(invariant, trial, output, outline)

    @property
    def cost(self) -> Cost:
        return self.outline.cost

    def capacity(self, batch_size: int) -> int:
        return self.outline.capacity(batch_size)

    def loop(self, batch_size: int, suffix: str = "") -> Any:
        """The jitted loop. Its number of batches is an argument, so any run can use it."""
        outputs, structure = jax.tree.flatten(self.output)
        capacity, one_trial = self.capacity(batch_size), core.jaxpr_as_fun(self.trial)

        def run_batches(
            numbers: list[Array],
            handle: UInt32[Array, ""],
            seed: UInt32[Array, "2"],
            trials: UInt32[Array, "*listed"],  # the first of a range, or a list
            batches: UInt32[Array, ""],
        ) -> PyTree:
            trial = functools.partial(one_trial, *numbers, handle, seed)

            def batch_from(first: Array) -> list[Array]:
                if batch_size == 1:  # outside vmap, gathers and loops take simpler forms
                    index = trials[first] if trials.ndim else trials + first
                    return [value[None] for value in trial(index)]
                if trials.ndim:
                    indices = lax.dynamic_slice_in_dim(trials, first, batch_size)
                else:
                    indices = trials + first + lax.iota(jnp.uint32, batch_size)
                # A kernel's rule for vmap traces it anew.
                with tracing.traced_for(self.outline.platform):
                    return jax.vmap(trial)(indices)

            def run_batch(batch: Array, buffers: list[Array]) -> list[Array]:
                first = batch * np.uint32(batch_size)
                pairs = zip(buffers, batch_from(first), strict=True)
                return [lax.dynamic_update_slice_in_dim(*pair, first, 0) for pair in pairs]

            if capacity == batch_size:
                return jax.tree.unflatten(structure, batch_from(jnp.uint32(0)))
            buffers = [jnp.zeros((capacity, *each.shape), each.dtype) for each in outputs]
            return jax.tree.unflatten(
                structure, lax.fori_loop(jnp.uint32(0), batches, run_batch, buffers)
            )

        return _jitted(run_batches, suffix)

    def arguments(self, device: Device | None = None) -> tuple:
        """The shapes of the loop's arguments."""
        trials = (_MOST_LISTED,) if self.outline.exact else ()
        words = [jax.core.ShapedArray(shape, jnp.uint32) for shape in ((), (2,), trials, ())]
        return shapes(self.trial.in_avals[:-PER_TRIAL], device), *shapes(words, device)

    def lower_invariant(self, device: Device, suffix: str = "") -> jax.stages.Lowered:
        """It gives what the loop takes before the task's own numbers."""
        jaxpr: Any = self.invariant

        def run_batches_prepare(*numbers: Array) -> list[Array]:
            return core.jaxpr_as_fun(jaxpr)(*numbers)

        return _jitted(run_batches_prepare, suffix).lower(*shapes(jaxpr.in_avals, device))


class Executable:
    """A trace's loop for one device and one batch size. Its first use waits for its compilation."""

    def __init__(
        self, code: Compilation, outline: Outline, device: Device, batch_size: int
    ) -> None:
        self.batch_size, self.capacity = batch_size, outline.capacity(batch_size)
        self._code, self._exact = code, outline.exact
        self._in_turn = hardware.deadlocks_side_by_side(device, outline.cost, batch_size)

    @property
    def working_memory(self) -> int:
        """The bytes that a batch needs while it runs."""
        return usage.temp_size_in_bytes if (usage := self._code.usage) else 0

    @property
    def memory(self) -> int:
        """The same, with the buffers of a call."""
        return (
            self.working_memory + usage.output_size_in_bytes if (usage := self._code.usage) else 0
        )

    def batches(self, start: int, stop: int) -> range:
        """A trial keeps its place in its batch wherever a range starts, and so its rounding too."""
        return range(start - start % self.batch_size, stop, self.batch_size)

    def __call__(
        self, arguments: list[Array], log: Log, seed: np.ndarray, start: int, stop: int
    ) -> tuple[Values, Flags]:
        """Trials start, …, stop − 1."""
        if self._exact:
            return self.listed(arguments, log, seed, np.arange(start, stop))
        batches = self.batches(start, stop)
        wanted = slice(start - batches.start, stop - batches.start)
        return self._run(arguments, log, seed, np.uint32(batches.start), len(batches), wanted)

    def listed(
        self, arguments: list[Array], log: Log, seed: np.ndarray, trials: Int[np.ndarray, " trials"]
    ) -> tuple[Values, Flags]:
        """These trials of a second pass, which ascend. Those that follow fill the last batch."""
        following = trials[-1] + 1 + np.arange(_MOST_LISTED - len(trials))
        filled = np.concatenate([trials, following]).astype(np.uint32)
        batches = -(-len(trials) // self.batch_size)
        return self._run(arguments, log, seed, filled, batches, slice(len(trials)))

    def _run(
        self, numbers: list[Array], log: Log, seed: Any, trials: Any, batches: int, wanted: slice
    ) -> tuple[Values, Flags]:
        given = numbers, log.handle, seed, trials, np.uint32(batches)
        buffers = call(self._code, *given, in_turn=self._in_turn)
        values = jax.tree.map(lambda each: np.asarray(each)[wanted], buffers)
        if log.error is not None:
            raise log.error
        return values


def call(code: Compilation, *arguments: Any, in_turn: bool) -> PyTree:
    compiled = code.wait()
    with jax.enable_x64(code.x64):
        if not in_turn:
            return compiled(*arguments)
        with _TURN:
            return jax.block_until_ready(compiled(*arguments))


def _jitted(function: Callable[..., Any], suffix: str) -> Any:
    function.__name__ += suffix
    return jax.jit(function)
