"""The code behind some refits, from which more can be computed."""

import contextlib
import dataclasses
import warnings
from collections.abc import Generator
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxstab.core import random
from jaxstab.core.experiment import Experiment
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Loss
from jaxstab.core.scope import Scope
from jaxstab.designs import Design, Seeds
from jaxstab.distributions.resampled import Resampled
from jaxstab.distributions.table import Table
from jaxstab.engine.cluster.stream import Workers
from jaxstab.engine.entry import Engine
from jaxstab.engine.padding import require_padding_skipped
from jaxstab.engine.progress import Progress
from jaxstab.identity.computation import outline_of
from jaxstab.questions.refits.task import Refit, Refitted, RefitTrial, Sizes

FRESH = 2**31  # the first refit that no `refit` or `extend` reaches
_MANY_SIZES = 16


@dataclasses.dataclass(frozen=True)
class Source:
    """Refits of one learner on one table, by their numbers."""

    task: Refit
    whole: Refit
    seed: int = 0
    batch_size: int | None = None
    devices: Any = None
    progress: Progress = None
    workers: Workers = dataclasses.field(default_factory=Workers)

    @classmethod
    def of(
        cls,
        learner: Learner,
        table: Table,
        design: Design,
        points: Table | None,
        labelled: bool,
        loss: Loss | None,
        dtype: str,
    ) -> "Source":
        def experiment_on(drawn: Resampled) -> Experiment:
            experiment = Experiment(learner, drawn, drawn.size, loss, dtype=dtype)
            require_padding_skipped(experiment)
            return experiment

        if not isinstance(design, Seeds) and (table.capacity or 2) < 2:
            raise ValueError(f"The table has one {table.domain.unit}. A design needs two or more.")
        drawn, sizes = Resampled.of(table, design), None
        try:
            experiment = experiment_on(drawn)
        except ValueError:  # if padding is not the cause, this raises it again
            experiment, sizes = experiment_on(dataclasses.replace(drawn, padded=False)), ()
        whole = Refit(experiment_on(Resampled.of(table, Seeds())), points, labelled, whole=True)
        return cls(Refit(experiment, points, labelled, sizes), whole)

    def whole_fit(self) -> Refitted:
        with Engine(None, self.devices) as engine, warnings.catch_warnings(action="ignore"):
            return engine.gather(self.whole, self.seed, 0, 1, few=True)  # the refits warn

    def chunks(self, start: int, stop: int) -> Generator[Refitted, None, None]:
        task, batch_size = self.task, self.batch_size
        if task.sizes is not None:
            task, batch_size = dataclasses.replace(task, sizes=self._sizes(start, stop)), 1
        if self.workers.available:
            yield from self.workers.stream(task, self.seed, start, stop, batch_size, self.progress)
            return
        with (
            Engine(batch_size, self.devices, self.progress) as engine,
            contextlib.closing(engine.stream(task, self.seed, start, stop)) as stream,
        ):
            yield from stream

    def failure_messages(self) -> list[str]:
        """Why fits failed, here or on the workers."""
        here = self.task.experiment.learner.declaration.failure_messages()
        return [*dict.fromkeys([*self.workers.remarks, *here])]

    def replay(self, index: int) -> RefitTrial:
        with Scope(self.task.experiment.dtype, outline_of(self.task).code).entered():
            seed = jnp.asarray(random.seed_words(self.seed))
            return RefitTrial(self.task.experiment, seed, jnp.uint32(index))

    def _sizes(self, start: int, stop: int) -> tuple[int, ...]:
        with Engine(None, self.devices) as engine:
            sizes = np.unique(engine.gather(Sizes(self.task.experiment), self.seed, start, stop))
        if len(sizes) > _MANY_SIZES:
            warnings.warn(
                f"The samples have {len(sizes)} sizes, and this learner cannot skip rows of weight "
                "0, so it is compiled for each size. That is slow. A fit that uses a parameter "
                "`weights` in all that it computes is compiled once.",
                stacklevel=5,
            )
        return tuple(sizes.tolist())
