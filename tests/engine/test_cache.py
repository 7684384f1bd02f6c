"""The persistent compilation cache, and what happens around a compilation."""

import json
import os
import subprocess
import sys
import threading
import warnings

import jax
import pytest

import jaxstab as js
from jaxstab.engine import cache, compilation, hardware, program

L, D, M = js.learners, js.distributions, js.measures
SCRIPT = """
import json, sys, jax, numpy as np, jaxstab as js
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append("cache_hits" in event))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.001)
jax.numpy.zeros(1)  # JAX has compiled before jaxstab does
found = []
for factor in map(float, sys.argv[1:]):
    weights = np.full(512, factor / 512**0.5, np.float32)
    learner = js.learners.from_functions(lambda key, x, y: weights * y.sum(), lambda m, x: x[:, 0])
    experiment = js.Experiment(learner, js.distributions.RandomBits(1), 8)
    hits.clear()
    result = js.run(experiment, js.measures.ParameterChange(), 50)
    found.append([round(result.samples["parameter_change"].max()), any(hits)])
print(json.dumps(found))
"""


@pytest.mark.slow
def test_a_second_start_loads_its_own_loop_and_no_other(tmp_path):
    def start(*factors):
        environment = {k: v for k, v in os.environ.items() if "CACHE" not in k}
        environment["JAXSTAB_CACHE"] = str(tmp_path / "cache")
        command = [sys.executable, "-c", SCRIPT, *map(str, factors)]
        return json.loads(subprocess.check_output(command, env=environment))

    assert start(2) == [[2, False]]
    same, other = start(2, 300)
    assert same == [2, True]
    assert other[0] == 300  # a later JAX passes such an array as an argument, and reuses the loop


def test_a_users_own_cache_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXSTAB_CACHE", str(tmp_path / "cache"))
    settings = dict(jax.config.values)
    cache._enabled.__wrapped__()
    assert jax.config.values == settings
    assert not (tmp_path / "cache").exists()


def test_a_folder_that_others_can_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXSTAB_CACHE", str(tmp_path))
    assert cache._folder().parent == tmp_path
    tmp_path.chmod(0o777)
    assert cache._folder() is None


def test_the_oldest_entries_make_room(tmp_path, monkeypatch):
    for used, (name, size) in enumerate({"old": 6, "new": 6, "empty": 0}.items()):
        (entry := tmp_path / f"{name}-cache").write_bytes(bytes(size))
        os.utime(entry, (used, used))
    monkeypatch.setattr(cache, "_MOST_BYTES", 10)
    cache._prune(tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == ["new-cache"]


def run_afresh():
    program.forget()
    return js.run(js.Experiment(L.Mean(), D.RandomBits(1), 8), M.ParameterChange(), 50)


def test_compared_learners_compile_side_by_side_and_once(monkeypatch):
    both, met, compile_alone = threading.Barrier(2, timeout=60), [], compilation._compile

    def compile_beside_another(*arguments):
        met.append(both.wait())
        return compile_alone(*arguments)

    program.forget()
    monkeypatch.setattr(compilation, "_compile", compile_beside_another)
    constant = L.from_functions(
        lambda key, x, y: 0.5, lambda m, x: m + 0 * x[:, 0], prediction_range=(0, 1)
    )
    js.compare({"mean": L.Mean(), "half": constant}, D.RandomBits(1), 8, M.ParameterChange(), 50)
    assert sorted(met) == [0, 1]


def test_warnings_of_other_threads_survive_a_compilation(monkeypatch):
    compile_alone = jax.stages.Lowered.compile

    def compile_while_another_warns(*arguments):
        thread = threading.Thread(target=warnings.warn, args=["the user's own", FutureWarning])
        thread.start()
        thread.join()
        return compile_alone(*arguments)

    monkeypatch.setattr(jax.stages.Lowered, "compile", compile_while_another_warns)
    with pytest.warns(FutureWarning, match="the user's own"):
        run_afresh()


@pytest.fixture
def options_tried(monkeypatch):
    """Those of each compilation of a loop."""
    tried, compile_alone = [], jax.stages.Lowered.compile

    def watched(self, options):
        if "run_batches" in self.as_text()[:100]:
            tried.append(options)
        return compile_alone(self, options)

    monkeypatch.setattr(jax.stages.Lowered, "compile", watched)
    return tried


def test_only_an_unknown_tuning_option_is_dropped_and_not_in_silence(monkeypatch, options_tried):
    usual = dict(hardware._CPU_COMPILER_OPTIONS)
    monkeypatch.setitem(hardware._CPU_COMPILER_OPTIONS, "xla_cpu_of_the_past", True)
    with pytest.warns(RuntimeWarning, match="does not take xla_cpu_of_the_past, so"):
        run_afresh()
    assert options_tried[-1] == usual


def test_a_compiler_error_drops_no_option(monkeypatch):
    compile_alone = jax.stages.Lowered.compile

    def failing_with_options(self, options=None):
        if options and "run_batches" in self.as_text()[:100]:
            raise jax.errors.JaxRuntimeError("INTERNAL: a pass failed")
        return compile_alone(self, options)

    monkeypatch.setattr(jax.stages.Lowered, "compile", failing_with_options)
    with pytest.raises(jax.errors.JaxRuntimeError, match="a pass failed"):
        run_afresh()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits mappings")
@pytest.mark.slow
def test_old_programs_give_their_mappings_back(monkeypatch):
    def mappings():
        with open("/proc/self/maps") as lines:
            return sum(1 for _ in lines)

    js.run(js.Experiment(L.KNN(3), D.GaussianClasses(2), 20), M.Gap(16), trials=300)
    before = mappings()
    monkeypatch.setattr(hardware, "mappings_run_low", lambda: True)
    program.free_mappings()
    assert mappings() < before - 20
