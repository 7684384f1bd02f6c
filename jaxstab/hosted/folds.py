"""Keeps rows that belong together in one fold of an estimator's inner cross-validation."""

import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxstab.notes import Note

Rows = Int[np.ndarray, " rows"]

_FOLDS_FOR_LEAVE_ONE_OUT = 10  # whose scores, such as R², need more than one group a fold


def keep_together(parts: Iterable[Any], groups: Rows, y: np.ndarray | None) -> None:
    """Give each of an estimator's parts that has a `cv` one that splits the groups."""
    from sklearn.base import is_classifier

    subsets = _Subsets(groups, y)
    repeats = len(np.unique(groups)) < len(groups)
    for part in [part for part in parts if _splits(part)]:
        cv = part.cv
        if not (repeats or "Group" in type(cv).__name__) or not _takes_splitter(part):
            continue
        if cv is None and any(kind.__name__ == "_BaseRidgeCV" for kind in type(part).__mro__):
            cv = min(_FOLDS_FOR_LEAVE_ONE_OUT, len(np.unique(groups)) // 2)
        inner = getattr(part, "estimator", None)
        by_class = is_classifier(part) or (hasattr(inner, "get_params") and is_classifier(inner))
        part.cv = WholeGroups(cv, by_class or _encodes_targets(part), subsets)


def notes(parts: Iterable[Any], groups: Rows | None) -> tuple[Note, ...]:
    """Of the parts whose folds `keep_together` cannot choose."""
    if groups is None or len(np.unique(groups)) == len(groups):
        return ()
    text = "takes no splitter, so rows that belong together can fall into different folds"
    names = [type(part).__name__ for part in parts if _splits(part) and not _takes_splitter(part)]
    return tuple(Note(f"{name} {text}.", UserWarning) for name in names)


class WholeGroups:
    """Splits one row of each group as `cv` would, and lets the others follow."""

    def __init__(self, cv: Any, by_class: bool, subsets: "_Subsets") -> None:
        self._cv, self._by_class, self._subsets = cv, by_class, subsets

    def __deepcopy__(self, memo: dict) -> "WholeGroups":
        return self  # the clones of an inner estimator must know the outer folds

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Rows, Rows]]:
        y = None if y is None else np.asarray(y)
        group = self._subsets.groups_of(np.shape(X)[0] if y is None else len(y), y)
        for fold in self._folds(group, y):
            train, test = (np.flatnonzero(np.isin(group, side)) for side in fold)
            self._subsets.add(group[train], None if y is None else y[train])
            yield train, test

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        from sklearn.model_selection import check_cv

        if X is None:
            return check_cv(self._cv).get_n_splits()
        return sum(1 for _ in self.split(X, y))

    def _folds(self, group: Rows, y: np.ndarray | None) -> Iterator[tuple[Rows, Rows]]:
        from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit, check_cv

        order = np.arange(len(group))
        if self._by_class and y is not None and y.ndim == 1:
            # A group counts for its rarest class, so that each fold has some of that.
            _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
            order = np.argsort(counts[codes], kind="stable")
        chosen = np.sort(order[np.unique(group[order], return_index=True)[1]])
        labels, cv = None if y is None else y[chosen], self._cv
        if isinstance(cv, float):  # the share of one held-out part
            once = StratifiedShuffleSplit if self._by_class else ShuffleSplit
            cv = once(1, test_size=cv, random_state=0)
        splitter = check_cv(cv, labels, classifier=self._by_class)
        named = {"groups": group[chosen]} if "Group" in type(cv).__name__ else {}
        for train, test in splitter.split(chosen[:, None], labels, **named):
            yield group[chosen[train]], group[chosen[test]]


class _Subsets:
    """The rows that an inner splitter may be given: all, or the training side of an outer fold.

    It is not told which. So they are known by their number and by the pattern of their labels.
    """

    def __init__(self, groups: Rows, y: np.ndarray | None) -> None:
        self._known: dict[tuple[bytes, bytes], tuple[Rows, Rows]] = {}
        self.add(groups, y)

    def add(self, groups: Rows, y: np.ndarray | None) -> None:
        pattern = _pattern(len(groups), y)
        self._known[groups.tobytes(), pattern.tobytes()] = groups, pattern

    def groups_of(self, rows: int, y: np.ndarray | None) -> Rows:
        pattern = _pattern(rows, y)
        sized = [each for each in self._known.values() if len(each[0]) == rows]
        fitting = [groups for groups, known in sized if np.array_equal(known, pattern)]
        # Labels may have been merged on the way, as by one class against the rest.
        fitting = fitting or [g for g, known in sized if np.array_equal(pattern[known], pattern)]
        if not fitting:
            raise ValueError(
                "An inner cross-validation was given rows whose groups cannot be told, since the "
                "estimator around it resamples them. Put the cross-validation outermost."
            )
        return fitting[0] if len(fitting) == 1 else _merged(fitting)


def _pattern(rows: int, y: np.ndarray | None) -> Rows:
    """For each row, the first row that has its label. No recoding changes this."""
    if y is None:
        return np.zeros(rows, int)
    axis = 0 if y.ndim > 1 else None
    _, first, codes = np.unique(y, return_index=True, return_inverse=True, axis=axis)
    return first[codes.ravel()]


def _merged(candidates: list[Rows]) -> Rows:
    """Groups that keep together whatever any of the candidates does."""
    from scipy.sparse import coo_array, csgraph

    size = len(candidates[0])
    firsts = np.concatenate([_pattern(size, each) for each in candidates])
    rows = np.tile(np.arange(size), len(candidates))
    links = coo_array((np.ones(len(rows)), (rows, firsts)), shape=(size, size))
    return csgraph.connected_components(links, directed=False)[1]


def _splits(part: Any) -> bool:
    if not hasattr(part, "get_params") or "cv" not in part.get_params(deep=False):
        return False
    cv = part.cv
    is_splitter = hasattr(cv, "get_n_splits") and not isinstance(cv, WholeGroups)
    return cv is None or isinstance(cv, numbers.Real) or is_splitter


def _takes_splitter(part: Any) -> bool:
    return "cv_object" in getattr(part, "_parameter_constraints", {}).get("cv", ["cv_object"])


def _encodes_targets(part: Any) -> bool:
    return getattr(part, "target_type", "continuous") != "continuous"
