"""Calls from a trial to code on the host. Each gives an array, and a status for its trial.

A fitted estimator cannot live inside JAX, so each request carries the rows to fit on. Gathered,
the requests of one trial share their fits, and no process has to remember anything.

A call is a primitive of our own, and no `pure_callback`, so that it can be found in a trace and
merged with the others. Text cannot come back through XLA, nor can anything out of a user's own
`scan`. So each call is given the handle of a `Log` and its trial's number, and reports there.
"""

import collections
import contextlib
import functools
import itertools
import textwrap
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.buffer_callback import buffer_callback
from jax.extend import core
from jax.interpreters import batching, mlir
from jaxtyping import Array

from jaxstab import notes, tracing

NO_LOG = np.uint32(0)
_MESSAGES_SHOWN, _MESSAGES_KEPT = 3, 1000


class Status(NamedTuple):
    """How one request ended. The default says that all went well.

    Attributes:
        error: Why its answer is NaN.
        provisional: Whether that may be the machine's doing, and so says nothing of the trial.
        in_fit: Whether it asked a learner, and not a function that a measure calls.
        warnings: What the code warned of.
    """

    error: str | None = None
    provisional: bool = False
    in_fit: bool = True
    warnings: tuple[notes.Note, ...] = ()


@runtime_checkable
class Request(Protocol):
    """Asks for one array, given `arity` others."""

    @property
    def arity(self) -> int: ...
    @property
    def result(self) -> jax.ShapeDtypeStruct: ...
    @property
    def time_limit(self) -> float | None: ...

    @staticmethod
    def answer_all(
        asked: Sequence[tuple[Any, list[np.ndarray]]], cancelled: threading.Event
    ) -> list[tuple[np.ndarray, Status]]:
        """The answers to requests of this kind. It must soon raise once `cancelled` is set."""


class Log:
    """Where the calls that are given its `handle` report, for as long as it lives.

    Attributes:
        statuses: By trial, those that have something to say.
        error: What a call raised. XLA would keep only its text.
    """

    _handles = itertools.count(1)
    _open: ClassVar["weakref.WeakValueDictionary[int, Log]"] = weakref.WeakValueDictionary()

    def __init__(self, cancelled: threading.Event | None = None) -> None:
        self.handle = np.uint32(next(self._handles) % 2**32)
        self.cancelled = cancelled or threading.Event()
        self.statuses: dict[int, list[Status]] = {}
        self.error: Exception | None = None
        self._open[int(self.handle)] = self


class Failures:
    """The commonest errors among some statuses."""

    def __init__(self) -> None:
        self._counts = collections.Counter[tuple[bool, str]]()
        self._provisional: str | None = None

    def add(self, statuses: Iterable[Status]) -> None:
        for status in statuses:
            if status.error is not None:
                if status.provisional:
                    self._provisional = status.error
                key = status.in_fit, textwrap.shorten(status.error, 300, placeholder=" …")
                if key in self._counts or len(self._counts) < _MESSAGES_KEPT:
                    self._counts[key] += 1

    def require_all_tried(self) -> None:
        """For a question whose answer would count the machine's failures against the learner."""
        if self._provisional is not None:
            raise ValueError(
                "A fit ran out of time or memory, or was killed, and the others need not be like "
                f"it: {self._provisional.rstrip('.')}. Raise time_limit, or free some memory."
            )

    def text(self, *, in_fit: bool = True) -> str:
        """Those of fits, or else of measures' functions, with no full stop. Empty if none."""
        messages = [text for (kind, text), _ in self._counts.most_common() if kind == in_fit]
        return "; ".join(each.rstrip(".") for each in messages[:_MESSAGES_SHOWN])


@contextlib.contextmanager
def collecting() -> Iterator[Failures]:
    """For calls that no executor makes. Their failures are there once this has ended."""
    log, failures = Log(), Failures()
    with tracing.recording(host_log=(log.handle, np.uint32(0))):
        yield failures
    if log.error is not None:
        raise log.error
    statuses = log.statuses.get(0, [])
    failures.add(statuses)
    for note in notes.distinct(each for status in statuses for each in status.warnings):
        tracing.note(note)


_CALL = core.Primitive("host_call")
_CALL.multiple_results = True


def ask(request: Request, *arrays: Array) -> Array:
    handle, trial = tracing.current().record.host_log or (NO_LOG, np.uint32(0))
    return _CALL.bind(handle, trial, *arrays, requests=(request,), batch=())[0]


def gathered(closed: Any) -> Any:
    """The same trace, with one call to the host for all requests that need no answer before.

    Requests whose answers are never read are dropped, so a learner may ask for all that it offers.
    """
    jaxpr = closed.jaxpr
    if closed.effects or sum(step.primitive is _CALL for step in jaxpr.eqns) < 2:
        return closed
    waits: dict[Any, int] = {}  # for how many calls in a row each variable must
    stages = collections.defaultdict[int, tuple[list, list]](lambda: ([], []))
    for step in _needed(jaxpr):
        inputs = [each for each in step.invars if not isinstance(each, core.Literal)]
        stage = max((waits.get(each, 0) for each in inputs), default=0)
        is_call = step.primitive is _CALL and not step.params["batch"]
        waits.update(dict.fromkeys(step.outvars, stage + is_call))
        stages[stage][is_call].append(step)
    steps = []
    for _, (others, calls) in sorted(stages.items()):
        steps += [*others, _merged(calls)] if calls else others
    return core.ClosedJaxpr(jaxpr.replace(eqns=steps), closed.consts)


def _needed(jaxpr: Any) -> list[Any]:
    read, steps = {each for each in jaxpr.outvars if not isinstance(each, core.Literal)}, []
    for step in reversed(jaxpr.eqns):
        if step.effects or not read.isdisjoint(step.outvars):
            read.update(each for each in step.invars if not isinstance(each, core.Literal))
            steps.append(step)
    return steps[::-1]


def _merged(calls: list[Any]) -> Any:
    return calls[0].replace(
        invars=[each for call in calls for each in call.invars],
        outvars=[each for call in calls for each in call.outvars],
        params={"requests": sum((call.params["requests"] for call in calls), ()), "batch": ()},
    )


def _answers(
    *arrays: Any, requests: tuple[Request, ...], batch: tuple[int, ...]
) -> list[np.ndarray]:
    """The whole batch is one list of requests."""
    spread = [
        np.broadcast_to(array, batch + array.shape[len(batch) :])
        for array in map(np.asarray, arrays)
    ]
    asked, trials = [], []
    for position in np.ndindex(batch):
        supply = (array[position] for array in spread)
        for request in requests:
            handle, index, *given = itertools.islice(supply, 2 + request.arity)
            asked.append((request, given))
            trials.append(int(index))
    log = Log._open.get(int(handle))
    try:
        in_order, statuses = _answer_by_kind(asked, log.cancelled if log else threading.Event())
    except Exception as error:
        if log is None:
            raise
        log.error = log.error or error
        return [
            np.zeros(each.shape, each.dtype) for each in _results(requests=requests, batch=batch)
        ]
    for trial, status in zip(trials, statuses, strict=True):
        if log is None:
            notes.warn(status.warnings)
        elif status.error is not None or status.warnings:
            log.statuses.setdefault(trial, []).append(status)
    return [
        np.array(in_order[place :: len(requests)], result.dtype).reshape(result.shape)
        for place, result in enumerate(_results(requests=requests, batch=batch))
    ]


def _answer_by_kind(
    asked: list[tuple[Request, list[np.ndarray]]], cancelled: threading.Event
) -> tuple[list[np.ndarray], list[Status]]:
    answers: dict[int, tuple[np.ndarray, Status]] = {}
    for kind in dict.fromkeys(type(request) for request, _ in asked):
        places = [place for place, (each, _) in enumerate(asked) if type(each) is kind]
        answers |= zip(places, kind.answer_all([asked[p] for p in places], cancelled), strict=True)
    in_order = [answers[place] for place in range(len(asked))]
    return [value for value, _ in in_order], [status for _, status in in_order]


def _results(*_: Any, requests: tuple[Request, ...], batch: tuple[int, ...]) -> list[Any]:
    return [jax.core.ShapedArray(batch + each.result.shape, each.result.dtype) for each in requests]


def _with_batch_axis(
    arrays: Sequence[Array], axes: Sequence[int | None], *, requests: tuple, batch: tuple[int, ...]
) -> tuple[list[Array], list[int]]:
    pairs = list(zip(arrays, axes, strict=True))
    arrays = [
        array[None] if axis is None else jnp.moveaxis(array, axis, 0) for array, axis in pairs
    ]
    size = max(map(len, arrays))
    return _CALL.bind(*arrays, requests=requests, batch=(size, *batch)), [0] * len(requests)


def _in_place(*arrays: Array, **call: Any) -> list[Array]:
    """On a CPU, copying the arrays would cost as much as a small fit."""

    def fill(context: Any, outputs: list[Any], *buffers: Any) -> None:
        for output, answer in zip(outputs, _answers(*buffers, **call), strict=True):
            np.asarray(output)[...] = answer

    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in _results(**call)]
    return buffer_callback(fill, shapes)(*arrays)


def _by_copy(*arrays: Array, **call: Any) -> list[Array]:
    """Arrays travel as bytes, since the callback's thread would round float64 to float32."""
    types, results = [array.dtype for array in arrays], _results(**call)

    def answer(*raw: Any) -> list[np.ndarray]:
        given = (np.array(each).view(kind)[..., 0] for each, kind in zip(raw, types, strict=True))
        return [each[..., None].view(np.uint8) for each in _answers(*given, **call)]

    shapes = [
        jax.ShapeDtypeStruct((*each.shape, each.dtype.itemsize), np.uint8) for each in results
    ]
    raw = jax.pure_callback(answer, shapes, *(array[..., None].view(np.uint8) for array in arrays))
    return [lax.bitcast_convert_type(a, each.dtype) for a, each in zip(raw, results, strict=True)]


_CALL.def_impl(lambda *arrays, **call: [*map(jnp.asarray, _answers(*arrays, **call))])
_CALL.def_abstract_eval(_results)
batching.primitive_batchers[_CALL] = _with_batch_axis
_lowering = functools.partial(mlir.lower_fun, multiple_results=True)
# JAX would reuse a lowering for equal requests, with the callback of a program that may be gone.
mlir.register_lowering(_CALL, _lowering(_by_copy), cacheable=False)
mlir.register_lowering(_CALL, _lowering(_in_place), platform="cpu", cacheable=False)
