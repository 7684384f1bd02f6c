"""Tables that deal whole groups, or keep every class in each sample."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxstab as js

D, L, M, P = js.distributions, js.learners, js.measures, js.perturbations
RNG = np.random.default_rng(0)
UNEVEN = RNG.permutation(np.repeat(np.arange(24), RNG.integers(1, 6, 24)))
EVEN = RNG.permutation(np.repeat(np.arange(24), 3))


def table_of(groups, **options):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(len(groups), 2))
    return x, (y := x[:, 0] + rng.normal(size=len(groups))), D.Table(x, y, groups=groups, **options)


class Held(M.Measure):
    """How often each part of a trial holds each row of the table."""

    perturbation: P.Perturbation

    def quantities(self, experiment):
        return {"held": M.Quantity("counts", shape=(6, len(experiment.distribution.y)))}

    def __call__(self, trial):
        parts = [trial.sample, trial.neighbour(self.perturbation).sample, trial.replica_sample]
        parts += [trial.test_rows(7), trial.probes(5, samples=2)]
        parts.append(M.Stability(99, self.perturbation)._changes(trial)[1])
        empty = jnp.zeros(len(trial.experiment.distribution.y))
        counts = [empty.at[p.ids].add(1.0 if p.present is None else p.present) for p in parts]
        return {"held": jnp.stack(counts)}


def held(table, n, perturbation, trials=400):
    result = js.run(js.Experiment(L.Mean(), table, n), Held(perturbation), trials)
    return result.samples["held"].transpose(1, 0, 2)


def assert_uniform(counts):
    """Over the columns of trials × rows, within five standard errors."""
    chance = counts.mean()
    assert np.abs(counts.mean(0) - chance).max() <= 5 * np.sqrt(chance / len(counts))


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("groups", "perturbation", "left", "came"),
    [
        (UNEVEN, P.ReplaceOne(), 1, 1),
        (UNEVEN, P.RemoveOne(), 1, 0),
        (UNEVEN, P.ReplaceSeveral(3), 3, 3),
        (EVEN, P.ReplaceOne(2), 1, 1),
        (EVEN, P.RemoveOne(), 1, 0),
    ],
)
@pytest.mark.slow
def test_groups_are_dealt_and_perturbed_whole(groups, perturbation, left, came):
    rows = held(table_of(groups)[2], 8, perturbation)
    first = np.unique(groups, return_index=True)[1]
    assert (rows == rows[..., first][..., groups]).all()
    sample, neighbour, replica, test, far, near = rows[..., first]
    assert [set(each.sum(1)) for each in (sample, replica, test, far)] == [{8}, {8}, {7}, {5}]
    assert set((sample > neighbour).sum(1)) == {left}
    assert set((sample < neighbour).sum(1)) == {came}
    assert max((sample + test).max(), (sample + replica + far).max()) == 1
    assert (np.maximum(sample, neighbour) + near).max() == 1
    for part in sample, neighbour, test:
        assert_uniform(part)


@pytest.mark.slow
def test_labels_that_are_coin_flips_per_person_cannot_be_learnt():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(200), rng.integers(2, 6, 200))
    x = rng.normal(size=(200, 4))[person] + 0.01 * rng.normal(size=(len(person), 4))
    y = rng.integers(2, size=200)[person]
    table = D.Table(x, y, groups=pd.Series([f"P{each}" for each in person]))
    result = js.run(js.Experiment(L.KNN(1), table, 40), [M.Gap(), M.Stability()], 50)
    # 160 new people have a standard deviation of 0.04 in their error.
    assert abs(result["risk"].value - 0.5) < 3 * 0.04
    assert result["train_risk"].value == 0
    assert all(bound.value is None for bound in js.bounds.applicable(result.experiment))
    assert "one group is replaced" in " ".join(str(result).split())


def ridge_by_hand(x, y, at):
    centre = x.mean(0)
    gram = (x - centre).T @ (x - centre) + len(x) * 0.1 / 2 * np.eye(2)
    return y.mean() + (at - centre) @ np.linalg.solve(gram, (x - centre).T @ y)


def knn_by_hand(x, y, at):
    return y[np.linalg.norm(at[:, None] - x, axis=2).argsort(1)[:, :3]].mean(1)


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize(
    ("learner", "by_hand"), [(L.Ridge(0.1, intercept=True), ridge_by_hand), (L.KNN(3), knn_by_hand)]
)
@pytest.mark.slow
def test_padding_changes_no_number(learner, by_hand, replace):
    x, y, table = table_of(UNEVEN, replace=replace)
    measures = [M.Gap(7), M.Stability(99), Held(P.ReplaceOne())]
    found = js.run(js.Experiment(learner, table, 8, js.losses.Squared()), measures, 5).samples
    for trial, counts in enumerate(found["held"].astype(int)):
        sample, neighbour, _, test, _, probes = (np.repeat(np.arange(len(y)), c) for c in counts)
        before, after = (by_hand(x[each], y[each], x) for each in (sample, neighbour))
        errors = (before - y) ** 2
        expected = {
            "train_risk": errors[sample].mean(),
            "risk": errors.mean() if replace else errors[test].mean(),
            "prediction_change": np.abs(before - after)[probes].mean(),
        }
        assert {name: found[name][trial] for name in expected} == pytest.approx(expected, abs=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [EVEN, UNEVEN])
def test_stability_on_average_is_near_the_gap(groups):
    experiment = js.Experiment(L.KNN(1), table_of(groups)[2], 11, js.losses.Absolute())
    found = js.run(experiment, [M.Gap(), M.AverageStability()], 4000).samples
    apart = found["gap"] - found["average_stability"]
    bias = 0 if groups is EVEN else found["gap"].mean() * 0.3 / 11  # the sizes' spread over n
    assert abs(apart.mean()) < 4 * apart.std() / np.sqrt(4000) + bias


@pytest.mark.slow
def test_a_flipped_group_has_all_its_labels_flipped():
    table = D.Table(np.arange(len(UNEVEN)), UNEVEN % 2, groups=UNEVEN)
    after = js.replay(js.Experiment(L.Mean(), table, 8), 0, 0).neighbour(P.FlipLabel()).sample
    ids = np.asarray(after.ids[after.present])
    flipped = ids[after.y[after.present] != UNEVEN[ids] % 2]
    assert sorted(flipped) == list(np.flatnonzero(UNEVEN[flipped[0]] == UNEVEN))


@pytest.mark.slow
def test_a_bag_holds_its_share_of_the_real_rows():
    size = len(UNEVEN)
    counter = L.from_functions(
        lambda key, x, y, weights: jnp.zeros(size).at[x[:, 0].astype(int)].add(weights),
        lambda model, x: x[:, 0],
    )
    table = D.Table(np.arange(size), np.zeros(size), groups=UNEVEN)
    trial = js.replay(js.Experiment(L.Bagged(counter, 400, 0.3), table, 8), 0, 0)
    real, bags = np.asarray(trial.sample.ids[trial.sample.present]), np.asarray(trial.model)
    assert set(bags.sum(1)) == set(bags[:, real].sum(1)) == {np.ceil(0.3 * len(real))}
    assert bags.max() == 1
    assert_uniform(bags[:, real])


LABELS = RNG.permutation(np.repeat([0, 1, 2], [70, 3, 27]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("replace", "perturbation"),
    [(False, P.ReplaceOne()), (False, P.ReplaceSeveral(4)), (True, P.ReplaceOne(0))],
)
def test_a_stratified_sample_holds_each_class(replace, perturbation):
    table = D.Table(np.arange(100), LABELS, replace, classes=3, stratify=True)
    sample, neighbour, replica, test, far, near = held(table, 12, perturbation)
    for part in sample, neighbour, replica:
        assert (part @ np.eye(3)[LABELS] == [8, 1, 3]).all()
    for part in sample, neighbour, test:
        for label in range(3):
            assert_uniform(part[:, label == LABELS])
    left = np.array([70, 3, 27]) - (0 if replace else np.array([8, 1, 3]))
    assert np.abs(test @ np.eye(3)[LABELS] - 7 * left / left.sum()).max() < 1
    if not replace:
        assert set((sample < neighbour).sum(1)) == {perturbation.fresh_rows}
        assert max((sample + test).max(), (sample + replica + far).max()) == 1
        assert (np.maximum(sample, neighbour) + near).max() == 1


@pytest.mark.slow
def test_groups_are_stratified_by_their_rarest_class():
    y = np.zeros(len(UNEVEN), int)
    y[[np.flatnonzero(each == UNEVEN)[0] for each in (3, 9, 20)]] = 1
    rows = held(D.Table(np.arange(len(y)), y, groups=UNEVEN, stratify=True), 4, P.ReplaceOne())
    assert (rows[:3] @ y == 1).all()
    assert (rows == rows[..., np.unique(UNEVEN, return_index=True)[1]][..., UNEVEN]).all()


def test_strata_withhold_only_the_bounds_that_need_independent_rows():
    table = D.Table(np.arange(100), LABELS == 1, replace=True, stratify=True)
    bounds = {b.quantity: b for b in js.bounds.applicable(js.Experiment(L.KNN(4), table, 20))}
    assert bounds["max_prediction_change"].value == 0.25
    assert [bounds[each].value for each in ("gap", "abs_gap")] == [None, None]
    assert "stratified" in bounds["gap"].reason


def run_on(table, n, learner=None, measure=None):
    js.run(js.Experiment(learner or L.Mean(), table, n), measure or M.Stability(), 2)


BLIND = L.from_functions(lambda key, x, y: y.mean(), lambda model, x: jnp.full(len(x), model))
LONE = np.arange(40) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: D.Table(np.eye(3), groups=[1, 2]), "one for each of the 3 rows"),
        (lambda: D.Table(np.eye(3), groups="person"), "not its name"),
        (lambda: D.Table(np.eye(3), groups=["a", None, "b"]), "no value at row 1"),
        (lambda: D.Table(np.eye(3), [0.5, 1, 2], stratify=True), "one class per row"),
        (lambda: run_on(table_of(UNEVEN)[2], 30), "30 distinct groups"),
        (lambda: run_on(table_of(UNEVEN)[2], 8, BLIND), "parameter `weights`"),
        (lambda: run_on(table_of(UNEVEN)[2], 2, L.KNN(5)), "as few as 2 rows"),
        (lambda: run_on(D.Table(LABELS, LABELS, stratify=True), 2), "at least 3"),
        (lambda: run_on(D.Table(LONE, LONE, stratify=True), 5), "2 rows of the class 1"),
    ],
)
def test_what_cannot_be_dealt_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_even_groups_need_no_padding():
    table = table_of(EVEN)[2]
    js.Experiment(BLIND, table, 8)
    rows = jax.eval_shape(lambda: table.sample(jax.random.key(0), 8))
    assert (len(rows), rows.present, rows.weights) == (24, None, None)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [EVEN, UNEVEN])
def test_influence_removes_each_group_in_turn(groups):
    x, y, table = table_of(groups)
    found, whole = js.influence(L.Ridge(0.1, intercept=True), table), ridge_by_hand(x, y, x)
    for group in range(24):
        rest = groups != group
        without = ridge_by_hand(x[rest], y[rest], x)
        moved, rise = np.abs(without - whole), (without - y) ** 2 - (whole - y) ** 2
        assert found["prediction_change"][group] == pytest.approx(moved[rest].mean(), abs=1e-5)
        assert found["own_loss_change"][group] == pytest.approx(rise[~rest].mean(), abs=1e-5)
    assert "on 24 groups when one group is removed" in str(found)


@pytest.mark.parametrize("read", [False, True])
def test_influence_shows_a_group_by_its_own_label(tmp_path, read):
    people = np.repeat([30, 2, 1, 17], 2)
    frame = pd.DataFrame({"patient": people, "x": np.linspace(0, 1, 8), "y": 9.5 * (people == 2)})
    table = D.Table(frame[["x"]], frame.y, groups=[f"p{each}" for each in people])
    table = js.read_table(frame, "y", group="patient", task="regression") if read else table
    js.influence(L.Mean(), table, rows=[1, 2, 3]).save(tmp_path / "found")
    found, label = js.load(tmp_path / "found"), 2 if read else "p2"
    assert found.groups.tolist() == ([2, 1, 17] if read else ["p17", "p2", "p30"])
    top = found.to_rows()[0]
    assert (top["group"], top["value"]) == (label, pytest.approx(9.5 / 4))
    assert [str(label), "2.38"] in [line.split()[:2] for line in str(found).splitlines()]


def test_a_group_without_weight_has_no_influence():
    weights = (UNEVEN != 2) * (1.0 + UNEVEN % 3)
    _, y, table = table_of(UNEVEN, weights=weights)
    found = js.influence(L.Mean(), table)
    assert found.failures is None
    assert found.ranking()[-1] == 2
    before = np.average(y, weights=weights)
    for group in range(24):
        own = group == UNEVEN
        after = np.average(y[~own], weights=weights[~own])
        rise = ((after - y[own]) ** 2 - (before - y[own]) ** 2).mean()
        assert found["own_loss_change"][group] == pytest.approx(rise, abs=1e-5)


@pytest.mark.slow
def test_stability_on_average_weighs_a_class_as_the_gap_does():
    """1-NN gets each row that it holds right, and a new rare one always wrong."""
    y = np.arange(100) < 2
    x = np.where(y, 1e3 * (-1.0) ** np.arange(100), np.arange(100) / 100)
    experiment = js.Experiment(L.KNN(1), D.Table(x, y, stratify=True), 4)
    result = js.run(experiment, [M.Gap(), M.AverageStability()], 2000)
    assert result["gap"].value == pytest.approx(0.02)
    assert 0.02 in result["average_stability"]


@pytest.mark.slow
def test_a_class_that_is_all_trained_on_cannot_be_left_out_of_the_risk():
    table = D.Table(np.zeros(40), np.arange(40) < 4, stratify=True)
    experiment = js.Experiment(L.Mean(), table, 39, js.losses.ZeroOne())
    with pytest.raises(ValueError, match="needs 5 rows of the class 1"):
        js.run(experiment, M.Gap(), 10)
    with pytest.raises(ValueError, match="No n up to 38 "):  # the risk is 0.1 at every n
        js.sample_size(
            js.Experiment(L.Mean(), table, 10, experiment.loss),
            M.Gap(),
            "risk",
            at_most=0.05,
            trials=500,
        )


SITES = np.repeat(np.arange(8), [120, 30, 10, 8, 4, 4, 2, 2])
RARE = (SITES > 2) & (np.arange(180) % 8 > 0) | (np.arange(180) % 40 == 0)


def test_the_gap_of_a_constant_on_few_uneven_groups_is_not_called_overfitting():
    zero = L.from_functions(lambda key, x, y, weights: jnp.zeros(()), lambda m, x: m + 0 * x[:, 0])
    experiment = js.Experiment(zero, D.Table(SITES, RARE, groups=SITES), 6)
    result = js.run(experiment, M.Gap(), 4000)
    for name, count in ("train_risk", 6), ("risk", 2):
        parts = itertools.combinations(range(8), count)
        exact = np.mean([RARE[np.isin(SITES, each)].mean() for each in parts])
        assert abs(result[name].value - exact) < 4 * result[name].stderr
    assert "overfitting or uneven groups" in result.meanings["gap"]


def test_uneven_groups_count_as_uneven_weights():
    weights = 1.0 + SITES % 3
    for given, totals in (None, np.bincount(SITES)), (weights, np.bincount(SITES, weights)):
        spread = D.Table(SITES, RARE, groups=SITES, weights=given).domain.weight_spread
        assert spread == pytest.approx(np.square(totals).mean() / totals.mean() ** 2, abs=1e-3)
    assert (
        D.Table(SITES, groups=SITES, weights=1 / np.bincount(SITES)[SITES]).domain.weight_spread
        == 1
    )


def test_probes_beside_two_samples_must_hold_each_class():
    table = D.Table(np.arange(40), np.arange(40) < 4, stratify=True)
    with pytest.raises(ValueError, match="needs 5 rows of the class 1"):
        run_on(table, 18, measure=M.SampleChange())
    M.SampleChange().quantities(js.Experiment(L.Mean(), table, 12))
