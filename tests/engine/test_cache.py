import threading

import jax
import numpy as np
import pytest

import jaxstab as js
from jaxstab.engine import compiling, program

HITS = []
jax.monitoring.register_event_listener(lambda event, **_: HITS.append(event.endswith("cache_hits")))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A run as a new process would make it: its values, and whether it compiled."""
    monkeypatch.setenv("JAXSTAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(program, "_RECENT", type(program._RECENT)())

    def run(n=8, learner=None):
        program._RECENT.clear()
        HITS.clear()
        learner = learner or js.learners.Mean()
        experiment = js.Experiment(learner, js.distributions.RandomBits(1), n)
        result = js.run(experiment, js.measures.ParameterChange(), 50)
        return result.samples["parameter_change"].tolist(), not any(HITS)

    return run


def entries(folder):
    return list(folder.glob("cache/*/*"))


@pytest.mark.slow
def test_a_second_start_loads_the_loop_unless_it_is_another_or_damaged(run, tmp_path):
    settings = dict(jax.config.values)
    values, compiled = run()
    assert compiled
    assert run() == (values, False)
    (entry,) = entries(tmp_path)
    entry.write_bytes(entry.read_bytes()[:-9])
    assert [run() for _ in range(3)] == [(values, True), (values, True), (values, False)]
    other, compiled = run(n=16)
    assert (max(other), compiled) == (1 / 16, True)
    assert jax.config.values == settings


@pytest.mark.parametrize("size", [1, 512])
@pytest.mark.slow
def test_a_function_that_closes_over_other_values_gives_its_own(run, size):
    def scaled(factor):
        weights = np.full(size, factor / size**0.5, np.float32)
        return js.learners.from_functions(lambda key, x, y: weights * y.sum(), lambda m, x: x[:, 0])

    found = [max(run(learner=scaled(factor))[0]) for factor in (2, 300, 2)]
    assert found == pytest.approx([2, 300, 2], rel=1e-4)


def test_a_folder_that_others_can_write_is_not_used(run, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(0o777)
    run()
    assert not list((tmp_path / "cache").iterdir())


def test_the_oldest_entries_make_room(run, tmp_path, monkeypatch):
    run()
    (oldest,) = entries(tmp_path)
    monkeypatch.setattr(compiling, "_MOST_BYTES", 1.5 * oldest.stat().st_size)
    run(n=9)
    assert len(entries(tmp_path)) == 1
    assert not oldest.exists()


def test_compared_learners_compile_side_by_side_and_once(run, tmp_path, monkeypatch):
    settings, compile_alone = dict(jax.config.values), compiling._compile
    both, met = threading.Barrier(2, timeout=60), []

    def compile_beside_another(*arguments):
        met.append(both.wait())
        return compile_alone(*arguments)

    monkeypatch.setattr(compiling, "_compile", compile_beside_another)
    constant = js.learners.from_functions(lambda key, x, y: 0.5, lambda m, x: m + 0 * x[:, 0])
    learners = {"mean": js.learners.Mean(), "constant": constant}
    js.compare(learners, js.distributions.RandomBits(1), 8, js.measures.ParameterChange(), 50)
    assert sorted(met) == [0, 1]
    assert len(entries(tmp_path)) == 2
    assert jax.config.values == settings
