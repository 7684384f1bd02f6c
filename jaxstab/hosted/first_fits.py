"""Fits that are made while a trial is traced, to learn the shapes of what later fits will give."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxstab.core.domain import Domain, Range
from jaxstab.hosted.fits import FitResult
from jaxstab.hosted.requests import Arrays, FitSetup
from jaxstab.hosted.summaries import Layout

_TRIES = 4
_PROBES = 3


class Shapes(NamedTuple):
    """Of the flat features and of the labels, in the sample that is being traced."""

    x: tuple[int, ...]
    y: tuple[int, ...] | None


def summary_layout(setup: FitSetup, shapes: Shapes, domain: Domain) -> Layout:
    """Raises `ValueError` if no fit gives a summary."""
    form, layouts = setup.form, []
    width = shapes.x[1] if form.held is None else form.held.width
    for result in _results(setup, shapes, domain, summarised=True):
        layouts.append(Layout.of(result.summary, form.columns, max(width, shapes.x[0])))
        if not layouts[-1].has_empty_list:
            break
    return layouts[-1]


def output_shape(setup: FitSetup, shapes: Shapes, domain: Domain) -> tuple[int, ...]:
    """The shape of one row's prediction."""
    predictions = next(_results(setup, shapes, domain, summarised=False)).predictions
    assert predictions is not None
    return predictions.shape[1:]


def _results(
    setup: FitSetup, shapes: Shapes, domain: Domain, summarised: bool
) -> Iterator[FitResult]:
    failures = []
    for seed in range(_TRIES):
        result = _first_fit(setup, shapes, domain, summarised, seed)
        if result.error is None:
            yield result
        else:
            failures.append(result)
    if any(each.provisional for each in failures):
        _first_fit.cache_clear()
    if len(failures) == _TRIES:
        raise ValueError(
            f"The first fits, made to find the shape of the result, fail. {failures[0].error}"
        )


@functools.lru_cache(maxsize=8)
def _first_fit(
    setup: FitSetup, shapes: Shapes, domain: Domain, summarised: bool, seed: int
) -> FitResult:
    rng = np.random.default_rng(seed)
    arrays = _drawn(setup, shapes, domain, rng) or _invented(setup, shapes, domain, rng)
    inputs = setup.inputs(arrays | {"seed": np.array([seed, 0], np.uint32)})
    if summarised:
        return setup.estimator.fit_one(inputs._replace(summarised=True))
    flat = arrays["x"][:_PROBES]
    probes = setup.form.features(flat, setup.form.positions(flat, None))
    return setup.estimator.fit_one(inputs._replace(probes=probes, size=len(flat)))


def _drawn(
    setup: FitSetup, shapes: Shapes, domain: Domain, rng: np.random.Generator
) -> Arrays | None:
    """Rows of the table, with every class among them. None if the sample is not of a table."""
    form, table = setup.form, setup.form.originals
    if table is None or (form.held is None and table.width != shapes.x[1]):
        return None
    if form.held is not None and form.held != table.contents:
        return None
    y = table.y if shapes.y else None
    ids = rng.permutation(len(table) if y is None else len(y))
    if y is not None and domain.classes and y.ndim == 1:
        first = np.unique(y[ids], return_index=True)[1]
        ids = np.concatenate([ids[first], np.delete(ids, first)])
    ids = np.resize(ids, shapes.x[0])
    arrays = {"x": ids if form.held is not None else table.matrix[ids].astype(float), "ids": ids}
    return arrays if y is None else arrays | {"y": y[ids]}


def _invented(setup: FitSetup, shapes: Shapes, domain: Domain, rng: np.random.Generator) -> Arrays:
    def within(limits: Range, shape: tuple[int, ...], whole: bool) -> np.ndarray:
        if limits.width < np.inf:
            values = rng.uniform(*limits, shape)
        else:
            values = rng.normal(size=shape).clip(*limits)
        return values.round() if whole else values

    if (held := setup.form.held) is not None:
        arrays = {"x": rng.integers(len(held), size=shapes.x)}
    else:
        arrays = {"x": within(domain.features, shapes.x, domain.bits)}
    if shapes.y is None:
        return arrays
    if domain.classes:
        return arrays | {"y": np.resize(np.arange(domain.classes), shapes.y)}
    return arrays | {"y": within(domain.labels, shapes.y, domain.whole_labels)}
