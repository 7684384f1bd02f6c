"""`Noisy` and `DPSGD`, against their laws and plain NumPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special, stats

import jaxstab as js
from jaxstab import tracing
from jaxstab.core.data import only
from jaxstab.kernels import prng
from jaxstab.learners.private import batches, noise
from jaxstab.learners.private.dpsgd import with_public_rows
from jaxstab.sweeps.study.file import load_study
from tests.engine.test_sizes import assert_padding_changes_nothing
from tests.sweeps.helpers import write

D, L, M = js.distributions, js.learners, js.measures
LOGISTIC, RNG = js.losses.Logistic(), np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 3)).astype(np.float32), RNG.integers(2, size=40)
ROWS = js.Dataset(jnp.asarray(X), jnp.asarray(Y), domain=js.Domain(classes=2))
KEY = jax.random.key(0)


def fits(learner, sample, trials):
    keys = jax.random.split(KEY, trials)
    return jax.device_get(jax.jit(jax.vmap(lambda key: learner.fit(key, sample)))(keys))


@pytest.mark.parametrize(("kind", "law"), [("gaussian", stats.norm), ("laplace", stats.laplace)])
def test_the_noise_is_right_far_out(kind, law):
    words = np.array([0, 2, 2**10, 2**25 + 1, 2**33 + 1, 2**50, 2**62 + 1, 2**63], np.uint64)
    high, low = (words >> 32).astype(np.uint32), words.astype(np.uint32)
    size = law.isf(((words >> 1) + 0.5) / 2.0**64)
    drawn = jax.jit(noise.of_bits, static_argnums=2)(high, low, kind)
    np.testing.assert_allclose(drawn, np.where(words & 1, -size, size), rtol=2e-6)


@pytest.mark.parametrize(("kind", "law"), [("gaussian", stats.norm), ("laplace", stats.laplace)])
@pytest.mark.quick_cases(1)
def test_each_parameter_gets_noise_of_its_own(kind, law):
    def fit(key, x, y):
        return js.Fitted({"count": y.sum(), "zeros": jnp.zeros(2)}, state=x[0])

    model = fits(L.Noisy(L.from_functions(fit), 3.0, kind), ROWS, 20_000)
    drawn = np.c_[model.parameters["count"] - Y.sum(), model.parameters["zeros"]] / 3
    assert stats.kstest(drawn.ravel(), law.cdf).pvalue > 1e-3
    assert np.abs(np.corrcoef(drawn.T) - np.eye(3)).max() < 4 / 20_000**0.5
    assert (model.state == X[0]).all()


@pytest.mark.slow
def test_noise_on_noise_is_independent():
    twice = fits(L.Noisy(L.Noisy(L.Mean(), 3.0), 4.0), ROWS, 20_000)
    assert twice.std() == pytest.approx(5, rel=4 / 40_000**0.5)


def members(n, share, step, key):
    def total(rows, taken):
        return jnp.zeros(n, int).at[rows].add(taken)

    return batches.summed(total, jnp.zeros(n, int), key, jnp.int32(step), n, share)


@pytest.mark.parametrize(("n", "share"), [(60, 0.1), (700, 0.6), (3, 0.01)])
@pytest.mark.quick_cases(0)
def test_batches_are_poisson_in_both_forms(n, share):
    keys, found = jax.random.split(KEY, trials := 4000), []
    for platform in "cpu", "gpu":
        with tracing.traced_for(platform):
            found.append(np.array(jax.jit(jax.vmap(lambda key: members(n, share, 7, key)))(keys)))
    # No batch is cut short: each row is where the gaps, in float64 and without any limit, put it.
    counters = jnp.arange(n, dtype=jnp.uint32)
    bits = np.array(jax.jit(jax.vmap(lambda key: prng.threefry(key, counters, 7)[0]))(keys)) >> 1
    gaps = np.floor(np.log((bits + 0.5) / 2**31) / np.log1p(-share)).astype(int)
    expected = np.array([np.isin(np.arange(n), each) for each in (gaps + 1).cumsum(1) - 1])
    np.testing.assert_array_equal(found, [expected] * 2)
    spread = share * (1 - share)
    assert abs(expected.mean() - share) < 4 * (spread / expected.size) ** 0.5
    assert expected.sum(1).var() == pytest.approx(
        n * spread, rel=4 * (2 + 1 / n / spread) ** 0.5 / trials**0.5
    )


def clipped_descent(x, targets, weights, steps, rate, clip, l2):
    x, w = np.c_[x, np.ones(len(x))], np.zeros((x.shape[1] + 1, targets.shape[1]))
    for _ in range(steps):
        said = special.softmax(x @ w, 1) if w.shape[1] > 1 else special.expit(x @ w)
        each = x[:, :, None] * ((said - targets) * (weights / weights.mean())[:, None])[:, None]
        norms = np.sqrt((each**2).sum((1, 2), keepdims=True))
        w = w - rate * ((each / np.maximum(norms / clip, 1)).mean(0) + l2 * w)
    return w


class Affine(js.models.Linear):
    """The same model, which a subclass trains by each row's own gradient."""


@pytest.mark.parametrize(
    ("classes", "model"), [(2, js.models.Linear), (3, js.models.Linear), (3, Affine)]
)
@pytest.mark.quick_cases(0)
def test_without_noise_it_is_clipped_descent(classes, model):
    y, weights = np.arange(40) % classes, np.linspace(0.5, 4, 40)
    rows = js.Dataset(ROWS.x, jnp.array(y), weights=weights, domain=js.Domain(classes=classes))
    learner = L.DPSGD(js.losses.CrossEntropy(), 6, 0.8, 0.7, 0, 1, model(True), l2=0.1)
    w, b = jax.jit(learner.fit)(KEY, rows)
    targets = np.eye(3)[y] if classes == 3 else y[:, None]
    expected = clipped_descent(X, targets, weights, 6, 0.8, 0.7, 0.1)
    np.testing.assert_allclose(np.r_[w, b[None]].reshape(4, -1), expected, atol=2e-6)


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (js.losses.Squared(), 3e38),
        (js.losses.from_function(lambda p, y: jnp.exp(y) * p), 100),
        (js.losses.from_function(lambda p, y: (p - y + y.mean()) ** 2), 1000),
    ],
    ids=["overflows", "overflows in a function", "reads the batch"],
)
def test_no_row_moves_a_step_by_more_than_the_clip(loss, y):
    learner = L.DPSGD(loss, 1, 1.0, clip=1, noise=0, share=1, rows=1)
    rows = js.Dataset(jnp.ones((10, 1)), jnp.zeros(10))
    before, after = (
        jax.jit(learner.fit)(KEY, each)
        for each in (rows, js.Dataset(jnp.ones((11, 1)), jnp.zeros(11).at[10].set(y)))
    )
    assert abs(after - before) <= 1 + 1e-6


def test_a_gradient_that_is_not_finite_fails_the_trials_whose_batch_takes_it():
    root = js.losses.from_function(lambda p, y: jnp.sqrt(jnp.square(p - y)))  # NaN at p = y
    experiment = js.Experiment(L.DPSGD(root, 1, 0.1, share=0.3), (np.ones(10), np.arange(10.0)), 5)
    with pytest.warns(js.FailedTrialsWarning, match="gradient"):
        failed = js.run(experiment, M.Gap(), 2000)["gap"].failed
    assert stats.binomtest(failed, 2000, 0.5 * 0.3).pvalue > 1e-3


def test_the_steps_add_up_to_the_stated_law():
    """Each row has a feature of its own and a gradient that is always clipped. One has none."""
    rows = js.Dataset(jnp.eye(10, 11), jnp.full(10, 1e6))
    learner = L.DPSGD(js.losses.Squared(), 20, 1.0, clip=2, noise=0.5, share=0.3)
    sums = fits(learner, rows, trials := 10_000) * (0.3 * 10) / 2
    variances = 20 * (np.r_[[0.3 * 0.7] * 10, 0] + 0.5**2)
    assert (np.abs(sums.mean(0) - np.r_[[6] * 10, 0]) < 4 * (variances / trials) ** 0.5).all()
    np.testing.assert_allclose(sums.var(0), variances, rtol=4 * (2 / trials) ** 0.5)
    assert np.abs(np.corrcoef(sums.T) - np.eye(11)).max() < 4.5 / trials**0.5


@pytest.mark.parametrize("model", [None, js.models.MLP(4, dropout=0.3)], ids=["linear", "mlp"])
@pytest.mark.slow
def test_a_removed_row_is_one_that_no_batch_takes(model):
    """So neither the noise, the divisor nor another row's draws change with it."""
    learner = L.DPSGD(LOGISTIC, 5, 0.5, share=0.2, model=model, rows=40 if model else None)
    padded = only(ROWS, jnp.arange(40) != 9)

    @jax.jit
    @jax.vmap
    def both(key):
        pair = learner.fit_pair(key, ROWS, js.Edits(jnp.array([9])))
        return pair, with_public_rows(learner, 40).fit(key, padded)

    pair, expected = both(jax.random.split(KEY, 400))
    for ours, theirs in zip(*map(jax.tree.leaves, (pair.after, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert abs((pair.distances[:, -1] == 0).mean() - 0.8**5) < 4 * (0.22 / 400) ** 0.5


def test_public_rows_reach_a_wrapped_learner_and_allow_the_promise():
    private = L.DPSGD(LOGISTIC, 4, 0.1, noise=2, share=1)
    learner = with_public_rows(L.Rounded(private, 0.1), 30)
    assert learner.learner.rows == 30
    assert with_public_rows(learner, 31) is learner
    assert with_public_rows(L.Bagged(private, 2), 30).learner.rows is None  # a bag has fewer
    experiment = js.Experiment(learner, D.GaussianClasses(2), 30)
    assert js.bounds.promised_epsilon(experiment, "add or remove", 1e-5) == pytest.approx(4.377178)
    assert any("not for releasing data" in note for note in experiment.notes())


@pytest.mark.slow
def test_an_optimizer_sees_the_noisy_gradient_and_frozen_layers_get_no_noise():
    options = {"optimizer": optax.adam, "trainable": "layer_1"}
    learner = L.DPSGD(LOGISTIC, 1, 0.1, model=js.models.MLP(4), **options)
    (inner, _), (outer, _) = jax.jit(learner.fit)(KEY, ROWS)
    (first_inner, _), (first_outer, _) = jax.jit(learner.first_model)(KEY, ROWS)
    np.testing.assert_allclose(inner, first_inner, atol=1e-6)
    np.testing.assert_allclose(np.abs(outer - first_outer), 0.1, rtol=1e-3)
    with pytest.raises(ValueError, match="may see only their gradient"):
        jax.eval_shape(L.DPSGD(LOGISTIC, 1, optimizer=optax.lbfgs).fit, KEY, ROWS)


def test_batch_statistics_are_refused():
    def apply(model, x, train):
        return (x - (x.mean(0) if train else model.state)) @ model.parameters, x.mean(0)

    model = (lambda key, x: js.Fitted(jnp.zeros(3), jnp.zeros(3))), apply
    with pytest.raises(ValueError, match="DPSGD clips each row's own gradient"):
        jax.eval_shape(L.DPSGD(LOGISTIC, 1, 0.1, model=model).fit, KEY, ROWS)


@pytest.mark.slow
def test_it_has_a_gradient_for_the_worst_case_search():
    learner = L.DPSGD(LOGISTIC, 3, 0.5, share=0.2)

    def first_weight(x):
        return jax.vmap(learner.fit, (0, None))(keys, dataclasses.replace(ROWS, x=x))[:, 0].sum()

    keys, direction = jax.random.split(KEY, 4), RNG.normal(size=X.shape).astype(np.float32)
    value = jax.jit(jax.value_and_grad(first_weight))
    rise = (value(X + 1e-3 * direction)[0] - value(X - 1e-3 * direction)[0]) / 2e-3
    assert float((value(X)[1] * direction).sum()) == pytest.approx(float(rise), rel=0.03)


@pytest.mark.slow
def test_measures_follow_the_steps_and_the_gap_keeps_to_its_bound():
    learner = L.DPSGD(LOGISTIC, 8, 1.0, noise=3, share=0.25)
    experiment = js.Experiment(learner, D.GaussianClasses(30), 12, js.losses.ZeroOne())
    removal = M.ParameterChange(perturbation=js.perturbations.RemoveOne())
    result = js.run(experiment, [M.Gap(50), removal, M.Trajectory()], 2000)
    assert 0 < result["gap"].low < result["gap"].high < result.bound("gap").value < 0.2
    # Samples of two lengths round otherwise, by up to a float32's precision in each of 8 steps.
    unchanged = (result.samples["parameter_change"] <= 8 * np.finfo(np.float32).eps).mean()
    assert unchanged > 0.75**8 - 4 * (0.09 / 2000) ** 0.5  # at least where no batch took the row
    assert "not for releasing data" in str(result)


@pytest.mark.slow
def test_sizes_are_arguments_of_one_program():
    learner = L.Noisy(L.DPSGD(LOGISTIC, 7, 0.5, share=0.2), 0.1)
    removal = M.ParameterChange(perturbation=js.perturbations.RemoveOne())
    experiment = js.Experiment(learner, D.GaussianClasses(2), 37)
    assert_padding_changes_nothing(experiment, [M.Gap(20), removal])


def test_a_study_file_builds_both(tmp_path):
    study = """
        measures = ["gap"]
        n = 10
        distribution = { type = "gaussian-classes", d = 2 }
        learner.type = "noisy"
        learner.scale = 0.5
        learner.learner = { type = "dpsgd", loss = "logistic", steps = 3, learning_rate = 0.1 }
        [sweep]
        "learner.learner.noise" = [2, 4]
    """
    found = load_study(write(tmp_path / "study.toml", study))
    assert [found.setup(point.values).experiment.learner for point in found.grid] == [
        L.Noisy(L.DPSGD(LOGISTIC, 3, 0.1, noise=each), 0.5) for each in (2, 4)
    ]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: L.Noisy(L.Mean(), -1), "scale must be at least 0"),
        (lambda: L.Noisy(L.Mean(), 1, "normal"), "Unknown noise"),
        (lambda: L.Noisy(L.KNN(1), 1), "no parameters to add noise to"),
        (lambda: L.DPSGD(LOGISTIC, 5, 0.1, clip=0), "clip must be above 0"),
        (lambda: L.DPSGD(LOGISTIC, 5, 0.1, noise=-1), "noise must be at least 0"),
        (lambda: L.DPSGD(LOGISTIC, 5, 0.1, share=32), "share must be at most 1"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
