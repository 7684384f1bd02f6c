"""One fit on one dataset, with a seed that can be published."""

import dataclasses
import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, UInt32

from jaxstab import checks, streams
from jaxstab.core import host_calls, random, trees
from jaxstab.core.data import Dataset, Sample, only
from jaxstab.core.domain import Domain
from jaxstab.core.experiment import Experiment
from jaxstab.core.fit import Fit
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Loss
from jaxstab.core.model import Model, contents, require_comparable
from jaxstab.distributions.table.table import Table, all_rows, unit_count
from jaxstab.identity.computation import cache_key
from jaxstab.intake.padding import is_users, learners_in
from jaxstab.intake.rows import as_table, with_new_rows
from jaxstab.notes import Note, warn
from jaxstab.results.display import brief
from jaxstab.tracing import Scope


class Trained:
    """What `fit` gives.

    Attributes:
        model: What the learner returned.
        fingerprint: A hash of all that `Replicability()` compares: the model, or its summary. Two
            labs have the same result if they have the same fingerprint.
        learner: The learner.
        seed: The seed.
        classes: The label of each class, in the order of their probabilities, or None.
        notes: What a user of the model must know, in sentences.
    """

    def __init__(self, experiment: Experiment, model: Model, seed: int, fingerprint: str) -> None:
        self.learner, self.model, self.seed = experiment.learner, model, seed
        self.fingerprint, self._experiment = fingerprint, experiment
        self.notes: tuple[Note, ...] = tuple(experiment.notes())
        count, labels = experiment.domain.classes, _table(experiment)._metadata.labels
        self.classes = count and (labels or tuple(range(count)))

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
        experiment.require_predictions("predict")
        new = x if isinstance(x, Table) else Table(x, keep_dtype=table.keep_dtype, groups=False)
        table, new = with_new_rows(table, new, "rows of x", None, scored=False)
        with _scope(experiment).entered():
            if table.domain.originals is None:
                return np.asarray(self.learner.predict(self.model, all_rows(new).x))
            # A model on the host stands for its rows, among which the new ones must be found.
            domain = dataclasses.replace(experiment.domain, originals=table.domain.originals)
            with host_calls.collecting() as failures:
                model = self.learner.fit(_key(self.seed), _training_rows(table, domain))
                said = self.learner.outputs(model, all_rows(new).within(domain)).prediction
                predictions = np.asarray(said)
            if reported := failures.text():
                raise ValueError(f"The prediction failed: {reported}")
            return predictions

    def __repr__(self) -> str:
        experiment = self._experiment
        compared = "model" if self.learner.declaration.summary is None else "summary"
        heading = (
            f"{brief(self.learner)} on {experiment.n:,} {experiment.domain.unit}s, with seed "
            f"{self.seed}. Fingerprint of its {compared}: {self.fingerprint}"
        )
        return streams.encodable("\n".join([heading, *self.notes]))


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
    seed, table = random.checked_seed(seed), as_table(data, "data")
    checks.instance("learner", learner, Learner, "Rounded(Ridge(0.1), width=0.5)")
    experiment = Experiment(learner, table, unit_count(table), loss, dtype=dtype)
    _require_agreed_dtype(experiment)
    warn(experiment.notes())
    with _scope(experiment).entered():
        learner, key = experiment.learner, _key(seed)
        rows = _training_rows(_table(experiment), experiment.domain)
        jax.eval_shape(lambda key: require_visible(learner, key, rows), key)
        with host_calls.collecting() as failures:
            model = learner.fit(key, rows)
            arrays, sound = jax.block_until_ready(output_of(Fit(experiment, model, rows), learner))
        if not sound:
            declared = learner.declaration
            advice = failures.text() or declared.failure_advice or ""
            raise ValueError(f"The fit failed: it is not finite, or blew up. {advice}".strip())
    return Trained(experiment, model, seed, _fingerprint(arrays))


def published_key(seed: UInt32[Array, "2"]) -> PRNGKeyArray:
    return random.fold(random.trial_key(seed, jnp.uint32(0)), random.Role.ALGORITHM.value)


def require_visible(learner: Learner, key: PRNGKeyArray, rows: Sample) -> None:
    """Refuse a result that hides arrays from comparison, which two traces of the fit show."""
    summary = learner.declaration.summary or (lambda model: model)
    require_comparable(*(summary(learner.fit(key, rows)) for _ in range(2)))


def output_of(fitted: Fit, learner: Learner) -> tuple[list[Array], Array]:
    """The arrays by which two results are the same or not, and whether the fit is sound."""
    summary = learner.declaration.summary
    output: PyTree = contents(fitted.model if summary is None else summary(fitted.model))
    keys = [jax.random.key_data(leaf) for leaf in jax.tree.leaves(output) if _is_key(leaf)]
    return [*trees.numbers(output), *keys], fitted.sound & trees.bounded(output, jnp.inf)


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


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _require_agreed_dtype(experiment: Experiment) -> None:
    """Another lab's rows may do in float32, and its model would then have other bits."""
    if not (why := experiment._defaults.why_float64):
        return
    parts = [*learners_in(experiment.learner)]
    is_replicable = any(".replicable." in type(each).__module__ for each in parts)
    if is_replicable or any(map(is_users, parts)):
        raise ValueError(
            f"{why} Two labs get the same model only in the same precision, so agree with the "
            'other on dtype="float64", or on dtype="float32" if the seed was published with that.'
        )


def _table(experiment: Experiment) -> Table:
    assert isinstance(experiment.distribution, Table)
    return experiment.distribution


def _training_rows(table: Table, domain: Domain) -> Dataset:
    rows = all_rows(table)
    if domain.padded:  # a learner may then count on weights
        rows = only(rows, jnp.ones(len(rows), bool))
    return rows.within(domain)


def _key(seed: int) -> PRNGKeyArray:
    return published_key(jnp.asarray(random.seed_words(seed)))


def _scope(experiment: Experiment) -> Scope:
    return Scope(experiment.dtype, cache_key(experiment.learner).code)
