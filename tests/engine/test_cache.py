"""The persistent compilation cache, and what happens around a compilation."""

import functools
import json
import os
import shutil
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxstab as js
from jaxstab import startup
from jaxstab.engine import cache, checkout, compilation, hardware, program
from jaxstab.engine.cost import Cost
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan
from jaxstab.identity.computation import cache_key

L, D, M = js.learners, js.distributions, js.measures
MEAN = js.Experiment(L.Mean(), D.RandomBits(1), 8)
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


BUILT_IN = """
import json, jax, numpy as np, jaxstab as js
steps = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: steps.append(event))
x = np.random.default_rng(0).normal(size=(30, 2))
x = np.c_[x, x[:, 0]]  # a repeated column needs the second pass, and its library
experiment = js.Experiment(js.learners.Ridge(), js.distributions.Table(x, x[:, 1] ** 3), 9)
risks = js.run(experiment, js.measures.Gap(), 20).samples["risk"]
print(json.dumps([risks.tolist(), sum("/compile/" in each for each in steps)]))
"""


@pytest.mark.slow
def test_a_second_start_traces_nothing_until_jaxstab_is_edited(tmp_path):
    def start():
        environment = {k: v for k, v in os.environ.items() if "CACHE" not in k}
        environment |= {"JAXSTAB_CACHE": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}
        command = [sys.executable, "-c", BUILT_IN]
        return json.loads(subprocess.check_output(command, env=environment, cwd=tmp_path))

    shutil.copytree(Path(js.__file__).parent, tmp_path / "jaxstab")
    risks, steps = start()
    assert steps > 0
    assert start() == [risks, 0]
    with (tmp_path / "jaxstab" / "engine" / "plan.py").open("a") as source:
        source.write("\nusual = Recipe.values\nRecipe.values = lambda *given: 2 * usual(*given)\n")
    assert start()[0] == [2 * each for each in risks]


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Starts as if in a new process. Gives the values, and how many traces were made."""
    traces, trace = [], jax.make_jaxpr

    def start(experiment=MEAN):
        program.forget()
        traces.clear()
        values = js.run(experiment, M.ParameterChange(), 50).samples["parameter_change"]
        for thread in threading.enumerate():
            if thread.name == "jaxstab-compile":
                thread.join()
        return values.tolist(), len(traces)

    monkeypatch.setattr(cache, "enable", lambda: tmp_path)
    monkeypatch.setattr(checkout, "stamp", lambda: "as it was")
    monkeypatch.setattr(jax, "make_jaxpr", lambda *a, **k: traces.append(1) or trace(*a, **k))
    yield start
    program.forget()


def test_a_stored_program_is_not_traced_and_a_damaged_one_is_made_again(own_cache, tmp_path):
    values, traces = own_cache()
    assert traces > 0
    assert own_cache() == (values, 0)
    small, *_, code = sorted(tmp_path.iterdir(), key=lambda each: each.stat().st_size)
    held = code.read_bytes()
    code.write_bytes(held[:5000] + bytes([held[5000] ^ 1]) + held[5001:])
    assert own_cache() == (values, traces)
    small.write_bytes(small.read_bytes()[:40])
    assert own_cache() == (values, traces)
    assert own_cache() == (values, 0)


@pytest.mark.slow
def test_code_that_does_not_load_is_compiled_again(own_cache, monkeypatch):
    first = own_cache()
    monkeypatch.setattr(compilation.serialize_executable, "deserialize_and_load", None)
    assert own_cache() == first


@pytest.mark.slow
def test_code_that_does_not_serialize_is_left_to_jaxs_cache(own_cache, monkeypatch):
    names, compile_alone = [], compilation._compile

    def watched(lowered, *others):
        names.append(lowered.as_text().split()[1])
        return compile_alone(lowered, *others)

    monkeypatch.setattr(compilation.serialize_executable, "serialize", None)
    monkeypatch.setattr(compilation, "_compile", watched)
    assert own_cache() == own_cache()
    assert names[0] != names[1] == "@jit_run_batches"


def test_the_structure_of_a_module_is_stored_whole(own_cache):
    structure, entry = jax.tree.structure(L.Ridge(0.5)), cache.entry("key")
    entry.write(structure)
    assert entry.read() == structure


def test_an_entry_is_for_one_software_and_one_setting(own_cache, monkeypatch):
    found = [cache.entry("key"), cache.entry("another")]
    with jax.debug_nans(True):
        found.append(cache.entry("key"))
    for change in (
        lambda: monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true"),
        lambda: monkeypatch.setattr(cache, "environment", lambda: {"optax": "99"}),
        lambda: monkeypatch.setattr(checkout, "stamp", lambda: "edited"),
    ):
        change()
        found.append(cache.entry("key"))
    assert len(set(found)) == len(found)
    found[0].write("value")
    shutil.copy(found[0].path, found[1].path)
    assert [each.read() for each in found[:2]] == ["value", None]
    monkeypatch.setattr(checkout, "stamp", lambda: None)
    assert cache.entry("key") is found[0].part("made later") is None


def test_only_installed_code_is_known_without_a_trace():
    class Own(L.Mean):
        pass

    adam = L.GD(js.losses.Squared(), 1, 0.1, optimizer=optax.adam)
    learners = L.Mean(), adam, Own(), L.from_functions(lambda key, x, y: y.mean())
    assert [cache_key(each).lasting for each in learners] == [True, True, False, False]
    with_array = [functools.partial(jnp.dot, make(3)) for make in (jnp.ones, np.ones)]
    assert [cache_key(each).lasting for each in with_array] == [True, False]


def test_nothing_is_stored_of_a_jaxstab_that_was_patched_or_edited_while_it_runs(monkeypatch):
    monkeypatch.setattr(startup, "IMPORTED_AT", 2**63)
    assert checkout.stamp()
    with monkeypatch.context() as patch:
        patch.setattr(L.Mean, "fit", lambda self, key, sample: 0.0)
        assert checkout.stamp() is None
    monkeypatch.setattr(startup, "IMPORTED_AT", 0)
    assert checkout.stamp() is None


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
    return js.run(MEAN, M.ParameterChange(), 50)


@pytest.mark.parametrize(
    "ask",
    [
        lambda both: js.compare(both, D.RandomBits(1), 8, M.ParameterChange(), 50),
        lambda both: js.sweep(MEAN, M.ParameterChange(), {"learner": both}, 50),
    ],
    ids=["compare", "sweep"],
)
def test_programs_compile_side_by_side_and_once(ask, monkeypatch):
    both, met, compile_alone = threading.Barrier(2, timeout=60), [], compilation._compile

    def compile_beside_another(*arguments):
        met.append(both.wait())
        return compile_alone(*arguments)

    program.forget()
    monkeypatch.setattr(compilation, "_compile", compile_beside_another)
    constant = L.from_functions(
        lambda key, x, y: 0.5, lambda m, x: m + 0 * x[:, 0], prediction_range=(0, 1)
    )
    ask({"mean": L.Mean(), "half": constant})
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


def test_only_little_work_that_is_done_once_is_left_unoptimised(options_tried):
    task, found = Plan.of(MEAN, M.ParameterChange()).recipe, []
    program.forget()
    for once, trials in ((True, 2**31), (False, 50), (True, 50)):
        with Executor(once=once) as executor:
            found.append(next(executor.stream(task, 0, 0, trials))[:50])
    assert [each.get("xla_backend_optimization_level") for each in options_tried] == [None, 0]
    assert (found[1] == found[2]).all()


def test_the_effort_of_compiling_grows_with_the_work():
    cost = Cost(work=10**7, equations=2000)
    assert [hardware.effort_repaid(cost, 10**k) for k in (2, 3, 4)] == ["none", "some", "full"]
    assert hardware.effort_repaid(cost._replace(products=cost.work), 10**4) == "none"


def test_a_compiler_error_drops_no_option(monkeypatch):
    compile_alone = jax.stages.Lowered.compile

    def failing_with_options(self, options=None):
        if options and "run_batches" in self.as_text()[:100]:
            raise jax.errors.JaxRuntimeError("INTERNAL: a pass failed")
        return compile_alone(self, options)

    monkeypatch.setattr(jax.stages.Lowered, "compile", failing_with_options)
    with pytest.raises(jax.errors.JaxRuntimeError, match="a pass failed"):
        run_afresh()
    monkeypatch.undo()
    assert js.run(MEAN, M.ParameterChange(), 50).trials == 50  # the failure is not kept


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
