"""The bounds on privacy, against exact values and plain integrals."""

import math

import numpy as np
import pytest
from scipy import optimize, signal, stats

import jaxstab as js

B, D, L, M = js.bounds, js.distributions, js.learners, js.measures
BITS = D.RandomBits(1)


def test_exact_values():
    assert B.gaussian_epsilon(1, 1e-5) == pytest.approx(4.377178, abs=1e-6)
    assert B.gaussian_epsilon(2, 1e-5) == pytest.approx(9.997256, abs=1e-6)
    assert (B.gaussian_epsilon(1, 0), B.gaussian_epsilon(0, 0)) == (math.inf, 0)
    assert B.gaussian_epsilon(1, 0.3830) == 0 < B.gaussian_epsilon(1, 0.3829)
    assert B.gaussian_epsilon(100, 1e-5) == pytest.approx(5000 + 100 * 4.2649, abs=2)
    assert B.laplace_epsilon(1, 0.3935) == 0 < B.laplace_epsilon(1, 0.3934)
    assert B.total_variation(1) == pytest.approx(0.462117, abs=1e-6)
    assert B.dp_sgd_epsilon(1, 2, 4, 1e-5) == B.gaussian_epsilon(1, 1e-5)
    assert B.dp_sgd_epsilon(1, 2, 4, 1e-5, "replace") == B.gaussian_epsilon(2, 1e-5)
    assert B.dp_sgd_epsilon(0.1, 0, 4, 1e-5) == B.dp_sgd_epsilon(0.1, 1, 4, 0) == math.inf


def test_dp_sgd_is_just_above_the_published_value():
    assert 4.7655 < B.dp_sgd_epsilon(0.05, 1, 200, 1e-5) < 4.776  # dp-accounting 0.6 has 4.766


def composed(share, noise, steps, delta, replaces):
    """ε from a histogram of one step's privacy loss, convolved with itself."""
    x, width = np.linspace(-12, 12, 400_001) * noise, 1e-3
    p, q = (
        (1 - share) * stats.norm.pdf(x, 0, noise) + share * stats.norm.pdf(x, mean, noise)
        for mean in (1, -replaces)
    )
    cells = np.rint(np.log(p / q) / width).astype(int)
    chances = one = np.bincount(cells - cells.min(), p / p.sum())
    for _ in range(steps - 1):
        chances = signal.fftconvolve(chances, one)
    losses = (np.arange(len(chances)) + steps * cells.min()) * width
    return optimize.brentq(lambda e: chances @ -np.expm1(np.minimum(e - losses, 0)) - delta, 0, 50)


@pytest.mark.parametrize("relation", ["replace", "add or remove"])
@pytest.mark.parametrize(
    ("share", "noise", "steps"), [(0.2, 1.0, 6), (0.7, 3.0, 10), (0.1, 0.6, 1)]
)
@pytest.mark.quick_cases(0)
def test_dp_sgd_is_just_above_a_plain_composition(share, noise, steps, relation):
    for delta in 1e-2, 1e-5:
        exact = composed(share, noise, steps, delta, int(relation == "replace"))
        assert -1e-3 < B.dp_sgd_epsilon(share, noise, steps, delta, relation) - exact < 0.01


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("relation", ["replace", "add or remove"])
def test_far_settings_give_a_bound_and_no_warning(relation):
    for share, noise, steps in (1e-6, 1, 10), (0.001, 0.8, 10**6), (0.5, 0.1, 100), (0.05, 500, 3):
        found = [B.dp_sgd_epsilon(share, noise, steps, d, relation) for d in (1e-14, 1e-5, 0.9)]
        assert 0 <= found[2] <= found[1] <= found[0] < math.inf


@pytest.mark.parametrize("relation", ["replace", "add or remove"])
def test_a_noisy_mean_promises_the_exact_values(relation):
    gaussian, laplace = (
        js.Experiment(L.Noisy(L.Mean(), 0.02, noise), BITS, 50) for noise in ("gaussian", "laplace")
    )
    assert B.promised_epsilon(gaussian, relation, 1e-5) == pytest.approx(4.377178)
    assert B.promised_epsilon(gaussian, relation, 1e-5, rows=2) == pytest.approx(9.997256)
    assert B.promised_epsilon(gaussian, relation, 0) is None
    assert B.promised_epsilon(laplace, relation, 0, n=25) == pytest.approx(2)
    assert B.promised_total_variation(gaussian, relation) == pytest.approx(0.382925, abs=2e-5)
    assert B.promised_total_variation(laplace, relation) == pytest.approx(0.393469, abs=2e-5)


def test_every_number_that_a_row_moves_counts():
    x, learner = np.zeros(12), L.Noisy(L.Mean(), 0.1, "laplace")
    three_labels = D.Table(x, np.tile([[0.0], [1.0]], (6, 3)))
    five_classes = D.Table(x, np.arange(12) % 5, classes=5)
    for table, moved in (three_labels, 3), (five_classes, 2):
        found = B.promised_epsilon(js.Experiment(learner, table, 10), "replace", 0)
        assert found == pytest.approx(moved)
    ridge = js.Experiment(L.Noisy(L.LogisticRegression(0.5), 0.1), D.LogisticSphere(4), 40)
    inner = js.Experiment(ridge.learner.learner, ridge.distribution, 40)
    [distance] = [b.value for b in B.applicable(inner) if b.quantity == "parameter_change"]
    assert B.promised_epsilon(ridge, "replace", 1e-5) == B.gaussian_epsilon(distance / 0.1, 1e-5)


def test_nothing_is_promised_where_a_condition_fails():
    logistic, sphere = js.losses.Logistic(), D.LogisticSphere(2)
    weighted = D.Table(np.arange(12.0), np.arange(12) % 2, weights=np.arange(1, 13))
    private = L.DPSGD(logistic, 4, 0.1, share=1)
    for learner, rows, relation in [
        (L.Noisy(L.Mean(), 0), BITS, "replace"),
        (L.Noisy(L.Mean(), 1), D.LinearGaussian(1), "replace"),
        (L.Noisy(L.Mean(), 1), weighted, "replace"),
        (L.Noisy(L.SGD(logistic, 4, 0.1), 1), sphere, "replace"),  # stable on average only
        (L.Bagged(L.Noisy(L.Mean(), 1), 2), BITS, "replace"),
        (private, weighted, "replace"),
        (private, sphere, "add or remove"),  # its divisor gives n away
    ]:
        assert B.promised_epsilon(js.Experiment(learner, rows, 10), relation, 1e-5) is None


def test_a_promise_for_one_row_extends_to_several():
    def experiment(privacy):
        return js.Experiment(L.from_functions(lambda key, x, y: 0.0, privacy=privacy), BITS, 10)

    pure = experiment(lambda domain, n, relation, delta: 5 / n)
    assert B.promised_epsilon(pure, "replace", 0, rows=3) == 1.5
    assert B.promised_epsilon(pure, "add or remove", 0, rows=3) == 3 * 5 / 8
    assert B.promised_total_variation(pure, "replace") == math.tanh(0.25)
    gaussian = experiment(lambda domain, n, relation, delta: B.gaussian_epsilon(0.5, delta))
    assert 4.377 < B.promised_epsilon(gaussian, "replace", 1e-5, rows=2) < 5.5
    with pytest.raises(ValueError, match="promised ε must be at least 0"):
        B.promised_epsilon(experiment(lambda *_: -1), "replace", 0)


def test_total_variation_bounds_the_gap():
    learner = L.DPSGD(js.losses.Logistic(), 4, 0.1, noise=8, share=1)
    rows = D.GaussianClasses(2)
    [bound] = B.applicable(js.Experiment(learner, rows, 10, js.losses.ZeroOne()), [M.Gap()])
    assert bound.value == pytest.approx(2 * stats.norm.cdf(0.25) - 1, abs=2e-5)
    [bound] = B.applicable(js.Experiment(learner, rows, 10), [M.Gap()])
    assert bound.reason == "the loss is unbounded"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: B.gaussian_epsilon(1, 1), "delta must be below 1"),
        (lambda: B.laplace_epsilon(-1), "shift must be at least 0"),
        (lambda: B.dp_sgd_epsilon(0.1, 1, 5, 1e-5, "swap"), "Unknown relation"),
        (lambda: B.dp_sgd_epsilon(1.1, 1, 5, 1e-5), "share must be at most 1"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_promise_for_one_row_is_not_passed_off_as_one_for_a_group():
    x, y = np.zeros(40), np.arange(40) % 2
    learner = L.DPSGD(js.losses.Logistic(), 4, 0.1, noise=4, share=1)
    people = js.Experiment(
        learner, D.Table(x, y, groups=np.arange(40) // 5), 4, js.losses.ZeroOne()
    )
    with pytest.raises(ValueError, match="groups=False"):
        B.promised_epsilon(people, "replace", 1e-5)
    with pytest.raises(ValueError, match="groups=False"):
        B.promised_total_variation(people, "replace")
    (bound,) = (each for each in B.applicable(people) if each.quantity == "gap")
    assert "groups" in bound.reason
    rows = js.Experiment(learner, D.Table(x, y, groups=False), 20)
    assert B.promised_epsilon(rows, "replace", 1e-5, rows=5) >= B.gaussian_epsilon(5, 1e-5)
