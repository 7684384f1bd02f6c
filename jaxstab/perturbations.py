"""Ways to make a neighbour S′ of a sample S. Rows are numbered from 0."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.data import Dataset, Edits, Sample, size_of
from jaxstab.core.domain import Domain
from jaxstab.core.perturbation import Perturbation

__all__ = ["FlipLabel", "Perturbation", "RemoveOne", "ReplaceOne", "ReplaceSeveral"]


class _OneRow(Perturbation):
    index: int | None = eqx.field(default=None, static=True)

    def __post_init__(self) -> None:
        if self.index is not None:
            self.index = checks.whole_number("index", self.index, least=0)

    def check(self, domain: Domain, n: int) -> None:
        if self.index is not None and self.index >= n:
            raise ValueError(f"{self!r} is beyond the sample: its {n} rows are 0 to {n - 1}.")

    def _row(self, key: PRNGKeyArray, sample: Sample) -> Int[Array, "1"]:
        if self.index is None:
            return random.integers(key, (1,), size_of(sample))
        return jnp.array([self.index], jnp.int32)

    @property
    def _which(self) -> str:
        return "one row" if self.index is None else f"row {self.index}"


class ReplaceOne(_OneRow):
    """Replace the row at `index`, or a uniformly random one, by a fresh draw.

    This is the neighbour that the theorems on stability speak of, and the measures' default.

    Args:
        index: The row's position, from 0. By default it is drawn in each trial.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> measure = js.measures.Stability(perturbation=js.perturbations.ReplaceOne())
        >>> result = js.run(experiment, measure, trials=200)
        >>> 1 / 16 in result["prediction_change"]  # half of the time, the mean moves by 1/8
        True
    """

    _takes_padding: ClassVar = True

    def edits(self, key: PRNGKeyArray, sample: Sample, fresh: Callable[[], Dataset]) -> Edits:
        return Edits(self._row(key, sample), fresh())

    @property
    def fresh_rows(self) -> int:
        return 1

    @property
    def replaced_rows(self) -> int:
        return 1

    def __str__(self) -> str:
        return f"{self._which} is replaced"


class RemoveOne(_OneRow):
    """Remove the row at `index`, or a uniformly random one. The others keep their order.

    Args:
        index: The row's position, from 0. By default it is drawn in each trial.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> neighbour = js.replay(experiment, 0).neighbour(js.perturbations.RemoveOne(3))
        >>> neighbour.edits.rows.tolist(), len(neighbour.sample)
        ([3], 7)
    """

    _takes_padding: ClassVar = True

    def edits(self, key: PRNGKeyArray, sample: Sample, fresh: Callable[[], Dataset]) -> Edits:
        return Edits(self._row(key, sample))

    @property
    def removed_rows(self) -> int:
        return 1

    def __str__(self) -> str:
        return f"{self._which} is removed"


class FlipLabel(_OneRow):
    """Give the row at `index`, or a uniformly random one, a random one of the other classes.

    The labels must name classes. The row keeps its features, and any tokens that are padding.

    Args:
        index: The row's position, from 0. By default it is drawn in each trial.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> trial = js.replay(experiment, 0)
        >>> flipped = trial.neighbour(js.perturbations.FlipLabel(3))
        >>> abs(float(flipped.model) - float(trial.model))  # the mean label moves by 1/n
        0.125
    """

    _takes_padding: ClassVar = True

    def edits(self, key: PRNGKeyArray, sample: Sample, fresh: Callable[[], Dataset]) -> Edits:
        row, classes = self._row(key, sample), sample.domain.classes
        assert classes is not None
        old, ignore = sample.take(row), getattr(sample.domain, "ignore", None)
        codes, is_class = old.y.astype(jnp.int32), ignore is not None and 0 <= ignore < classes
        if is_class:  # the other classes are numbered without it
            codes, classes = codes - (codes > ignore), classes - 1
        shift = 1 if classes == 2 else 1 + random.integers(key, old.y.shape, classes - 1, stream=1)
        label = (codes + shift) % classes
        if ignore is not None:
            label = jnp.where(old.y == ignore, ignore, label + (is_class & (label >= ignore)))
        return Edits(row, dataclasses.replace(old, y=label.astype(old.y.dtype)))

    def check(self, domain: Domain, n: int) -> None:
        super().check(domain, n)
        if domain.classes is None:
            raise ValueError(
                "FlipLabel() needs class labels, such as 0 and 1, but these labels are numbers. "
                "Use ReplaceOne()."
            )

    @property
    def replaced_rows(self) -> int:
        return 1

    def __str__(self) -> str:
        return f"the label of {self._which} is flipped"


class ReplaceSeveral(Perturbation):
    """Replace `count` distinct random rows by fresh draws.

    A bound that is proved for one row is multiplied by `count`.

    Args:
        count: How many rows, at most n.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> measure = js.measures.Stability(perturbation=js.perturbations.ReplaceSeveral(2))
        >>> js.run(experiment, measure, trials=200)["max_prediction_change"].value  # 2/n
        0.25
    """

    count: int = eqx.field(static=True)
    _takes_padding: ClassVar = True

    def __post_init__(self) -> None:
        self.count = checks.whole_number("count", self.count)

    def edits(self, key: PRNGKeyArray, sample: Sample, fresh: Callable[[], Dataset]) -> Edits:
        return Edits(random.shuffled(key, size_of(sample), jnp.arange(self.count)), fresh())

    @property
    def fresh_rows(self) -> int:
        return self.count

    def check(self, domain: Domain, n: int) -> None:
        if self.count > n:
            raise ValueError(f"{self!r} replaces more rows than the sample has: n = {n}.")

    @property
    def replaced_rows(self) -> int:
        return self.count

    def __str__(self) -> str:
        return f"{self.count} rows are replaced"
