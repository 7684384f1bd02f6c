"""Scores that may tell two laws of models apart, and how pilot fits determine them."""

import abc
import math
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

Seen = Float[Any, "*fits k"]  # the numbers that an attacker sees of each model
Pilot = Float[np.ndarray, "fits k"]

ROUNDINGS = 64  # of a number, within which two compilations of one function may differ
_WIDE = 256  # numbers, beyond which a covariance is estimated from as many fits


class Score(eqx.Module):
    """A number for one model, or NaN if any of what is seen is. It takes NumPy and JAX alike."""

    @abc.abstractmethod
    def __call__(self, seen: Seen) -> Float[Any, "*fits"]: ...


class Itself(Score):
    def __call__(self, seen: Seen) -> Float[Any, "*fits"]:
        return seen[..., 0]


class Size(Score):
    def __call__(self, seen: Seen) -> Float[Any, "*fits"]:
        return seen.shape[-1] + 0 * seen.sum(-1)


class Linear(Score):
    centre: Float[np.ndarray, " k"]
    weights: Float[np.ndarray, " k"]

    def __call__(self, seen: Seen) -> Float[Any, "*fits"]:
        # A matrix product would round a row by its place in the chunk, which varies between runs.
        return ((seen - self.centre) * self.weights).sum(-1)


class LikelihoodRatio(Score):
    """That of independent coordinates, which are Laplace for power 1 and normal for power 2."""

    centres: Float[np.ndarray, "2 k"]
    inverse_scales: Float[np.ndarray, "2 k"]
    power: int = eqx.field(static=True)

    def __call__(self, seen: Seen) -> Float[Any, "*fits"]:
        first, second = (
            abs((seen - self.centres[side]) * self.inverse_scales[side]) ** self.power
            for side in range(2)
        )
        return (first - second).sum(-1)


def candidates(first: Pilot, second: Pilot, parts: dict[str, int]) -> Iterator[tuple[str, Score]]:
    """Scores to choose from, each with its name.

    Args:
        first: What was seen of some fits on the first table.
        second: The same on the second, with the same seeds. Their noise cancels in the difference,
            so a few fits show which way the law has moved, even among many parameters.
        parts: The name and the length of each stretch of what is seen.
    """
    whole = f"the {' and '.join(parts)}"
    if first.shape[1] != second.shape[1]:
        yield "the size of the model", Size()
        return
    if (k := first.shape[1]) == 1:
        yield whole, Itself()
    sound = ~np.isnan(first).any(1) & ~np.isnan(second).any(1)
    if sound.sum() < 2:
        yield "whether the fit fails", Size()
        return
    sides = np.stack([first[sound], second[sound]], dtype=float)
    centre, moves = sides[0].mean(0), sides[1] - sides[0]
    shift, spreads = moves.mean(0), sides.std(1)
    scale = np.maximum(np.hypot(*spreads) / math.sqrt(2), np.abs(shift) / 1000)
    varies = np.maximum(scale, np.abs(shift)) > ROUNDINGS * np.finfo(first.dtype).eps * abs(centre)
    scale = np.where(varies, scale, np.inf)
    # Among many coordinates, those that have not clearly moved would only add noise.
    clear = shift * (np.square(shift) * len(moves) > 2 * math.log(k) * moves.var(0))
    stretches = {whole: slice(k)} if k > 1 else {}
    if len(parts) > 1:
        ends = np.cumsum([0, *parts.values()])
        stretches |= {f"the {name}": slice(*ends[at : at + 2]) for at, name in enumerate(parts)}
    for name, stretch in stretches.items():
        noise = (sides[0, :, stretch] - centre[stretch]) / scale[stretch]
        directions = [(clear / scale)[stretch], *_whitened(noise, (shift / scale)[stretch])]
        for direction in directions:
            weights = np.zeros(k)
            weights[stretch] = direction / scale[stretch]
            yield f"a linear discriminant of {name}", Linear(centre, weights)
    medians = np.median(sides[0], 0) + np.outer([0, 1], np.median(moves, 0))
    deviations = np.abs(sides - medians[:, None]).mean(1)
    for law, centres, scales, power in (
        ("normal", centre + np.outer([0, 1], clear), spreads, 2),
        ("Laplace", medians, deviations, 1),
    ):
        inverse = 1 / np.maximum(scales, scale / 100)
        yield f"a {law} likelihood ratio of {whole}", LikelihoodRatio(centres, inverse, power)


def _whitened(noise: Pilot, shift: Float[np.ndarray, " k"]) -> Iterator[Float[np.ndarray, " k"]]:
    """(Σ + λI)⁻¹·shift up to a factor, for a λ that suits few fits, and one that suits many."""
    k = len(shift)
    noise = noise[: 64 * k if k <= _WIDE else _WIDE]
    _, strengths, axes = np.linalg.svd(noise / math.sqrt(len(noise)), full_matrices=False)
    for ridge in 4 * k / len(noise), 1e-4:
        yield shift - axes.T @ (axes @ shift * strengths**2 / (strengths**2 + ridge))
