"""A task's program: its name, and its traces for each platform and pass."""

import collections
import functools
import threading

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import partial_eval
from jaxtyping import Array, PyTree

from jaxstab.core.scope import Scope
from jaxstab.engine.cost import cost_of
from jaxstab.engine.loops import Loops
from jaxstab.engine.task import Task
from jaxstab.hosted.calls import Request, gathered
from jaxstab.identity.computation import Outline, jax_settings, outline_of, split, with_settings
from jaxstab.identity.digests import Arrays, digest
from jaxstab.identity.trace import TraceReading, read_trace
from jaxstab.kernels import forms, passes

_PROGRAMS_KEPT = 128
_RECENT = collections.OrderedDict[str, "Program"]()  # by outline, and by name
_LOOKING = threading.Lock()


class Program:
    """What a task computes. It serves any task that traces alike.

    Its name comes from the first pass on a CPU, so that every machine finds the same. Other traces
    are made when they are first needed.

    Attributes:
        name: Is equal for programs that compute the same.
        foreign: Whether it was traced from any code but jaxstab's.
        hosted: The names of the code that it calls on the host.
    """

    def __init__(self, task: Task, outline: Outline) -> None:
        numbers, self._rebuilt = split(task)
        self.foreign, self._dtype = outline.foreign, task.experiment.dtype
        self._settings = jax_settings()
        with Scope(self._dtype).entered():
            self._x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]
            self._inputs = [
                jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)
                for aval in map(jax.typeof, numbers)
            ]
        self._jaxpr, self._output = self._trace("cpu", exact=False)
        self._loops, self._tracing = dict[tuple[str, bool], Loops](), threading.Lock()
        self.cost = cost_of(self._jaxpr)
        self.name = self.trace_digest if outline.foreign else outline.key
        code = self.reading.code if self.cost.calls_host else []
        requests = [each for each, _ in code if isinstance(each, Request)]
        self.hosted = {each.owner for each in requests}
        if any(limits := [each.time_limit for each in requests]):  # no trace shows them
            self.name = digest([self.name, limits])

    def adopt(self, task: Task) -> None:
        """Take later traces from this task, since the code of an earlier one may have changed."""
        if self.foreign:
            self._rebuilt = split(task)[1]

    def loops(self, platform: str = "cpu", *, exact: bool = False) -> Loops:
        """For the first pass, or with `exact` for the second."""
        with self._tracing:
            if (platform, exact) not in self._loops:
                is_named = platform == "cpu" and not exact
                trace = (self._jaxpr, self._output) if is_named else self._trace(platform, exact)
                self._loops[platform, exact] = Loops(*trace, platform, self._x64)
            return self._loops[platform, exact]

    def _trace(self, platform: str, exact: bool) -> tuple[core.ClosedJaxpr, PyTree]:
        def trial(numbers: list[Array], seed: Array, index: Array) -> tuple[PyTree, Array | None]:
            values = functools.partial(self._rebuilt(numbers).values, seed, index)
            return (values(), None) if exact else passes.first_pass(values)

        scope = Scope(self._dtype, object() if self.foreign else None)
        with with_settings(self._settings), scope.entered(), forms.traced_for(platform):
            trace = jax.make_jaxpr(trial, return_shape=True)
            try:
                jaxpr, output = trace(self._inputs, _words(2), _words())
            except OverflowError as error:
                raise ValueError(
                    f"A size or another whole number is too large for JAX ({error}). Lower it."
                ) from error
        return gathered(jaxpr), output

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
            self._own[key][0].adopt(task)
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


def _words(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.uint32)
