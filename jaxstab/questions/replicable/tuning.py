"""The width of a rounded learner at each n that `sample_size` tries."""

import math

from jaxstab.core.experiment import Experiment
from jaxstab.questions.replicable.make import shortened, with_width
from jaxstab.questions.size_search import Passing, Tester

_SHARE = 1 / 16  # of the trials, with which to come near
_MOST_STEPS = 40
_MARGIN = 1.02


def finest_width(tester: Tester, rho: float) -> Passing:
    """For a tester whose targets are the agreement and the cost, in that order.

    −ln(agreement) is nearly in proportion to 1/width, so a few steps find the width. It shrinks
    about as 1/√n, which gives the next n its start.
    """
    scale = 1.0

    def passing(experiment: Experiment) -> Experiment | None:
        nonlocal scale
        width, share = scale / math.sqrt(experiment.n), _SHARE
        for _ in range(_MOST_STEPS):
            tried = with_width(experiment, shortened(width))
            agreement, cost = tester.decisive(tester.estimates(tried, 0, share, tester.alpha))
            # At the last step, leave room for the interval and for the luck of fresh trials.
            reached = agreement.low - agreement.stderr if share == 1 else agreement.value
            factor = math.log(reached) / math.log1p(-rho) if reached > 0 else 16
            factor = min(max(factor, 1 / 16), 16)
            if not 1e-12 < width * factor < 1e12:  # rounding is not needed, or cannot help
                break
            if factor > 1 and cost.low > tester.targets[1].limit:  # too fine, and too dear already
                break
            width = tried.learner.width * factor  # type: ignore[attr-defined]
            if share == 1:
                tried = with_width(experiment, shortened(width * _MARGIN))
                break
            share = 1 if 0.8 < factor < 1.25 else share
        scale = width * math.sqrt(experiment.n)
        return tester.passing(tried)

    return passing


def narrowed(experiment: Experiment, growth: float) -> Experiment:
    """The width for an n that has grown by this factor, with the gain shared by ρ and the cost."""
    width = experiment.learner.width / growth**0.25  # type: ignore[attr-defined]
    return with_width(experiment, shortened(width))
