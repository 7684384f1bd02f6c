"""The list of checks, and a way to run each that turns any error into a finding."""

import contextlib
import operator
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax

from jaxstab.engine import hardware, together
from jaxstab.selfcheck import fits, laws, speed
from jaxstab.selfcheck.verdicts import Mismatch

CHECKS: dict[str, Callable[[], str]] = {
    "random draws": laws.random_draws,
    "binomials": laws.binomials,
    "votes of fair bits": fits.fair_bits,
    "votes of biased bits": fits.biased_bits,
    "ridge": partial(fits.ridge, fits.synthetic),
    "ridge on a table": partial(fits.ridge, fits.table),
    "singular least squares": fits.singular_least_squares,
    "logistic regression": partial(fits.logistic_regression, fits.synthetic),
    "logistic regression on a table": partial(fits.logistic_regression, fits.table),
    "lasso beside a far-out cell": fits.lasso,
    "GD on a table": fits.gradient_descent,
    "linear SGD": fits.linear_sgd,
    "SGD on an MLP": fits.network_sgd,
    "k-NN": fits.knn_on_synthetic_rows,
    "k-NN on a table": fits.knn_on_a_table,
    "tied votes": fits.tied_votes,
    "S′ = S with a convolution": fits.convolution,
    "S′ = S with an embedding": fits.embedding,
    "gap of the Query learner": laws.query_gap,
    "replicability of rSTAT": laws.replicability,
    "gap of 5-NN on coin flips": laws.neighbours_gap,
    "training risk of least squares": laws.least_squares_risk,
}
WORKLOADS: dict[str, Callable[[], speed.Workload]] = {
    "query": speed.query,
    "replicable": speed.replicable,
    "knn": speed.knn,
    "sgd": speed.sgd,
}


class Finding(NamedTuple):
    """The outcome of a check, or of timing a workload."""

    name: str
    passed: bool
    detail: str
    trials_per_second: float | None = None


def device() -> str:
    """What runs use by default."""
    try:
        return hardware.describe(hardware.threads(hardware.choose_devices(None)))
    except (RuntimeError, AssertionError) as error:  # the second, if JAX finds no platform at all
        raise OSError(f"JAX {jax.__version__} cannot start a device. {error}".strip()) from None


def checks() -> Iterator[Finding]:
    def checked(name: str) -> Finding:
        try:
            return Finding(name, True, CHECKS[name]())
        except Exception as error:
            return _failure(name, error)

    with _unwarned(), together.begun(partial(checked, name) for name in CHECKS) as findings:
        yield from map(operator.call, findings)


def speeds() -> Iterator[Finding]:
    def compile_(name: str) -> None:
        with contextlib.suppress(Exception):  # its timing will say why
            speed.seconds_for(*WORKLOADS[name](), speed.FIRST_TRIALS)

    with _unwarned():
        with together.begun(partial(compile_, name) for name in WORKLOADS) as compiled:
            list(map(operator.call, compiled))
        for name, workload in WORKLOADS.items():
            try:
                rate = speed.trials_per_second(*workload())
                finding = Finding(name, True, f"{float(f'{rate:.3g}'):,.0f} trials a second", rate)
            except Exception as error:
                finding = _failure(name, error)
            yield finding


def _unwarned() -> contextlib.AbstractContextManager:
    """Any warning would be about an experiment that no user chose."""
    return warnings.catch_warnings(action="ignore")


def _failure(name: str, error: Exception) -> Finding:
    text = str(error).strip().partition("\n")[0]
    is_verdict = isinstance(error, Mismatch)
    return Finding(name, False, text if is_verdict else f"{type(error).__name__}: {text}")
