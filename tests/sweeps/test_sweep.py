import jax
import numpy as np
import pandas as pd
import pytest

import jaxstab as js
from jaxstab.sweeps.store.folder import SweepWarning
from jaxstab.sweeps.store.stored import load_sweep
from tests.sweeps.helpers import (
    COLUMNS,
    TRACES,
    Constant,
    Picky,
    assert_same,
    counted,
    descent,
    on_zeros,
)

CHANGE, GAP = js.measures.ParameterChange(), js.measures.Gap()


def risks(frame):
    return frame[frame.quantity == "risk"].value.tolist()


def test_each_cell_gets_what_run_gives(tmp_path):
    axes = {"learner.learning_rate": [0.1, 0.2], ("distribution.noise", "seed"): [(1, 3), (2, 4)]}
    frame = js.sweep(descent(), CHANGE, axes, 700, out=tmp_path, level=0.9)
    names = ["learner.learning_rate", "distribution.noise", "seed"]
    assert [*frame.columns] == [*names, *COLUMNS]
    assert len(frame) == 4
    for row in frame.to_dict("records"):
        point = {name: row.pop(name) for name in names}
        rate, noise, seed = point.values()
        alone = js.run(descent(rate, noise), CHANGE, 700, seed, level=0.9)
        pd.testing.assert_frame_equal(pd.DataFrame([row]), alone.to_pandas(), rtol=1e-5)
        samples = load_sweep(tmp_path).samples(point)
        assert samples.trial.tolist() == [*range(700)]
        np.testing.assert_allclose(samples.parameter_change, *alone.samples.values(), atol=1e-6)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "results.csv"), frame)
    assert len(pd.read_parquet(tmp_path / "trials")) == 4 * 700


def test_cells_that_differ_in_numbers_share_one_trace_and_one_compilation():
    class Probability(Constant):  # or one more program would check that it gives no logits
        def declare(self):
            return js.Declaration(prediction_range=lambda domain: js.Range(0, 1))

    compiles = []

    def listen(event, seconds, fun_name="", **_):
        compiles.extend([fun_name] * ("backend_compile" in event and "run_batches" in fun_name))

    TRACES.clear()
    guesses = js.log_range(0.01, 1.0, 50)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        frame = js.sweep(
            on_zeros(Probability(0.0)), GAP, {"learner.guess": guesses, "n": [3, 5]}, 10
        )
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert TRACES == [3, 3, 5, 5]  # code that changes a global is checked by a second trace
    assert len(compiles) == 2
    np.testing.assert_allclose(risks(frame), np.repeat(guesses, 2), rtol=1e-5)


def test_sizes_share_a_compilation_and_a_cell_does_not_depend_on_its_grid():
    compiles = []

    def listen(event, seconds, fun_name="", **_):
        compiles.extend([fun_name] * ("backend_compile" in event and "run_batches" in fun_name))

    table = js.distributions.Table(np.arange(41.0), np.arange(41.0) % 7)
    experiment = js.Experiment(js.learners.Mean(), table, 5, js.losses.Squared())
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        wide, alone = (js.sweep(experiment, GAP, {"n": ns}, 30) for ns in ([2, 39, 9], [9]))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert len(compiles) == 1
    assert_same(wide[wide.n == 9].reset_index(drop=True), alone)
    assert any(note.startswith("At n = 39: Risk is scored on 2 ") for note in wide.attrs["notes"])


def test_a_function_can_build_the_experiment():
    frame = js.sweep(lambda tenths: descent(tenths / 10), CHANGE, {"tenths": [2], "seed": [5]}, 50)
    alone = js.run(descent(0.2), CHANGE, 50, 5)
    assert frame.value[0] == pytest.approx(alone["parameter_change"].value, rel=1e-5)


def test_every_cell_is_checked_before_any_runs(tmp_path):
    knn = js.Experiment(js.learners.KNN(1), js.distributions.GaussianClasses(2), 10)
    with pytest.raises(ValueError, match=r"cell learner.k = 11: KNN needs k ≤ n.* 2 cells are"):
        js.sweep(knn, GAP, {"learner.k": [1, 11, 12]}, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_cell_that_cannot_be_traced_is_recorded_and_the_rest_go_on(tmp_path):
    with pytest.warns(SweepWarning, match="1 of 2 cells failed. At n = 13: RuntimeError: thirteen"):
        frame = js.sweep(on_zeros(Constant(0.5)), GAP, {"n": [13, 4]}, 10, out=tmp_path)
    risk = frame[frame.quantity == "risk"]
    assert risk.error.tolist() == ["RuntimeError: thirteen is unlucky", ""]
    assert risk.trials.tolist() == [0, 10]
    np.testing.assert_array_equal(risk.value, [np.nan, 0.5])
    assert "Traceback" in load_sweep(tmp_path).errors["n = 13"]


def test_a_cell_that_raises_while_it_runs_spares_those_of_the_same_program():
    with pytest.warns(SweepWarning, match="no negative guesses"):
        frame = js.sweep(on_zeros(Picky(0.0)), GAP, {"learner.guess": [0.25, -1.0, 0.5]}, 20)
    np.testing.assert_array_equal(risks(frame), [0.25, np.nan, 0.5])


def test_diverged_trials_are_counted_and_warned_of():
    with pytest.warns(js.FailedTrialsWarning, match="50 trials failed, in 1 of 2 cells"):
        frame = js.sweep(descent(), CHANGE, {"learner.learning_rate": [0.1, 1e9]}, 50)
    assert frame.failed.tolist() == [0, 50]


def test_ctrl_c_gives_the_rows_so_far():
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(js.Interrupted) as stopped:
        js.sweep(descent(), CHANGE, {"seed": [0, 1]}, 10**6, progress=interrupt)
    (row,) = stopped.value.result.to_dict("records")
    alone = js.run(descent(), CHANGE, row["trials"])
    assert row["value"] == pytest.approx(alone["parameter_change"].value, rel=1e-5)


@pytest.mark.slow
def test_a_dry_run_lists_what_is_left_and_writes_nothing(tmp_path):
    js.sweep(descent(), CHANGE, {"n": [20], "seed": [0]}, 40, out=tmp_path)
    before = sorted(tmp_path.rglob("*"))
    axes = {"n": [20, 2000], "seed": [0, 1]}
    frame, computed = counted(descent(), CHANGE, axes, 100, out=tmp_path, dry_run=True)
    assert frame.compilation.tolist() == [1, 1, 2, 2]
    assert frame.trials.tolist() == [60, 100, 100, 100]
    assert (frame[["seconds", "memory"]] > 0).all(axis=None)
    assert (computed, sorted(tmp_path.rglob("*"))) == (0, before)


def test_a_dry_run_shows_a_cell_that_will_fail():
    frame = js.sweep(on_zeros(Constant(0.5)), GAP, {"n": [13]}, dry_run=True)
    assert frame.basis[0] == "will fail: RuntimeError: thirteen is unlucky"


def test_progress_in_a_log_is_a_line_or_two(capsys):
    js.sweep(descent(), CHANGE, {"seed": range(30)}, 100, batch_size=128, progress=True)
    first, last = capsys.readouterr().err.splitlines()
    assert first == "1/30 cells: 100/3,000 trials"
    assert last == "30/30 cells: 3,000/3,000 trials"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"trials": 0}, "trials must be at least 1"),
        ({"shard": "4/3"}, "shard must be I/N"),
        ({"client": 1.5}, "distributed.Client"),
        ({"devices": "abacus"}, "no 'abacus' device"),
        ({"seed": -1}, "seed must be at least 0"),
    ],
)
def test_bad_arguments_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        js.sweep(descent(), CHANGE, {"n": [20]}, **options)


def test_a_meaning_that_differs_between_cells_is_given_for_each(tmp_path):
    table = js.distributions.Table(np.arange(30.0), np.arange(30) % 2)
    experiment = js.Experiment(js.learners.Mean(), table, n=10)
    js.sweep(experiment, js.measures.Gap(), {"n": [10, 12]}, trials=4, out=tmp_path)
    lines = js.load_sweep(tmp_path).to_latex().splitlines()
    assert "% risk, at n = 10: mean loss on 20 rows not trained on" in lines
    assert "% risk, at n = 12: mean loss on 18 rows not trained on" in lines
    assert "% train_risk: mean loss on the training rows" in lines


def test_an_axis_with_the_name_of_a_quantity_stays_in_the_samples(tmp_path):
    def experiment(gap):
        return js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), gap)

    js.sweep(experiment, GAP, {"gap": [4]}, trials=3, out=tmp_path)
    samples = load_sweep(tmp_path).samples()
    assert samples["axis.gap"].tolist() == [4] * 3
    np.testing.assert_allclose(samples.gap, samples.risk - samples.train_risk, atol=1e-7)


def test_a_dry_run_does_not_price_one_fit_on_the_host_by_another(monkeypatch):
    from sklearn.ensemble import RandomForestRegressor

    from jaxstab.sweeps import forecast

    monkeypatch.setattr(forecast, "_SECONDS_TO_SPEND", 0)
    forests = {k: js.learners.Sklearn(RandomForestRegressor(k), processes=False) for k in (1, 2000)}
    experiment = js.Experiment(forests[1], js.distributions.LinearGaussian(1), n=4)
    frame = js.sweep(experiment, js.measures.Gap(2), {"learner": forests}, 2, dry_run=True)
    assert frame.seconds.isna().tolist() == [False, True]
    (summary,) = forecast.forecast_table(frame.to_dict("records")).heading
    assert "leaves out 1 of the cells" in summary
