"""Every built-in learner under every measure, beside the fits and predictions that the cell needs.

Those are timed through `js.run` too, by a measure that does nothing else. A ratio well above 1 is
work that the measure or the engine adds. Each cell is printed as it comes, and a failed one is
marked. Each compiles a program, so the whole grid takes over half an hour.
"""

import argparse
import functools
import itertools
import math
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import optax

import jaxstab as js
from benchmarks import everyday
from jaxstab.engine.plan import Plan
from jaxstab.engine.program import Program

N, PROBES, LIMIT = 200, 256, 3
_FEW = 32  # trials, whose intervals cost what those of many do. One trial's are quicker
SOURCES = ("synthetic", "table")
D, L, M = js.distributions, js.learners, js.measures
clock = time.perf_counter


class Needs(NamedTuple):
    """A measure's fits, and the rows at which each predicts. `None` is S and the test rows."""

    measure: Any
    fits: int
    rows: int | None


MEASURES = {
    "Gap": Needs(M.Gap(), 1, None),
    "ExcessRisk": Needs(M.ExcessRisk(), 1, None),  # and one exact minimiser
    "QueryError": Needs(M.QueryError(), 2, 0),  # the second is on the test rows
    "Stability": Needs(M.Stability(), 2, PROBES),
    "Churn": Needs(M.Churn(), 2, PROBES),
    "AverageStability": Needs(M.AverageStability(), 2, 1),
    "ParameterChange": Needs(M.ParameterChange(), 2, 0),
    "Trajectory": Needs(M.Trajectory(), 2, 0),
    "SeedChange": Needs(M.SeedChange(), 2, PROBES),
    "SampleChange": Needs(M.SampleChange(), 2, PROBES),
    "Replicability": Needs(M.Replicability(), 2, 0),
    "GlobalStability": Needs(M.GlobalStability(), 2, 0),
    "RoundingCost": Needs(M.RoundingCost(), 2, None),
    "Agreement": Needs(M.Agreement(), 2, 0),
    "Accuracy": Needs(M.Accuracy(), 1, 0),
    "Score": Needs(M.Score("accuracy"), 1, None),
    "Score, AUC": Needs(M.Score("auc"), 1, None),
    "Score, R²": Needs(M.Score("r2"), 1, None),
}


class Cell(NamedTuple):
    """The microseconds of a trial under a measure, and those of the plain work that it needs."""

    measure: str
    spent: float
    needed: float

    @property
    def ratio(self) -> float:
        return self.spent / self.needed


class Plain(M.Measure):
    """One fit, and its predictions at some fresh rows. A score needs their labels too."""

    rows: int = eqx.field(static=True)
    labels: bool = eqx.field(static=True)

    def quantities(self, experiment):
        return {"total": M.Quantity("a sum that reads all of the model and its predictions")}

    def __call__(self, trial):
        learner = trial.experiment.learner
        total = sum(leaf.sum() for leaf in jax.tree.leaves(trial.model) if eqx.is_array(leaf))
        if self.rows:
            fresh = trial.probes(self.rows)
            total += learner.predict(trial.model, fresh.x).sum()
            total += fresh.y.sum() if self.labels else 0
        return {"total": total * 1.0}


def learners() -> dict[str, tuple[Any, str]]:
    """Each with the kind of rows that it takes."""
    logistic, entropy = js.losses.Logistic(), js.losses.CrossEntropy()
    sgd = functools.partial(L.SGD, steps=400, learning_rate=0.05)
    return {
        "Mean": (L.Mean(), "numbers"),
        "Ridge": (L.Ridge(0.1, intercept=True), "numbers"),
        "Lasso": (L.Lasso(0.05, intercept=True), "numbers"),
        "LogisticRegression": (L.LogisticRegression(0.01, intercept=True), "binary"),
        "KNN": (L.KNN(5), "binary"),
        "KNN, 10 classes": (L.KNN(5), "classes"),
        "GD": (L.GD(logistic, 50, 0.1), "binary"),
        "GD, ball": (L.GD(js.losses.Squared(), 50, 0.05, radius=1), "numbers"),
        "GD, 10 classes": (L.GD(entropy, 50, 0.1), "classes"),
        "GD, momentum": (L.GD(logistic, 50, 0.1, optimizer=_momentum), "binary"),
        "SGD": (sgd(logistic, radius=4), "binary"),
        "SGD, shuffle-once": (sgd(logistic, order="shuffle-once"), "binary"),
        "SGD, reshuffle": (sgd(logistic, order="reshuffle"), "binary"),
        "SGD, 10 classes": (sgd(entropy), "classes"),
        "SGD, Adam": (sgd(logistic, optimizer=optax.adam), "binary"),
        "SGD, MLP": (sgd(logistic, batch_size=8, model=js.models.MLP(16)), "binary"),
        "Bagged Ridge": (L.Bagged(L.Ridge(0.1, intercept=False), 16), "numbers"),
        "Bagged KNN": (L.Bagged(L.KNN(1), 16), "binary"),
        "QueryLearner": (L.QueryLearner(), "bits"),
        "ReplicableQueryLearner": (L.ReplicableQueryLearner(0.2, 0.5, 0.1), "bits"),
        "StatisticalQueries": (L.StatisticalQueries(), "bits"),
        "ReplicableQueries": (L.ReplicableQueries(0.1), "bits"),
        "CoinTest": (L.CoinTest(0.1), "bits"),
        "HeavyHitters": (L.HeavyHitters(0.15, 0.05), "items"),
        "ReplicableQuantile": (L.ReplicableQuantile(0.5, tau=0.1, low=0, high=16), "items"),
        "CorrelatedSampling": (L.CorrelatedSampling(), "items"),
        "ReplicableChoice": (L.ReplicableChoice([L.Mean(), L.KNN(5)], alpha=0.1), "binary"),
        "Rounded Ridge": (L.Rounded(L.Ridge(0.1, intercept=True), 0.1), "numbers"),
    }


def _momentum(learning_rate):
    return optax.sgd(learning_rate, momentum=0.9)


@functools.cache
def sources(kind: str) -> dict[str, Any]:
    from sklearn import datasets

    if kind == "binary":
        return {"synthetic": D.GaussianClasses(16), "table": D.Table(*everyday.cancer())}
    if kind == "numbers":
        x, y = datasets.load_diabetes(return_X_y=True)
        return {"synthetic": D.LinearGaussian(16), "table": D.Table(x / x.std(0), y / y.std())}
    if kind == "classes":
        x, y = datasets.load_digits(return_X_y=True)
        synthetic = D.from_function(_ten_clusters, classes=10)
        return {"synthetic": synthetic, "table": D.Table(x / 16, y, classes=10)}
    if kind == "items":
        masses = (zipf := 1 / np.arange(1, 17)) / zipf.sum()
        items = np.random.default_rng(0).choice(len(masses), 1000, p=masses)
        return {"synthetic": D.Categorical(masses), "table": D.Table(items)}
    bits = np.random.default_rng(0).integers(2, size=(1000, 513))
    return {"synthetic": D.RandomBits(2048), "table": D.Table(bits[:, 1:], bits[:, 0])}


def _ten_clusters(key, n):
    for_labels, for_noise = jax.random.split(key)
    y = jax.random.randint(for_labels, (n,), 0, 10)
    return jax.random.normal(for_noise, (n, 16)) + 2 * jax.nn.one_hot(y, 16), y


def microseconds(experiment: Any, measure: Any, seconds: float) -> float:
    """For one trial, in the better of two warm runs, less what a run costs whatever its length."""

    def elapsed(trials: int) -> float:
        start = clock()
        js.run(experiment, measure, trials, progress=False)
        return clock() - start

    trials = 1024  # a shorter run would compile a smaller batch
    elapsed(trials)
    while (spent := elapsed(trials)) < seconds:
        trials = int(trials * min(8, 1.5 * seconds / spent))
    fixed = min(elapsed(_FEW), elapsed(_FEW), spent * 3 / 4)
    return 1e6 * (min(spent, elapsed(trials)) - fixed) / (trials - _FEW)


def cells(name: str, source: str, seconds: float, measures: Sequence[str]) -> Iterator[Cell]:
    """Each measure that applies, with its time and that of the work which it needs."""
    learner, kind = learners()[name]
    experiment = js.Experiment(learner, sources(kind)[source], N)

    @functools.cache
    def plain(rows: int, labels: bool = False, exact: bool = False) -> float:
        fitted = _exact(experiment) if exact else experiment
        return microseconds(fitted, Plain(rows, labels), seconds)

    def needed(measure: str) -> float:
        _, fits, rows = MEASURES[measure]
        rows = N + experiment.spare_rows(1024, N) if rows is None else rows
        rows = experiment.spare_rows(rows, N) if rows == PROBES else rows
        timed = experiment.spare_rows(max(rows, PROBES), N)
        each_row = (
            max(0, plain(timed, measure.startswith("Score")) - plain(0)) / timed if rows else 0
        )
        minimiser = plain(0, exact=True) if measure == "ExcessRisk" else 0
        return fits * (plain(0) + rows * each_row) + minimiser

    for measure in measures:
        try:
            Program.of(Plan.of(experiment, MEASURES[measure].measure).task())
        except ValueError:  # it does not apply to this learner
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                spent = microseconds(experiment, MEASURES[measure].measure, seconds)
                cell = Cell(measure, spent, needed(measure))
        except Exception as error:
            print(f"{name}, {source}, {measure} failed: {error}", file=sys.stderr)
            cell = Cell(measure, math.nan, math.nan)
        yield cell


def _exact(experiment: Any) -> Any:
    is_squared = isinstance(experiment.loss, js.losses.Squared)
    learner = (
        L.Ridge(intercept=False) if is_squared else L.LogisticRegression(1e-4, intercept=False)
    )
    return js.Experiment(learner, experiment.distribution, N)


def row(name: str, source: str, seconds: float) -> dict[str, Any]:
    ratios = {cell.measure: cell.ratio for cell in cells(name, source, seconds, [*MEASURES])}
    return {"learner": name, "rows": source} | {each: ratios.get(each) for each in MEASURES}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.grid", description=__doc__)
    parser.add_argument("learners", nargs="*", help="as the table names them; by default all")
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=[*MEASURES])
    parser.add_argument("--rows", nargs="+", choices=SOURCES, default=SOURCES)
    parser.add_argument("--seconds", type=float, default=0.15, help="length of each timed run")
    options, above = parser.parse_args(), 0
    if unknown := set(options.learners) - set(learners()):
        parser.error(f"no learner {unknown.pop()!r}; choose from {'; '.join(learners())}")
    print("| learner | rows | measure | µs a trial | needed | ratio |\n" + "|---" * 6 + "|")
    for name, source in itertools.product(options.learners or learners(), options.rows):
        for cell in cells(name, source, options.seconds, options.measures):
            figures = f"{cell.spent:.3g} | {cell.needed:.3g} | {cell.ratio:.1f}"
            print(f"| {name} | {source} | {cell.measure} | {figures} |", flush=True)
            above += not cell.ratio <= LIMIT
    print(f"\nCells that failed or lie above {LIMIT}: {above}.")
    return 1 if above else 0


if __name__ == "__main__":
    sys.exit(main())
