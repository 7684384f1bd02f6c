"""One fit on a whole table, and what an attacker sees of it."""

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree, UInt32

from jaxstab.core import random, trees
from jaxstab.core.data import Dataset
from jaxstab.core.domain import UNIT
from jaxstab.core.model import Model, contents
from jaxstab.core.user_code import call_traced
from jaxstab.distributions.table.table import Table, all_rows
from jaxstab.engine.executor import Executor
from jaxstab.engine.task import Task
from jaxstab.hosted.summaries import Listed
from jaxstab.learners.host.learner import HostLearner
from jaxstab.questions.privacy.attack import Parts, side_by_side
from jaxstab.questions.privacy.scores import Score
from jaxstab.tracing import releasing

_ITEMS_SEEN = 256  # of a list of names or indices, whose capacity depends on the table's size
_LARGEST = 1e30  # for an infinite score of the user's
_SUREST = 30.0  # for an infinite logit


class Observed(Task):
    """Trial i gives the numbers that are seen of the fit with seed i, or NaN if it has failed.

    They depend on the model alone. So no fit is judged against the size of its rows, as a `Fit`
    is: that would tell the tables apart by itself.

    Attributes:
        points: Where it predicts.
        black_box: Whether only those predictions are seen.
        function: The user's score, of the model or else of those predictions. On the host, it is
            the learner's summary too.
        score: With one, a trial gives only that.
    """

    points: Table
    black_box: bool = eqx.field(static=True)
    function: Callable[[Any], Any] | None = eqx.field(static=True)
    score: Score | None = None

    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> PyTree:
        rows = self._rows(self.experiment.distribution.table)  # type: ignore[attr-defined]
        with releasing():
            model = self.experiment.learner.fit(random.trial_key(seed, index), rows)
        seen = {name: each for name, each in self._seen(model).items() if each.size}
        if not seen:
            raise ValueError(
                "There is nothing to tell the fits apart by. Let the model, or score, be numbers."
            )
        seen = {name: jnp.where(jnp.isfinite(seen[name]), seen[name], jnp.nan) for name in seen}
        return seen if self.score is None else self.score(side_by_side(dict(sorted(seen.items()))))

    def _seen(self, model: Model) -> dict[str, Float[Array, " _"]]:
        learner, points = self.experiment.learner, self._rows(self.points)
        if self.function is not None and not self.black_box and isinstance(learner, HostLearner):
            summary = learner.declaration.summary(model)  # type: ignore[misc]
            return {"given score": _flat(summary.parameters) + summary.state}
        if self.function is not None:
            given = learner.outputs(model, points).prediction if self.black_box else model
            found = _flat(call_traced("score", self.function, given))
            # A failed fit has no score, even where the function would make one of its NaN.
            found = jnp.where(jnp.isnan(_flat(given)).any(), jnp.nan, found)
            return {"given score": jnp.clip(found, -_LARGEST, _LARGEST)}
        if self.black_box:
            return {"predictions": self._predictions(model, points)}
        declared = learner.declaration
        predicts = declared.predicts and not (declared.transforms and points.domain.labelled)
        parameters = _flat(None if predicts and declared.model_is_rows else model)
        if declared.summary is not None:
            # A model on the host may be an object that cannot leave it.
            with contextlib.suppress(ValueError if predicts and declared.model_is_rows else ()):  # type: ignore[arg-type]
                parameters = _flat(declared.summary(model))
        # A few parameters say all that predictions could, and are quicker to count.
        wanted = min(len(points), parameters.size // 2 if parameters.size else len(points))
        if not (predicts and wanted):
            return {"parameters": parameters}
        points = points.take(jnp.arange(wanted)) if wanted < len(points) else points
        return {"parameters": parameters, "predictions": self._predictions(model, points)}

    def _predictions(self, model: Model, points: Dataset) -> Float[Array, " _"]:
        """Probabilities as logits, whose noise is nearer to normal."""
        learner, domain = self.experiment.learner, self.experiment.domain
        outputs = learner.outputs(model, points)
        said = trees.as_float(outputs.prediction)
        if outputs.score is not None and not self.black_box:
            said = trees.as_float(outputs.score)
        elif domain.classes and learner.declaration.prediction_range(domain).within(UNIT):
            said = jnp.clip(jax.scipy.special.logit(jnp.clip(said, 0, 1)), -_SUREST, _SUREST)
        return said.ravel()

    def _rows(self, table: Table) -> Dataset:
        return all_rows(table).within(self.experiment.domain)


@dataclasses.dataclass
class Streams:
    """The `Fits` of two tasks.

    Attributes:
        on_device: Whether models are scored where they are fitted, which takes a compilation.
    """

    executor: Executor
    tasks: Sequence[Observed]
    seed: int
    on_device: bool = False

    def seen(self, side: int, start: int, stop: int) -> Generator[Parts, None, None]:
        return self._chunks(self.tasks[side], start, stop, lambda parts: parts)

    def scores(self, side: int, start: int, stop: int, score: Score) -> Generator:
        task = self.tasks[side]
        if self.on_device:
            return self._chunks(dataclasses.replace(task, score=score), start, stop, lambda s: s)
        return self._chunks(task, start, stop, lambda parts: score(side_by_side(parts)))

    def _chunks(self, task: Task, start: int, stop: int, read: Callable[[Any], Any]) -> Generator:
        with contextlib.closing(self.executor.stream(task, self.seed, start, stop)) as chunks:
            for chunk in chunks:
                self.executor.failures.require_all_tried()
                yield read(chunk)


def _flat(model: Model) -> Float[Array, " _"]:
    def is_list(part: Any) -> bool:
        return isinstance(part, Listed)

    def shortened(part: Any) -> Any:
        return (part.items[:_ITEMS_SEEN], part.mask(_ITEMS_SEEN)) if is_list(part) else part

    arrays = trees.numbers(jax.tree.map(shortened, contents(model), is_leaf=is_list))
    flat = [trees.as_float(each).ravel() for each in arrays]
    return jnp.concatenate(flat) if flat else jnp.zeros(0)
