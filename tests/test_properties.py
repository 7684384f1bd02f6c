"""What must hold of every learner on awkward tables, through every way in.

A fit equals plain NumPy's on the sample's own rows, by the quick path and by the exact one. It does
not depend on the names of the labels, the order of the columns, or a row that the sample lacks.
"""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jaxstab as js
from jaxstab import designs, learners, losses
from jaxstab.core.data import only
from jaxstab.core.domain import BINARY_LABELS
from jaxstab.core.source_table import SourceTable, tied
from jaxstab.kernels import passes

ROWS, N, REFITS = 48, 24, 8
NARROW, WIDE = 5, 30
L1, L2, WEAK_L2, K, STEPS, RATE, BANDWIDTH = 0.05, 0.1, 1e-3, 3, 10, 0.05, 2
FAR = 7  # the row with a far-out cell


def ridge(x, y, mass):
    centre, level = mass @ x, mass @ y
    root = np.sqrt(mass)[:, None] * (x - centre)
    stacked = np.vstack([root, np.sqrt(L2 / 2) * np.eye(x.shape[1])])
    w = np.linalg.lstsq(stacked, np.pad(np.sqrt(mass) * (y - level), (0, x.shape[1])))[0]
    return lambda at: (at - centre) @ w + level


def lasso(x, y, mass):
    """By coordinate descent."""
    centre, level, w = mass @ x, mass @ y, np.zeros(x.shape[1])
    gram, aim = ((x - centre).T * mass) @ (x - centre), (x - centre).T @ (mass * (y - level))
    for _ in range(5000):
        last = w.copy()
        for j in np.flatnonzero(np.diag(gram) > 0):
            pull = aim[j] - gram[j] @ w + gram[j, j] * w[j]
            w[j] = np.sign(pull) * max(abs(pull) - L1, 0) / gram[j, j]
        if np.abs(np.sqrt(np.diag(gram)) * (w - last)).max() < 1e-8:
            break
    return lambda at: (at - centre) @ w + level


def logits(x, y, mass, l2):
    """By Newton's method, on columns of one scale."""
    centre = mass @ x
    scales = np.sqrt(mass @ (x - centre) ** 2 + l2)

    def columns(at):
        return np.column_stack([(at - centre) / scales, np.ones(len(at))])

    def objective(w):
        return mass @ np.logaddexp(0, (1 - 2 * y) * (z @ w)) + penalty @ w**2 / 2

    z, penalty = columns(x), np.append(l2 / scales**2, 0)
    w = np.zeros(len(penalty))
    for _ in range(100):
        p = special.expit(z @ w)
        hessian = (z.T * mass * p * (1 - p)) @ z + np.diag(penalty)
        step = np.linalg.lstsq(hessian, (mass * (p - y)) @ z + penalty * w, rcond=0)[0]
        w = min((w - step / 2**halvings for halvings in range(8)), key=objective)
        if np.abs(step).max() < 1e-9:
            break
    return lambda at: columns(at) @ w


def logistic(x, y, mass, l2=L2):
    score = logits(x, y, mass, l2)
    return lambda at: special.expit(score(at))


def multinomial(x, y, mass):
    """By Newton's method, on columns of one scale. A class without rows has the probability 0."""
    centre, classes = np.median(x, 0), np.unique(y).astype(int)
    scales, aims = np.sqrt(mass @ (x - centre) ** 2 + L2), y[:, None] == classes

    def columns(at):
        return np.column_stack([(at - centre) / scales, np.ones(len(at))])

    def objective(w):
        return np.vdot(penalty * w, w) / 2 - mass @ special.log_softmax(z @ w.T, 1)[aims]

    z, penalty = columns(x), np.append(L2 / scales**2, 0)
    w = np.zeros((len(classes), len(penalty)))
    for _ in range(100):
        p = special.softmax(z @ w.T, 1)
        bends = p[:, :, None] * (np.eye(len(classes)) - p[:, None])
        hessian = np.einsum("i,iab,ij,ik->ajbk", mass, bends, z, z).reshape(w.size, -1)
        slope = ((p - aims).T * mass) @ z + penalty * w
        step = np.linalg.lstsq(hessian + np.diag(np.tile(penalty, len(w))), slope.ravel())[0]
        w = min((w - step.reshape(w.shape) / 2**halvings for halvings in range(8)), key=objective)
        if np.abs(step).max() < 1e-9:
            break
    return lambda at: special.softmax(columns(at) @ w.T, 1) @ np.eye(3)[classes]


def kernel_ridge(x, y, mass):
    def kernel(at):
        return np.exp(-np.square(at[:, None] - x).sum(-1) / (2 * BANDWIDTH**2))

    system = mass[:, None] * kernel(x) + L2 / 2 * np.eye(len(x))
    return lambda at: kernel(at) @ np.linalg.solve(system, mass * y)


def descent(x, y, mass):
    w = np.zeros(x.shape[1])
    for _ in range(STEPS):
        w = w - RATE * (mass * (special.expit(x @ w) - y)) @ x
    return lambda at: special.expit(at @ w)


def knn(x, y, mass):
    def vote(at):
        nearest = np.argsort(np.square(at[:, None] - x).sum(-1), kind="stable")[:, :K]
        return (mass * y)[nearest].sum(1) / mass[nearest].sum(1)

    return vote


def cosine(x, y, mass):
    vote = knn(x / np.linalg.norm(x, axis=1, keepdims=True), y, mass)
    return lambda at: vote(at / np.linalg.norm(at, axis=1, keepdims=True))


def mean(x, y, mass):
    return lambda at: np.full(len(at), mass @ y)


LEARNERS = {
    "lasso": (learners.Lasso(L1, intercept=True), lasso),
    "ridge": (learners.Ridge(L2, intercept=True), ridge),
    "logistic": (learners.LogisticRegression(L2, intercept=True), logistic),
    "gd": (learners.GD(losses.Logistic(), STEPS, RATE), descent),
    "knn": (learners.KNN(K), knn),
    "mean": (learners.Mean(), mean),
    "kernel": (learners.KernelRidge(L2, bandwidth=BANDWIDTH), kernel_ridge),
    "cosine": (learners.KNN(K, "cosine"), cosine),
    "multinomial": (learners.LogisticRegression(L2, intercept=True), multinomial),
}
ASYMMETRIC = "kernel", "multinomial"  # swapped labels do not give 1 − prediction
THREE_CLASSES = js.Domain(labels=js.Range(0, 2), whole_labels=True, classes=3)
FLAWS = "far-out cell", "near separation", "rare class", "rare column", "offset", "weights"


class Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    def fitted(self, reference, held):
        """The reference's predictions at every row, from the rows at the positions `held`."""
        mass = self.weights[held] / self.weights[held].sum()
        return reference(self.x[held], self.y[held], mass)(self.x)


def awkward(rng, flaw, d=NARROW):
    x, weights = rng.normal(size=(ROWS, d)), np.ones(ROWS)
    signal = 2 * x[:, 0] + x[:, 1] + rng.normal(size=ROWS) / (9 if flaw == "near separation" else 1)
    y = 1.0 * (signal > np.quantile(signal, 0.85 if flaw == "rare class" else 0.5))
    if flaw == "far-out cell":
        x[FAR, 0] = 10.0 ** rng.integers(3, 9) - 1
    elif flaw == "rare column":
        x[:, -1] = np.arange(ROWS) < 2
    elif flaw == "offset":
        x[:, -1] += 10.0 ** rng.integers(1, 3)
    elif flaw == "weights":
        weights = rng.choice([0.125, 1, 41], ROWS)
    return Rows(np.float64(np.float32(x)), y, weights)


def is_well_posed(name, rows, held):
    """Whether there is a minimum, and steps of a fixed length do not amplify rounding."""
    if name == "gd":
        return np.abs(rows.x[held]).max() < 10
    return name != "logistic" or np.ptp(rows.y[held]) > 0


def assert_agree(found, expected, at):
    """`at` leaves out the far-out row, where the least rounding of a weight is magnified."""
    assert_allclose(found[at], expected[at], atol=1e-3, equal_nan=False)


@functools.cache
def both_paths(name):
    """Takes the table as an argument, so that all the tables of one shape share a program."""
    learner, key = LEARNERS[name][0], jax.random.key(0)

    def predictions(table, ids, padded, source):
        everywhere = tied(dataclasses.replace(table, ids=np.arange(ROWS)), source)
        sample = tied(dataclasses.replace(table.take(ids), ids=ids), source)
        if padded:
            sample = only(everywhere, (ids[:, None] == np.arange(ROWS)).any(0))
        return learner.outputs(learner.fit(key, sample), everywhere).prediction

    def run(table, ids, padded):
        def tied_to_the_table():
            return predictions(table, ids, padded, SourceTable(table, distinct=False))

        quick, valid = passes.first_pass(tied_to_the_table)
        return quick, True if valid is None else valid, predictions(table, ids, padded, None)

    compiled = jax.jit(run, static_argnums=2)

    def paths(rows, ids, padded):
        x, y, weights = map(np.float32, rows)
        domain = THREE_CLASSES if name == "multinomial" else BINARY_LABELS
        table = js.Dataset(x, y, weights=weights, domain=domain)
        return jax.device_get(compiled(table, np.int32(ids), padded))

    return paths


def check_paths(name, seed, d, padded):
    rng, reference, served = np.random.default_rng(seed), LEARNERS[name][1], 0
    for flaw in FLAWS:
        rows, others = awkward(rng, flaw, d), np.arange(ROWS) != FAR
        ids = rng.choice(np.flatnonzero(others), N, replace=d == NARROW and not padded)
        ids = np.sort(ids) if padded else ids
        if not is_well_posed(name, rows, ids):
            continue
        if name == "multinomial":  # with a third class that some samples lack
            rows = rows._replace(y=np.where(rows.x[:, 2] > 1.5, 2, rows.y))
        expected, order = rows.fitted(reference, ids), rng.permutation(d)
        altered, swapped = rows.x.copy(), rows._replace(y=rows.y.max() - rows.y)
        altered[FAR] = -999_999
        for changed, right in (
            (rows, expected),
            (rows._replace(x=rows.x[:, order]), expected),
            (rows._replace(x=altered), expected),
            (swapped, swapped.fitted(reference, ids) if name in ASYMMETRIC else 1 - expected),
        ):
            quick, valid, exact = both_paths(name)(changed, ids, padded)
            assert_agree(exact, right, others)
            assert_agree(quick if valid else exact, right, others)
            served += valid
    assert served > 0 or d == WIDE, "the quick path was never taken"


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.quick_cases(*range(0, 20 * 6, 20))
def test_each_path_equals_numpy_on_the_samples_own_rows(name, seed):
    check_paths(name, seed, NARROW, padded=False)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.quick_cases(10)
def test_padding_is_not_read(name, seed):
    check_paths(name, seed, NARROW, padded=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", ["lasso", "ridge", "logistic", "multinomial"])
def test_each_path_equals_numpy_with_more_columns_than_rows(name, seed):
    check_paths(name, seed, WIDE, padded=False)


def as_arrays(rows, groups, rng):
    return js.distributions.Table(rows.x, rows.y, weights=rows.weights, groups=groups), False


def as_frame(rows, groups, rng):
    """With its columns in another order, and with names that make the class 0 the positive one."""
    frame = pd.DataFrame(rows.x).add_prefix("x").iloc[:, rng.permutation(rows.x.shape[1])]
    frame.attrs["include"] = ["x0"]  # as `read_table` records that its far-out cell is no code
    names = np.where(rows.y, "ill", "well")
    return js.distributions.Table(frame, names, weights=rows.weights, groups=groups), True


DESIGNS = designs.Halves(), designs.Bootstrap(), designs.Subsample(0.6), designs.Coins()
REFITTED = (
    *itertools.product(["lasso", "ridge", "logistic", "gd", "knn"], DESIGNS),
    ("kernel", designs.Bootstrap()),
    ("cosine", designs.Coins()),
)


def weighted_auc(score, y, weights):
    wins = np.sign(score[:, None] - score) / 2 + 0.5
    return np.average(wins, weights=np.outer(weights * y, weights * (1 - y)))


@pytest.mark.parametrize(
    ("case", "name", "design"),
    [(case, *each) for case, each in enumerate(REFITTED)],
)
@pytest.mark.slow
def test_refits_and_their_readers_equal_numpy(case, name, design):
    rng, (learner, reference) = np.random.default_rng(case), LEARNERS[name]
    flaws = [each for each in FLAWS if name != "gd" or each not in ("far-out cell", "offset")]
    rows, others = awkward(rng, flaws[case % len(flaws)]), np.arange(ROWS) != FAR
    groups = (np.arange(ROWS) ** 0.9).astype(int) if case % 5 == 4 else False
    table, swapped = (as_arrays, as_frame)[(case + case // 4) % 2](rows, groups, rng)
    fits = js.refit(learner, table, design, REFITS, case, loss=losses.Squared())
    assert not fits.failed.any()

    rows = rows._replace(y=1 - rows.y) if swapped else rows
    held = [np.repeat(np.arange(ROWS), counts) for counts in fits.counts]
    expected = np.array([rows.fitted(reference, each) for each in held])
    for found, right, each in zip(fits.predictions, expected, held, strict=True):
        if is_well_posed(name, rows, each):
            assert_agree(found, right, others)
    if groups is not False:
        assert_array_equal(fits.counts, fits.counts[:, np.searchsorted(groups, groups)])
    if all(is_well_posed(name, rows, each) for each in held):
        moves = np.abs(expected - rows.fitted(reference, np.arange(ROWS))).mean(0)
        assert_agree(fits.instability().mape.to_numpy(), moves, others)
        lacking = fits.counts == 0
        scores = -(lacking * (expected - rows.y) ** 2).sum(0) / np.maximum(lacking.sum(0), 1)
        assert_agree(fits.out_of_bag().value.to_numpy(), scores, others & lacking.any(0))


class Draws(js.measures.Measure):
    """The rows of the table that a trial trains on, and those that it is tested on."""

    def quantities(self, experiment):
        return {name: js.measures.Quantity(name, "maximum", shape=N) for name in ("held", "tested")}

    def __call__(self, trial):
        return {"held": trial.sample.ids, "tested": trial.test_rows(N).ids}


@pytest.mark.slow
@pytest.mark.parametrize(("case", "name"), [*enumerate(["lasso", "ridge", "logistic"])])
def test_runs_and_single_fits_equal_numpy(case, name):
    rng, (learner, reference) = np.random.default_rng(case), LEARNERS[name]
    rows = awkward(rng, ("far-out cell", "weights", "near separation")[case])
    table, swapped = (as_arrays, as_frame)[case % 2](rows, False, rng)
    rows = rows._replace(y=1 - rows.y) if swapped else rows
    asked = [Draws(), js.measures.Gap(N), js.measures.Score("auc", test_size=N)]
    found = js.run(js.Experiment(learner, table, N, losses.Squared()), asked, REFITS).samples
    for trial in range(REFITS):
        held, tested = (found[part][trial].astype(int) for part in ("held", "tested"))
        said = rows.fitted(reference, held)
        risk = np.average((said - rows.y)[held] ** 2, weights=rows.weights[held])
        assert found["train_risk"][trial] == pytest.approx(risk, abs=1e-3)
        auc = weighted_auc(said[tested], rows.y[tested], rows.weights[tested])
        assert found["auc"][trial] == pytest.approx(auc, abs=1e-3)
    whole = js.fit(learner, table, seed=0).predict(table)
    assert_agree(whole, rows.fitted(reference, np.arange(ROWS)), np.arange(ROWS) != FAR)


@pytest.mark.parametrize("entrance", [as_arrays, as_frame])
@pytest.mark.slow
def test_the_calibration_slope_keeps_the_most_overfitted_refits(entrance):
    rng = np.random.default_rng(0)
    rows = awkward(rng, "near separation")
    rows.x[FAR, 0], rows.y[FAR] = 9, 1  # whose probability rounds to 1
    rows.y[np.argsort(np.abs(rows.x[:, 0] - 0.3))[:6]] = np.arange(6) % 2  # few are then separated
    table, _ = entrance(rows, False, rng)
    fits = js.refit(learners.LogisticRegression(WEAK_L2, intercept=True), table, trials=4 * REFITS)

    def slope(score, y):
        line = logits(score[:, None], y, np.full(len(y), 1 / len(y)), 0)
        return np.diff(line(np.array([[0.0], [1.0]]))).item()

    gaps = []
    for counts in fits.counts:
        held = np.repeat(np.arange(ROWS), counts)
        score, y = rows.fitted(functools.partial(logits, l2=WEAK_L2), held), rows.y[held]
        if score[held][y == 0].max() > score[held][y == 1].min():  # else there is no slope
            gaps.append(slope(score[held], y) - slope(score, rows.y))
    found = fits.optimism("calibration_slope").optimism
    assert found.value == pytest.approx(np.mean(gaps), abs=stats.sem(gaps) / 10)
