"""Takes out of a trial's trace the dear work that is the same in every trial, to do it once.

Such are a table's sorted neighbours, the best model of a class, and the fit on a whole table.
"""

from typing import Any, NamedTuple

from jax.extend import core
from jax.interpreters import partial_eval

from jaxstab.engine.cost import Cost, cost_of_step

_WORTH_SHARING = 2**14  # array elements computed


class Divided(NamedTuple):
    """`trial(*common(*numbers), *numbers, seed, index)` is the trace that was divided."""

    common: core.ClosedJaxpr | None
    trial: core.ClosedJaxpr


def divided(closed: core.ClosedJaxpr) -> Divided:
    """`closed` takes a task's numbers, and then the seed and the index."""
    whole = _pruned(closed.jaxpr)
    varying, same, own = set(whole.invars[-2:]), [], []
    for step in whole.eqns:
        if step.effects or varying & set(_inputs(step)) or cost_of_step(step).calls_host:
            varying.update(step.outvars)
            own.append(step)
        else:
            same.append(step)
    # What is cheap stays in the trial too, where XLA fuses it into whatever reads it.
    dear = {id(step) for step in same if _is_dear(cost_of_step(step))}
    rest = [step for step in whole.eqns if id(step) not in dear]
    shared = [each for step in same if id(step) in dear for each in step.outvars]
    trial, used = partial_eval.dce_jaxpr(
        _with(whole, rest, [*shared, *whole.invars], whole.outvars),
        [True] * len(whole.outvars),
        [False] * len(shared) + [True] * len(whole.invars),
    )
    shared = [each for each, is_used in zip(shared, used, strict=False) if is_used]
    common = _pruned(_with(whole, same, whole.invars[:-2], shared)) if shared else None
    return Divided(
        common and core.ClosedJaxpr(common, closed.consts), core.ClosedJaxpr(trial, closed.consts)
    )


def _is_dear(cost: Cost) -> bool:
    return cost.unfused and (cost.waits or cost.matrices > 0 or cost.work >= _WORTH_SHARING)


def _inputs(step: Any) -> list[Any]:
    return [each for each in step.invars if not isinstance(each, core.Literal)]


def _with(jaxpr: Any, steps: list[Any], inputs: list[Any], outputs: list[Any]) -> Any:
    unnamed = jaxpr.debug_info.with_unknown_names()
    effects = {effect for step in steps for effect in step.effects}
    return jaxpr.replace(
        eqns=steps, invars=inputs, outvars=outputs, debug_info=unnamed, effects=effects
    )


def _pruned(jaxpr: Any) -> Any:
    return partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)[0]
