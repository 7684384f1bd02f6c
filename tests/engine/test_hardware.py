"""What the engine does for an accelerator, as far as that can be seen without one."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js
from jaxstab.engine import hardware, unused_gpu
from jaxstab.engine.executable import Executable
from jaxstab.engine.local import Runner
from jaxstab.engine.plan import Plan
from jaxstab.engine.program import Batching, Program, Sizing
from jaxstab.engine.task import Job, Task
from jaxstab.kernels import passes

L, D, M = js.learners, js.distributions, js.measures
GPU = types.SimpleNamespace(platform="gpu")
MEAN = js.Experiment(L.Mean(), D.LinearGaussian(2), 8)
X = np.random.default_rng(0).normal(size=(300, 4))
TABLE = D.Table(X, np.int32(X[:, 0] > 0))


def program_of(experiment, measure):
    return Program.of(Plan.of(experiment, measure).recipe)


@pytest.mark.parametrize("trials", [5, 500])
def test_a_short_run_is_spread_over_the_devices_and_barely_padded(trials, monkeypatch):
    computed, call = [], Executable.__call__

    def counting(self, *arguments):
        computed.append(self.batch_size * len(self.batches(*arguments[-2:])))
        return call(self, *arguments)

    accelerator = hardware.batch_limits("gpu")
    monkeypatch.setattr(Executable, "__call__", counting)
    monkeypatch.setattr(hardware, "batch_limits", lambda platform: accelerator)
    task = Plan.of(js.Experiment(L.Mean(), D.LinearGaussian(2), 9), M.Gap()).recipe
    runner = Runner(Program.of(task), Sizing(trials=trials, few=True), cores=4)
    chunks = list(runner.chunks([Job(task, 0, 0, trials)]))
    assert chunks[-1].stop == trials <= sum(computed) <= 2 * trials
    assert len(computed) >= min(4, trials // 2)


@pytest.mark.slow
def test_lack_of_memory_is_recognised_as_a_value_error(monkeypatch):
    expected, call = js.run(MEAN, M.Gap(), 12, batch_size=2).samples["gap"], Executable.__call__

    def limited(self, *arguments):
        if self.batch_size > 2:
            raise ValueError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1 bytes.")
        return call(self, *arguments)

    monkeypatch.setattr(Executable, "__call__", limited)
    assert (js.run(MEAN, M.Gap(), 12, batch_size=4).samples["gap"] == expected).all()


@pytest.mark.parametrize(
    ("fit", "careful"),
    [
        (lambda key, x, y: y.mean(), False),
        (lambda key, x, y: jax.grad(lambda e: e[jnp.int32(y > 0)].sum())(x[:2, 0]).sum(), True),
        (lambda key, x, y: jnp.convolve(x[:, 0], y).sum(), True),
    ],
    ids=["plain", "embedding", "convolution"],
)
def test_sums_in_any_order_are_forbidden_on_a_gpu(fit, careful):
    learner = L.from_functions(fit, lambda model, x: jnp.full(len(x), model))
    experiment = js.Experiment(learner, MEAN.distribution, 8)
    cost = program_of(experiment, M.ParameterChange()).trace("gpu").cost
    assert (
        "xla_gpu_exclude_nondeterministic_ops" in hardware.compiler_options(GPU, cost)
    ) == careful


@pytest.mark.slow
def test_host_learners_get_the_cpu_of_a_gpu_machine(monkeypatch):
    from sklearn.dummy import DummyClassifier

    cpus = jax.local_devices()
    program = program_of(js.Experiment(L.Sklearn(DummyClassifier()), TABLE, 20), M.Gap())
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: cpus if backend else [GPU])
    assert len(Runner(program, Sizing()).threads) == hardware.usable_cores()


def test_host_code_is_refused_where_jax_has_no_cpu(monkeypatch):
    def only_a_gpu(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return [GPU]

    config = types.SimpleNamespace(jax_platforms="cuda", jax_default_device=None)
    fake = types.SimpleNamespace(config=config, local_devices=only_a_gpu)
    monkeypatch.setattr(hardware, "jax", fake)
    assert hardware.choose_devices(None) == [GPU]
    for devices in (None, "gpu"):
        with pytest.raises(ValueError, match="Set JAX_PLATFORMS=cuda,cpu"):
            hardware.choose_devices(devices, prefer_cpu=True)


class Doubtful(Task):
    """The first pass is wrong for every 171st trial."""

    def values(self, seed, index):
        if not passes.in_first_pass():
            return index
        passes.require(index % 171 != 5)
        return jnp.where(index % 171 != 5, index, 0)


@pytest.mark.parametrize("batch_size", [1, 32])
def test_the_second_pass_computes_only_the_doubtful_trials(batch_size, monkeypatch):
    computed, run = [], Executable._run

    def counting(self, numbers, log, seed, trials, batches, wanted):
        computed.append(self._exact * batches * self.batch_size)
        return run(self, numbers, log, seed, trials, batches, wanted)

    monkeypatch.setattr(Executable, "_run", counting)
    runner = Runner(Program.of(Doubtful(MEAN)), Sizing(batch_size=8192), cores=1)
    runner._batchings[True] = Batching(batch_size, "full")  # 32 is an accelerator's
    (chunk,) = runner.chunks([Job(Doubtful(MEAN), 0, 3, 4096)])
    assert chunk.values.tolist() == [*range(3, 4096)]
    assert sum(computed) == max(24, batch_size)


def test_a_table_is_sorted_outside_the_trials_and_walked_without_a_loop_over_blocks():
    loops = program_of(js.Experiment(L.KNN(3), TABLE, 150), M.Gap()).trace("gpu")
    text = loops.loop(64).lower(*loops.arguments()).as_text()
    assert "top_k" not in text
    assert "x300x64xui32" in text  # the keys of every row at once


@pytest.mark.parametrize(
    ("driver", "cards", "wsl", "plugin", "advice"),
    [
        ("590.44.01", ["9.0"], False, None, "its cuda extra, which suits"),
        ("590.44.01", [], False, None, "its cuda extra, or with cuda12 if"),
        ("550.54.15", [], False, None, "its cuda12 extra"),
        ("470.82", [], False, None, "needs 525"),
        ("580.65.06", ["8.6", "7.0"], False, None, "its cuda12 extra"),
        ("580.65.06", ["6.1"], False, 13, "pip uninstall jax-cuda13-plugin"),
        ("580.65.06", ["9.0"], False, 12, "To see why"),
        ("535.10", ["3.7"], False, None, "needs 5.2"),
        ("581.29", ["12.0"], True, None, "its cuda extra, which suits"),
        ("566.36", ["8.9"], True, None, "its cuda12 extra"),
        ("516.94", ["8.6"], True, None, "Update it in Windows"),
    ],
)
def test_a_gpu_that_jax_cannot_use_is_noticed(
    driver, cards, wsl, plugin, advice, tmp_path, monkeypatch
):
    monkeypatch.setattr(unused_gpu, "_DEVICES", tmp_path)
    monkeypatch.setattr(unused_gpu, "_DRIVER", tmp_path / "version")
    monkeypatch.setattr(unused_gpu, "_WSL_LIBRARIES", tmp_path)
    monkeypatch.setattr(unused_gpu, "_nvidia_smi", unused_gpu._nvidia_smi.__wrapped__)
    monkeypatch.setattr(unused_gpu.metadata, "distributions", lambda name: [f"{plugin}" in name])
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    if cards:
        lines = "".join(f"echo '{driver}, {each}'\n" for each in cards)
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{lines}")
        (tmp_path / "nvidia-smi").chmod(0o700)
    (tmp_path / "dxg").touch()  # as under WSL with another maker's card
    without = types.SimpleNamespace(jax_platforms=None)
    cpu_only = types.SimpleNamespace(config=without, default_backend=lambda: "cpu")
    monkeypatch.setattr(unused_gpu, "jax", cpu_only)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert unused_gpu.unused_gpu() is None
    (tmp_path / ("libcuda.so.1" if wsl else "nvidia0")).touch()
    if not wsl:
        (tmp_path / "version").write_text(f"NVRM version: NVIDIA UNIX Kernel Module  {driver}")
    assert advice in unused_gpu.unused_gpu()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert unused_gpu.unused_gpu() is None
