"""Checks to run on your own learners and distributions, in a test or at a prompt.

Measurements rest on a few promises, such as that all randomness comes from the key. Breaking one
raises no error in a run; it only makes the numbers wrong. These checks find that out.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxstab import checks, startup
from jaxstab.core import host_calls, random, trees
from jaxstab.core.data import Dataset, Edits, Sample, as_matrix
from jaxstab.core.distribution import Distribution, Part
from jaxstab.core.domain import Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.fit import Fit
from jaxstab.core.learner import Learner, Pair
from jaxstab.core.loss import Loss
from jaxstab.core.model import HIDDEN, hides_arrays
from jaxstab.core.overrides import is_plain
from jaxstab.core.trial import Neighbour, Trial
from jaxstab.distributions import GaussianClasses, Table
from jaxstab.hosted.contents import Held
from jaxstab.learners.query.votes import agreements
from jaxstab.perturbations import ReplaceOne
from jaxstab.tracing import Scope

__all__ = ["ContractError", "check_distribution", "check_learner"]

_TRIALS = 3
_PROBES = 16
_SAMPLES, _ROWS = 170 * _TRIALS, 64  # in which to look for dependence
_DEVIATIONS = 7  # standard errors, beyond which none of a million statistics lies by chance
_MOST_ROWS = 10**6  # all the samples of a check are held at once
_COMPILE_QUICKLY = {"xla_backend_optimization_level": 0}
_TOLERANCE = 1e-3  # of an array's largest entry: two compilations round differently


class ContractError(AssertionError):
    """A learner or distribution breaks a promise that measurements rest on.

    Examples:
        >>> stuck = js.distributions.from_function(lambda key, n: (jnp.arange(n), None))
        >>> try:
        ...     js.testing.check_distribution(stuck)
        ... except js.testing.ContractError as error:
        ...     print(error)
        Different keys gave the same sample. Draw from the key.
    """


def check_learner(
    learner: Learner,
    distribution: Distribution | None = None,
    n: int = 32,
    *,
    loss: Loss | None = None,
    seed: int = 0,
) -> None:
    """Fit `learner` on a few samples of n rows, and raise `ContractError` for what is wrong.

    It must be traceable and take all its randomness from the key. Its predictions must be finite,
    well shaped, within the declared range, and each independent of the other rows of its batch.
    All that it learns must be in the leaves of its model, where it can be compared.
    Overrides of `outputs`, `fit_pair` and `diagnose` must agree with the plain methods.

    Args:
        learner: The learner to check.
        distribution: Rows that it can train on. By default `GaussianClasses(d=4)`.
        n: The number of training rows.
        loss: What scores it. By default its training loss, or else `Absolute()`.
        seed: Fixes the draws.

    Returns:
        None, if every check passes.

    Raises:
        ContractError: For the first promise that is broken.

    Examples:
        >>> centred = js.learners.from_functions(
        ...     lambda key, x, y: y.mean(), lambda model, x: model + x[:, 0] - x[:, 0].mean()
        ... )
        >>> try:
        ...     js.testing.check_learner(centred)
        ... except js.testing.ContractError as error:
        ...     print(str(error).partition(". ")[0])
        A row's prediction depends on the other rows that predict is given
    """
    n = checks.whole_number("n", n, most=_MOST_ROWS)
    experiment = Experiment(learner, distribution or GaussianClasses(4), n, loss)
    experiment.require_rows(n + 3, "The check")

    def draw(key: PRNGKeyArray) -> tuple[PRNGKeyArray, Sample, Sample]:
        trial = Trial(experiment, key, ReplaceOne())
        return trial.algorithm_key, trial.sample, trial.probes(_PROBES)

    drawn = _evaluate(draw, _keys(seed))
    with host_calls.collecting() as failures:
        found = jax.device_get(_evaluate(functools.partial(_observe, experiment), *drawn))
    reported = failures.text()
    _require(
        all(np.isfinite(array).all() for array in jax.tree.leaves(found["result"])),
        f"A fit failed: {reported or 'its model or predictions are NaN, infinite or blown up'}.",
    )
    _require(
        _close(found["result"], _evaluate(functools.partial(_result, experiment), *drawn)),
        "The same key and sample gave two different results. Take all randomness from the key, "
        "not from NumPy, Python or the clock.",
    )
    for problem, (first, second) in found["pairs"].items():
        _require(_close(first, second), problem)
    if learner.declaration.predicts:
        declared = learner.declaration.prediction_range(experiment.domain)
        _require_within(found["result"]["predictions"], declared, "predictions")


def check_distribution(distribution: Distribution, n: int = 64, *, seed: int = 0) -> None:
    """Draw a few samples of n rows, and raise `ContractError` for what is wrong.

    It must be traceable, give n finite rows within its declared domain, and take all its
    randomness from the key. The parts of a trial must differ, and so must the rows of a sample.
    Those must be independent and alike, unless it is a table or its domain says that they are not.

    Args:
        distribution: The distribution to check.
        n: The number of rows in a sample. A table without replacement gives at most half its own.
        seed: Fixes the draws.

    Returns:
        None, if every check passes.

    Raises:
        ContractError: For the first promise that is broken.

    Examples:
        >>> def sample(key, n):
        ...     return jax.random.uniform(key, (n, 4)), None
        >>> cube = js.distributions.from_function(sample, feature_norm=2)  # √4
        >>> js.testing.check_distribution(cube)
    """
    checks.instance("distribution", distribution, Distribution, "Table(x, y)")
    n = min(checks.whole_number("n", n, least=2), (distribution.capacity or 2 * n) // 2)
    checks.whole_number("n", n, least=0, most=_MOST_ROWS)
    domain, length = distribution.domain, distribution.lengths(n)[1]

    def draw(key: PRNGKeyArray) -> PyTree:
        sample = distribution.sample(key, n)
        _require(isinstance(sample, Sample), "sample must return a Dataset(x, y).")
        shapes, arrays = (
            jax.tree.map(jnp.shape, [sample.x, sample.y]),
            jax.tree.leaves(sample.dense()),
        )
        _require(
            getattr(sample.x, "ndim", 2) > 1
            and all(each.shape[:1] == (length,) for each in arrays),
            f"Asked for {n} rows, sample gave x and y of shapes {shapes}, not (n, …) and (n,).",
        )
        other = (random.Role.TEST, n, -n, n, 1) if domain.ordered else (random.Role.REPLICA, n, n)
        parts = Part(random.Role.SAMPLE, n, 0), Part(*other)
        dealt = [distribution.deal(key, part) for part in parts]
        sample, *dealt = (_in_numbers(rows) for rows in (sample.within(domain), *dealt))
        summaries = [
            (
                rows.feature_sums(),
                agreements(rows) if domain.bits and domain.binary and rows.y.ndim == 1 else 0,
            )
            for rows in (sample, Dataset(sample.x, sample.y, domain=domain))
        ]
        return (
            [_side_by_side(rows) for rows in (sample, *dealt)],
            as_matrix(sample.x),
            sample.y,
            summaries,
        )

    (rows, first, second), x, y, summaries = jax.device_get(_evaluate(draw, _keys(seed)))
    _require(np.isfinite(rows).all(), "Some rows hold NaN or infinity.")
    _require(
        _close(rows, _evaluate(draw, _keys(seed))[0][0]),
        "The same key gave two different samples. Take all randomness from the key.",
    )
    _require((rows != rows[0]).any(), "Different keys gave the same sample. Draw from the key.")
    _require((rows != rows[:, :1]).any(), "Each sample is one row, repeated. Draw n of them.")
    _require((first != second).any(), "deal gave the same rows for two parts of a trial.")
    _require(_close(*summaries), "The sample's summaries disagree with its own x and y.")
    _require_within(x, domain.features, "features")
    norms = np.linalg.norm(x.reshape(_TRIALS * length, -1), axis=1)
    _require_within(norms, Range(0.0, domain.feature_norm), "norms of the rows")
    _require(not domain.bits or np.isin(x, (0, 1)).all(), "The domain says bits, but x has others.")
    _require(domain.labelled == (y is not None), "Rows without labels need Domain(labelled=False).")
    if y is not None:
        _require_within(y, domain.labels, "labels")
        _require(
            not domain.whole_labels or (y % 1 == 0).all(),
            "The domain says whole labels, but some are fractions.",
        )
    if y is not None and domain.classes:
        _require_within(y, Range(0.0, domain.classes - 1.0), "class labels")
    declared = domain.ordered or domain.grouped or domain.stratified or domain.padded
    if not (declared or isinstance(distribution, Table)):
        found = _dependence(*_many_samples(distribution, seed))
        _require(
            not found,
            f"The rows of a sample are not independent draws of one law: {found}. Draw each row "
            "by itself, from keys that are used once. For a series, draw it once and give "
            "Table(x, y, ordered=True).",
        )


def _many_samples(distribution: Distribution, seed: int) -> tuple[np.ndarray, int]:
    """A few features and then labels, as samples × rows × columns, and how many are features."""

    def draw(key: PRNGKeyArray) -> list[Array]:
        rows = distribution.sample(key, _ROWS)
        parts = [as_matrix(each) for each in (rows.x, rows.y) if each is not None]
        return [
            each[:, np.unique(np.linspace(0, each.shape[1] - 1, 8, dtype=int))] for each in parts
        ]

    def draw_many(key: PRNGKeyArray) -> list[Array]:  # in turn, since a row can be large
        return jax.lax.map(draw, jax.random.split(key, _SAMPLES // _TRIALS))

    parts = jax.device_get(_evaluate(draw_many, _keys(seed)))
    return np.concatenate(parts, -1).reshape(_SAMPLES, _ROWS, -1), parts[0].shape[-1]


def _dependence(values: np.ndarray, features: int) -> str | None:
    """How the rows depend on each other, if they do by so much that chance is ruled out.

    Each column is cut in two by its sign and by its size, which leaves tails no part. A feature's
    sign times the label's shows a coefficient that is drawn once for a whole sample.
    """
    centred = values - np.median(values, (0, 1))
    signs = np.where(centred.min((0, 1)) < 0, centred >= 0, centred > 0)
    sizes = np.abs(centred) > np.median(np.abs(centred), (0, 1))
    agree = signs[..., :features] == signs[..., -1:]
    coins = np.concatenate([signs, sizes, agree], -1)
    shares = coins.mean((0, 1))
    coins = (coins - shares) / np.sqrt(np.maximum(shares * (1 - shares), 1e-9))
    usual, even = (coins[..., np.abs(shares - 0.5) <= most] for most in (0.45, 0.25))
    for lag in range(1, 5):
        products = (usual[:, lag:] * usual[:, :-lag]).mean((0, 1))
        if np.abs(products).max(initial=0) > _DEVIATIONS / math.sqrt(_SAMPLES * (_ROWS - lag)):
            return f"a row depends on the one that lies {lag} before it"
    rarity = _DEVIATIONS**2 / 3 * np.abs(coins).max((0, 1))  # Bernstein's second term
    if (np.abs(coins.sum(0)) > _DEVIATIONS * math.sqrt(_SAMPLES) + rarity).any():
        return "a row's law depends on its position"
    spread = usual.sum(1).var(0) / _ROWS  # 1 ± 0.07
    if ((spread < 0.55) | (spread > 1.7)).any():
        more = spread.max() > 1.7
        return "they share a draw" if more else "they are balanced, so their mean varies too little"
    flat, row = even.reshape(_SAMPLES, -1), np.repeat(np.arange(_ROWS), even.shape[-1])
    links = np.abs(flat.T @ flat) * (row[:, None] < row)
    if links.max(initial=0) > _DEVIATIONS * math.sqrt(_SAMPLES):
        one, other = row[[*np.unravel_index(links.argmax(), links.shape)]]
        return f"row {other} depends on row {one}, as when a key is used twice"
    return None


def _result(experiment: Experiment, key: PRNGKeyArray, sample: Sample, probes: Sample) -> PyTree:
    """All that can be seen of one fit."""
    return _seen(experiment, Fit(experiment, experiment.learner.fit(key, sample), sample), probes)


def _seen(experiment: Experiment, fit: Fit, probes: Sample) -> dict[str, PyTree]:
    seen: dict[str, PyTree] = {"model": [fit.guard(leaf) for leaf in trees.numbers(fit.model)]}
    if (summary := experiment.learner.declaration.summary) is not None:
        seen["summary"] = trees.numbers(summary(fit.model))
    if experiment.learner.declaration.predicts:
        seen["predictions"] = fit.scores(probes).prediction
    return seen


def _observe(experiment: Experiment, key: PRNGKeyArray, sample: Sample, probes: Sample) -> PyTree:
    """The result, and pairs that should be equal, each under what it means if they are not."""
    learner = experiment.learner
    model = learner.fit(key, sample)
    fit, events = Fit(experiment, model, sample), learner.declaration.diagnose(model)
    _require(
        set(events) == set(learner.declaration.events), "diagnose must report exactly its `events`."
    )
    _require(
        not hides_arrays(model, learner.fit(key, sample.take(jnp.arange(len(sample))))), HIDDEN
    )
    result = _seen(experiment, fit, probes)
    pairs: dict[str, tuple[PyTree, PyTree]] = {}
    if learner.declaration.predicts:
        together = learner.predict(model, probes.x)
        pairs["outputs and predict disagree."] = together, learner.outputs(model, probes).prediction
        pairs[
            "A row's prediction depends on the other rows that predict is given. Compute any "
            "statistic in fit, and keep it in the model."
        ] = together[-1:], learner.predict(model, probes.take(jnp.array([len(probes) - 1])).x)[-1:]

    def contrast(edits: Edits, pair: Pair) -> list[Array]:
        seen = trees.numbers((pair.before, pair.after))
        if not learner.declaration.predicts:
            return seen
        moved = Neighbour(experiment, sample, edits, pair).changes(probes).prediction
        # Only differences count. On top of a prediction, rounding in them is seen in proportion.
        return [*seen, jnp.abs(result["predictions"]).max() + moved]

    if not is_plain(learner, "fit_pair"):
        row, new = jnp.array([len(sample) // 2]), probes.take(jnp.array([0]))
        for change, edits in ("replaced", Edits(row, new)), ("removed", Edits(row)):
            plain = Pair(model, learner.fit(key, edits.apply(sample)))
            pairs[f"When a row is {change}, fit_pair disagrees with two calls of fit."] = (
                contrast(edits, plain),
                contrast(edits, learner.fit_pair(key, sample, edits)),
            )
    return {"result": result, "pairs": pairs}


def _in_numbers(rows: Sample) -> Sample:
    """Rows that stay on the host are checked by their positions."""
    if not isinstance(rows.x, Held):
        return rows
    return dataclasses.replace(rows.dense(), x=jnp.asarray(rows.x.positions)[:, None])


def _side_by_side(rows: Sample) -> Any:
    return as_matrix((rows.x, rows.y))


def _keys(seed: int) -> PRNGKeyArray:
    startup.require_jax()
    words, trials = jnp.asarray(random.seed_words(seed)), jnp.arange(_TRIALS, dtype=jnp.uint32)
    return jax.vmap(random.trial_key, (None, 0))(words, trials)


def _evaluate(function: Callable[..., PyTree], *batches: PyTree) -> PyTree:
    """`function` on a batch of trials, traced afresh as the engine would trace it."""
    try:
        batched = jax.vmap(lambda *arguments: function(*arguments))
        with Scope(code=object()).entered():
            return jax.jit(batched, compiler_options=_COMPILE_QUICKLY)(*batches)
    except ContractError:
        raise
    except Exception as error:
        raise ContractError(f"It cannot run under jax.jit and jax.vmap: {error}") from error


def _close(first: PyTree, second: PyTree) -> bool:
    a, b = ([np.asarray(x, float) for x in jax.tree.leaves(tree)] for tree in (first, second))
    return [x.shape for x in a] == [y.shape for y in b] and all(
        np.allclose(x, y, 0, _TOLERANCE * np.abs(np.nan_to_num(x)).max(initial=1e-3), True)
        for x, y in zip(a, b, strict=True)
    )


def _require_within(values: np.ndarray, declared: Range, what: str) -> None:
    seen = Range(float(values.min()), float(values.max()))
    slack = 1e-5 * max((abs(end) for end in declared if math.isfinite(end)), default=0)
    _require(
        seen.within(Range(declared.low - slack, declared.high + slack)),
        f"The {what} reach {seen}, beyond the declared range {declared}.",
    )


def _require(holds: Any, problem: str) -> None:
    if not holds:
        raise ContractError(problem)
