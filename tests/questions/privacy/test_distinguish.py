import math
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxstab as js
from jaxstab.engine.executor import Executor

L = js.learners
FIRST = np.zeros(10), np.arange(10) < 4
SECOND = js.neighbour(FIRST, "replace")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
ROWS = X, X[:, 0] + RNG.normal(size=40) > 0


def noisy_count(key, x, y):
    return y.sum() + jax.random.laplace(key)


COUNT = L.from_functions(noisy_count)


@pytest.mark.parametrize(
    ("noise", "delta", "tv", "epsilon"),
    [
        ("gaussian", 1e-5, (0.375, 0.382925), (3, 4.377178)),
        ("laplace", 0, (0.385, 0.393469), (0.95, 1)),
    ],
)
def test_the_exact_values_lie_just_above_the_bounds(noise, delta, tv, epsilon):
    found = js.distinguish(L.Noisy(L.Mean(), 0.1, noise), FIRST, SECOND, 10**6, delta=delta)
    assert tv[0] <= found["tv"].low <= tv[1]
    assert epsilon[0] <= found["epsilon"].low <= epsilon[1]
    assert (0.760250 if delta else 1 - 0.75 / math.e) in found["auc"]
    assert found.promised == pytest.approx(epsilon[1], rel=1e-4)
    assert (found.relation, found.broken) == ("replace", False)
    assert "certifies nothing" in str(found)
    assert "ranges that were read from these two tables" in str(found)


def test_the_same_table_twice_gives_exactly_0():
    found = js.distinguish(COUNT, FIRST, FIRST, 1000)
    assert [each.value for each in found.estimates.values()] == [0, 0, 0.5]
    assert found.relation == "same"


def test_no_fresh_fit_shares_a_seed_with_any_other_fit(monkeypatch):
    ranges, stream = [], Executor.stream

    def recorded(self, task, seed, start, stop):
        ranges.append(range(start, stop))
        return stream(self, task, seed, start, stop)

    monkeypatch.setattr(Executor, "stream", recorded)
    found = js.distinguish(COUNT, FIRST, SECOND, 100_001, pilot=70_000)
    pilot, fresh = ([seed for each in part for seed in each] for part in (ranges[:4], ranges[4:]))
    assert len(set(fresh) - set(pilot)) == len(fresh) == 200_002
    assert found.counts.sum(1).tolist() == [100_001, 100_001]


def test_a_broken_promise_is_said_loudly_and_is_saved(tmp_path):
    with pytest.warns(UserWarning, match="PROMISE BROKEN: ε is at least 0.9"):
        found = js.distinguish(COUNT, FIRST, SECOND, 20_000, promised=0.5)
    found.save(tmp_path / "audit")
    loaded = js.load(tmp_path / "audit")
    assert loaded.broken
    assert str(loaded).startswith("PROMISE BROKEN")
    assert (loaded.estimates, loaded.to_html()) == (found.estimates, found.to_html())
    typeset = [line for line in loaded.to_latex().splitlines() if not line.startswith("%")]
    assert any(r"\delta" in line for line in typeset)
    assert loaded.to_pandas().promised.tolist()[1] == 0.5
    a, b = loaded.plot().lines[0].get_data()
    assert (1 - a - b).max() == pytest.approx(0.393469, abs=0.02)
    assert "BROKEN" in loaded.plot(log=True).lines[2].get_label()


def test_more_than_one_row_is_reported_and_breaks_no_promise():
    with pytest.warns(UserWarning, match="more than one row: the second lacks 3 of its rows"):
        found = js.distinguish(COUNT, FIRST, (np.zeros(10), np.arange(10) < 7), 1000, promised=1)
    assert (found.relation, found.promised) == ("several", None)
    assert found["epsilon"].low > 1


def test_tables_of_two_sizes_may_share_no_row():
    with pytest.warns(UserWarning, match="lacks 10 of its rows, and has 9 others"):
        found = js.distinguish(COUNT, FIRST, (np.ones(9), np.ones(9, bool)), 1000)
    assert (found.relation, found.promised) == ("several", None)


def numpy_count(key, x, y):
    return y.sum() + np.random.default_rng().laplace()


@pytest.mark.parametrize(
    "learner",
    [
        L.from_functions(numpy_count),
        L.from_functions(lambda key, x, y: numpy_count(key, x, y) + jax.random.normal(key) / 100),
        L.Noisy(L.from_functions(jax.jit(numpy_count)), 0.01),
    ],
    ids=["alone", "beside the key's", "jitted and wrapped"],
)
def test_noise_that_every_trial_would_share_is_refused(learner):
    with pytest.raises(ValueError, match="Noise that does not come from the key"):
        js.distinguish(learner, FIRST, SECOND, 100, promised=1)


def test_a_constant_from_a_seeded_generator_is_no_noise():
    exact = L.from_functions(lambda key, x, y: y.sum() + np.random.default_rng(0).laplace())
    assert js.distinguish(exact, FIRST, SECOND, 100)["tv"].value == 1


def test_failed_fits_are_an_outcome_and_are_counted():
    def fit(key, x, y):
        return jnp.where(jax.random.uniform(key) < 0.3 * (y.sum() - 4), jnp.nan, 1.0)

    with pytest.warns(js.FailedTrialsWarning, match="^0 of 10,000 fits on the first table failed"):
        found = js.distinguish(L.from_functions(fit), FIRST, SECOND, 10_000)
    assert 0.28 < found["tv"].low < 0.3
    assert found["tv"].failed == pytest.approx(3000, abs=200)


def test_dp_sgd_hides_a_gradient_that_is_not_finite_and_shows_its_defaults():
    root = js.losses.from_function(lambda p, y: jnp.sqrt(jnp.square(p - y)))  # NaN at p = y
    table = np.ones(10), np.linspace(1, 2, 10)
    second = js.neighbour(table, canary=(1.0, 0.0))
    found = js.distinguish(L.DPSGD(root, 1, 0.1), table, second, 2000, promised=1)
    assert (found["tv"].low, found["tv"].failed) == (0, 0)
    assert "clip=1.0, noise=1.0, share=0.05" in found.heading


def test_ctrl_c_keeps_the_fresh_fits_of_both_tables():
    def press(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(js.Interrupted) as stop:
        js.distinguish(COUNT, FIRST, SECOND, 100_000, progress=press)
    found = stop.value.result
    assert 30_000 < found["tv"].trials < 60_000
    assert 0.37 < found["tv"].low < 0.393469


def test_a_score_or_points_limit_what_the_attack_sees():
    def fit(key, x, y):
        return {"shown": noisy_count(key, x, y), "secret": y.sum()}

    learner = L.from_functions(fit, lambda model, x: jnp.full(len(x), model["shown"]))
    seen = [{}, {"score": lambda model: -model["shown"]}, {"at": np.zeros(1)}]
    whole, *limited = (js.distinguish(learner, FIRST, SECOND, 5000, **each) for each in seen)
    assert whole["tv"].value == 1
    assert all(0.35 < each["tv"].low < 0.393469 for each in limited)


@pytest.mark.slow
@pytest.mark.parametrize("centres", [[2e7], [1e6, 0]], ids=["alone", "beside a resolved number"])
def test_an_effect_that_float32_would_round_is_found_in_float64(centres):
    def fit(key, x, y):
        return jnp.array(centres).at[0].add(y.sum()) + jax.random.laplace(key, (len(centres),))

    found = js.distinguish(L.from_functions(fit), FIRST, SECOND, 10_000)
    assert 0.36 < found["tv"].low < 0.393469
    assert "computed in float64" in found.notes[0]


@pytest.mark.slow
def test_the_intake_gives_neither_table_away():
    """The canary alone has a third class, a far feature and digits that float32 lacks."""

    class Blind(L.Learner):
        def fit(self, key, sample):
            domain, y = sample.domain, sample.y[:3]
            facts = domain.classes, domain.features.high, sample.x.dtype.itemsize, sample.ids[0]
            return facts, y, sample.x[:3], jax.random.normal(key)

        def predict(self, model, x):
            return jnp.full((len(x), 3), 1 / 3)

    x, y = np.float32(X), np.where(ROWS[1], "b", "c")
    second = np.vstack([x, [1e9 + 0.1, 0, 0]]), np.append(y, "a")
    found = js.distinguish(Blind(), (x, y), second, 1000)
    assert (found.relation, found["tv"].value) == ("add", 0)


@pytest.mark.slow
def test_scikit_learn_is_attacked_by_its_predictions_or_by_a_score_of_the_estimator():
    from sklearn.ensemble import ExtraTreesClassifier

    forest = L.Sklearn(ExtraTreesClassifier(2), processes=False)
    table = pd.DataFrame(X, columns=[*"abc"]), np.where(ROWS[1], "yes", "no")
    second = js.neighbour(table, canary=({"a": 3, "b": 0, "c": 0}, "no"))
    assert js.distinguish(forest, table, second, 50)["tv"].low > 0.6
    rows_seen = js.distinguish(
        forest, table, second, 50, score=lambda m: m[0].tree_.n_node_samples[0]
    )
    assert rows_seen["tv"].value == 1


@pytest.mark.slow
def test_a_mechanism_in_numpy_needs_no_predict():
    count = L.from_functions(lambda rng, x, y: y.sum() + rng.laplace(), host=True, processes=False)
    assert 0.3 < js.distinguish(count, FIRST, SECOND, 2000)["tv"].low < 0.393469


@pytest.mark.slow
def test_full_batch_dp_sgd_has_the_gaussian_curve():
    """The canary alone has the last feature, and its clipped gradient stays (0, 0, 0, 1)."""
    table = np.c_[X, np.zeros(40)], X[:, 0]
    second = js.neighbour(table, canary=([0, 0, 0, 100], 1000))
    learner = L.DPSGD(js.losses.Squared(), 4, 0.1, noise=2.0, share=1.0)  # μ = √4/2
    found = js.distinguish(learner, table, second, 50_000, delta=1e-5)
    assert 0.365 < found["tv"].low < 0.382925
    assert found.promised == pytest.approx(4.377178, rel=1e-3)


@pytest.mark.slow
def test_a_network_is_attacked_at_the_canary():
    network = L.SGD(js.losses.Logistic(), 60, 0.5, batch_size=8, model=js.models.MLP((16,)))
    second = js.neighbour(ROWS, canary=([3, 3, 3], False))
    found = js.distinguish(network, ROWS, second, 1000)
    assert "predictions" in found.score
    assert found["tv"].low > 0.6


@pytest.mark.slow
def test_many_parameters_are_scored_on_the_device():
    def fit(key, x, y):
        return y.sum() / 2000**0.5 + jax.random.normal(key, (2000,))

    assert 0.365 < js.distinguish(L.from_functions(fit), FIRST, SECOND, 40_000)["tv"].low < 0.382925


@pytest.mark.slow
def test_models_of_two_sizes_are_told_apart_by_that():
    learner = L.from_functions(lambda key, x, y: jax.random.normal(key, y.shape))
    found = js.distinguish(learner, FIRST, js.neighbour(FIRST), 100)
    assert (found.score, found["tv"].value) == ("the size of the model", 1)


@pytest.mark.slow
def test_a_person_is_one_neighbour_and_has_the_promise_for_all_their_rows():
    table = js.distributions.Table(np.zeros(11), np.arange(11) < 2, groups=np.arange(11) // 2)
    second = js.neighbour(table, "replace", (np.zeros((2, 1)), [0, 0]), row=0)
    found = js.distinguish(L.Noisy(L.Mean(), 1 / 11, "laplace"), table, second, 50_000)
    assert "replaces one group" in found.heading
    assert 1.9 < found["epsilon"].low < 2 == pytest.approx(found.promised)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_trials():
    def peak(trials):
        tracemalloc.start()
        js.distinguish(COUNT, FIRST, SECOND, trials)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    _, few, many = map(peak, (1000, 10**6, 10**7))
    assert many < few + 2**22  # for the longer chunks in flight. The scores would take 80 MB


@pytest.mark.slow
def test_a_cluster_gives_the_same_counts():
    from distributed import Client

    from jaxstab.engine.cluster.connection import local_cluster

    learner = L.Noisy(L.Mean(), 0.1, "laplace")
    here = js.distinguish(learner, FIRST, SECOND, 2000)
    with local_cluster(1) as workers, Client(workers, set_as_default=False) as client:
        there = js.distinguish(learner, FIRST, SECOND, 2000, client=client)
    np.testing.assert_array_equal(here.counts, there.counts)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delta": 1}, "delta must be below 1"),
        ({"delta": -1e-9}, "delta must be at least 0"),
        ({"trials": 0}, "trials must be at least 1"),
        ({"promised": -1}, "promised must be at least 0"),
        ({"score": 3}, "score must be a function"),
        ({"score": lambda model: None}, "nothing to tell the fits apart by"),
        ({"score": lambda model: model * jnp.nan}, "Every pilot fit fails"),
        ({"at": np.zeros(3)}, "at needs predictions"),
        ({"second": (np.zeros((10, 2)), FIRST[1])}, "same columns"),
        ({"second": js.distributions.RandomBits(1)}, "second must be rows"),
    ],
)
def test_mistakes_are_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        js.distinguish(COUNT, **{"first": FIRST, "second": SECOND, "trials": 100} | options)


def test_a_promise_that_needs_a_delta_is_pointed_out():
    gaussian = L.Noisy(L.Mean(), 0.1)
    found = js.distinguish(gaussian, FIRST, SECOND, 1000)
    assert found.promised is None
    assert "promises no ε at δ = 0" in str(found)
    assert "promises no ε" not in str(js.distinguish(COUNT, FIRST, SECOND, 1000))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_logarithmic_plot_shows_a_leak_in_either_direction(sign):
    """With one-sided noise, a share 1 − 1/e of one table's fits cannot come from the other."""
    count = L.from_functions(lambda key, x, y: y.sum() + sign * jax.random.exponential(key))
    lines = js.distinguish(count, FIRST, SECOND, 5000).plot(log=True).lines
    rarest = [each.get_ydata()[0] for each in lines if each.get_label().startswith("the attack")]
    assert sorted(rarest) == pytest.approx([0, 1 - 1 / math.e], abs=0.03)
