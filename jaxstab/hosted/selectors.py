"""Gives features that a late step of a pipeline picks their first positions. It needs no JAX."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool

from jaxstab.hosted import estimators

Mask = Bool[np.ndarray, " columns"]


def renumbers(estimator: Any) -> bool:
    """Whether a step picks among the columns that a selector has left.

    A predictor's weights do too, and after any selector but `VarianceThreshold` they are refused.
    """
    names = [type(each).__name__ for each in _steps(estimator) if hasattr(each, "get_support")]
    return len(names) > 1 or "VarianceThreshold" in names


def in_place(summary: Any, fitted: Any) -> Any:
    """`summary`, with what it holds of such a step's choice placed among all the columns.

    The step counts only those that reach it, which are others in each fit.
    """
    if isinstance(summary, Mapping):
        return {name: in_place(each, fitted) for name, each in summary.items()}
    if type(summary) is tuple:
        return tuple(in_place(each, fitted) for each in summary)
    if not isinstance(summary, np.ndarray | list | set):
        return summary
    if not isinstance(summary, np.ndarray) and not all(map(np.isscalar, summary)):
        return summary
    is_set = isinstance(summary, set)
    items = np.asarray(sorted(summary) if is_set else summary)
    for reaching, picked in _choices(fitted):
        if (found := _placed(items, reaching, picked)) is not None:
            return set(found.tolist()) if is_set else found
    return summary


def _placed(items: np.ndarray, reaching: Mask, picked: Mask) -> np.ndarray | None:
    """None unless the items are the mask, the weights, the indices or the names of this step."""
    kind, own = items.dtype.kind, np.flatnonzero(picked)
    positions = np.flatnonzero(reaching)[own]
    if kind in "iu":
        return positions if np.array_equal(items, own) else None
    if kind in "OU":  # a step that is given an array calls its columns x0, x1, …
        is_own = items.tolist() == [f"x{at}" for at in own]
        return np.array([f"x{at}" for at in positions], object) if is_own else None
    if items.shape[-1:] != picked.shape or items[..., ~picked].any():
        return None
    placed = np.zeros((*items.shape[:-1], len(reaching)), items.dtype)
    placed[..., reaching] = items
    return placed


def _choices(fitted: Any) -> Iterator[tuple[Mask, Mask]]:
    """For each step after a selector: the columns that reach it, and which of those it picks."""
    reaching = None
    for step in _steps(fitted):
        if hasattr(step, "get_support"):
            picked = np.asarray(step.get_support())
        elif isinstance(getattr(step, "coef_", None), np.ndarray):
            picked = np.asarray(np.atleast_2d(step.coef_).any(0))
        elif hasattr(step, "feature_importances_"):
            picked = np.asarray(step.feature_importances_) != 0
        else:
            continue
        if reaching is None or reaching.sum() != len(picked):  # a step between made other columns
            reaching = np.ones(len(picked), bool)
        else:
            yield reaching.copy(), picked
        reaching[np.flatnonzero(reaching)[~picked]] = False


def _steps(estimator: Any) -> Iterator[Any]:
    if estimators.is_search(estimator):
        yield from _steps(getattr(estimator, "best_estimator_", estimator.estimator))
    elif estimators.is_pipeline(estimator):
        for _, step in estimator.steps:
            yield from _steps(step)
    else:
        yield estimator
