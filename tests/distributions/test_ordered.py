"""Tables in time order: their windows, their blocks, and what is refused."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxstab as js
from jaxstab.core.trial import Trial
from jaxstab.distributions.table.resampled import Resampled
from jaxstab.engine.plan import Plan

L, M, Table = js.learners, js.measures, js.distributions.Table
RNG = np.random.default_rng(0)
Y = RNG.normal(size=120).cumsum()
X = RNG.normal(size=(120, 2))
SERIES = Table(X, Y, ordered=True)
FRAME = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=120), "a": X[:, 0], "y": Y})


def test_each_trial_is_one_window_and_the_rows_that_follow():
    measures = [M.Gap(), M.Gap(50, prefix="far_")]
    result = js.run(js.Experiment(L.Mean(), SERIES, 20), measures, 2000)
    starts = np.arange(120 - 20 - 20 + 1)
    train = np.array([Y[s : s + 20].var() for s in starts])
    seen = np.abs(result.samples["train_risk"][:, None] - train).argmin(1)
    assert set(seen) == set(starts)
    for name, size in ("risk", 20), ("far_risk", 50):
        risks = [np.mean((Y[s + 20 :][:size] - Y[s : s + 20].mean()) ** 2) for s in starts]
        assert_allclose(result.samples[name], np.array(risks)[seen], rtol=1e-4)
        assert abs(result[name].value - np.mean(risks)) < 4 * result[name].stderr
    assert any("81 windows, which overlap: only 3 " in each for each in result.notes)


def test_all_other_rows_are_later_in_time_whatever_the_tables_order():
    times = RNG.permutation(np.arange(120) // 7)
    experiment = js.Experiment(L.Mean(), Table(X, Y, times=times), 30)

    def parts(key):
        trial = Trial(experiment, key, js.perturbations.ReplaceOne())
        rows = trial.test_rows(30), trial.probes(9, replacements=1), trial.probes(9, samples=2)
        second = M.SampleChange()._other(trial)._sources[0]
        return [each.ids for each in (trial.sample, second, trial.neighbour().touched, *rows)]

    found = jax.jit(jax.vmap(parts))(jax.random.split(jax.random.key(0), 300))
    own, second, touched, tested, probes, after_both = (np.asarray(each) for each in found)
    places = np.argsort(np.argsort(times, kind="stable"))
    assert (np.diff(places[own]) == 1).all()
    assert (np.abs(places[own] - places[second]) == 30).all()
    assert_array_equal(places[touched[:, 1]], places[own[:, -1]] + 1)
    assert_array_equal(times[tested[:, 0]], times[own].max(1) + 1)
    assert (places[probes].min(1) > places[touched[:, 1]]).all()
    assert (times[after_both].min(1) > times[np.hstack([own, second])].max(1)).all()


@pytest.mark.parametrize("n", [10, 50])
def test_each_row_of_one_time_is_tested_equally_often(n):
    day, store = np.divmod(np.arange(480), 40)
    nothing = L.from_functions(lambda key, x, y: y.sum() * 0, lambda w, x: w + 0 * x[:, 0])
    panel = Table(np.zeros(480), store < 8, times=day)
    risk = js.run(js.Experiment(nothing, panel, n), M.Gap(), 400)["risk"]
    assert abs(risk.value - 8 / 40) < 4 * risk.stderr


@pytest.mark.slow
def test_probes_beyond_the_end_of_the_table_count_for_nothing():
    result = js.run(js.Experiment(L.KNN(1), SERIES, 30), [M.Stability(), M.SampleChange()], 6)

    def said(ids, at):
        return Y[ids][np.square(X[at, None] - X[ids]).sum(2).argmin(1)]

    for index in range(6):
        trial = result.replay(index)
        own, edited = np.asarray(trial.sample.ids), np.asarray(trial.neighbour().sample.ids)
        second = own + 30 if own[0] < 30 else own - 30
        for name, other in ("prediction_change", edited), ("sample_prediction_change", second):
            at = np.arange(max(own.max(), other.max()) + 1, 120)
            expected = np.abs(said(own, at) - said(other, at)).mean()
            assert_allclose(result.samples[name][index], expected, atol=1e-5)


def test_theorems_on_the_gap_are_withheld_and_those_on_one_row_are_not():
    experiment = js.Experiment(L.KNN(5), Table(X, Y > 0, ordered=True), 30)
    values = {each.quantity: each.value for each in js.bounds.applicable(experiment)}
    assert values["max_prediction_change"] == pytest.approx(0.2)
    assert values["gap"] is values["abs_gap"] is values["average_stability"] is None


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda e: js.run(e, M.Replicability()), "two independent samples"),
        (lambda e: js.bias_variance(e), "two independent samples"),
        (lambda e: js.output_law(e), "two independent samples"),
        (lambda e: js.run(e, M.AverageStability()), "only for independent rows"),
        (lambda e: js.run(dataclasses.replace(e, n=41), M.SampleChange()), "Lower n to 40"),
        (lambda e: js.refit(e.learner, SERIES), r"Blocks\(length\)"),
        (lambda e: js.refit(e.learner, SERIES, js.designs.Blocks(61)), "Shorten"),
        (
            lambda e: js.Experiment(e.learner, Table(X, Y, times=np.sign(Y - Y.mean())), 119),
            "Lower n",
        ),
        (lambda e: Table(X, Y, True, ordered=True), "replace=True"),
        (lambda e: Table(X, Y, groups=np.arange(120), ordered=True), "groups"),
        (lambda e: Table(X, Y, times="day"), "not its name"),
        (lambda e: Table(X, Y, times=np.where(Y > 0, Y, np.nan)), "no value at row"),
        (
            lambda e: Table(FRAME.sample(120, random_state=0)[["day"]], Y * 0, ordered=True),
            "times=",
        ),
    ],
)
def test_what_has_no_meaning_in_time_order_is_refused(ask, message):
    with pytest.raises(ValueError, match=message):
        ask(js.Experiment(L.Mean(), SERIES, 20))


FORMS = {
    "file": lambda frame, **options: Table(js.read_table(frame, "y"), **options),
    "index": lambda frame, **options: Table(
        frame.set_index("day")[["a"]], frame.y.values, **options
    ),
    "column": lambda frame, **options: Table(frame[["day", "a"]], frame.y, **options),
}


def test_dates_are_found_in_the_index_of_the_labels():
    with pytest.raises(ValueError, match="not independent"):
        js.Experiment(L.Mean(), (X, FRAME.set_index("day").y), 20)


@pytest.mark.parametrize("form", FORMS)
def test_a_series_with_dates_is_never_shuffled_unasked(form):
    frame = FRAME.sample(120, random_state=0)
    table, learner = (
        FORMS[form](frame),
        L.from_functions(lambda k, x, y: 0, lambda m, x: m, host=True),
    )
    for ask in (
        lambda: js.Experiment(learner, table, 20),
        lambda: js.Experiment(learner, dataclasses.replace(table, replace=True), 120),
        lambda: js.compare({"a": learner, "b": learner}, table, 20),
        lambda: js.refit(learner, table),
    ):
        with pytest.raises(
            ValueError, match=r"by 'day' are not indep.*ordered=True.*ordered=False"
        ):
            ask()
    assert not js.Experiment(learner, FORMS[form](frame, ordered=False), 20).domain.ordered
    ordered = FORMS[form](frame, ordered=True)
    assert_array_equal(ordered.times, frame.index)
    assert_array_equal(ordered.x[:, 0], frame.a)
    assert_array_equal(dataclasses.replace(table, ordered=True).times, frame.index)
    assert "in time order by 'day'" in Plan.of(js.Experiment(L.Mean(), ordered, 20), ()).notes()[0]


def test_blocks_are_runs_in_time_that_draw_all_rows_alike():
    times = RNG.permutation(120)
    drawn = Resampled.of(Table(X, Y, times=times), js.designs.Blocks(7))
    keys = jax.random.split(jax.random.key(0), 2000)
    places = times[jax.jit(jax.vmap(lambda key: drawn.sample(key, 120).ids))(keys)]
    assert (np.diff(places[:, :119].reshape(-1, 7)) % 120 == 1).all()
    assert np.abs(np.bincount(places.ravel()) / 2000 - 1).max() < 4.5 / np.sqrt(2000)


def test_blocks_give_a_mean_its_exact_variance_and_score_no_row():
    data = js.read_table(FRAME, "y")
    fits = js.refit(L.Mean(), data, js.designs.Blocks(10), 4000)
    variance = np.var([np.roll(Y, -start)[:10].mean() for start in range(120)]) / 12
    assert abs(fits.predictions[:, 0].var() / variance - 1) < 4 * np.sqrt(2 / 4000)
    assert "instability()" in str(fits)
    for reader in fits.optimism, fits.out_of_bag, fits.memorization, fits.influence:
        with pytest.raises(ValueError, match=r"not defined for designs\.Blocks"):
            reader()


def test_sample_size_does_not_rest_on_the_last_few_rows():
    """Labels alternate around 0, so no n has a risk under ½. Only the last is easy to predict."""
    y = np.append((-1.0) ** np.arange(39), 0.1)
    experiment = js.Experiment(L.Mean(), Table(np.zeros(40), y, ordered=True), 10)
    with pytest.raises(ValueError, match="No n up to 30 "):
        js.sample_size(experiment, M.Gap(), "risk", at_most=0.5, trials=500)


def test_sample_size_stays_where_two_windows_fit():
    """The means of two windows of a line lie n apart."""
    table = Table(np.zeros(41), np.arange(41) + 0.5, ordered=True)
    with pytest.raises(ValueError, match="No n up to 13 "):
        js.sample_size(
            js.Experiment(L.Mean(), table, 8),
            M.SampleChange(),
            "sample_prediction_change",
            at_least=15,
            trials=64,
        )
