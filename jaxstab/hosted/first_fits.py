"""Fits that are made while a trial is traced, to learn how later fits will behave."""

import functools
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxstab.core.domain import Domain, Range
from jaxstab.core.trial import REDRAWS
from jaxstab.hosted.fits import FitInputs, FitResult
from jaxstab.hosted.requests import Arrays, FitSetup
from jaxstab.hosted.summaries import Layout

_TRIES = 4
_PROBES = 3
_REMOVALS, _PROBES_OF_A_REMOVAL = 8, 64
_SEVERAL = 4  # rows, since replacing just one often moves a forest by nothing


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
    outputs = next(_results(setup, shapes, domain, summarised=False)).outputs
    assert outputs is not None
    return outputs["prediction"].shape[1:]


def ignores_seed(setup: FitSetup, arrays: Arrays, predicts: bool) -> bool:
    """Whether a fit draws nothing. Many estimators take a `random_state` and never use it."""
    # The fit also fails if it wants a number for a seed, or as the real fits will report.
    inputs = _inputs(setup, arrays, 0, arrays["x"][:1] if predicts else None)
    return setup.estimator.fit_one(inputs._replace(seed=None)).error is None


@functools.lru_cache(maxsize=8)
def draws_by_position(setup: FitSetup, shapes: Shapes, domain: Domain, predicts: bool) -> bool:
    """Whether it draws anything. Raises `ValueError` if one row less changes all its draws.

    Replacing a row changes no draw, and moves a fit about as far as removing one should.
    """
    if ignores_seed(setup, _rows(setup, shapes, domain, 0), predicts):
        return False
    if not predicts:
        return True
    moved = np.zeros(6)
    for seed in range(_REMOVALS):
        rows, others = (_rows(setup, shapes, domain, 2 * seed + side) for side in range(2))
        new = np.random.default_rng(seed).integers(shapes.x[0], size=min(_SEVERAL, shapes.x[0]))
        fewer, probes = {name: each[:-1] for name, each in rows.items()}, others["x"]
        changed = [
            {name: np.concatenate([rows[name][: -len(at)], others[name][at]]) for name in rows}
            for at in (new[:1], new)
        ]
        cases = [(each, seed) for each in (rows, fewer, *changed)]
        cases += [(each, seed + _REMOVALS) for each in (rows, fewer, changed[1])]
        batch = [_inputs(setup, each, key, probes[-_PROBES_OF_A_REMOVAL:]) for each, key in cases]
        results = setup.estimator.fit_all(batch, threading.Event())
        found = [each.outputs["prediction"] for each in results if each.outputs]
        if len(found) == len(batch):
            starts = [found[0]] * 4 + [found[4] + found[at] - found[0] for at in (1, 3)]
            moved += [np.abs(a - b).mean() for a, b in zip(found[1:], starts, strict=True)]
        removal, replacement, several, reseeding, by_seed, several_by_seed = moved
        # A network keeps its start, whose noise would hide that of a new order.
        noise, usual = min(removal, by_seed), max(2 * replacement, several, reseeding / 100)
        is_kept = removal < reseeding / 2 or min(removal, reseeding) <= replacement
        # Where a removal's effect is largely chance, that of replaced rows must be so too.
        allowed = max(removal / 2, 3 * several_by_seed, reseeding / 100)
        is_usual = 1.5 * noise <= usual and 1.5 * by_seed <= allowed
        if seed >= 2 and is_kept and is_usual:
            return True
    is_kept = removal < 0.7 * reseeding or min(removal, reseeding) <= 1.5 * replacement
    if is_kept and noise <= usual and by_seed <= allowed:
        return True
    raise ValueError(REDRAWS)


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
    rows = _rows(setup, shapes, domain, seed)
    probes = None if summarised else rows["x"][:_PROBES]
    return setup.estimator.fit_one(_inputs(setup, rows, seed, probes))


def _inputs(setup: FitSetup, rows: Arrays, seed: int, probes: np.ndarray | None) -> FitInputs:
    """To predict at the probes, or without any to summarise."""
    inputs = setup.inputs(rows | {"seed": np.array([seed, 0], np.uint32)})
    if probes is None:
        return inputs._replace(summarised=True)
    features = setup.form.features(probes, setup.form.positions(probes, None))
    return inputs._replace(probes=features, size=len(probes))


def _rows(setup: FitSetup, shapes: Shapes, domain: Domain, seed: int) -> Arrays:
    rng = np.random.default_rng(seed)
    return _drawn(setup, shapes, domain, rng) or _invented(setup, shapes, domain, rng)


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
