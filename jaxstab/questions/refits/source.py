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
from jaxstab.core.host_calls import Failures
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Loss
from jaxstab.designs import Design, Seeds
from jaxstab.distributions.table.resampled import Resampled
from jaxstab.distributions.table.table import Table
from jaxstab.engine.executor import Executor
from jaxstab.engine.padding import require_padding_skipped
from jaxstab.engine.progress import Progress
from jaxstab.identity.computation import cache_key
from jaxstab.questions.refits.task import Refit, Refitted, RefitTrial, Sizes
from jaxstab.tracing import Scope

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
    client: Any = None
    failures: Failures = dataclasses.field(default_factory=Failures)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"client": None}  # a connection cannot be pickled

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
        with Executor(None, self.devices, quiet=True) as executor:
            return executor.gather(self.whole, self.seed, 0, 1, few=True)  # the refits warn

    def chunks(self, start: int, stop: int) -> Generator[Refitted, None, None]:
        task, batch_size = self.task, self.batch_size
        if task.sizes is not None:
            task, batch_size = dataclasses.replace(task, sizes=self._sizes(start, stop)), 1
        is_closed = getattr(self.client, "status", None) in ("closing", "closed")
        client = None if is_closed else self.client
        with Executor(batch_size, self.devices, self.progress, client=client) as executor:
            executor.failures = self.failures
            with contextlib.closing(executor.stream(task, self.seed, start, stop)) as stream:
                yield from stream

    def replay(self, index: int) -> RefitTrial:
        with Scope(self.task.experiment.dtype, cache_key(self.task).code).entered():
            seed = jnp.asarray(random.seed_words(self.seed))
            return RefitTrial(self.task.experiment, seed, jnp.uint32(index))

    def _sizes(self, start: int, stop: int) -> tuple[int, ...]:
        with Executor(None, self.devices, quiet=True) as executor:
            sizes = np.unique(executor.gather(Sizes(self.task.experiment), self.seed, start, stop))
        if len(sizes) > _MANY_SIZES:
            warnings.warn(
                f"The samples have {len(sizes)} sizes, and this learner cannot skip rows of weight "
                "0, so it is compiled for each size. That is slow. A fit that uses a parameter "
                "`weights` in all that it computes is compiled once.",
                stacklevel=5,
            )
        return tuple(sizes.tolist())
