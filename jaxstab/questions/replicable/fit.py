"""One fit on one dataset, with a seed that can be published."""

import hashlib
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, UInt32

from jaxstab import checks
from jaxstab.core import host_calls, random, trees
from jaxstab.core.data import Sample, only
from jaxstab.core.experiment import Experiment
from jaxstab.core.fit import Fit
from jaxstab.core.learner import Learner
from jaxstab.core.model import Model, contents, require_comparable
from jaxstab.distributions.table.table import Table, all_rows, unit_count
from jaxstab.engine import cautions
from jaxstab.identity.computation import cache_key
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
    """

    def __init__(self, experiment: Experiment, model: Model, seed: int, fingerprint: str) -> None:
        self.learner, self.model, self.seed = experiment.learner, model, seed
        self.fingerprint, self._experiment = fingerprint, experiment

    def predict(self, x: Any) -> Float[np.ndarray, "n *output"]:
        """A prediction for each row of `x`.

        Args:
            x: Rows in the form of the training features. If both are frames, their columns are
                matched by name.

        Returns:
            One prediction per row: for two classes the chance of class 1, and for more a
            probability per class.
        """
        experiment = self._experiment
        experiment.require_predictions("predict")
        table = experiment.distribution
        assert isinstance(table, Table)
        with _scope(experiment).entered():
            x = _in_order(x, table._legend.columns)
            rows = all_rows(Table(x, keep_dtype=table.keep_dtype))
            given, known = (jax.tree.map(lambda a: a.shape[1:], t.x) for t in (rows, table))
            if given != known:
                raise ValueError(f"A row of x has shape {given}, and those fitted had {known}.")
            return np.asarray(self.learner.predict(self.model, rows.x))

    def __repr__(self) -> str:
        experiment = self._experiment
        compared = "model" if self.learner.declaration.summary is None else "summary"
        return (
            f"{brief(self.learner)} on {experiment.n:,} {experiment.domain.unit}s, with seed "
            f"{self.seed}. Fingerprint of its {compared}: {self.fingerprint}"
        )


def fit(learner: Learner, data: Any, *, seed: int, dtype: str = "float32") -> Trained:
    """Train a learner on all the rows of one dataset.

    The seed alone fixes the learner's randomness. So two labs that publish a replicable learner and
    a seed, and fit independent samples, are likely to get the same model bit for bit. Choose the
    seed without looking at the rows, and let no preprocessing depend on them.

    Args:
        learner: Any learner.
        data: A `Table`, a tuple `(x, y)`, what `read_table` gives, or features without labels.
        seed: From 0 to 2⁶⁴ − 1. The randomness is that of trial 0 in a run with this seed.
        dtype: As for `Experiment`. Both labs must use the same.

    Returns:
        The `model`; `predict(x)`; and a `fingerprint` of the result, for two labs to compare.

    Raises:
        ValueError: If the fit fails, or the model keeps arrays outside its pytree.

    Examples:
        >>> trained = js.fit(js.learners.Mean(), ([0, 1, 2], [1.0, 2.0, 6.0]), seed=0)
        >>> trained.predict([5]).tolist()
        [3.0]
    """
    seed, table = random.checked_seed(seed), _as_table(data)
    checks.instance("learner", learner, Learner, "Rounded(Ridge(0.1), width=0.5)")
    experiment = Experiment(learner, table, unit_count(table), dtype=dtype)
    for caution in cautions.of_experiment(experiment):
        warnings.warn(caution, UserWarning, stacklevel=2)
    with _scope(experiment).entered():
        assert isinstance(experiment.distribution, Table)
        rows = all_rows(experiment.distribution)
        if experiment.domain.padded:  # a learner may then count on weights
            rows = only(rows, jnp.ones(len(rows), bool))
        rows = rows.within(experiment.domain)
        key = published_key(jnp.asarray(random.seed_words(seed)))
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


def _in_order(x: Any, fitted: tuple[str, ...] | None) -> Any:
    """A frame with its columns as they stood in training."""
    if fitted is None or not hasattr(x, "columns"):
        return x
    names = tuple(map(str, x.columns))
    if names == fitted:
        return x
    if sorted(names) != sorted(fitted) or len(set(names)) < len(names):
        raise ValueError(f"x has the columns {list(names)}, and those fitted were {list(fitted)}.")
    return x[[x.columns[names.index(name)] for name in fitted]]


def _as_table(data: Any) -> Table:
    if isinstance(data, Table):
        return data
    if hasattr(data, "sample") and hasattr(data, "domain"):
        raise ValueError(
            f"data must be rows, and {type(data).__name__} is a distribution. Give a Table or "
            "(x, y). For one fit on drawn rows, use replay(experiment, trial=0).model."
        )
    if type(data) is tuple:
        if len(data) != 2:
            raise ValueError(f"data as a tuple must be (x, y), but it has {len(data)} parts.")
        return Table(*data)
    if hasattr(data, "dense") and hasattr(data, "weights"):
        return Table(data.x, data.y, weights=data.weights, classes=data.domain.classes)
    return Table(data)


def _scope(experiment: Experiment) -> Scope:
    return Scope(experiment.dtype, cache_key(experiment.learner).code)
