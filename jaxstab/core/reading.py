"""Which view of a table an experiment gets: its features for JAX or the host, and its labels."""

from typing import Any, Literal

import jax

from jaxstab.core.distribution import Distribution
from jaxstab.core.domain import Domain
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Loss

Place = Literal["jax", "host", "wrapped"]  # the last for a learner that holds one on the host


def as_read(distribution: Distribution, learner: Learner, loss: Loss, n: int) -> Distribution:
    """Labels such as ±1 become classes only where they could not be read as they are."""
    view = getattr(distribution, "_view", None)
    if view is None:
        return distribution
    place = _place_of(learner)
    given = view(place, False)
    if given.domain.classes or not given.domain.labelled:
        return given
    read = _interpreted(given.domain, learner, loss)
    if read is not None and place == "jax":
        return given
    # Read from 0, the classes 1 and 2 would have an empty one before them.
    if read is not None and _accepts(learner, given.domain if read.labels.low >= 1 else read, n):
        return given
    coded = view(place, True)
    read = _interpreted(coded.domain, learner, loss)
    return coded if read is not None and (place == "jax" or _accepts(learner, read, n)) else given


def _place_of(learner: Learner) -> Place:
    if _is_on_host(learner):
        return "host"
    return "wrapped" if any(map(_is_on_host, jax.tree.leaves(learner, _is_on_host))) else "jax"


def _is_on_host(part: Any) -> bool:
    return isinstance(part, Learner) and getattr(part, "_on_host", False)


def _interpreted(domain: Domain, learner: Learner, loss: Loss) -> Domain | None:
    trained_on = learner.declaration.training_loss
    try:
        return loss.interpret(domain if trained_on is None else trained_on.interpret(domain))
    except ValueError:
        return None


def _accepts(learner: Learner, domain: Domain, n: int) -> bool:
    try:
        learner.declaration.check(domain, n)
    except ValueError:
        return False
    return True
