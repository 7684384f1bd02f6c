"""A user's sampling function as a distribution."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxstab import checks, startup
from jaxstab.core.data import Dataset
from jaxstab.core.distribution import PILOT_ROWS, Distribution
from jaxstab.core.domain import REALS, UNIT, Domain, Range
from jaxstab.core.memo import memoized
from jaxstab.core.trees import as_float
from jaxstab.core.user_code import call_traced
from jaxstab.distributions.rows import all_bits, feature_domain, is_tree, label_domain, numeric
from jaxstab.tracing import Scope

Sampler = Callable[[PRNGKeyArray, int], Any]
_MOST_DRAWS, _MOST_NUMBERS = 63, 2**20  # of further pilot draws, and of the features in them


class FunctionDistribution(Distribution):
    """The distribution that `from_function` builds."""

    sampler: Sampler = eqx.field(static=True)
    _domain: Domain = eqx.field(static=True, repr=False)
    keep_dtype: bool = eqx.field(default=False, static=True)

    def sample(self, key: PRNGKeyArray, n: int) -> Dataset:
        rows, domain = _draw(self.sampler, key, n, self.keep_dtype), self.domain
        # The pilot draw can miss a rare row that breaks its pattern. NaN makes such a trial fail.
        expected = (
            [] if rows.y is None else [domain.labels.low <= rows.y, rows.y <= domain.labels.high]
        )
        if domain.whole_labels:
            expected.append(rows.y % 1 == 0)
        if domain.bits:
            expected += [(leaf == 0) | (leaf == 1) for leaf in jax.tree.leaves(rows.x)]
        if rows.weights is not None:
            expected.append(rows.weights >= 0)
        fits = jnp.array([each.all() for each in expected], bool).all()
        floats, others = eqx.partition(rows.x, eqx.is_inexact_array)
        if not jax.tree.leaves(floats):
            return dataclasses.replace(rows, intact=jnp.full(n, fits))
        marked = jax.tree.map(lambda leaf: jnp.where(fits, leaf, jnp.nan), floats)
        return dataclasses.replace(rows, x=eqx.combine(marked, others))

    @property
    def domain(self) -> Domain:
        return self._domain

    @property
    def _is_users(self) -> bool:
        return True


def from_function(
    sample: Sampler,
    *,
    classes: int | None = None,
    label_range: tuple[float, float] | None = None,
    feature_norm: float = math.inf,
    keep_dtype: bool = False,
) -> Distribution:
    """A distribution from `sample(key, n) -> (x, y)`, which draws n independent rows.

    `x` is an array or any pytree of arrays, and `y` may be None. For rows with weights, return a
    `Dataset(x, y, weights=…)`.

    The function is tried on 256 rows. If their labels are all 0 or 1, and so are those of up to
    16,000 more, they count as two classes unless `classes` or `label_range` says otherwise.
    Features that are all 0 or 1 count as bits. A trial that draws a row against these facts fails.

    Args:
        sample: A function that JAX can trace, with n a Python integer.
        classes: The number of classes, if the labels 0, 1, 2, … name classes.
        label_range: The values that a label can take, if you know them.
        feature_norm: A bound on the Euclidean norm of x, if you know one.
        keep_dtype: Whether `x`, if it is one array, keeps its type. A pytree's arrays always do.

    Returns:
        A `Distribution`, for an `Experiment`.

    Examples:
        >>> def sample(key, n):
        ...     x = jax.random.uniform(key, (n, 2))
        ...     return x, x[:, 0] > x[:, 1]
        >>> js.distributions.from_function(sample).domain.classes
        2
    """
    checks.function("sample", sample, "sample(key, n) -> (x, y)")
    keep_dtype = checks.flag("keep_dtype", keep_dtype)
    startup.require_jax()
    with Scope(code=object()).entered():
        key = functools.partial(jax.random.key, impl="threefry2x32")
        draw = jax.jit(lambda seed: _draw(sample, key(seed), PILOT_ROWS, keep_dtype))
        pilot = draw(np.uint32(0))
        if classes is None and label_range is None and _is_binary(pilot):  # as rare counts may seem
            size = max(1, sum(each.size for each in jax.tree.leaves(pilot.x)))
            seeds = np.arange(min(_MOST_DRAWS, _MOST_NUMBERS // size), dtype=np.uint32) + 1
            pilot = next((each for each in map(draw, seeds) if not _is_binary(each)), pilot)
    x = jax.tree.map(functools.partial(numeric, "The x that sample drew"), pilot.x)
    y = None if pilot.y is None else numeric("The y that sample drew", pilot.y)
    seen = label_domain(y)
    if classes is not None:
        classes = checks.whole_number("classes", classes, least=2)
        domain = Domain(labels=Range(0.0, classes - 1.0), whole_labels=True, classes=classes)
    elif label_range is not None:
        domain = Domain(labels=Range(*checks.interval("label_range", label_range)))
    else:
        domain = seen if seen.binary or y is None else Domain()
    if not seen.labels.within(domain.labels) or domain.whole_labels > seen.whole_labels:
        raise ValueError(
            f"sample drew labels in {seen.labels}, which do not fit "
            + (f"classes={classes}." if classes else f"label_range={label_range}.")
        )
    if feature_norm != math.inf:
        feature_norm = checks.real_number("feature_norm", feature_norm, above=0)
        if (norm := feature_domain(x, domain).feature_norm) > 1.001 * feature_norm:
            raise ValueError(
                f"sample drew a row of norm {norm:.4g}, above feature_norm={feature_norm:g}, on "
                "which the bounds rest. Give one that no row can exceed, or leave it out."
            )
    if pilot.weights is not None:
        domain = dataclasses.replace(domain, weights=Range(0.0, math.inf))
    bits = all_bits(x)
    domain = dataclasses.replace(
        domain, bits=bits, features=UNIT if bits else REALS, feature_norm=feature_norm
    )
    made = FunctionDistribution(sample, domain, keep_dtype)
    memoized(made, "pilot", lambda: (x, y))  # which spares compiling the sampler again
    return made


def _is_binary(rows: Dataset) -> bool:
    return rows.y is not None and rows.y.ndim == 1 and all_bits(np.asarray(rows.y))


def _draw(sampler: Sampler, key: PRNGKeyArray, n: int, keep_dtype: bool) -> Dataset:
    drawn, weights = call_traced("sample", sampler, key, n), None
    if isinstance(drawn, Dataset):
        weights, drawn = drawn.weights, (drawn.x, drawn.y)
    if not isinstance(drawn, tuple | list) or len(drawn) != 2:
        raise ValueError(
            "Your sample function must return a pair (x, y): features, and labels or None."
        )
    x, y = drawn[0], None if drawn[1] is None else jnp.asarray(drawn[1])
    in_tree = is_tree(x, n)
    x = jax.tree.map(jnp.asarray, x) if in_tree else jnp.asarray(x)
    if any(leaf.shape[:1] != (n,) for leaf in jax.tree.leaves((x, y, weights))):
        shapes = jax.tree.map(jnp.shape, [x, y])
        raise ValueError(
            f"Your sample function returned x of shape {shapes[0]} and y of shape {shapes[1]} when "
            f"asked for {n} rows. Every array must have n rows along its first axis."
        )
    if not in_tree:
        x = x[:, None] if x.ndim == 1 else x
        x = x if keep_dtype else as_float(x)
    if y is not None:
        y = y[:, 0] if y.shape[1:] == (1,) else y
        y = as_float(y) if jnp.issubdtype(y.dtype, jnp.floating) else y.astype(jnp.int32)
    return Dataset(x, y, weights=weights)
