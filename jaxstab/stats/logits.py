"""Tells logits and percentages from probabilities, for fits in JAX and on the host alike."""

import math
from typing import Any


def are_no_probabilities(said: Any, y: Any) -> Any:
    """Whether a fit's numbers for its own rows, labelled 0 and 1, are on another scale.

    A regression on 0 and 1 leaves [0, 1] too, but it fits its rows better than 0 does. The arrays
    are NumPy's or JAX's.
    """
    first, second, share = said.mean(where=y == 0), said.mean(where=y == 1), y.mean()
    # The logits of a rare class may all be negative, and then lie far below 0.
    are_low = first < -0.5 * ((said.max() <= 0) & (share <= 0.5))
    are_high = (said.min() >= 0) & (said.mean() > 1) & (said.mean() <= 100)  # more has diverged
    # Those of a common class lie mostly above 1. A regression that overshoots fits badly as logits.
    misses = y - 1 / (1 + math.e ** -said.clip(-30, 30))
    fit_as_logits = (misses**2).mean() < y.var()
    are_high |= (second > 1) & fit_as_logits
    is_worse = ((said - y) ** 2).mean() > share
    # Near a share of ⅔, logits beat 0 too. But they solve the logistic fit's equations, with any
    # shrinkage, and are too large for those of least squares.
    are_solved = fit_as_logits & (abs(misses.mean()) < 0.01) & ((misses * said).mean() > -0.01)
    are_large = (abs(said - 0.5).max() > 0.501) & (((said - y) * said).mean() > 0.1)
    are_ordered = (first < second) & (said.min() < said.max())
    return (((are_low | are_high) & is_worse) | (are_solved & are_large)) & are_ordered
