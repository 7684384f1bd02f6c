"""Every question has devices, progress, Ctrl-C and recovery from a lack of memory."""

import signal

import jax
import numpy as np
import pytest

import jaxstab as js
from jaxstab.engine.executable import Executable

L, D, M = js.learners, js.distributions, js.measures
MEAN, Y = js.Experiment(L.Mean(), D.RandomBits(1), 8), np.arange(40.0)
QUESTIONS = {
    "run": lambda **options: js.run(MEAN, M.Gap(), 2000, **options),
    "influence": lambda **options: js.influence(L.Mean(), (Y, Y), **options),
    "sample_size": lambda **options: js.sample_size(
        js.Experiment(L.Mean(), D.RandomBits(1), 1),
        M.Gap(),
        "risk",
        at_most=0.9,
        trials=200,
        **options,
    ),
    "sweep": lambda **options: js.sweep(MEAN, M.Gap(), {"seed": [1, 2]}, 500, **options),
    "worst_case": lambda **options: js.worst_case(MEAN, rounds=20, **options),
}
each_question = pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)


def frame(answer):
    return getattr(answer, "to_pandas", lambda: answer)()


@each_question
@pytest.mark.quick_cases(0, 1)
def test_progress_reaches_the_end_on_the_chosen_devices(ask):
    calls = []
    ask(progress=lambda *counts: calls.append(counts), devices=jax.devices()[:1])
    done = [count for count, _ in calls]
    assert done == sorted(done)
    assert calls[-1][0] == calls[-1][1] > 0
    with pytest.raises(ValueError, match="JAX sees no 'abacus' device"):
        ask(devices="abacus")


@each_question
def test_ctrl_c_gives_what_was_found(ask):
    def press_ctrl_c(done, total):
        if done > 32:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(js.Interrupted) as stopped:
        ask(progress=press_ctrl_c)
    if ask is QUESTIONS["sample_size"]:
        assert stopped.value.result is None  # nothing is confirmed before the end
    elif ask is QUESTIONS["worst_case"]:
        assert stopped.value.result.replay(MEAN, 2).value == 1 - (7 / 8) ** 2
    else:
        assert frame(stopped.value.result).value.notna().all()


@pytest.fixture
def small_device(monkeypatch):
    """Its memory holds batches up to the size in this list, and the sizes that failed follow."""
    sizes, call = [], Executable.__call__

    def limited(self, *arguments):
        if sizes and self.batch_size > sizes[0]:
            sizes.append(self.batch_size)
            raise jax.errors.JaxRuntimeError(
                "RESOURCE_EXHAUSTED: Out of memory allocating 1 bytes."
            )
        return call(self, *arguments)

    monkeypatch.setattr(Executable, "__call__", limited)
    return sizes


@each_question
@pytest.mark.quick_cases(0, 1, 3)
def test_running_out_of_memory_halves_the_batch_and_goes_on(ask, small_device):
    expected = frame(ask(batch_size=2))
    small_device.append(2)
    np.testing.assert_allclose(frame(ask(batch_size=4)).value, expected.value, atol=1e-6)
    assert set(small_device) == {2, 4}


def test_a_single_fit_that_is_too_large_is_refused(small_device):
    small_device.append(0)
    with pytest.raises(MemoryError, match="fewer rows"):
        js.fit(js.learners.Ridge(0.1), (np.eye(4), np.arange(4) / 3), seed=0)


def test_a_trial_that_never_fits_is_refused(small_device):
    small_device.append(0)
    with pytest.raises(MemoryError, match="One trial is too large"):
        js.run(MEAN, M.Gap(), 10, batch_size=2)
