"""The laws that a search tries: where it starts, and how it changes one.

A candidate is a fixed number of equally likely rows, and an atom's mass is the share that are its
copies. So one set of positions draws a sample from every candidate, and the samples of two differ
only in the rows in which the two do.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxstab.questions.worst.space import Space

Option = TypeVar("Option")
Mask = Bool[np.ndarray, " rows"]

# Where the features of a part of a law lie, and how they are labelled. Some are drawn more often.
_PLACES = ("boundary", "boundary", "axes", "inside", "centre", "given")
_LABELLINGS = ("constant", "constant", "constant", "coin", "pairs", "random", "given")
_APART = 1e-3  # of its distance from the centre, between a row and the other of its pair


class Rows(NamedTuple):
    x: Float[np.ndarray, "rows d"]
    y: Shaped[np.ndarray, "rows *label"]

    @property
    def labels(self) -> Shaped[np.ndarray, " rows"]:
        """Of a vector label, its first entry."""
        return self.y.reshape(len(self.y), -1)[:, 0]

    def take(self, positions: np.ndarray) -> "Rows":
        return Rows(self.x[positions], self.y[positions])

    def merged(self) -> tuple["Rows", Float[np.ndarray, " atoms"]]:
        """The distinct rows and their shares, from the largest."""
        whole = np.hstack([self.x, self.y.reshape(len(self.y), -1)])
        _, firsts, counts = np.unique(whole, axis=0, return_index=True, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return self.take(firsts[order]), counts[order] / len(whole)


class Candidates:
    """Draws laws of `size` rows in a space.

    Args:
        given: Rows of the experiment's own distribution. If the space is a table's, all of them.
    """

    def __init__(self, space: Space, given: Rows, size: int, rng: np.random.Generator) -> None:
        self._space, self._size, self._rng, facts = space, size, rng, space.facts
        self._given = given if space.table is not None else self._nearest(given)
        self._levels = np.arange(facts.classes) if facts.classes else np.array(facts.labels)
        self._centre = sum(facts.features) / 2

    def usual(self) -> list[Rows]:
        """Laws that are often the worst, from the simplest, and then the experiment's own."""
        laws = self._noise() if self._space.table is None else self._extremes()
        return [*map(_by_label, [*laws, self._part(self._size, self._size, "given", "given")])]

    def random(self) -> Rows:
        """A mixture of up to four parts, some of them rare."""
        evenness = np.full(self._choice((1, 2, 2, 2, 3, 4)), self._choice((0.4, 2)))
        sizes = self._rng.multinomial(self._size, self._rng.dirichlet(evenness))
        parts = [self._any_part(size) for size in sizes if size]
        return _by_label(Rows(*map(np.concatenate, zip(*parts, strict=True))))

    def changed(self, law: Rows) -> Rows:
        """The law after one change or a few."""
        change = self._choice((self._reweighted, self._replaced, self._moved))
        new = change(law, self._group(law))
        is_same = all(map(np.array_equal, new, law))
        return self.changed(new) if self._rng.random() < (0.9 if is_same else 0.25) else new

    def _noise(self) -> list[Rows]:
        """Labels that the features say nothing of. Then scattered rows around the other label."""
        size, spread = self._size, [("axes", "coin"), ("boundary", "coin")]
        spread += [("boundary", "pairs"), ("inside", "pairs")]
        x, y = self._part(size, size, "boundary", "constant")
        x[: size // 3] = self._features(x[:1].shape, "centre")
        y[: size // 3], y[size // 3 :] = self._levels[0], self._levels[-1]
        at_one_point = self._part(size, 1, "boundary", "coin")
        return [at_one_point, *(self._part(size, size, *each) for each in spread), Rows(x, y)]

    def _extremes(self) -> list[Rows]:
        """The table's rows with the least and the largest label, and a tenth of it at each end."""
        shuffled = self._rng.permutation(len(self._given.y))
        order = shuffled[np.argsort(self._given.labels[shuffled], kind="stable")]
        ends = np.stack([order, order[::-1]], axis=1)
        counts = 1, -(-len(order) // 10)
        return [self._given.take(np.resize(ends[:count], self._size)) for count in counts]

    def _group(self, law: Rows) -> Mask:
        """All rows, or those that are like one of them."""
        pivot = self._rng.integers(self._size)
        distances = np.square(law.x - law.x[pivot]).sum(1)
        near, here = distances <= np.quantile(distances, self._share()), distances == 0
        apart = np.abs(law.labels - law.labels[pivot])
        alike, similar = apart == 0, apart <= np.quantile(apart, self._share() / 2)
        return self._choice((np.ones_like(alike), alike, similar, near, here, here & alike))

    def _reweighted(self, law: Rows, group: Mask) -> Rows:
        """With the odds of the group raised or lowered, so that a rare one changes by few rows."""
        rng, losing = self._rng, self._choice((group, ~group))
        count, odds = int(losing.sum()), np.exp(-abs(rng.normal(0, 0.7)))
        if not 0 < count < self._size:
            return law
        left = int(self._size * odds * count / (odds * count + self._size - count))
        positions = np.arange(self._size)
        donors = np.resize(rng.permutation(positions[~losing]), count - left)
        positions[rng.permutation(positions[losing])[left:]] = donors
        return law.take(positions)

    def _replaced(self, law: Rows, group: Mask) -> Rows:
        """With new rows for some of the group, or copies of one row."""
        chosen = group & (self._rng.random(self._size) < self._choice((1, self._share())))
        if not chosen.any():
            return law
        is_copy, donor = self._rng.random() < 0.3, self._rng.integers(self._size, size=1)
        return self._with(law, chosen, law.take(donor) if is_copy else self._any_part(chosen.sum()))

    def _with(self, law: Rows, chosen: Mask, offered: Rows) -> Rows:
        """With the features that are offered, the labels or both. A table's go together."""
        new = Rows(law.x.copy(), law.y.copy())
        is_table = self._space.table is not None
        for field in [0, 1] if is_table else self._choice(([0], [0], [1], [0, 1])):
            new[field][chosen] = offered[field]
        return new

    def _moved(self, law: Rows, group: Mask) -> Rows:
        """With the group's rows shifted or stretched alike, or turned into their opposites."""
        if self._space.table is not None:
            return law
        rng, facts, (x, y) = self._rng, self._space.facts, law.take(group)
        step = 0.05 ** rng.random()
        style = self._choice(("shift", "shift", "stretch", "stretch", "mirror"))

        def move(values: np.ndarray, centre: float, reach: float) -> np.ndarray:
            if style == "shift":
                return values + step * reach * rng.normal(size=values.shape[1:])
            factor = -1 if style == "mirror" else np.exp(2 * step * rng.normal())
            return centre + factor * (values - centre)

        is_ball = self._space.shape == "ball"
        x = move(x, self._centre, facts.features.width / 2 / (x.shape[1] ** 0.5 if is_ball else 1))
        if facts.classes:
            y = (y + rng.integers(1, facts.classes)) % facts.classes
        else:
            y = move(y, sum(facts.labels) / 2, facts.labels.width)
        return self._with(law, group, self._nearest(Rows(x, y)))

    def _any_part(self, size: int) -> Rows:
        points = self._choice((1, size, round(size ** self._rng.random())))
        return self._part(size, points, self._choice(_PLACES), self._choice(_LABELLINGS))

    def _part(self, size: int, points: int, place: str, labelling: str) -> Rows:
        """Rows at so many points. Under "coin" each point has every label, and "pairs" nearly."""
        rng, levels, is_table = self._rng, self._levels, self._space.table is not None
        together = len(levels) if labelling in ("coin", "pairs") and not is_table else 1
        point, rank = np.divmod(np.arange(size), together)
        point %= points
        given = self._given.take(np.resize(rng.permutation(len(self._given.x)), points))
        if is_table:
            return given.take(point)
        x = (given.x if place == "given" else self._features(given.x.shape, place))[point]
        if labelling == "given":
            return Rows(x, given.y[point])
        if labelling == "pairs" and self._space.facts.bits:
            x[:, 0] = (x[:, 0] + rank) % 2
        elif labelling == "pairs":
            x += _APART * rank[:, None] / together * (self._centre - x)
        drawn = rng.integers(len(levels), size=given.y.shape)
        drawn = drawn[0 * point if labelling == "constant" else point]
        return Rows(x, levels[(drawn.T + rank).T % len(levels)].astype(given.y.dtype))

    def _features(self, shape: tuple[int, ...], place: str) -> Float[np.ndarray, "points d"]:
        (points, d), rng, width = shape, self._rng, self._space.facts.features.width
        directions = rng.normal(size=shape) * (place != "centre")
        if place == "axes":  # each in turn, and then each the other way
            turn, axis = np.divmod(np.arange(points) + rng.integers(2 * d), d)
            directions = (axis[:, None] == np.arange(d)) * (-1.0) ** turn[:, None]
        unlabelled = np.zeros(0)
        far = self._nearest(Rows(self._centre + 1e9 * width * directions, unlabelled)).x
        if place != "inside" or self._space.facts.bits:
            return far
        return self._centre + rng.random(shape) * (far - self._centre)

    def _nearest(self, rows: Rows) -> Rows:
        found = self._space.nearest(*rows)  # type: ignore[arg-type]
        return Rows(found.x, found.y)

    def _share(self) -> float:
        """From one row to all, and more often large."""
        return float(self._size) ** -(self._rng.random() ** 2)

    def _choice(self, options: Sequence[Option]) -> Option:
        return options[int(self._rng.integers(len(options)))]


def _by_label(law: Rows) -> Rows:
    """In this order unrelated laws draw much the same labels, so their difference is less noisy."""
    return law.take(np.argsort(law.labels, kind="stable"))
