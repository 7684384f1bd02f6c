"""One fit with a published seed, and the law of many fits."""

import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxstab as js

D, L, M = js.distributions, js.learners, js.measures


def halves():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 2))
    y = x @ [1, -2] + 0.1 * rng.normal(size=400)
    return (x[:150], y[:150]), (x[150:], y[150:])


def test_a_published_seed_gives_what_it_always_gave():
    """Labs on other machines and releases rely on these very bits."""
    learner = L.Rounded(L.from_functions(lambda key, x, y: x[0]), 0.5)
    one, other = (js.fit(learner, [row], seed=2**40 + 1) for row in ([1.0, -3.0], [1.01, -3.01]))
    assert one.fingerprint == other.fingerprint == "5d60e78f3dca0c14"
    assert js.fit(learner, [[1.0, -3.0]], seed=1).fingerprint != one.fingerprint


def test_fits_on_other_rows_with_other_settings_compile_nothing(caplog):
    def fitted(seed):
        rng, l2 = np.random.default_rng(seed), 0.1 * seed
        x, y = seed * rng.normal(size=(30, 2)), rng.normal(size=30) + seed
        said = js.fit(L.Ridge(l2, intercept=False), (x, y), seed=seed).predict(x[:5] + 1)
        w = np.linalg.solve(x.T @ x + 15 * l2 * np.eye(2), x.T @ y)
        np.testing.assert_allclose(said, (x[:5] + 1) @ w, atol=1e-5)

    fitted(1)
    with jax.log_compiles():
        fitted(2)
    assert not caplog.records


class OwnGrid(L.Algorithm):
    tau: float

    def fit(self, key, sample):
        width, shift = self.tau * 0.3 / 0.7, sample.x[1]
        return (jnp.floor(sample.x[0] / width) * width + shift * width) / 3 + 0.1 + 0.2


def test_a_users_own_rounding_has_the_bits_of_its_operations_one_by_one():
    learner, rows = OwnGrid(0.37), js.Dataset(jnp.array(np.sin(np.arange(400).reshape(2, 200))))
    uncompiled = learner.fit(None, rows)
    np.testing.assert_array_equal(js.fit(learner, np.array(rows.x), seed=0).model, uncompiled)
    assert (jax.jit(learner.fit)(None, rows) != uncompiled).any()


class OwnDraws(L.Algorithm):
    scales: float | np.ndarray

    def fit(self, key, sample):
        shift = jax.random.normal(key, (64,))
        width = jnp.sqrt(jnp.log(jnp.arange(2.0, 66)))
        return shift * (self.scales * 0.3 / 0.7), shift**2 + shift, width


@pytest.mark.parametrize("scales", [0.37, np.linspace(0.1, 1, 64)])
def test_so_has_what_it_makes_of_its_draws_and_its_arrays(scales):
    learner = OwnDraws(scales)
    key = js.replay(js.Experiment(learner, D.LinearGaussian(1), 2), 0, seed=3).algorithm_key
    np.testing.assert_array_equal(js.fit(learner, [0.0, 1.0], seed=3).model, learner.fit(key, None))


def test_a_learner_that_cannot_be_traced_predicts():
    class Shrunk(L.Learner):
        factor: float

        def fit(self, key, sample):
            return sample.y.mean()

        def predict(self, model, x):
            return jnp.full(len(x), model * self.factor if self.factor > 0 else model)

    assert js.fit(Shrunk(0.5), ([0, 1], [1.0, 2.0]), seed=0).predict([0]).tolist() == [0.75]


def test_a_model_comes_back_with_its_keys_and_its_own_constants():
    for middle in 5, 7:  # which an array's repr leaves out
        constant = np.zeros(2001)
        constant[1000] = middle
        learner = L.from_functions(
            lambda key, x, y, constant=constant: (y.mean(), key, "text", constant),
            lambda model, x: jnp.full(len(x), model[0] + int(model[3].sum())),
        )
        trained = js.fit(learner, ([0, 1], [1.0, 2.0]), seed=3)
        assert trained.predict([0]).tolist() == [1.5 + middle]
    trial = js.replay(js.Experiment(learner, D.LinearGaussian(1), 2), 0, seed=3)
    assert trained.model[1:3] == (trial.algorithm_key, "text")


@pytest.mark.slow
def test_a_model_in_a_closure_is_fitted_if_it_has_a_summary():
    def fit(key, x, y):
        mean = y.mean()
        return lambda x: mean + 0 * x[:, 0]

    learner = L.from_functions(fit, lambda f, x: f(x), summary=lambda f: f(jnp.zeros((1, 1))))
    for y in [1.0, 2.0], [3.0, 5.0]:
        assert js.fit(learner, ([0, 1], y), seed=0).predict([0]).tolist() == [np.mean(y)]


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda ridge: ridge, lambda ridge: L.Rounded(ridge, 1e-4)])
def test_a_singular_table_takes_the_second_pass(wrap):
    (x, y), _ = halves()
    twins = x[:, [0, 0, 1]]
    model = js.fit(wrap(L.Ridge(intercept=False)), (twins, y), seed=0).model
    np.testing.assert_allclose(model, np.linalg.lstsq(twins, y)[0], atol=2e-4)


@pytest.mark.slow
def test_two_labs_get_the_same_bits_only_with_rounding():
    rounded, plain = (
        [js.fit(learner, data, seed=7) for data in halves()]
        for learner in (L.Rounded(L.Ridge(intercept=False), 0.5), L.Ridge(intercept=False))
    )
    assert np.array(rounded[0].model).tobytes() == np.array(rounded[1].model).tobytes()
    assert rounded[0].fingerprint == rounded[1].fingerprint
    assert plain[0].fingerprint != plain[1].fingerprint
    x, y = halves()[0]
    np.testing.assert_allclose(plain[0].predict(x), x @ np.linalg.lstsq(x, y)[0], atol=1e-4)


@pytest.mark.slow
def test_a_frames_columns_are_matched_by_name():
    (x, y), _ = halves()
    frame = pd.DataFrame(x, columns=["a", "b"])
    for data in (frame, y), js.read_table(frame.assign(y=y), "y"):
        trained = js.fit(L.Ridge(intercept=False), data, seed=0)
        np.testing.assert_array_equal(trained.predict(frame[["b", "a"]]), trained.predict(x))
        with pytest.raises(ValueError, match="lack the table's columns"):
            trained.predict(frame.rename(columns={"a": "c"}))
        with pytest.raises(ValueError, match="of shapes"):
            trained.predict(x[:, :1])


@pytest.mark.slow
def test_a_model_that_hides_its_arrays_gets_no_fingerprint():
    def fit(key, x, y):
        mean = y.mean()
        return lambda x: mean + 0 * x[:, 0]

    with pytest.raises(ValueError, match="cannot be compared"):
        js.fit(L.from_functions(fit, lambda model, x: model(x)), ([1, 2], [3, 4]), seed=0)


@pytest.mark.slow
def test_weights_count_as_copies():
    learner, table = L.HeavyHitters(0.5, 0.1), D.Table([1, 2, 2], weights=[10, 1, 1])
    assert js.fit(learner, table, seed=0).model.tolist() == [1, -1]


def test_the_law_of_one_row_is_the_distributions(tmp_path):
    masses = np.array([0.1, 0.6, 0.02, 0.28])
    experiment = js.Experiment(
        L.from_functions(lambda key, x, y: x[0, 0]), D.Categorical(masses), 1
    )
    law = js.output_law(experiment, 10_000, level=0.9999)
    assert [int(each) for each in law.outputs] == [1, 3, 0, 2]
    assert all(masses[item] in mass for item, mass in zip(law.outputs, law.masses, strict=True))
    assert masses @ masses in law.collision
    assert (law.list_size, law.distinct) == (3, 4)
    assert 0.98 in law.list_mass
    law.save(tmp_path / "law.jaxstab")
    assert str(js.load(tmp_path / "law.jaxstab")) == str(law)


def test_many_outputs_that_were_all_seen_have_a_list():
    """Of 300 equal masses, 285 hold 0.95. Their count in the second half has a deviation of 1."""
    items = D.Categorical(np.full(300, 1 / 300))
    law = js.output_law(js.Experiment(L.from_functions(lambda key, x, y: x[0, 0]), items, 1))
    assert law.list_size == pytest.approx(285, abs=4)
    assert law.list_size / 300 in law.list_mass


@pytest.mark.slow
def test_outputs_that_never_repeat_have_no_list():
    law = js.output_law(js.Experiment(L.Mean(), D.LinearGaussian(1), 5), 200)
    assert (law.list_size, law.collision.value, law.list_mass.value) == (None, 0, 0)


@pytest.mark.slow
def test_a_shared_seed_gives_the_law_that_labs_meet():
    learner = L.Rounded(L.from_functions(lambda key, x, y: x[0, 0]), 1.0)
    point = float(js.fit(learner, [0.0], seed=5).model)
    law = js.output_law(js.Experiment(learner, D.LinearGaussian(1), 1), shared_seed=5, level=0.9999)
    masses = dict(zip(map(float, law.outputs), law.masses, strict=True))
    assert stats.norm.cdf(point + 0.5) - stats.norm.cdf(point - 0.5) in masses[point]


@pytest.mark.slow
def test_a_failed_fit_gives_no_output_and_is_not_acceptable():
    learner = L.from_functions(lambda key, x, y: jnp.where(x[0, 0] > 0, jnp.nan, 1.0))
    experiment = js.Experiment(learner, D.RandomBits(1), 1)
    with pytest.warns(js.FailedTrialsWarning):
        law = js.output_law(experiment, 4000, level=0.9999)
    assert (law.distinct, law.list_size) == (1, None)
    assert 0.25 in law.collision
    measures = [M.GlobalStability(), M.Accuracy(lambda model: ~(model < 0))]
    with pytest.warns(js.FailedTrialsWarning):
        result = js.run(experiment, measures, 4000, level=0.9999)
    assert 0.25 in result["global_stability"]
    assert 0.5 in result["acceptable"]


STUDIES = {
    "heavy hitters": """
        measures = ["replicability", "agreement", "accuracy", "global-stability"]
        learner = { type = "heavy-hitters", v = 0.2, epsilon = 0.05 }
        distribution = { type = "categorical", probabilities = [0.4, 0.2, 0.1, 0.1, 0.1, 0.1] }
        [sweep]
        "learner.v" = [0.2, 0.3]""",
    "masses": """
        measures = ["replicability", { type = "accuracy", check = "parts:is_tails" }]
        learner = { type = "coin-test", tau = 0.1, queries = "parts:is_first" }
        distribution = { type = "categorical", probabilities = [0.5, 0.5] }
        [sweep]
        "distribution.probabilities" = [[0.5, 0.25, 0.25], [0.1, 0.9]]""",
    "quantile": """
        measures = ["replicability", { type = "accuracy", truth = 0.5, tolerance = 0.5 }]
        learner = { type = "replicable-quantile", q = 0.5, tau = 0.1, low = -3, high = 4 }
        distribution = { type = "linear-gaussian", d = 1 }
        [sweep]
        "learner.tau" = [0.02, 0.9]""",
    "rounded": """
        measures = ["replicability", "rounding-cost"]
        learner = { type = "rounded", learner = "ridge", width = 1 }
        distribution = { type = "linear-gaussian", d = 1 }
        [sweep]
        "learner.width" = [0.01, 10]""",
    "choice": """
        measures = "replicability"
        distribution = { type = "linear-gaussian", d = 1 }
        [learner]
        type = "replicable-choice"
        candidates = ["ridge", { type = "ridge", l2 = 0.2 }, "parts:zero"]
        alpha = 1
        [sweep]
        "learner.alpha" = [0.01, 20]""",
}
PARTS = """
is_tails = lambda model: model == 0
is_first = lambda x, y: x == 0
zero = lambda x: 0 * x[:, 0]
"""


@pytest.mark.slow
@pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)
def test_study_files_and_sweeps(study, tmp_path):
    (tmp_path / "parts.py").write_text(PARTS)
    (tmp_path / "study.toml").write_text(f"n = 500\ntrials = 1000{study}")
    command = [sys.executable, "-m", "jaxstab", "run", "study.toml", "--out", "out", "--json"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    first, second = (r for r in json.loads(ended.stdout) if r["quantity"] == "replicability")
    assert first["high"] < second["low"]


@pytest.mark.parametrize("dtype", [None, "float64"])
def test_a_lab_that_has_switched_on_x64_gets_the_same_fingerprint(dtype):
    x = np.random.default_rng(0).normal(size=(50, 2))
    learner, rows = js.learners.Rounded(js.learners.Ridge(0.1), width=0.5), (x, x.sum(1))
    ours = js.fit(learner, rows, seed=1, dtype=dtype)
    with jax.enable_x64(True):
        theirs = js.fit(learner, rows, seed=1, dtype=dtype)
        said = theirs.predict(x)
    assert theirs.fingerprint == ours.fingerprint
    np.testing.assert_allclose(said, x @ np.array(ours.model[0]) + float(ours.model[1]), atol=1e-5)


def test_a_model_that_is_its_rows_has_a_fingerprint_only_by_its_summary():
    """Every learner would have the same one."""
    linear = pytest.importorskip("sklearn.linear_model")

    def trained(alpha, **options):
        learner = L.Sklearn(linear.Ridge(alpha), processes=False, **options)
        return js.fit(learner, halves()[0], seed=0)

    for each in trained(1), js.fit(L.KNN(3), halves()[0], seed=0):
        assert "Fingerprint" not in repr(each)
        with pytest.raises(ValueError, match="summary="):
            _ = each.fingerprint
    prints = [trained(alpha, summary=lambda f: f.coef_).fingerprint for alpha in (1, 1, 2)]
    assert prints[0] == prints[1] != prints[2]
