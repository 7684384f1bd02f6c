"""Calls from a trial to the host, and the gathering of all of a trial's calls into one.

A fitted estimator cannot live inside JAX, so each request carries the rows to fit on. Gathered,
the requests of one trial share their fits, and no process has to remember anything.
"""

import collections
import functools
import itertools
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.buffer_callback import buffer_callback
from jax.extend import core
from jax.interpreters import batching, mlir
from jaxtyping import Array


@runtime_checkable
class Request(Protocol):
    """Asks for one array, given `arity` others. `owner` names the code that answers."""

    @property
    def arity(self) -> int: ...
    @property
    def result(self) -> jax.ShapeDtypeStruct: ...
    @property
    def owner(self) -> str: ...
    @property
    def time_limit(self) -> float | None: ...

    @staticmethod
    def answer_all(asked: Sequence[tuple[Any, list[np.ndarray]]]) -> list[np.ndarray]:
        """The answers to requests of this kind, each with its arrays."""


_CALL = core.Primitive("host_call")
_CALL.multiple_results = True


def ask(request: Request, *arrays: Array) -> Array:
    return _CALL.bind(*arrays, requests=(request,), batch=())[0]


def gathered(closed: Any) -> Any:
    """The same trace, with one call to the host for all requests that need no answer before."""
    jaxpr = closed.jaxpr
    if closed.effects or sum(step.primitive is _CALL for step in jaxpr.eqns) < 2:
        return closed
    waits: dict[Any, int] = {}  # for how many calls in a row each variable must
    stages = collections.defaultdict[int, tuple[list, list]](lambda: ([], []))
    for step in jaxpr.eqns:
        inputs = [each for each in step.invars if not isinstance(each, core.Literal)]
        stage = max((waits.get(each, 0) for each in inputs), default=0)
        is_call = step.primitive is _CALL and not step.params["batch"]
        waits.update(dict.fromkeys(step.outvars, stage + is_call))
        stages[stage][is_call].append(step)
    steps = []
    for _, (others, calls) in sorted(stages.items()):
        steps += [*others, _merged(calls)] if calls else others
    return core.ClosedJaxpr(jaxpr.replace(eqns=steps), closed.consts)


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
    asked = []
    for trial in np.ndindex(batch):
        supply = (array[trial] for array in spread)
        asked += [(each, [*itertools.islice(supply, each.arity)]) for each in requests]
    answers: dict[int, np.ndarray] = {}
    for kind, one in {type(each): each for each in requests}.items():
        places = [place for place, (each, _) in enumerate(asked) if type(each) is kind]
        answers |= zip(places, one.answer_all([asked[place] for place in places]), strict=True)
    in_order = [answers[place] for place in range(len(asked))]
    return [
        np.array(in_order[place :: len(requests)], result.dtype).reshape(result.shape)
        for place, result in enumerate(_results(requests=requests, batch=batch))
    ]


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
mlir.register_lowering(_CALL, _lowering(_by_copy), cacheable=False)
mlir.register_lowering(_CALL, _lowering(_in_place), platform="cpu", cacheable=False)
