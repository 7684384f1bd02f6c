"""Takes repeated work out of a trial's trace, so that it is batched, lowered and compiled once.

XLA compiles each call of a function anew, and does not see that two loops compute the same. JAX has
no public way to do either, so this edits the jaxpr.
"""

import collections
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from jaxstab.engine.compilation import shapes
from jaxstab.engine.hoisting import rebuilt
from jaxstab.kernels.calls import is_shared_call


def without_repeats(closed: core.ClosedJaxpr) -> core.ClosedJaxpr:
    """With equal steps taken once, and one loop for each function's independent shared calls."""
    if sum(map(is_shared_call, closed.jaxpr.eqns)) < 2:
        return closed
    jaxpr, names, steps = closed.jaxpr, _Names(), list[Any]()
    constants = dict(zip(jaxpr.constvars, closed.consts, strict=True))
    for others, calls in _stages(_distinct(jaxpr.eqns, names)):
        steps += map(names.applied, others)
        for alike in calls.values():
            if len(alike) == 1:
                steps += map(names.applied, alike)
                continue
            inputs = [each for call in alike for each in call.invars]
            outputs = [each for call in alike for each in call.outvars]
            loop = _loop(alike[0].params["jaxpr"], inputs)
            names.update(zip(loop.jaxpr.invars, inputs, strict=True))
            names.update(zip(outputs, loop.jaxpr.outvars, strict=True))
            constants.update(zip(loop.jaxpr.constvars, loop.consts, strict=True))
            steps += map(names.applied, loop.jaxpr.eqns)
    whole = rebuilt(jaxpr, steps, jaxpr.invars, [*map(names.of, jaxpr.outvars)])
    return core.ClosedJaxpr(whole.replace(constvars=[*constants]), [*constants.values()])


class _Names(dict):
    """The variable that stands for each one that is gone."""

    def of(self, value: Any) -> Any:
        return (
            value if isinstance(value, core.Literal) or value not in self else self.of(self[value])
        )

    def applied(self, step: Any) -> Any:
        return step.replace(invars=[*map(self.of, step.invars)])


def _distinct(steps: list[Any], names: _Names) -> list[Any]:
    first = dict[Hashable, Any]()
    for step in map(names.applied, steps):
        inputs, kept = tuple(map(_identity, step.invars)), tuple(map(type, step.outvars))
        key = step.primitive, tuple(step.params.items()), inputs, kept
        if (known := first.setdefault(object() if step.effects else key, step)) is not step:
            names.update(zip(step.outvars, known.outvars, strict=True))
    return [*first.values()]


def _stages(steps: list[Any]) -> list[tuple[list, dict[Any, list]]]:
    """In turn, the steps that need no later call, and by function the calls that they allow."""
    waits: dict[Hashable, int] = {}  # for how many calls in a row each variable must
    stages = collections.defaultdict[int, tuple[list, dict]](lambda: ([], {}))
    for step in steps:
        stage = max((waits.get(_identity(each), 0) for each in step.invars), default=0)
        waits.update(dict.fromkeys(step.outvars, stage + (is_call := is_shared_call(step))))
        others, calls = stages[stage]
        (calls.setdefault(step.params["jaxpr"], []) if is_call else others).append(step)
    return [stages[stage] for stage in sorted(stages)]


def _loop(called: core.ClosedJaxpr, inputs: list[Any]) -> core.ClosedJaxpr:
    """From the inputs of several calls in a row, to their outputs."""
    function, width = core.jaxpr_as_fun(called), len(called.in_avals)
    differs = [len({*map(_identity, inputs[place::width])}) > 1 for place in range(width)]

    def looped(*given: Any) -> list[Any]:
        def one(own: dict[int, Any]) -> list[Any]:
            return function(*(own.get(place, given[place]) for place in range(width)))

        results = lax.map(one, {p: jnp.stack(given[p::width]) for p in range(width) if differs[p]})
        return [each[number] for number in range(len(inputs) // width) for each in results]

    return jax.make_jaxpr(looped)(*shapes([each.aval for each in inputs], None))


def _identity(value: Any) -> Hashable:
    is_literal = isinstance(value, core.Literal)
    return (value.aval, np.asarray(value.val).tobytes()) if is_literal else value
