import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js
from jaxstab import losses

P, Y = np.array([0.2, 0.5, 0.9]), np.array([1, 0, 1])
LOG_LOSS = -np.log([0.2, 0.5, 0.9])


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (losses.Absolute(), [0.8, 0.5, 0.1]),
        (losses.Squared(), [0.64, 0.25, 0.01]),
        (losses.ZeroOne(), [1, 1, 0]),
        (losses.Logistic(), LOG_LOSS),
        (losses.CrossEntropy(), LOG_LOSS),
        (losses.Hinge(), [1.6, 1.0, 0.2]),
    ],
)
def test_values_on_one_probability_and_on_two(loss, expected):
    np.testing.assert_allclose(loss(jnp.array(P), Y), expected, rtol=1e-5)
    both = jnp.array(np.column_stack([1 - P, P]))[::2]  # away from the tie
    np.testing.assert_allclose(loss(both, Y[::2]), expected[::2], rtol=1e-5)


def test_scores_keep_what_a_saturated_prediction_loses():
    scores, y = jnp.array([-200.0, 200.0]), jnp.array([1, 1])
    assert losses.Logistic().of_score(scores, y).tolist() == [200, 0]
    assert losses.Hinge().of_score(scores, y).tolist() == [201, 0]


def test_many_classes():
    scores, y = jnp.log(jnp.array([[0.2, 0.3, 0.5]])), jnp.array([1])
    assert losses.CrossEntropy().of_score(scores, y)[0] == pytest.approx(-math.log(0.3))
    assert losses.Absolute()(jnp.exp(scores), y)[0] == pytest.approx(0.7)
    assert losses.ZeroOne()(jnp.exp(scores), y)[0] == 1


PADDED = np.array([[2, 0, -100], [1, -100, -100], [-100, -100, -100]])


def test_padding_counts_in_no_loss():
    scores = np.random.default_rng(0).normal(size=(3, 3, 3)).astype(np.float32)
    chances = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)
    logs, wrong = -np.log(chances), scores.argmax(-1) != PADDED
    log_loss = [(logs[0, 0, 2] + logs[0, 1, 0]) / 2, logs[1, 0, 1], 0]
    errors = [wrong[0, :2].mean(), wrong[1, 0], 0]
    entropy = losses.CrossEntropy(ignore=-100)
    own = losses.from_function(lambda p, y: p.argmax(-1) != y, ignore=-100)

    @jax.jit
    def scored(scores, chances, y):
        zero_one = losses.ZeroOne(ignore=-100)
        return entropy.of_score(scores, y), *(f(chances, y) for f in (entropy, zero_one, own))

    expected = [log_loss, log_loss, errors, errors]
    np.testing.assert_allclose(scored(scores, chances, PADDED), expected, atol=1e-6)


@pytest.mark.parametrize(
    "scored_by", [losses.ZeroOne(), losses.Absolute(), losses.CrossEntropy(ignore=0)]
)
def test_a_loss_that_would_score_the_padding_is_refused(scored_by):
    learner = js.learners.GD(losses.CrossEntropy(ignore=-100), 1, 0.1)
    with pytest.raises(ValueError, match=r"ZeroOne\(ignore=-100\)"):
        js.Experiment(learner, js.distributions.Table(np.eye(3), PADDED), 2, scored_by)


def test_unsigned_labels_do_not_wrap_around():
    score, y = jnp.ones(2), jnp.array([0, 1], jnp.uint8)
    np.testing.assert_allclose(losses.Hinge().of_score(score, y), [2, 0])
    np.testing.assert_allclose(losses.Logistic().of_score(score, y), np.logaddexp(0, [1, -1]), 1e-6)


@pytest.mark.parametrize("ignore", [-100, 0, 2])
def test_a_flip_moves_no_token_into_or_out_of_the_padding(ignore):
    real = [each for each in range(4) if each != ignore]
    y = np.array([[*real, ignore]])
    domain = losses.CrossEntropy(ignore=ignore).interpret(js.Domain(classes=4))
    rows, flip = js.Dataset(jnp.zeros((1, 1)), y, domain=domain), js.perturbations.FlipLabel(0)
    keys = jax.random.split(jax.random.key(0), 100)
    flipped = np.asarray(
        jax.jit(jax.vmap(lambda k: flip.edits(k, rows, None).replacements.y))(keys)
    )
    expected = [{*real} - {each} for each in real] + [{ignore}]
    assert [{*each.tolist()} for each in flipped[:, 0].T] == expected


RELATIVE = losses.from_function(lambda prediction, y: (prediction - y) ** 2 / y.var())


def test_a_loss_that_reads_across_its_rows_meets_no_padding_in_a_sweep():
    law, gap = js.distributions.LinearGaussian(1), js.measures.Gap(8)
    rows = js.sweep(js.Experiment(js.learners.Mean(), law, 10, RELATIVE), gap, {"n": [10]}, 8)
    assert rows.set_index("quantity").value["train_risk"] == pytest.approx(1)


def test_it_is_refused_on_groups_that_differ_in_size():
    x = np.arange(30.0)
    table = js.distributions.Table(x, np.sin(x), groups=np.sqrt(x).astype(int))
    with pytest.raises(ValueError, match="reads across its batch"):
        js.run(js.Experiment(js.learners.Mean(), table, 3, RELATIVE), js.measures.Gap(), 4)
