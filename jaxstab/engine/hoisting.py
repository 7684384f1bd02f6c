"""Takes the loop-invariant work out of a trial's trace, to do it once for all trials.

Such are a table's sorted neighbours, the best model of a class, and the fit on a whole table. XLA
hoists only within one call of the loop, and a run makes thousands. JAX has no public way to split a
function by its inputs, so this edits the jaxpr, and uses JAX's own removal of dead code.
"""

from typing import Any, NamedTuple

from jax.extend import core
from jax.interpreters import partial_eval

from jaxstab.engine.cost import Cost, cost_of_step

_WORTH_HOISTING = 2**14  # array elements computed
PER_TRIAL = 3  # the last inputs of a trace: the host log's handle, the seed and the index


class Hoisted(NamedTuple):
    """`trial(*invariant(*numbers), *numbers, handle, seed, index)` is the trace that was split."""

    invariant: core.ClosedJaxpr | None
    trial: core.ClosedJaxpr


def hoisted(closed: core.ClosedJaxpr) -> Hoisted:
    whole = _pruned(closed.jaxpr)
    varying, same = set(whole.invars[-PER_TRIAL:]), []
    for step in whole.eqns:
        if step.effects or varying & set(_inputs(step)) or cost_of_step(step).calls_host:
            varying.update(step.outvars)
        else:
            same.append(step)
    # What is cheap stays in the trial too, where XLA fuses it into whatever reads it.
    costly = [step for step in same if _is_costly(cost_of_step(step))]
    shared = [each for step in costly for each in step.outvars]
    taken_out = set(shared)
    rest = [step for step in whole.eqns if taken_out.isdisjoint(step.outvars)]
    trial, used = partial_eval.dce_jaxpr(
        rebuilt(whole, rest, [*shared, *whole.invars], whole.outvars),
        [True] * len(whole.outvars),
        [False] * len(shared) + [True] * len(whole.invars),
    )
    shared = [each for each, is_used in zip(shared, used, strict=False) if is_used]
    invariant = _pruned(rebuilt(whole, same, whole.invars[:-PER_TRIAL], shared)) if shared else None
    return Hoisted(
        invariant and core.ClosedJaxpr(invariant, closed.consts),
        core.ClosedJaxpr(trial, closed.consts),
    )


def without_unread(closed: core.ClosedJaxpr) -> tuple[core.ClosedJaxpr, tuple[int, ...]]:
    """The same function of only the inputs that it reads, and their positions."""
    jaxpr, read = partial_eval.dce_jaxpr(closed.jaxpr, [True] * len(closed.jaxpr.outvars))
    return core.ClosedJaxpr(jaxpr, closed.consts), tuple(i for i, used in enumerate(read) if used)


def rebuilt(jaxpr: Any, steps: list[Any], inputs: list[Any], outputs: list[Any]) -> Any:
    unnamed = jaxpr.debug_info.with_unknown_names()  # JAX checks their number against the inputs
    effects = {effect for step in steps for effect in step.effects}
    return jaxpr.replace(
        eqns=steps, invars=inputs, outvars=outputs, debug_info=unnamed, effects=effects
    )


def _is_costly(cost: Cost) -> bool:
    return cost.unfused and (cost.waits or cost.matrices > 0 or cost.work >= _WORTH_HOISTING)


def _inputs(step: Any) -> list[Any]:
    return [each for each in step.invars if not isinstance(each, core.Literal)]


def _pruned(jaxpr: Any) -> Any:
    return partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)[0]
