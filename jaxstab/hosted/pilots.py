"""Fits that are made while a trial is traced, to learn the shapes of what later fits will give."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxstab.core.domain import Domain, Range
from jaxstab.hosted.jobs import Failure, Outcome
from jaxstab.hosted.requests import Arrays, Fitting
from jaxstab.hosted.summaries import Layout

_TRIES = 4
_PROBES = 3


class Shapes(NamedTuple):
    """Of the flat features and of the labels, in the sample that is being traced."""

    x: tuple[int, ...]
    y: tuple[int, ...] | None


def summary_layout(fitting: Fitting, shapes: Shapes, domain: Domain) -> Layout:
    """Raises `ValueError` if no fit gives a summary."""
    form, layouts = fitting.form, []
    width = shapes.x[1] if form.held is None else form.held.width
    for outcome in _outcomes(fitting, shapes, domain, summarised=True):
        layouts.append(Layout.of(outcome.summary, form.columns, max(width, shapes.x[0])))
        if not layouts[-1].has_empty_list:
            break
    return layouts[-1]


def output_shape(fitting: Fitting, shapes: Shapes, domain: Domain) -> tuple[int, ...]:
    """The shape of one row's prediction."""
    predictions = next(_outcomes(fitting, shapes, domain, summarised=False)).predictions
    assert predictions is not None
    return predictions.shape[1:]


def _outcomes(
    fitting: Fitting, shapes: Shapes, domain: Domain, summarised: bool
) -> Iterator[Outcome]:
    failures = []
    for seed in range(_TRIES):
        outcome = _pilot(fitting, shapes, domain, summarised, seed)
        if isinstance(outcome, Outcome) and not isinstance(outcome.summary, Failure):
            yield outcome
        else:
            failures.append(outcome if isinstance(outcome, Failure) else outcome.summary)
    if any(each.provisional for each in failures):
        _pilot.cache_clear()
    if len(failures) == _TRIES:
        raise ValueError(
            f"The first fits, made to find the shape of the result, fail. {failures[0].message}"
        )


@functools.lru_cache(maxsize=8)
def _pilot(
    fitting: Fitting, shapes: Shapes, domain: Domain, summarised: bool, seed: int
) -> Outcome | Failure:
    rng = np.random.default_rng(seed)
    arrays = _drawn(fitting, shapes, domain, rng) or _invented(fitting, shapes, domain, rng)
    job = fitting.job(arrays | {"seed": np.array([seed, 0], np.uint32)})
    if summarised:
        return fitting.blueprint.try_out(job._replace(summarised=True))
    flat = arrays["x"][:_PROBES]
    probes = fitting.form.features(flat, fitting.form.positions(flat, None))
    return fitting.blueprint.try_out(job._replace(probes=probes, size=len(flat)))


def _drawn(
    fitting: Fitting, shapes: Shapes, domain: Domain, rng: np.random.Generator
) -> Arrays | None:
    """Rows of the table, with every class among them. None if the sample is not of a table."""
    form, table = fitting.form, fitting.form.originals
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


def _invented(fitting: Fitting, shapes: Shapes, domain: Domain, rng: np.random.Generator) -> Arrays:
    def within(limits: Range, shape: tuple[int, ...], whole: bool) -> np.ndarray:
        if limits.width < np.inf:
            values = rng.uniform(*limits, shape)
        else:
            values = rng.normal(size=shape).clip(*limits)
        return values.round() if whole else values

    if (held := fitting.form.held) is not None:
        arrays = {"x": rng.integers(len(held), size=shapes.x)}
    else:
        arrays = {"x": within(domain.features, shapes.x, domain.bits)}
    if shapes.y is None:
        return arrays
    if domain.classes:
        return arrays | {"y": np.resize(np.arange(domain.classes), shapes.y)}
    return arrays | {"y": within(domain.labels, shapes.y, domain.whole_labels)}
