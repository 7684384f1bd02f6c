"""What the measures that follow a training have in common: its steps and its layers."""

import jax

from jaxstab.core.experiment import Experiment
from jaxstab.core.learner import SteppingLearner
from jaxstab.core.measure import MOST_ENTRIES
from jaxstab.core.overrides import outdated
from jaxstab.identity.computation import cache_key, split
from jaxstab.tracing import Scope


def kept_steps(
    experiment: Experiment, every: int, purpose: str, curves: int = 1
) -> tuple[int, ...]:
    """Each step that is a multiple of `every`, and the last. `curves` values are kept at each."""
    last = experiment.learner.declaration.iterations
    if last is None:
        raise _takes_no_steps(experiment, purpose)
    if callable(last):
        last = last(experiment.distribution.lengths(experiment.n)[1])
    if (entries := curves * -(-last // every)) > MOST_ENTRIES:
        raise ValueError(
            f"{purpose} would estimate {entries:,} numbers along {last:,} steps, and a run holds "
            f"at most {MOST_ENTRIES:,}. Keep fewer steps, as with every={-(-last // 100)}."
        )
    return (*range(every, last, every), last)


def stepping(experiment: Experiment, purpose: str) -> SteppingLearner:
    """The experiment's learner, if it lets a measure look on while it trains."""
    learner = experiment.learner
    if not isinstance(learner, SteppingLearner) or outdated(type(learner), "fit_watched", ["fit"]):
        raise _takes_no_steps(experiment, purpose)
    return learner


def layer_names(experiment: Experiment) -> list[str]:
    """Found from shapes alone: nothing is computed."""
    (numbers, rebuilt), names = split(experiment), list[str]()

    def trace(numbers: list) -> None:
        traced, key = rebuilt(numbers), jax.random.key(0, impl="threefry2x32")
        sample = traced.distribution.sample(key, traced.n).within(traced.domain)
        learner = stepping(traced, "Trajectory(by=…)")
        names.extend(learner.layers(learner.first_model(key, sample)))

    with Scope(experiment.dtype, cache_key(experiment).code).entered():
        jax.eval_shape(trace, numbers)
    return names


def _takes_no_steps(experiment: Experiment, purpose: str) -> ValueError:
    instead = "Gap()" if purpose.startswith("Gap") else "ParameterChange()"
    name = type(experiment.learner).__name__
    return ValueError(
        f"{purpose} needs a learner that trains in steps, such as GD or SGD; {name} does not, or "
        f"hides them in its own fit. Use {instead}."
    )
