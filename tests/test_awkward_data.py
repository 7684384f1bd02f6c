"""Learner × distribution × perturbation × measure on awkward data: right, or warned, or refused."""

import warnings
from typing import NamedTuple

import numpy as np
import pytest
from scipy import special

import jaxstab as js
from jaxstab import learners, losses, measures, perturbations
from tests import references

ROWS, PROBES, TRIALS = 60, 8, 4


def offset(rng, x):
    x[:, 0] += 10.0 ** rng.integers(2, 10)


def scales(rng, x):
    x[:, rng.integers(x.shape[1])] *= 10.0 ** rng.choice([-9, -6, -3, 3, 6, 9])


def duplicates(rng, x):
    x[ROWS // 2 :] = x[: ROWS // 2]


def ties(rng, x):
    x[:] = np.round(x)


def constant(rng, x):
    x[:, -1] = rng.choice([0, 1, 1000])


def collinear(rng, x):
    x[:, 1] = 2 * x[:, 0]


def nearly_collinear(rng, x):
    x[:, 1] = x[:, 0] + 10.0 ** -rng.integers(1, 9) * x[:, 1]


FLAWS = (ties, scales, offset, nearly_collinear, collinear, constant, duplicates)


class Model(NamedTuple):
    predict: object
    parameters: object = None


def linear(w, b=0.0, link=lambda score: score, intercept=False):
    return Model(lambda x: link(x @ w + b), np.append(w, b) if intercept else w.ravel())


def choose_learner(rng, x, y, binary):
    """A learner, and the same in NumPy."""
    l2, intercept, k = rng.choice([0, 1e-3, 1.0]), bool(rng.integers(2)), int(rng.choice([1, 3]))
    rate, steps = 0.2 / np.square(x).sum(1).max(), 20
    choices = [
        (
            learners.Ridge(l2, intercept=intercept),
            lambda x, y: linear(*references.ridge(x, y, l2, intercept), intercept=intercept),
        ),
        (learners.KNN(k), lambda x, y: Model(lambda at: references.knn(x, y, at, k))),
        (learners.Mean(), lambda x, y: Model(lambda at: 0 * y[:1] + y.mean(0), y.mean(0))),
    ]
    choices += choices[:1] * 2
    if y.ndim == 1:

        def descended(x, y):
            every = [np.arange(len(x))] * steps
            return linear(references.descend(x, y, "squared", every, [rate] * steps)[-1])

        choices.append((learners.GD(losses.Squared(), steps, rate), descended))
    if binary:
        choices += 3 * [
            (
                learners.LogisticRegression(0.1, intercept=False),
                lambda x, y: linear(references.logistic_regression(x, y, 0.1), link=special.expit),
            )
        ]
    return choices[rng.integers(len(choices))]


class Draws(measures.Measure):
    """Which rows of the table a trial holds, so that the reference can read them in float64."""

    change: perturbations.Perturbation

    def quantities(self, experiment):
        n, after = experiment.n, experiment.n - self.change.removed_rows
        tested = ROWS if experiment.distribution.replace else ROWS - n
        sizes = {"before": n, "after": after, "flipped": after, "probes": PROBES, "tested": tested}
        return {
            name: measures.Quantity(name, "maximum", shape=size) for name, size in sizes.items()
        }

    def __call__(self, trial):
        after, table = trial.neighbour(self.change).sample, trial.experiment.distribution
        edits = trial.neighbour(self.change).edits
        flips = isinstance(self.change, perturbations.FlipLabel)
        return {
            "before": trial.sample.ids,
            "after": trial.sample.ids if flips else after.ids,
            "flipped": flips & (np.arange(len(after)) == edits.rows[0]),
            "probes": trial.probes(PROBES, replacements=self.change.fresh_rows).ids,
            "tested": np.arange(ROWS) if table.replace else trial.test_rows(ROWS).ids,
        }


def make_case(seed):
    rng = np.random.default_rng(seed)
    n, d = (8, 12) if rng.random() < 0.2 else (24, 4)
    x, kind = rng.normal(size=(ROWS, d)), rng.choice(["real", "offset", "vector", "class", "rare"])
    signal = x[:, :2].sum(1) + rng.normal(size=ROWS)
    y = {
        "real": signal * 10.0 ** rng.choice([-6, 0, 6]),
        "offset": signal + 10.0 ** rng.integers(1, 8),
        "vector": signal[:, None] + rng.normal(size=(ROWS, 5)),
        "class": 1.0 * (signal > 0),
        "rare": 1.0 * (signal > np.sort(signal)[-4]),
    }[kind]
    for flaw in FLAWS:
        if rng.random() < 0.25:
            flaw(rng, x)
    binary = kind in ("class", "rare")
    changes = [
        perturbations.ReplaceOne(),
        perturbations.RemoveOne(),
        perturbations.ReplaceSeveral(3),
    ]
    change = [*changes, perturbations.FlipLabel()][rng.integers(3 + binary)]
    learner, reference = choose_learner(rng, x, y, binary)
    table = js.distributions.Table(x, y, replace=bool(rng.integers(2)), groups=False)
    dtype = "float64" if rng.random() < 0.25 else "float32"
    return js.Experiment(learner, table, n, losses.Squared(), dtype=dtype), change, reference


def expected(table, reference, drawn):
    x, y = table.x, np.float64(table.y)
    before, after, flipped, probes, tested = (each.astype(int) for each in drawn)
    first = reference(x[before], y[before])
    second = reference(x[after], 1 * np.where(flipped.T, 1 - y[after].T, y[after].T).T)

    def risk(rows):
        return np.square(first.predict(x[rows]) - y[rows]).mean()

    moved = np.abs(first.predict(x[probes]) - second.predict(x[probes]))
    values = {"train_risk": risk(before), "risk": risk(tested)}
    values["prediction_change"] = moved.reshape(len(moved), -1).max(1).mean()
    if first.parameters is not None:
        values["parameter_change"] = np.linalg.norm(first.parameters - second.parameters)
    sizes = {"prediction_change": y.std(), "parameter_change": 0}
    if first.parameters is not None:
        sizes["parameter_change"] = np.linalg.norm(first.parameters)
    return {name: (value, sizes.get(name, y.var())) for name, value in values.items()}


@pytest.mark.parametrize("seed", range(200))
@pytest.mark.slow
def test_a_result_is_right_or_warned_of(seed):
    experiment, change, reference = make_case(seed)
    asked = [Draws(change), measures.Gap(ROWS), measures.Stability(PROBES, change)]
    if not isinstance(experiment.learner, learners.KNN):
        asked.append(measures.ParameterChange(change))
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = js.run(experiment, asked, TRIALS, seed)
    if caught:
        assert all("float64" in str(w.message) or "failed" in str(w.message) for w in caught)
        assert experiment.dtype == "float32" or any("failed" in str(w.message) for w in caught)
        return
    names = ("before", "after", "flipped", "probes", "tested")
    for trial in range(TRIALS):
        drawn = [result.samples[name][trial] for name in names]
        for name, (value, size) in expected(experiment.distribution, reference, drawn).items():
            found = result.samples[name][trial]
            assert found == pytest.approx(value, rel=0.02, abs=1e-4 * size), (name, experiment)
    for bound in result.bounds:
        if bound.applies and bound.always:
            assert np.abs(result.samples[bound.quantity]).max() <= bound.value * 1.001, bound
