"""The interface of a change to a sample."""

import abc
from collections.abc import Callable

import equinox as eqx
from jaxtyping import PRNGKeyArray

from jaxstab.core.data import Dataset, Edits, Sample
from jaxstab.core.domain import Domain


class Perturbation(eqx.Module):
    """A way to make a neighbour S′ of a sample S. Subclasses implement `edits` and `__str__`.

    Examples:
        >>> class SilenceFirst(js.perturbations.Perturbation):
        ...     def edits(self, key, sample, fresh):
        ...         rows = jnp.array([0])
        ...         old = sample.take(rows)
        ...         return js.Edits(rows, js.Dataset(old.x, 0 * old.y))
        ...     def __str__(self):
        ...         return "the first label is set to 0"
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> measure = js.measures.Stability(perturbation=SilenceFirst())
        >>> js.run(experiment, measure, trials=200)["max_prediction_change"].value  # 1/n
        0.125
    """

    @abc.abstractmethod
    def edits(self, key: PRNGKeyArray, sample: Sample, fresh: Callable[[], Dataset]) -> Edits:
        """How S′ differs from `sample`. `fresh()` draws `fresh_rows` new rows."""

    @abc.abstractmethod
    def __str__(self) -> str:
        """The change as a clause, such as "one row is replaced"."""

    @property
    def fresh_rows(self) -> int:
        """How many rows of S′ are new draws."""
        return 0

    @property
    def replaced_rows(self) -> int | None:
        """In how many rows S′ differs from S, if it has as many and they are rows of the domain."""
        return None

    @property
    def removed_rows(self) -> int:
        """How much shorter S′ is than S."""
        return 0

    def _resizes(self, domain: Domain) -> bool:
        """Whether S′ may have another number of rows, as when a group gives way to a larger one."""
        return bool(self.removed_rows or (self.fresh_rows and domain.padded))

    def check(self, domain: Domain, n: int) -> None:
        """Raise `ValueError` if this change cannot be made to n such rows."""
