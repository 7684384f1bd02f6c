"""Finds a PyTorch loop that changes its rows or labels, so that the module is fitted to others.

Each check starts the loop on rows of its own, and watches what reaches the module and the loss.
"""

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from jaxstab.hosted.fits import FitInputs
from jaxstab.hosted.torch_labels import FirstSteps, Form

Start = Callable[..., FirstSteps]  # `TorchFitter._again`, from `x` on
Predict = Callable[[Any, Any], np.ndarray]  # a module's outputs for these features

CALLS = 16  # among which a random augmentation does not always give the same rows


def mistake(
    start: Start, predict: Predict, x: Any, inputs: FitInputs, step: FirstSteps
) -> str | None:
    """`step` is that of the fit itself. A loop that fails on a check's rows has passed it."""
    checks: list[Callable[..., str | None]] = [_codes_labels, _swaps_classes]
    checks += [functools.partial(each, predict) for each in (_prepares_rows, _applies_link)]
    for check in checks:
        with contextlib.suppress(Exception):
            if found := check(start, x, inputs, step):
                return found
    return None


def _codes_labels(start: Start, x: Any, inputs: FitInputs, step: FirstSteps) -> str | None:
    """As `y == 8` does. Its own coding is not given instead, since `y == 3` swaps the classes."""
    labels = inputs.labels
    if labels is None or isinstance(labels[0], str | bytes):
        return None
    if step.met(classes := len(labels)) == (classes, True):
        return None
    given, other = _codings(inputs, step.form)
    ours, theirs = (
        start(x, _tiled(step.form, each, classes), np.inf).met(classes) for each in (given, other)
    )
    if theirs <= ours:
        return None
    return (
        f"train codes the labels itself: it expects {other}, and is given the classes as {given}. "
        "Let it use y as it comes."
    )


def _swaps_classes(start: Start, x: Any, inputs: FitInputs, step: FirstSteps) -> str | None:
    if inputs.classes != 2:
        return None
    given = _codings(inputs, step.form)[0]
    first, second = (start(x, _tiled(step.form, [each], 2), CALLS).targets for each in given)
    if not (first and second and min(first) > max(second)):
        return None
    return (
        f"train fits the module to give the chance of the label {given[0]}, but it is read as "
        f"that of the second class, {given[1]}. Let it use y as it comes."
    )


def _prepares_rows(
    predict: Predict, start: Start, x: Any, inputs: FitInputs, step: FirstSteps
) -> str | None:
    """Given two rows and three labels over and over, a fixed change gives as many others."""
    if not isinstance(x, np.ndarray):
        return None
    regresses = inputs.y is not None and inputs.classes is None
    labels, form = np.zeros(0), step.form
    if regresses:  # from the upper half, since log1p or a division leaves 0 as it is
        labels = np.unique(inputs.y)  # type: ignore[arg-type]
        labels = labels[-max(3, len(labels) // 2) :]
        form = _by_row(form, labels := labels[[0, len(labels) // 2, -1]])
    seen = start(tiled := np.resize(x[:2], x.shape), form, CALLS)
    targets = np.array([*seen.targets])[:, None]
    rescales = regresses and len(targets) == 3 and not _shares_any(targets, labels[:, None])
    if rescales and not _undoes_scaling(predict, start, x, step.form):
        return (
            "train rescales y, so the module's outputs do not predict y itself. Transform y "
            "beforehand, or let the module undo that while it is not training."
        )
    if seen.calls < CALLS and sum(map(len, seen.rows)) < len(x) / 2:  # it trains by other calls
        return None
    # A short loop is started again, to see it under other draws.
    later = (start(tiled, form, CALLS, draw) for draw in range(1, CALLS * (seen.calls < CALLS)))
    batches = list[np.ndarray]()
    for each in itertools.chain([seen], later):
        if not _are_rescaled(batches := batches + each.rows, x[:2]):
            return None
    with contextlib.suppress(Exception):
        if _folds_scaling(predict, start, x, inputs, step.form):
            return None
    return (
        "train rescales x before the module gets it, and new rows would reach the module as they "
        "are. Do that in the module's forward, with any means in buffers that train sets."
    )


def _are_rescaled(batches: list[np.ndarray], own: np.ndarray) -> bool:
    """They are two other rows, or so much smaller than these two as no augmentation makes them."""
    rows = np.concatenate([each.reshape(len(each), -1) for each in batches])
    rows, own = np.unique(np.nan_to_num(rows), axis=0), np.nan_to_num(own.reshape(2, -1))
    if rows.shape[1] != own.shape[1] or _shares_any(rows, own):
        return False
    return len(rows) <= 2 or 4 * np.abs(rows).max() < np.abs(own).max()


def _applies_link(
    predict: Predict, start: Start, x: Any, inputs: FitInputs, step: FirstSteps
) -> str | None:
    """As a Poisson loss does. The module may apply it too, while it is not training."""
    if step.link is None or inputs.y is None or inputs.classes:
        return None
    said = predict(step.module.eval(), x).reshape(inputs.y.shape)
    link = getattr(torch, step.link, torch.nn.functional.softplus)
    plain, linked = (np.abs(p - inputs.y).mean() for p in (said, link(torch.tensor(said)).numpy()))
    if not linked < 0.9 * plain:
        return None
    return (
        f"train fits {step.link} of the module's outputs to y, so they do not predict y itself. "
        f"Let the module apply {step.link}, at least while it is not training."
    )


def _folds_scaling(predict: Predict, start: Start, x: Any, inputs: FitInputs, form: Form) -> bool:
    """In the end it gives for plain rows what at its last step it gave for the scaled ones.

    Two rows have the means and spreads of x, and labels of ±1 are standardized already.
    """
    own = np.stack([x.mean(0) - x.std(0), x.mean(0) + x.std(0)])
    if inputs.y is not None:
        labels = _codings(inputs, form)[0][:2] if inputs.classes else [-1.0, 1.0]
        form = _tiled(form, labels, 2)
    ended = start(rows := np.resize(own, x.shape), form, sys.maxsize)
    if len(scaled := np.unique(np.concatenate(ended.rows), axis=0)) != 2:
        return False
    learnt = predict(start(rows, form, ended.last_step - 1).module.eval(), scaled)
    plain, again = (predict(ended.module.eval(), each) - learnt for each in (own, scaled))
    return bool(np.abs(plain).max() < np.abs(again).max() / 2)


def _undoes_scaling(predict: Predict, start: Start, x: Any, form: Form) -> bool:
    """Trained on labels far from the mean, it predicts nearer to those than to their targets."""
    labels = np.unique(form.y)[-3:]  # type: ignore[arg-type]
    seen = start(x, _by_row(form, labels), np.inf)
    said = predict(seen.module.eval(), x).mean()
    return bool(abs(said - labels.mean()) < abs(said - np.mean([*seen.targets])))


def _codings(inputs: FitInputs, form: Form) -> tuple[list[Any], list[Any]]:
    """The label under which the loop is given each class, and the other that it might expect."""
    codes, own = [*range(inputs.classes or 0)], [*(inputs.labels or ())]
    return (codes, own) if np.array_equal(np.ravel(form.y), np.ravel(inputs.y)) else (own, codes)  # type: ignore[arg-type]


def _tiled(form: Form, labels: Any, values: int) -> Form:
    return form._replace(y=np.resize(labels, np.shape(form.y)), values=values)  # type: ignore[arg-type]


def _by_row(form: Form, labels: np.ndarray) -> Form:
    """Three numbers in turn, each for all of a row's label. The loop is followed to the end."""
    return _tiled(form, np.repeat(labels, form.y[0].size), 4)  # type: ignore[index]


def _shares_any(rows: np.ndarray, others: np.ndarray) -> bool:
    """Up to the rounding of half precision."""
    return bool(np.isclose(rows[:, None], others, 1e-2).all(-1).any())
