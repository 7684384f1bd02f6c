import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js
from jaxstab.questions.worst.space import Space
from tests import references

L, D = js.learners, js.distributions
MEAN = L.from_functions(lambda key, x, y: y.mean(), lambda model, x: jnp.full(len(x), model))
TABLE = D.Table(np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) % 2)


@pytest.mark.parametrize(
    ("distribution", "where"),
    [(D.GaussianClasses(3), {"radius": 1}), (D.RandomBits(5), {}), (TABLE, {})],
)
@pytest.mark.slow
def test_knn_reaches_exactly_one_over_k(distribution, where):
    found = js.worst_case(js.Experiment(L.KNN(5), distribution, 20), rounds=60, **where)
    assert (found.lower.value, found.lower.kind, found.upper) == (0.2, "lower bound", 0.2)
    witness = found.witness
    x, y = witness.x.copy(), witness.y.copy()
    x[witness.index], y[witness.index] = witness.replacement_x, witness.replacement_y
    before, after = (
        references.knn(*s, witness.test_x[None], 5) for s in ((witness.x, witness.y), (x, y))
    )
    assert abs(before - after) == pytest.approx(0.2)
    if distribution is TABLE:
        assert (np.abs(x[:, None] - TABLE.x).max(2).min(1) < 1e-6).all()


@pytest.mark.slow
def test_the_mean_of_labels_in_the_unit_interval_reaches_exactly_one_over_n():
    experiment = js.Experiment(MEAN, D.LinearGaussian(2), 40)
    found = js.worst_case(experiment, box=(-1, 2), label_range=(0, 1), on="prediction", rounds=100)
    assert found.lower.value == pytest.approx(1 / 40, abs=2e-7)
    assert found.upper is None
    assert -1 <= found.witness.x.min() <= found.witness.x.max() <= 2


@pytest.mark.slow
def test_a_witness_is_found_by_gradient_saved_and_replayed(tmp_path):
    # One step from 0 moves w by rate·x/2, so two opposite rows part the scores by 0.5 in ½ of runs.
    sgd = L.SGD(js.losses.Logistic(), steps=1, learning_rate=0.5)
    experiment = js.Experiment(sgd, D.LogisticSphere(3), 2)
    found = js.worst_case(experiment, rounds=60, level=0.999)
    assert "gradient" in found.method
    assert 0.25 / 2 in found.lower
    assert np.linalg.norm(found.witness.x, axis=1).max() <= 1 + 1e-6
    found.witness.save(tmp_path / "witness.npz")
    again = js.Witness.load(tmp_path / "witness.npz").replay(experiment, 20_000, level=0.999)
    assert again.value == pytest.approx(found.lower.value)


def test_the_first_format_of_a_witness_opens(tmp_path):
    parts = {"x": np.zeros((4, 1)), "y": np.zeros(4), "index": 2, "on": "prediction"}
    parts |= {"replacement_x": [0.0], "replacement_y": 1.0, "test_x": [0.0], "test_y": 0.0}
    np.savez(tmp_path / "one.npz", format=1, **parts)
    experiment = js.Experiment(MEAN, D.GaussianClasses(1), 4)
    assert js.Witness.load(tmp_path / "one.npz").replay(experiment).value == 0.25
    np.savez(tmp_path / "later.npz", format=99)
    (tmp_path / "text.npz").write_text("no witness")
    for name, message in (
        ("later", "later jaxstab"),
        ("text", "not a saved"),
        ("gone", "No such file"),
    ):
        with pytest.raises(ValueError, match=message):
            js.Witness.load(tmp_path / f"{name}.npz")


def test_a_damaged_witness_is_refused_or_unchanged(tmp_path):
    x, path = np.arange(8.0).reshape(4, 2), tmp_path / "witness.npz"
    js.Witness(x, x[:, 0], 2, x[0], x[0, 0], x[1], x[1, 0], "loss").save(path)
    whole, messages = path.read_bytes(), []
    for at in range(0, len(whole), 7):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            np.testing.assert_array_equal(js.Witness.load(path).x, x)
        except ValueError as error:
            messages.append(str(error))
    assert {message.startswith(f"Cannot read {path}") for message in messages} == {True}


@pytest.mark.parametrize(
    ("distribution", "where", "message"),
    [
        (D.GaussianClasses(2), {}, "features are unbounded"),
        (D.LinearGaussian(2), {"radius": 1}, "labels are unbounded"),
        (D.GaussianClasses(2), {"radius": -1}, "radius must be above 0"),
        (D.GaussianClasses(2), {"radius": 1, "on": "los"}, "Did you mean 'loss'"),
    ],
)
def test_a_search_without_a_domain_is_refused(distribution, where, message):
    with pytest.raises(ValueError, match=message):
        js.worst_case(js.Experiment(MEAN, distribution, 5), **where)


@pytest.mark.slow
def test_the_bracket_on_sgd():
    sgd = L.SGD(js.losses.Logistic(), steps=100, learning_rate=0.1, radius=2)
    found = js.worst_case(js.Experiment(sgd, D.LogisticSphere(30), 50), radius=1, seed=0)
    print(found)
    assert 0.14 <= found.lower.low < found.upper == pytest.approx(0.31, abs=0.001)


def test_the_theorem_over_all_bits_does_not_take_the_norm_of_one_hot_rows():
    table = js.distributions.Table(np.eye(8), np.linspace(0, 1, 8))
    learner = js.learners.GD(js.losses.Huber(0.1), steps=1, learning_rate=0.1)
    space = Space.of(js.Experiment(learner, table, 4), None, None, label_range=(-1, 1))
    bounds = js.bounds.applicable(js.Experiment(learner, space, 4))
    (upper,) = [each.value for each in bounds if each.quantity == "prediction_change"]
    assert upper == pytest.approx(2 * 0.1 * 0.1 * 8 / 4)  # 2αδ‖x‖²/n, at a row of ones


def test_a_box_can_be_searched_beside_a_stratified_table():
    table = js.distributions.Table(np.zeros((8, 4)), np.arange(8) % 2, stratify=True)
    space = Space.of(js.Experiment(js.learners.Mean(), table, 4), None, (-1, 1), None)
    assert space.domain.feature_norm == 2
