"""Plots of results, with interval bands and the bounds that apply. Each returns its axes.

Pass `ax` to draw into a figure of your own; otherwise pyplot makes a new one. In a `label`, $…$ is
mathematics. Text from data, such as the name of a column, is drawn as it is.
"""

import dataclasses
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from jaxstab import checks
from jaxstab.bounds import Bound
from jaxstab.results.diagnostics import listed
from jaxstab.results.result import Result
from jaxstab.results.style import (
    COLOURS,
    MARKERS,
    THEORY,
    for_print,
    growing,
    legend,
    literal,
    open_ends,
    styled,
    written,
)
from jaxstab.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_MARKERS = 24
_MOST_ACROSS = 4  # panels
_DASHES = ("-", "--", ":", "-.")  # for when the colours run out
_KIND_MARKERS = {"estimate": "o", "lower bound": ">", "upper bound": "<"}


def band(
    ax: "Axes",
    x: ArrayLike,
    value: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    label: str | None = None,
    **style: Any,
) -> "Axes":
    """A line with a band from `low` to `high`. An arrow stands for an infinite end.

    Args:
        ax: Where to draw.
        x: The position of each point.
        value: The line's height there.
        low: The lower end of the band.
        high: Its upper end. A single point, or points without a line, get bars in its place.
        label: The line's name in the legend.
        **style: Passed to matplotlib's `plot`.

    Returns:
        The axes.

    Examples:
        >>> from matplotlib import pyplot
        >>> ax = js.plots.band(pyplot.gca(), [1, 2], [0.5, 0.3], low=[0.4, 0.2], high=[0.6, 0.4])
        >>> ax.lines[-1].get_ydata().tolist()
        [0.5, 0.3]
    """
    x, value, low, high = (np.asarray(part, float) for part in (x, value, low, high))
    style = {"marker": "o" if len(x) <= _MOST_MARKERS else None, "markersize": 4} | style
    (line,) = for_print(ax).plot(x, value, label=label and written(label), **style)
    finite, colour = np.isfinite(low) & np.isfinite(high), line.get_color()
    bars = finite
    if len(x) > 1 and line.get_linestyle() != "None":
        ax.fill_between(x, low, high, where=finite.tolist(), color=colour, alpha=0.2, lw=0)
        beside = np.pad(finite, 1)
        bars = finite & ~beside[:-2] & ~beside[2:]  # a band needs a neighbour
    if bars.any():
        ax.vlines(x[bars], low[bars], high[bars], color=colour)
    open_ends(ax, x, value, low, high, colour)
    return ax


def curve(
    results: Iterable[Result],
    quantity: str,
    x: str | Sequence[float] | Callable[[Result], float] = "n",
    *,
    ax: "Axes | None" = None,
    label: str | None = None,
    bounds: bool = True,
    summary: str = "mean",
    **style: Any,
) -> "Axes":
    """`plots.curve`, for one result per point."""
    results = list(results)
    positions = _positions(results, x)
    order = np.argsort(positions)
    results, positions, ax = [results[i] for i in order], positions[order], axes_to_draw_on(ax)
    is_mean, what = summary == "mean", summarised(quantity, summary)
    lines = _by_loss(results, positions, x)
    for (loss, places), marker in zip(lines.items(), itertools.cycle(MARKERS)):
        own, at = [results[i] for i in places], positions[places]
        scoring = f" ({loss})" if loss else ""
        look = {"marker": marker} | style if len(lines) > 1 else style
        points = [each[quantity] if is_mean else each.quantile(quantity, 0.5) for each in own]
        estimate_band(ax, at, points, (label or literal(what)) + literal(scoring), **look)
        tightest = [result.bound(quantity) for result in own] if bounds and is_mean else []
        if useful := [bound for bound in tightest if _is_useful(bound)]:
            values = [bound.value if bound and _is_useful(bound) else np.nan for bound in tightest]
            names = " / ".join(dict.fromkeys(bound.name for bound in useful if bound))
            dashed(ax, at, values, f"bound: {names}{scoring}")
    return _labelled(ax, x if isinstance(x, str) else "", what, results)


def _by_loss(results: list[Result], positions: np.ndarray, x: Any) -> dict[str, list[int]]:
    """The results of each line, by the name of its loss if the line must show that.

    Losses that differ only in a number make one line, if `x` may be that number.
    """
    losses = [result._subject.loss or "" for result in results]
    kinds = {re.sub(r"\w+=[-+.\de]+(?=[,)])|, ", "", loss) for loss in losses}
    follows = len({*zip(positions, losses, strict=True)}) == len({*positions})
    is_size = isinstance(x, str) and x == "n"
    if len({*losses}) == 1 or (len(kinds) == 1 and follows and not is_size):
        return {"": [*range(len(results))]}
    return {loss: [at for at, each in enumerate(losses) if each == loss] for loss in losses}


def summarised(quantity: str, summary: str) -> str:
    """What a curve shows."""
    return quantity if summary == "mean" else f"{summary} of {quantity}"


def trajectory(
    result: Result,
    quantity: str = "step_distance",
    *,
    ax: "Axes | None" = None,
    label: str | None = None,
    steps_per_epoch: float | None = None,
    **style: Any,
) -> "Axes":
    """Plot a quantity that has a value per step, such as that of `Trajectory()`.

    Args:
        result: What `run` gave.
        quantity: What to plot, without a step.
        ax: Where to draw. By default in a new figure.
        label: The line's name in the legend. By default the quantity's.
        steps_per_epoch: n/batch_size, to draw against epochs and not steps.
        **style: Passed to matplotlib's `plot`.

    Returns:
        The axes.

    Examples:
        >>> sgd = js.learners.SGD(js.losses.Logistic(), steps=4, learning_rate=0.5)
        >>> experiment = js.Experiment(sgd, js.distributions.LogisticSphere(2), n=8)
        >>> result = js.run(experiment, js.measures.Trajectory(), trials=200)
        >>> js.plots.trajectory(result, steps_per_epoch=8).lines[0].get_xdata().tolist()
        [0.125, 0.25, 0.375, 0.5]
    """
    _require_result(result)
    curves = {label or literal(quantity): result.series(quantity)}
    return _along_training(result, curves, quantity, ax, steps_per_epoch, style)


def layers(
    result: Result,
    quantity: str = "step_distance",
    *,
    ax: "Axes | None" = None,
    steps_per_epoch: float | None = None,
    **style: Any,
) -> "Axes":
    """A line for each layer of `Trajectory(by="layer")`. One that never differs is only named.

    Args:
        result: What `run` gave.
        quantity: What to plot, without a layer or a step.
        ax: Where to draw. By default in a new figure.
        steps_per_epoch: n/batch_size, to draw against epochs and not steps.
        **style: Passed to matplotlib's `plot`.

    Returns:
        The axes.

    Examples:
        >>> gd = js.learners.GD(js.losses.Logistic(), 2, 0.5, model=js.models.MLP(2))
        >>> experiment = js.Experiment(gd, js.distributions.RandomBits(2), n=8)
        >>> result = js.run(experiment, js.measures.Trajectory(by="layer"), trials=200)
        >>> [line.get_label() for line in js.plots.layers(result).lines]
        ['layer_0', 'layer_1']
    """
    _require_result(result)
    curves = result.layers(quantity)
    still = [name for name, curve in curves.items() if all(e.value == 0 for e in curve.values())]
    ax = axes_to_draw_on(ax)
    if still:
        ax.plot([], [], " ", label=literal(f"always 0: {listed(still)}"))
    moving = {literal(name): curve for name, curve in curves.items() if name not in still}
    meaning = result.meanings[f"{quantity}[{max(result.series(quantity))}]"]
    y = meaning.partition(" after")[0]
    return _along_training(result, moving, y, ax, steps_per_epoch, style)


def risks(
    result: Result,
    prefix: str = "",
    *,
    ax: "Axes | None" = None,
    steps_per_epoch: float | None = None,
    **style: Any,
) -> "Axes":
    """Training risk, risk and gap along training, from the `Gap(every=…)` that has this prefix.

    Args:
        result: What `run` gave.
        prefix: That of the measure, if it has one.
        ax: Where to draw. By default in a new figure.
        steps_per_epoch: n/batch_size, to draw against epochs and not steps.
        **style: Passed to matplotlib's `plot`.

    Returns:
        The axes.

    Examples:
        >>> gd = js.learners.GD(js.losses.Absolute(), steps=2, learning_rate=0.1)
        >>> experiment = js.Experiment(gd, js.distributions.RandomBits(2), n=8)
        >>> result = js.run(experiment, js.measures.Gap(test_size=8, every=1), trials=200)
        >>> [line.get_label() for line in js.plots.risks(result).lines]
        ['training risk', 'risk', 'gap']
    """
    _require_result(result)
    names = {"training risk": "step_train_risk", "risk": "step_risk", "gap": "step_gap"}
    curves = {label: result.series(prefix + name) for label, name in names.items()}
    return _along_training(result, curves, "mean loss", ax, steps_per_epoch, style)


def _along_training(
    result: Result,
    curves: Mapping[str, Mapping[int, Estimate]],
    y: str,
    ax: "Axes | None",
    steps_per_epoch: float | None,
    style: dict[str, Any],
) -> "Axes":
    unit = 1.0
    if steps_per_epoch is not None:
        unit = checks.real_number("steps_per_epoch", steps_per_epoch, above=0)
    ax = axes_to_draw_on(ax)
    for number, (label, curve) in enumerate(curves.items()):
        dashes = {"linestyle": _DASHES[number // len(COLOURS) % len(_DASHES)]}
        own = style if number < len(COLOURS) or "ls" in style else dashes | style
        # While every trial is at 0, the interval is a share of the range, and would dwarf the rest.
        points = [
            dataclasses.replace(e, low=0.0, high=0.0) if e.value == e.stderr == 0 else e
            for e in curve.values()
        ]
        estimate_band(ax, np.divide(list(curve), unit), points, label, **own)
    return _labelled(ax, "steps" if steps_per_epoch is None else "epochs", y, [result])


def tail(
    result: Result,
    quantity: str,
    *,
    ax: "Axes | None" = None,
    label: str | None = None,
    bound: Callable[[float], float] | None = None,
    **style: Any,
) -> "Axes":
    """P[quantity > t] against t, with pointwise intervals. `bound(t)` is drawn if given.

    Args:
        result: What `run` gave.
        quantity: What to plot.
        ax: Where to draw. By default in a new figure.
        label: The line's name in the legend.
        bound: A function of t that bounds the probability, such as one of `bounds.mcdiarmid`.
        **style: Passed to matplotlib's `plot`.

    Returns:
        The axes.

    Examples:
        The mean of `abs_gap` is 1/16 here, so Markov's inequality bounds its tail.

        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> result = js.run(experiment, js.measures.Gap(), trials=200)
        >>> ax = js.plots.tail(result, "abs_gap", bound=lambda t: 1 / max(16 * t, 1))
        >>> [line.get_label() for line in ax.lines], ax.get_yscale()
        (['measured', 'bound'], 'log')
    """
    values, ax = _finished(result, quantity), axes_to_draw_on(ax)
    thresholds = np.linspace(values.min(), values.max(), 60, endpoint=False)
    chances = [result.tail(quantity, above=t) for t in thresholds]
    estimate_band(ax, thresholds, chances, label or "measured", **style)
    if bound is not None:
        dashed(ax, thresholds, [min(1.0, bound(t)) for t in thresholds], "bound")
    if chances[0].value > 0:
        ax.set_yscale("log")
    return _labelled(ax, "t", f"P[{quantity} > t]", [result])


def histogram(result: Result, quantity: str, *, ax: "Axes | None" = None, bins: int = 40) -> "Axes":
    """The trials' values, with the estimate, its interval and the tightest bound.

    Args:
        result: What `run` gave.
        quantity: What to plot.
        ax: Where to draw. By default in a new figure.
        bins: The number of bars.

    Returns:
        The axes.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> result = js.run(experiment, js.measures.Stability(), trials=200)
        >>> ax = js.plots.histogram(result, "prediction_change", bins=2)
        >>> float(ax.containers[0].datavalues.sum()), ax.lines[-1].get_label()
        (200.0, 'prediction_change ≤ 0.125 (mean of n labels)')
    """
    values, estimate, ax = _finished(result, quantity), result[quantity], axes_to_draw_on(ax)
    if isinstance(bins, int):  # Matplotlib also takes their edges, or a rule
        checks.whole_number("bins", bins, most=10_000)
    ax.hist(values, bins, alpha=0.6)
    ax.axvline(estimate.value, color="black", linewidth=1.2, label=str(estimate))
    if estimate.low < estimate.value and np.isfinite([estimate.low, estimate.high]).all():
        ax.axvspan(estimate.low, estimate.high, color="black", alpha=0.15, lw=0)
    if (bound := result.bound(quantity)) and _is_useful(bound) and bound.value is not None:
        ax.axvline(bound.value, color=THEORY, linestyle="--", label=literal(bound))
    return _labelled(ax, quantity, "trials", [result])


def estimates(
    result: Result, quantities: Sequence[str] | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """One row per quantity: its value, its interval, and a tick at its tightest bound.

    Args:
        result: What `run` gave.
        quantities: Those to show. By default all.
        ax: Where to draw. By default in a new figure.

    Returns:
        The axes.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> result = js.run(experiment, js.measures.Gap(), trials=200)
        >>> [label.get_text() for label in js.plots.estimates(result).get_yticklabels()]
        ['train_risk', 'risk', 'gap', 'abs_gap']
    """
    _require_result(result)
    names, is_new, ax = list(quantities or result), ax is None, axes_to_draw_on(ax)
    if is_new:
        figure: Any = ax.figure
        figure.set_figheight(max(figure.get_figheight(), 0.8 + 0.22 * len(names)))
    for row, name in enumerate(names):
        estimate, bound = result[name], result.bound(name)
        sampled_maximum = np.isnan(estimate.stderr) and estimate.kind == "lower bound"
        if not sampled_maximum:
            ax.plot([estimate.low, estimate.high], [row, row], color="#0072B2", linewidth=2)
            ends = [estimate.low], [estimate.high]
            open_ends(ax, [row], [estimate.value], *ends, "#0072B2", horizontal=True)
        marker = _KIND_MARKERS[estimate.kind]
        ax.plot(estimate.value, row, marker, color="#0072B2", markersize=5, label=estimate.kind)
        if bound and _is_useful(bound) and bound.value is not None:
            ax.plot(bound.value, row, "|", color=THEORY, markersize=14, mew=2, label="theorem")
    ax.set_yticks(range(len(names)), [literal(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    return _labelled(ax, f"value, with its {100 * result.level:g}% interval", "", [result])


def axes_to_draw_on(ax: "Axes | None") -> "Axes":
    """The caller's, or new ones."""
    return panels(1)[0] if ax is None else for_print(ax)


def panels(count: int) -> list["Axes"]:
    """So many axes with the same scales, in a new figure of pyplot's."""
    from matplotlib import pyplot

    rows = math.ceil(count / _MOST_ACROSS)
    columns = math.ceil(count / rows)
    size = (5.2, 3.6) if count == 1 else (0.6 + 2.8 * columns, 0.6 + 2.7 * rows)
    figure = growing(pyplot.figure(figsize=size, layout="constrained"))
    found = [figure.add_subplot(rows, columns, 1)]
    for at in range(1, count):
        found.append(figure.add_subplot(rows, columns, at + 1, sharex=found[0], sharey=found[0]))
        found[-1].tick_params(axis="y", which="both", labelleft=at % columns == 0)
    return [*map(styled, found)]


def estimate_band(
    ax: "Axes", x: ArrayLike, points: Sequence[Estimate], label: str, **style: Any
) -> "Axes":
    """A line through estimates, with their intervals as a band.

    The label says if any are only bounds. If all are lower bounds, there is no band.

    Args:
        ax: Where to draw.
        x: The position of each estimate.
        points: The estimates.
        label: The line's name in the legend.
        **style: Passed to matplotlib's `plot`.

    Returns:
        The axes.

    Examples:
        >>> from matplotlib import pyplot
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> result = js.run(experiment, js.measures.Stability(), trials=200)
        >>> ax = js.plots.estimate_band(pyplot.gca(), [8], [result["max_loss_change"]], "Mean")
        >>> ax.lines[-1].get_label()
        'Mean (lower bound)'
    """
    value, low, high = np.array([(p.value, p.low, p.high) for p in points]).T
    if all(point.kind == "lower bound" for point in points):
        high = low
    return band(ax, x, value, low, high, with_kind(label, points), **style)


def with_kind(label: str, points: Iterable[Estimate]) -> str:
    """The label, followed by the kind of bound that any of these are."""
    kinds = {point.kind for point in points}
    if not (sides := " or ".join(sorted(kinds - {"estimate"}))):
        return label
    return f"{label}{' ' * bool(label)}({sides}{' in places' * ('estimate' in kinds)})"


def dashed(ax: "Axes", x: ArrayLike, values: Any, label: str, colour: Any = None) -> None:
    # A point alone, or between two gaps, draws no line.
    marker = "_" if np.isnan(values).any() or len(values) == 1 else None
    ax.plot(
        x, values, "--", color=colour or THEORY, linewidth=1.2, marker=marker, label=literal(label)
    )


def _labelled(ax: "Axes", x: str, y: str, results: Sequence[Result]) -> "Axes":
    failed = sum(max(estimate.failed for estimate in result.values()) for result in results)
    return with_labels(ax, x, y, failed)


def with_labels(ax: "Axes", x: str, y: str, failed: int) -> "Axes":
    ax.set(xlabel=literal(x), ylabel=literal(y))
    if failed:
        ax.plot([], [], " ", label=f"{failed:,} trials failed")
    legend(ax)
    return ax


def _positions(results: list[Result], x: Any) -> np.ndarray:
    if not results:
        raise ValueError("There is no result to plot.")
    for result in results:
        checks.instance("Each result", result, Result, "what jaxstab.run returns")
    if isinstance(x, str):
        try:
            x = [operator.attrgetter(x)(each.experiment or each._subject) for each in results]
        except AttributeError:
            raise ValueError(
                f'The experiment has no field {x!r}. Try "n" or "learner.k".'
            ) from None
    positions = np.array([x(result) for result in results] if callable(x) else x, float)
    if positions.shape != (len(results),):
        raise ValueError(f"x must give one number for each of the {len(results)} results.")
    return positions


def _require_result(result: Result) -> None:
    checks.instance("result", result, Result, "what run returns, or one learner's from compare")


def _finished(result: Result, quantity: str) -> np.ndarray:
    _require_result(result)
    if result[quantity].failed == result.trials:
        raise ValueError(f"Every trial failed for {quantity!r}, so there is nothing to plot.")
    return result.samples[quantity][~np.isnan(result.samples[quantity])]


def _is_useful(bound: Bound | None) -> bool:
    return bound is not None and not bound.vacuous
