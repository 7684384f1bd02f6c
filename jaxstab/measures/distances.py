"""Distances between two models, or between their summaries."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxstab import checks
from jaxstab.core import trees
from jaxstab.core.declarations import Declaration
from jaxstab.core.domain import UNIT, Range
from jaxstab.core.fit import Fit
from jaxstab.core.learner import Learner
from jaxstab.core.model import Model, parameters, require_comparable
from jaxstab.core.user_code import one_array
from jaxstab.hosted import estimators, functions
from jaxstab.hosted.summaries import Listed
from jaxstab.identity import source
from jaxstab.notes import Note

Distance = str | Callable[[Any, Any], Any]

_WORDS = {
    "euclidean": "distance",
    "jaccard": "Jaccard distance",
    "subspace": "sine of the largest angle",
    "matching": "distance, in the best order,",
}
_ARBITRARY_ORDER = (
    "The order of the clusters is arbitrary, so two fits that find the same ones can seem to "
    'differ. To compare centres in their best order, give distance="matching". For any other '
    "summary, give a function as the distance."
)
_WEIGHTS = {"coef_", "feature_importances_"}
_UNSIGNED = {"abs", "absolute", "fabs", "square", "sign", "T"}
_PLACING = {"inverse_transform", "get_support", "support_", "get_feature_names_out"}
_PLACING |= {"vocabulary_", "components_", "final_estimator_"}


def checked(distance: Any, *others: str) -> Distance:
    return (
        distance if callable(distance) else checks.one_of("distance", distance, [*_WORDS, *others])
    )


def in_kernel_norm(declared: Declaration) -> Callable[[Model, Model], Float[Array, ""]] | None:
    """The Euclidean distance, for models that are points in a kernel's feature space."""
    return getattr(declared.hypotheses, "distance", None) if declared.summary is None else None


def in_words(distance: Distance) -> str:
    return _WORDS[distance] if isinstance(distance, str) else "distance, by your function,"


def range_of(distance: Distance, declared: Declaration) -> Range:
    if callable(distance):
        return Range()
    if distance in ("jaccard", "subspace"):
        return UNIT
    return Range(0.0, 2 * declared.largest_norm() if declared.summary is None else np.inf)


def arbitrary_order(distance: Distance | None, declared: Declaration) -> list[Note]:
    """A warning, if clusters are set against each other by their numbers."""
    if not declared.clusters or distance is not None:
        return []
    return [Note(_ARBITRARY_ORDER, UserWarning)]


def _has_parameters(learner: Learner) -> bool:
    return not learner.declaration.model_is_rows or learner.declaration.summary is not None


def require_aligned(distance: Distance | None, learner: Learner) -> None:
    if distance == "euclidean" and learner.declaration.clusters and _has_parameters(learner):
        raise ValueError(_ARBITRARY_ORDER)
    if distance not in (None, "euclidean") and in_kernel_norm(learner.declaration):
        raise ValueError(
            "Two kernel models have coefficients for different rows, which cannot be set side by "
            'side. Give distance="euclidean", for their distance in the kernel\'s norm.'
        )
    if distance in (None, "euclidean") and _has_signed_components(learner):
        raise ValueError(
            "The summary holds components, whose signs and order are arbitrary: two fits can find "
            'the same ones and seem to differ. Give distance="subspace", or a function.'
        )
    if not callable(distance) and follows_selector(learner):
        raise ValueError(
            "The summary has a weight for each feature, word or component that the fit chose, and "
            "two fits may choose different ones. Put each in its column's place, as with "
            "summary=lambda f: f[-2].inverse_transform(f[-1].coef_.reshape(1, -1)) after a "
            "selector, or f[-1].coef_ @ f[-2].components_ after PCA. For words, fix vocabulary=. "
            "If it means the same in each fit, as a norm does, give a function as the distance."
        )


def _has_signed_components(learner: Learner) -> bool:
    words, estimator = _read(learner)
    signed = "components_" in words and not words & (_UNSIGNED | _WEIGHTS)
    return signed and any(map(estimators.finds_components, estimators.parts(estimator)))


def follows_selector(learner: Learner, *, signed: bool = True) -> bool:
    """Whether entry i of its summary is the weight of another feature in each fit."""
    words, estimator = _read(learner)
    return bool(
        words & _WEIGHTS and not words & _PLACING and estimators.chooses_features(estimator, signed)
    )


def _read(learner: Learner) -> tuple[frozenset[str], Any]:
    """The words in the summary of an estimator, if it has one, and that estimator."""
    summary, estimator = (getattr(learner, name, None) for name in ("summary", "estimator"))
    is_read = summary is not None and estimator is not None
    return source.read(summary).words if is_read else frozenset(), estimator


def compared(declared: Declaration, first: Fit, second: Fit) -> tuple[PyTree, PyTree, Callable]:
    """The two summaries or else the models, and what turns a value into NaN if either failed."""
    both = [first.model, second.model]
    if declared.summary is not None:
        both = [*map(declared.summary, both)]

    def guard(value: Array) -> Array:
        if declared.summary is not None:
            value = jnp.where(trees.bounded(both, jnp.inf), value, jnp.nan)
        return first.guard(second.guard(value))

    return both[0], both[1], guard


def of_fits(distance: Distance, declared: Declaration, first: Fit, second: Fit) -> Float[Array, ""]:
    """NaN if either has failed."""
    one, other, guard = compared(declared, first, second)
    return guard((in_kernel_norm(declared) or functools.partial(between, distance))(one, other))


def between(distance: Distance, first: PyTree, second: PyTree) -> Float[Array, ""]:
    """Over their parameters, and not their state."""
    first, second = parameters(first), parameters(second)
    require_comparable(first, second)
    if callable(distance):
        return _by_function(distance, first, second)
    named = {"euclidean": _euclidean, "jaccard": _jaccard, "subspace": _subspace}
    return named.get(distance, _matching)(first, second)


def _euclidean(first: PyTree, second: PyTree) -> Float[Array, ""]:
    if not any(map(_is_list, _parts(first))):
        return trees.distance(first, second)
    squares = []
    for a, b in _paired(first, second):
        if not _is_list(a):
            squares.append(trees.distance(a, b) ** 2)
        elif a.named or not a.ordered:  # as between two masks
            squares.append(_overlap(a.items, b.items)[0])
        else:
            raise ValueError(
                "The summary holds distinct integers, which look like indices and have no "
                'Euclidean distance. Give distance="jaccard", or make them floats if they are '
                "measurements."
            )
    return jnp.sqrt(sum(squares))


def _jaccard(first: PyTree, second: PyTree) -> Float[Array, ""]:
    pairs = _paired(first, second)
    # An intercept is no member of the support.
    pairs = [(a, b) for a, b in pairs if _is_list(a) or a.ndim or a.dtype == bool] or pairs
    apart, union = map(sum, zip(*(_counted(a, b) for a, b in pairs), strict=True))
    return trees.as_float(apart) / jnp.maximum(trees.as_float(union), 1)


def _counted(a: Any, b: Any) -> tuple[Array, Array]:
    """How many members lie in just one of two sets, and how many in either."""
    if _is_list(a):
        return _overlap(a.items, b.items)
    as_masks = ((a != 0) ^ (b != 0)).sum(), ((a != 0) | (b != 0)).sum()
    if a.ndim != 1 or not jnp.issubdtype(a.dtype, jnp.integer):
        return as_masks
    both = jnp.concatenate([a, b])
    are_masks = (len(a) > 2) & ((both == 0) | (both == 1)).all()
    return trees.choose(are_masks, as_masks, _overlap(a, b))


def _overlap(a: Int[Array, " m"], b: Int[Array, " m"]) -> tuple[Array, Array]:
    """The same for lists of members, in which a negative entry is none."""

    def distinct(items: Array) -> Array:
        items = jnp.sort(items)
        return (items[0] >= 0) + ((items[1:] != items[:-1]) & (items[1:] >= 0)).sum()

    union = distinct(jnp.concatenate([a, b]))
    return 2 * union - distinct(a) - distinct(b), union


def _subspace(first: PyTree, second: PyTree) -> Float[Array, ""]:
    sines = []
    for a, b in _arrays("subspace", first, second):
        if a.ndim:
            one, other = _basis(a), _basis(b)
            rests = [u - u @ v.T @ v for u, v in ((one, other), (other, one))]
            sines += [jnp.sqrt(jnp.linalg.eigvalsh(each @ each.T)[-1].clip(0, 1)) for each in rests]
    if not sines:
        raise ValueError('distance="subspace" compares vectors or matrices, and these are numbers.')
    return jnp.stack(sines).max()


def _basis(array: Array) -> Float[Array, "k d"]:
    """Orthonormal rows, or rows of 0, that span the vectors along the longer axis."""
    rows = trees.as_float(array).reshape(len(array), -1)
    rows = rows.T if rows.shape[0] > rows.shape[1] else rows
    largest = jnp.abs(rows).max(1, keepdims=True)
    rows = jnp.nan_to_num(rows / jnp.where(largest > 0, largest, 1))
    _, sizes, basis = jnp.linalg.svd(rows, full_matrices=False)
    return jnp.where((sizes > 64 * jnp.finfo(rows.dtype).eps * sizes[0])[:, None], basis, 0)


def _matching(first: PyTree, second: PyTree) -> Float[Array, ""]:
    pairs = _arrays("matching", first, second)
    counts = {len(a) for a, _ in pairs if a.ndim}
    if len(counts) != 1:
        raise ValueError(
            'distance="matching" reorders the first axis, so each array needs one entry per '
            f"cluster there, but the shapes are {[a.shape for a, _ in pairs]}."
        )
    one, other = (
        jnp.hstack([trees.as_float(each).reshape(len(each), -1) for each in side if each.ndim])
        for side in zip(*pairs, strict=True)
    )
    rest = sum(trees.distance(a, b) ** 2 for a, b in pairs if not a.ndim)
    return jnp.sqrt(functions.evaluate(_least_squares_in_any_order, one, other) + rest)


def _least_squares_in_any_order(a: Float[np.ndarray, "k d"], b: Float[np.ndarray, "k d"]) -> float:
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    costs = cdist(a, b, "sqeuclidean")
    return costs[linear_sum_assignment(costs)].sum()


def _by_function(function: Callable, first: PyTree, second: PyTree) -> Float[Array, ""]:
    """In JAX if it can be traced, and otherwise on the host."""
    if not any(map(_is_list, _parts(first))):
        try:
            value = one_array("distance", function(first, second))
        except Exception:
            value = None
        if value is not None and value.size == 1:
            return trees.as_float(value).reshape(())
    on_host = functools.partial(_with_lists_as_given, function)
    _require_a_number(on_host, first, second)
    return functions.evaluate(on_host, first, second)


def _with_lists_as_given(function: Callable, *summaries: PyTree) -> Any:
    return function(
        *jax.tree.map(lambda p: p.as_given() if _is_list(p) else p, summaries, is_leaf=_is_list)
    )


def _require_a_number(function: Callable, first: PyTree, second: PyTree) -> None:
    """Raise a mistake in its use of the shapes now, since in a trial it would give only NaN."""
    rng = np.random.default_rng(0)

    def like(leaf: Array) -> np.ndarray:
        return (1 + rng.random(leaf.shape)).astype(float if leaf.dtype.kind == "f" else leaf.dtype)

    try:
        with np.errstate(all="ignore"):
            size = np.size(function(*jax.tree.map(like, (first, second))))
    except (TypeError, AttributeError, NameError, KeyError) as error:
        raise ValueError(
            f"Your distance function raised {type(error).__name__}: {error}. It is called as "
            "distance(first, second), with two models or two summaries."
        ) from error
    except Exception:  # which may be due to the made-up values
        return
    if size != 1:
        raise ValueError(f"Your distance function must return one number, but it returned {size}.")


def _arrays(name: str, first: PyTree, second: PyTree) -> list[tuple[Array, Array]]:
    pairs = _paired(first, second)
    if any(_is_list(a) for a, _ in pairs):
        raise ValueError(
            f'distance="{name}" compares arrays of floats, and the summary lists names or indices. '
            'Give distance="jaccard".'
        )
    return pairs


def _paired(first: PyTree, second: PyTree) -> list[tuple[Any, Any]]:
    trees.paired(first, second)  # which refuses unlike shapes
    return list(zip(_parts(first), _parts(second), strict=True))


def _parts(tree: PyTree) -> list[Any]:
    leaves = jax.tree.leaves(tree, is_leaf=_is_list)
    return [part for leaf in leaves for part in ([leaf] if _is_list(leaf) else trees.numbers(leaf))]


def _is_list(part: Any) -> bool:
    return isinstance(part, Listed)
