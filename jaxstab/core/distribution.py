"""The interface of a distribution of rows."""

import abc
import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Shaped

from jaxstab.core import random, sizes
from jaxstab.core.conditioning import Spectrum, spectrum
from jaxstab.core.data import Dataset, Edits, Sample, as_matrix, masses, padded
from jaxstab.core.declarations import LinearModels
from jaxstab.core.domain import REALS, Domain, Range
from jaxstab.core.fit import Fit
from jaxstab.core.learner import Learner, QueryAnswerer
from jaxstab.core.loss import Loss
from jaxstab.core.memo import Memoizing, memoized
from jaxstab.core.overrides import Overridable, outdated
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.random import Role
from jaxstab.notes import Note
from jaxstab.tracing import Scope

RiskFormula = Callable[[Fit], Float[Array, ""]]
PILOT_ROWS = 256


class Part(NamedTuple):
    """One set of rows in a trial.

    Attributes:
        role: What the rows are for.
        size: How many there are. Like `start` and `n`, it can be a `Size` only for `_dealer`.
        start: Where they lie in the trial's shuffle of a finite table; negative counts from the
            end. Parts that a quantity sets against each other never overlap.
        n: For rows that are not trained on, the size of a training sample.
        samples: For such rows, how many training samples they must lie outside of.
    """

    role: Role
    size: int
    start: int
    n: int = 0
    samples: int = 0


class Population(NamedTuple):
    """Rows with probabilities."""

    x: Float[Array, "n d"]
    y: Shaped[Array, "n *label"]
    mass: Float[Array, " n"]

    @classmethod
    def of(cls, sample: Sample) -> "Population":
        return cls(as_matrix(sample.x), sample.y, masses(sample))


class Shortcut(NamedTuple):
    """A distribution with the same law that draws a statistic first, and rows only on demand."""

    name: str
    distribution: "Distribution"


class Distribution(Overridable, Memoizing):
    """A source of rows. Subclasses implement `sample`; the rest is optional.

    To declare what holds for the rows, such as that labels are classes, override `domain`.

    Examples:
        >>> class Line(js.distributions.Distribution):
        ...     def sample(self, key, n):
        ...         x = jax.random.uniform(key, (n, 1))
        ...         return js.Dataset(x, 2 * x[:, 0])
        >>> w, b = js.replay(js.Experiment(js.learners.Ridge(), Line(), n=8), 0).model
        >>> round(float(w[0]), 3)
        2.0
    """

    _assumes: ClassVar = dict.fromkeys(
        ("risk_formula", "answer_formula", "population", "shortcut", "_dealer"), ("sample", "deal")
    )

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, n: int) -> Sample:
        """Draw n rows."""

    @property
    def domain(self) -> Domain:
        """What holds for every row. It may depend on static fields only."""
        return Domain()

    @property
    def capacity(self) -> int | None:
        """How many rows, or groups, one trial can draw, if they run out."""
        return None

    @property
    def notes(self) -> Sequence[Note]:
        """What a reader of any result on this distribution must know."""
        return ()

    def smallest_singular_value(self, n: int, centred: bool) -> float | None:
        """That of the scaled features, if it is known to be too small for float32 to solve for."""
        if (found := self._spectrum(centred)) is None:
            return None
        # With too few rows the shortest solution decides, and it weighs the scales together.
        return float(found.sizes[-1]) if found.uneven and len(found.sizes) >= n else found.faint

    def _least_spreads(self) -> tuple[float, float]:
        """That of the standardized features in any direction, and that of any one feature."""
        found = self._spectrum(centred=True)
        return (1.0, 1.0) if found is None else (found.least, float(found.sizes[-1]))

    def _spectrum(self, centred: bool) -> Spectrum | None:
        """None for the built-in laws, which are well conditioned."""
        pilot = self._pilot()
        return pilot and memoized(self, ("spectrum", centred), lambda: spectrum(pilot[0], centred))

    def _label_width(self) -> float:
        """How far apart the labels lie, if their range is not declared."""
        pilot = self._pilot()
        return math.inf if pilot is None or pilot[1] is None else float(np.ptp(pilot[1]))

    def _pilot(self) -> tuple[PyTree, PyTree] | None:
        """The features and labels of some rows, if the sampler is the user's."""

        def draw(key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
            rows = self.sample(key, PILOT_ROWS).dense()
            return as_matrix(rows.x), rows.y

        def drawn() -> tuple[PyTree, PyTree] | None:
            # A trial reports what is wrong with the sampler.
            with contextlib.suppress(Exception), Scope(code=object()).entered():
                x, y = jax.device_get(jax.jit(draw)(jax.random.key(0, impl="threefry2x32")))
                return (x, y) if np.isfinite(x).all() else None
            return None

        return memoized(self, "pilot", drawn) if self._is_users else None

    @property
    def _inherits_domain(self) -> bool:
        """Whether the domain is that of a built-in, whose subclass draws other rows."""
        return outdated(type(self), "domain", ["sample", "deal"]) and self.domain != Domain()

    def _as_drawn(self) -> Domain:
        """The domain, with the weights that a subclass draws, and without its parent's ranges."""

        def has_weights() -> bool:
            with contextlib.suppress(Exception), Scope(code=object()).entered():  # a trial says why
                drawn = jax.eval_shape(lambda: self.sample(jax.random.key(0), 2).weights)
                return drawn is not None
            return False

        domain, is_ours = self.domain, type(self).sample.__module__.startswith("jaxstab.")
        if self._inherits_domain:
            domain = dataclasses.replace(
                domain,
                features=domain.features if domain.bits else REALS,
                feature_norm=math.inf,
                labels=domain.labels if domain.whole_labels else REALS,
            )
        if is_ours or domain.weights or domain.padded or not memoized(self, "weights", has_weights):
            return domain
        return dataclasses.replace(domain, weights=Range(0.0, math.inf))

    @property
    def _is_users(self) -> bool:
        return not type(self).sample.__module__.startswith("jaxstab.")

    def deal(self, key: PRNGKeyArray, part: Part) -> Sample:
        """One part of the trial that has this key. By default the parts are independent."""
        return self.sample(random.role_key(key, part.role), part.size)

    def _dealer(self, key: PRNGKeyArray) -> Callable[[Part], Sample]:
        """`deal` for one trial, whose parts may then share work, and may be padded."""
        return lambda part: padded(
            self.deal(key, part._replace(size=sizes.most(part.size))), part.size
        )

    @property
    def _shape(self) -> tuple[int | None, int]:
        """Its number of rows if it is a table, and roughly the numbers in a row's features."""
        return None, 32

    def _horizon(self, n: int) -> int | None:
        """If test rows are those that follow a sample in time, how many always do."""
        return None

    def _without_values(self, classes: int | None) -> "Distribution":
        """Without what was read from a table's values, where the labels name so many classes."""
        return self

    def in_proportion(self, rows: Sample, part: Part) -> Sample:
        """The rows of this part, weighted so that a mean over them stands for the population."""
        return rows

    def _largest_factor(self, n: int) -> float:
        """The most by which `in_proportion` multiplies a weight in a sample of size n."""
        return 1.0

    def _require_beside(self, n: int, needed: int, purpose: str) -> None:
        """Raise `ValueError` if it has so many rows, but cannot deal them with a sample of n."""

    def lengths(self, n: int) -> tuple[int, int]:
        """The fewest rows in a sample of size n, and the length of its arrays."""
        return n, n

    def perturbed(
        self,
        key: PRNGKeyArray,
        perturbation: Perturbation,
        sample: Sample,
        n: int,
        fresh: Callable[[], Dataset],
    ) -> tuple[Sample, Edits]:
        """The sample of the trial that has this key, and the edits that make its neighbour."""
        return sample, perturbation.edits(random.role_key(key, Role.PERTURBATION), sample, fresh)

    def risk_formula(self, learner: Learner, loss: Loss) -> RiskFormula | None:
        """The exact population risk of this learner's models, if it can be computed.

        Whether there is one may depend on static fields only.
        """
        return None

    def answer_formula(self, learner: QueryAnswerer) -> Callable[[], Float[Array, " m"]] | None:
        """The exact population value of each of this learner's queries, if it can be computed."""
        return None

    def population(self, models: LinearModels) -> Callable[[], Population] | None:
        """Weighted rows on which these models have the same least risk, under a convex loss."""
        return None

    def shortcut(self, statistic: str, n: int) -> Shortcut | None:
        """A quicker way to draw n rows, for a learner that reads only `statistic` of them."""
        return None


class Reordered(Distribution):
    """What a shortcut draws from: `plain`, except that `sample` deals the two training samples."""

    plain: Distribution
    _counts: ClassVar[bool] = False  # whether `sample` takes n as a `Size`, and builds no rows

    def _dealer(self, key: PRNGKeyArray) -> Callable[[Part], Sample]:
        return functools.partial(self.deal, key)

    def deal(self, key: PRNGKeyArray, part: Part) -> Sample:
        trained_on = part.role in (Role.SAMPLE, Role.REPLICA)
        return super().deal(key, part) if trained_on else self.plain.deal(key, part)

    @property
    def domain(self) -> Domain:
        return self.plain.domain

    def risk_formula(self, learner: Learner, loss: Loss) -> RiskFormula | None:
        return self.plain.risk_formula(learner, loss)

    def answer_formula(self, learner: QueryAnswerer) -> Callable[[], Float[Array, " m"]] | None:
        return self.plain.answer_formula(learner)

    def population(self, models: LinearModels) -> Callable[[], Population] | None:
        return self.plain.population(models)
