import json
import os
import signal
import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js
from jaxstab.engine import hardware
from jaxstab.engine.local import Runner
from jaxstab.engine.plan import Plan
from jaxstab.engine.program import Program, Sizing

L, D, M = js.learners, js.distributions, js.measures
KNN = js.Experiment(L.KNN(3), D.GaussianClasses(2), 20)


def python(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    ended = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


@pytest.fixture(scope="module")
def result():
    return js.run(KNN, M.Gap(16), trials=300, seed=7)


@pytest.mark.parametrize("batch_size", [1, 7])
def test_the_batch_size_changes_nothing(result, batch_size):
    other = js.run(KNN, M.Gap(16), trials=300, seed=7, batch_size=batch_size)
    np.testing.assert_allclose(other.samples["gap"], result.samples["gap"], atol=1e-6)


@pytest.mark.slow
def test_more_measures_and_fewer_trials_leave_the_draws_alone(result):
    other = js.run(KNN, [M.Replicability(), M.Stability(4), M.Gap(16)], trials=41, seed=7)
    np.testing.assert_allclose(other.samples["gap"], result.samples["gap"][:41], atol=1e-6)


@pytest.mark.parametrize("seed", [8, 2**32 + 7])
def test_another_seed_gives_other_trials(result, seed):
    other = js.run(KNN, M.Gap(16), trials=300, seed=seed)
    assert abs(np.corrcoef(other.samples["gap"], result.samples["gap"])[0, 1]) < 4 / 300**0.5


@pytest.mark.slow
def test_one_and_four_devices_agree_with_jax_started_first():
    found = python(
        """
        import json, sys, jax
        jax.numpy.zeros(1)
        before = dict(jax.config.values)
        import jaxstab as js
        sgd = js.learners.SGD(js.losses.Logistic(), 30, 0.3)
        experiment = js.Experiment(sgd, js.distributions.LogisticSphere(4), 10)
        runs = [js.run(experiment, js.measures.ParameterChange(), 3000, devices=devices)
                for devices in (jax.devices("cpu")[:1], "cpu")]
        print(json.dumps({
            "samples": [run.samples["parameter_change"].tolist() for run in runs],
            "device": runs[1].device,
            "changed": [key for key, value in before.items() if jax.config.values[key] != value],
            "loaded": [name for name in ("pandas", "matplotlib") if name in sys.modules],
        }))
        """,
        JAX_NUM_CPU_DEVICES="4",
    )
    np.testing.assert_allclose(*found["samples"], atol=1e-6)
    assert found["device"] == f"CPU, {max(4, hardware.usable_cores())} threads"
    assert found["changed"] == found["loaded"] == []  # the tests have a cache of their own


@pytest.mark.slow
def test_x64_keeps_the_draws(result):
    with jax.enable_x64():
        other = js.run(KNN, [M.Gap(16), M.Stability(4)], trials=300, seed=7)
    np.testing.assert_allclose(other.samples["gap"], result.samples["gap"], atol=1e-6)


def test_new_numbers_seeds_and_trial_counts_do_not_trace_again():
    traces = []
    loss = js.losses.from_function(lambda p, y: traces.append(1) or (p - y) ** 2)

    def run(rate, trials, seed):
        experiment = js.Experiment(L.GD(loss, 3, rate), D.LinearGaussian(2, noise=rate), 8)
        return js.run(experiment, M.ParameterChange(), trials, seed)["parameter_change"].value

    first, traced = run(0.1, 5, 0), len(traces)
    assert run(0.2, 5, 0) != first != run(0.1, 2000, 1)
    assert len(traces) == traced


def test_ctrl_c_keeps_the_finished_trials(result):
    def press_ctrl_c(done, total):
        if done >= 300:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(js.Interrupted) as stopped:
        js.run(KNN, M.Gap(16), trials=10**7, seed=7, progress=press_ctrl_c)
    partial = stopped.value.result
    assert isinstance(stopped.value, KeyboardInterrupt)
    assert 300 <= partial["gap"].trials == len(partial.samples["gap"]) < 10**7
    assert np.array_equal(partial.samples["gap"][:300], result.samples["gap"])


def test_progress_goes_to_stderr(capsys):
    js.run(KNN, M.Gap(16), trials=2000, progress=True)
    out, err = capsys.readouterr()
    assert (out, err.splitlines()[-1].split(": ")[-1]) == ("", "2,000/2,000 trials")


def test_progress_takes_no_draw_from_the_generator_that_a_fit_may_use():
    assert python("""
        import json, random
        from jaxstab.engine.progress import reporting

        state = random.getstate()
        with reporting(True, str) as report:
            report(1, 2)
        print(json.dumps(random.getstate() == state))
    """)


@pytest.mark.slow
def test_the_batch_shrinks_to_fit_memory(monkeypatch, result):
    program = Program.of(Plan.of(KNN, M.Gap(16)).recipe)
    roomy = Runner(program, Sizing(), cores=1).executable()
    monkeypatch.setattr(hardware, "free_memory", lambda device: roomy.memory)
    assert Runner(program, Sizing(), cores=1).executable().batch_size < roomy.batch_size
    tight = js.run(KNN, M.Gap(16), trials=300, seed=7)
    np.testing.assert_allclose(tight.samples["gap"], result.samples["gap"], atol=1e-6)


def test_a_result_reads_as_a_table(result):
    frame = result.to_pandas()
    assert list(frame) == ["quantity", "value", "low", "high", "stderr", "trials", "failed", "kind"]
    assert frame.set_index("quantity").value["gap"] == result.samples["gap"].mean()
    assert "positive means overfitting" in " ".join(str(result).split())
    assert result.device in str(result)
    with pytest.raises(KeyError, match="Did you mean 'gap'"):
        result["gaps"]


def test_users_text_stays_text():
    mean = L.from_functions(lambda key, x, y: y.mean(), lambda m, x: jnp.full(len(x), m))
    marked = js.run(js.Experiment(mean, D.RandomBits(1), 4), M.Gap(4, prefix="<b>\x1b[2J"), 4)
    assert "<b>" not in marked._repr_html_()
    assert "\x1b" not in str(marked)


@pytest.mark.slow
def test_a_million_trials_stay_under_one_and_a_half_gigabytes():
    trials, peak = python(
        """
        import json, resource, sys, jaxstab as js
        experiment = js.Experiment(js.learners.QueryLearner(), js.distributions.RandomBits(32), 32)
        measures = [js.measures.Gap(), js.measures.Stability(8), js.measures.Replicability()]
        result = js.run(experiment, measures, 10**6)
        if sys.platform == "linux":  # where ru_maxrss starts from the parent's peak
            peak = 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        else:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(json.dumps([result["gap"].trials, peak]))
        """
    )
    assert trials == 10**6
    assert peak < 1.5e9


@pytest.mark.parametrize("batch_size", [None, 64])
@pytest.mark.slow
def test_linear_algebra_on_every_core_does_not_deadlock(batch_size):
    trials = python(
        f"""
        import faulthandler, jaxstab as js
        faulthandler.dump_traceback_later(200, exit=True)
        experiment = js.Experiment(js.learners.Ridge(), js.distributions.LinearGaussian(20), 60)
        measure = js.measures.ParameterChange()
        print(js.run(experiment, measure, 3000, batch_size={batch_size}).trials)
        """
    )
    assert trials == 3000
