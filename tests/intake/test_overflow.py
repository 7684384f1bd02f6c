"""A sound fit whose loss is beyond float32 is a result, by every entrance."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js

X = np.append(60.0, np.linspace(0, 3, 11))[:, None]  # 0.60, mistyped
Y = np.exp(np.append(0.6, X[1:, 0]))
LOG_LINEAR = js.learners.from_functions(
    lambda key, x, y: (x[:, 0] @ jnp.log(y)) / (x[:, 0] @ x[:, 0]),
    lambda slope, x: jnp.exp(slope * x[:, 0]),
)
SQUARED, WORST = js.losses.Squared(), np.exp(120)  # the loss at row 0 of any fit that lacks it


def test_a_run_keeps_a_loss_beyond_float32():
    experiment = js.Experiment(LOG_LINEAR, (X, Y), 6, SQUARED)
    result = js.run(experiment, js.measures.Gap(), 16)
    assert result["risk"].failed == 0
    assert result.samples["risk"].max() == pytest.approx(WORST / 6)
    assert "too large for float32" in " ".join(str(result).split())  # at any terminal width


@pytest.mark.slow
def test_a_sweep_keeps_a_loss_beyond_float32():
    experiment = js.Experiment(LOG_LINEAR, (X, Y), 6, SQUARED)
    frame = js.sweep(experiment, js.measures.Gap(), {"seed": [0]}, 16)
    expected = js.run(experiment, js.measures.Gap(), 16).samples["risk"].mean()
    assert frame.query("quantity == 'risk'").value.item() == pytest.approx(expected)


@pytest.mark.slow
def test_a_run_in_which_every_trial_overflows_is_not_refused():
    experiment = js.Experiment(LOG_LINEAR, (X[1:], Y[1:]), 6, SQUARED)
    result = js.run(experiment, js.measures.Gap(on=(X[:1], Y[:1])), 40)
    assert max(each.value for each in result.values()) == pytest.approx(WORST)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::jaxstab.FailedTrialsWarning")
def test_refits_keep_a_loss_beyond_float32():
    fits = js.refit(LOG_LINEAR, (X, Y), trials=8)
    fits = js.refit(LOG_LINEAR, (X, Y), trials=16, resume=fits)
    assert not fits.failed.any()
    assert min(row["score"] for row in fits.to_rows()) == pytest.approx(-WORST / 12)


@pytest.mark.slow
def test_influence_keeps_a_loss_beyond_float32():
    found = js.influence(LOG_LINEAR, (X, Y), loss=SQUARED)
    assert found.estimate(0, "own_loss_change").value == pytest.approx(WORST)


@pytest.mark.slow
def test_a_loss_whose_square_is_beyond_float64_has_an_open_interval():
    x = np.append(250.0, np.linspace(0, 3, 39))[:, None]
    experiment = js.Experiment(LOG_LINEAR, (x, np.exp(x[:, 0] % 250)), 20, SQUARED)
    result = js.run(experiment, js.measures.Gap(), 40)
    risk = result["risk"]
    assert risk.value == pytest.approx(result.samples["risk"].mean())
    assert risk.low <= risk.value < risk.high == np.inf


@pytest.mark.slow
def test_a_later_shard_keeps_a_loss_beyond_float32(tmp_path):
    x = np.append(60.0, np.linspace(0, 3, 199))[:, None]
    experiment = js.Experiment(LOG_LINEAR, (x, np.exp(x[:, 0] % 60)), 10, SQUARED)
    gap = js.measures.Gap(test_size=20)
    frame = js.sweep(experiment, gap, {"seed": [0]}, 2048, out=tmp_path, shard=(1, 2))
    assert not frame.failed.any()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxstab.FailedTrialsWarning")
def test_code_that_needs_float32_keeps_its_failed_trials():
    def fit(key, x, y):  # in float64 the loop's state would change its type
        return jax.lax.fori_loop(0, 2, lambda _, w: w + jnp.log(y.min()), jnp.float32(0))

    learner = js.learners.from_functions(fit, lambda w, x: w + x[:, 0])
    rows = X[1:], np.append(-1.0, Y[2:])
    result = js.run(js.Experiment(learner, rows, 3, SQUARED), js.measures.Gap(), 16)
    assert 0 < result["risk"].failed < 16
