"""One fit on one dataset, with a seed that can be published."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxstab import checks, startup, streams
from jaxstab.core import host_calls, random
from jaxstab.core.experiment import Experiment
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Loss
from jaxstab.core.memo import copied
from jaxstab.core.model import Model
from jaxstab.distributions.table.table import Table, all_rows, unit_count
from jaxstab.engine import hardware
from jaxstab.engine.program import Program
from jaxstab.identity.computation import cache_key, split
from jaxstab.intake.padding import is_users, learners_in
from jaxstab.intake.rows import as_whole_table, with_new_rows
from jaxstab.measures.distances import in_kernel_norm
from jaxstab.notes import Note, in_front, warn
from jaxstab.questions.replicable.tasks import (
    Packed,
    Prediction,
    Training,
    published_key,
    training_rows,
)
from jaxstab.results.display import brief
from jaxstab.tracing import Scope, in_float32


class Trained:
    """What `fit` gives.

    Attributes:
        model: What the learner returned.
        learner: The learner.
        seed: The seed.
        classes: The label of each class, in the order of their probabilities, or None.
        notes: What a user of the model must know, in sentences.
    """

    def __init__(
        self, experiment: Experiment, model: Model, seed: int, fingerprint: str, notes: list[Note]
    ) -> None:
        self.learner, self.model, self.seed = experiment.learner, model, seed
        self._fingerprint, self._experiment = fingerprint, experiment
        self.notes: tuple[Note, ...] = tuple(notes)
        count, labels = experiment.domain.classes, _table(experiment)._metadata.labels
        self.classes = count and (labels or tuple(range(count)))

    @property
    def fingerprint(self) -> str:
        """A hash of all that `Replicability()` compares: the model, or its summary.

        Two labs with one learner have the same result if they have the same fingerprint.

        Raises:
            ValueError: If the model is only its rows, as for `KNN` or `Sklearn` without a summary.
        """
        if not _holds_result(self.learner):
            raise ValueError(
                f"The model of {type(self.learner).__name__} is its training rows, whose hash "
                "would not tell what was learnt. Give it a summary=, or compare its predictions."
            )
        return self._fingerprint

    def predict(self, x: Any) -> Float[np.ndarray, "n *output"]:
        """A prediction for each row of `x`.

        Args:
            x: Features, a `Table`, or what `read_table` gives. Named columns are matched by name,
                and text is encoded as it was in training.

        Returns:
            One prediction per row: for two classes the chance of `classes[1]`, and for more a
            probability per class.
        """
        experiment, table = self._experiment, _table(self._experiment)
        experiment.require_predictions("predict", compared=False)
        new = x if isinstance(x, Table) else Table(x, keep_dtype=table.keep_dtype, groups=False)
        table, new = with_new_rows(table, new, "rows of x", None, scored=False)
        if table.domain.originals is None:
            task = Prediction(
                copied(experiment, distribution=new).for_any_table(), Packed.of(self.model)
            )
            return np.asarray(_computed(task, 0)[0])
        # A model on the host stands for its rows, among which the new ones must be found.
        domain = dataclasses.replace(experiment.domain, originals=table.domain.originals)

        def predicted(words: Array) -> Any:
            model = self.learner.fit(published_key(words), training_rows(table, domain))
            return self.learner.outputs(model, all_rows(new).within(domain)).prediction

        said, failures = _uncompiled(experiment, predicted, self.seed)
        if failures:
            raise ValueError(f"The prediction failed: {failures}")
        return np.asarray(said)

    def __repr__(self) -> str:
        experiment = self._experiment
        compared = "model" if self.learner.declaration.summary is None else "summary"
        heading = (
            f"{brief(self.learner)} on {experiment.n:,} {experiment.domain.unit}s, with seed "
            f"{self.seed}."
        )
        if _holds_result(self.learner):
            heading += f" Fingerprint of its {compared}: {self.fingerprint}"
        return streams.encodable("\n".join([heading, *in_front(self.notes)]))


def fit(
    learner: Learner, data: Any, *, seed: int, loss: Loss | None = None, dtype: str | None = None
) -> Trained:
    """Train a learner on all the rows of one dataset.

    The seed alone fixes the learner's randomness. So two labs that publish a replicable learner and
    a seed, and fit independent samples, are likely to get the same model bit for bit. Choose the
    seed without looking at the rows, and let no preprocessing depend on them.

    Args:
        learner: Any learner.
        data: A `Table`, a tuple `(x, y)`, what `read_table` gives, or features without labels.
        seed: From 0 to 2⁶⁴ − 1. The randomness is that of trial 0 in a run with this seed.
        loss: As for `Experiment`. It says whether the labels are classes, and trains nothing.
        dtype: As for `Experiment`. Both labs must use the same, so where float32 will not do, a
            replicable learner or one of your own needs "float64" to be given.

    Returns:
        The `model`; `predict(x)`; and a `fingerprint` of the result, for two labs to compare.

    Raises:
        ValueError: If the fit fails, or the model keeps arrays outside its pytree.

    Examples:
        >>> trained = js.fit(js.learners.Mean(), ([0, 1, 2], [1.0, 2.0, 6.0]), seed=0)
        >>> trained.predict([5]).tolist()
        [3.0]
    """
    seed, table = random.checked_seed(seed), as_whole_table(data, "data")
    checks.instance("learner", learner, Learner, "Rounded(Ridge(0.1), width=0.5)")
    if not in_float32("float32") and _is_replicable(learner):
        with jax.enable_x64(False):  # one lab's own setting would give its model other bits
            return fit(learner, table, seed=seed, loss=loss, dtype=dtype)
    experiment = Experiment(learner, table, unit_count(table), loss, dtype=dtype)
    _require_agreed_dtype(experiment)
    warn(notes := experiment.notes())
    leaves = enumerate(jax.tree.leaves(experiment.learner))
    floats = tuple((place, leaf) for place, leaf in leaves if isinstance(leaf, float))
    task = Training(experiment.for_any_table(), floats if _labs_compare(learner) else None)
    (packed, arrays, sound), failures = _computed(task, seed)
    if not sound:
        advice = failures or experiment.learner.declaration.failure_advice or ""
        raise ValueError(f"The fit failed: it is not finite, or blew up. {advice}".strip())
    with Scope(experiment.dtype).entered():
        model = copied(packed, arrays=jax.device_put(packed.arrays)).model()
    declared = experiment.learner.declaration
    if experiment.domain.originals is not None and declared.predicts and not declared.summary:
        _require_fit_on_host(experiment, model, seed)
    return Trained(experiment, model, seed, _fingerprint(arrays), notes)


def _require_fit_on_host(experiment: Experiment, model: Model, seed: int) -> None:
    """Such a model stands for its rows, and is fitted only when it is asked something."""

    def predicted(words: Array) -> Any:
        row = all_rows(_table(experiment)).within(experiment.domain).take(jax.numpy.arange(1))
        return experiment.learner.outputs(model, row).prediction

    if failures := _uncompiled(experiment, predicted, seed)[1]:
        raise ValueError(f"The fit failed: {failures}")


def _uncompiled(experiment: Experiment, function: Callable, seed: int) -> tuple[Any, str]:
    """What a function of the seed's words gives, and the errors of any code on the host."""
    with _scope(experiment).entered(), host_calls.collecting() as failures:
        values = jax.block_until_ready(function(jax.device_put(random.seed_words(seed))))
    return values, failures.text()


def _computed(task: Training | Prediction, seed: int) -> tuple[Any, str]:
    """The values of its one trial, and the errors of any code on the host."""
    experiment, words = task.experiment, random.seed_words(seed)
    startup.require_jax()
    program = None
    on_host = _table(experiment).domain.originals is not None  # it would compile for each table
    if not on_host and not _may_use_numpy(experiment.learner):
        # A model may keep arrays in a closure, or code branch on a value. Any other mistake recurs.
        with contextlib.suppress(ValueError, jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            program = Program.of(task)
    if program is None:
        return _uncompiled(experiment, task.uncompiled, seed)
    warn(program.notes)
    device, log, failures = (
        hardware.choose_devices(None)[0],
        host_calls.Log(),
        host_calls.Failures(),
    )
    numbers = split(task)[0]
    # The call itself moves the others, in a fraction of the time.
    placed = [program.place(n, device) if getattr(n, "committed", False) else n for n in numbers]
    for exact in False, True:
        arguments = program.arguments(numbers, device, exact=exact, placed=placed)
        try:
            values, valid = program.executable(device, 1, exact=exact)(arguments, log, words, 0, 1)
        except Exception as error:
            if not hardware.is_out_of_memory(error):
                raise
            raise MemoryError(
                "This is too large for the device's memory. Use fewer rows, features or classes."
            ) from error
        if valid is None or valid.all():
            break
    failures.add(log.statuses.get(0, []))
    return jax.tree.map(lambda each: np.array(each[0]), values), failures.text()


def as_bytes(array: Any) -> np.ndarray:
    """Equal numbers as equal bytes, on any machine: −0 is 0."""
    array = np.asarray(array)
    array = array.astype(np.float32) if array.dtype.kind == "V" else array  # such as bfloat16
    array = np.where(array == 0, np.zeros((), array.dtype), array)
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).view(np.uint8)


def _fingerprint(arrays: list[Array]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode() + as_bytes(array).tobytes())
    return digest.hexdigest()[:16]


def _holds_result(learner: Learner) -> bool:
    """Whether the model, or its summary, has more than the rows and the seed."""
    declared = learner.declaration
    return not declared.model_is_rows or bool(declared.summary or in_kernel_norm(declared))


def _require_agreed_dtype(experiment: Experiment) -> None:
    """Another lab's rows may do in float32, and its model would then have other bits."""
    if (why := experiment._defaults.why_float64) and _labs_compare(experiment.learner):
        raise ValueError(
            f"{why} Two labs get the same model only in the same precision, so agree with the "
            'other on dtype="float64", or on dtype="float32" if the seed was published with that.'
        )


def _labs_compare(learner: Learner) -> bool:
    """Whether its models may be meant to agree in every bit."""
    return _is_replicable(learner) or any(map(is_users, learners_in(learner)))


def _is_replicable(learner: Learner) -> bool:
    return any(".replicable." in type(each).__module__ for each in learners_in(learner))


def _may_use_numpy(learner: Learner) -> bool:
    """Whether the user's code holds NumPy arrays, on which a program would compute in float32."""
    has_arrays = any(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(learner))
    return has_arrays and any(map(is_users, learners_in(learner)))


def _table(experiment: Experiment) -> Table:
    assert isinstance(experiment.distribution, Table)
    return experiment.distribution


def _scope(experiment: Experiment) -> Scope:
    return Scope(experiment.dtype, cache_key(experiment.learner).code)
