"""What a sweep costs beyond its trials.

Each measurement runs in a fresh process, so that it pays for its own compilation and its peak
memory is its own. Python's start and imports are not counted.
"""

import tempfile
import time
from typing import Any

from benchmarks.timing import alone, peak_megabytes

SIZES = {"long_cells": (200, 1000), "many_cells": (5000, 8)}  # cells, and the trials of each


def measure(cells: int, trials: int, folder: str) -> dict[str, Any]:
    """Sweep the learning rate of the `sgd` workload into `folder`."""
    import jax
    import pandas  # noqa: F401

    import jaxstab as js
    from jaxstab.engine import hardware
    from jaxstab.engine.executable import Executable

    compilations, calls, call = [], [], Executable.__call__
    threads = hardware.threads(jax.local_devices())

    def timed_call(*arguments: Any) -> Any:
        """Time in the trials is time in the compiled loop. A waiting thread is outside."""
        began = time.perf_counter()
        values = call(*arguments)
        calls.append(time.perf_counter() - began)
        return values

    def listen(event: str, seconds: float, fun_name: str = "", **_: Any) -> None:
        if "backend_compile" in event and "run_batches" in fun_name:
            compilations.append(seconds)

    Executable.__call__ = timed_call
    jax.monitoring.register_event_duration_secs_listener(listen)
    learner = js.learners.SGD(js.losses.Logistic(), steps=2048, learning_rate=0.1, radius=4)
    experiment = js.Experiment(learner, js.distributions.LogisticSphere(d=32), n=256)
    change, sweep = js.measures.ParameterChange(), js.sweep
    axes = {"learner.learning_rate": js.log_range(0.001, 1.0, cells)}
    began = time.perf_counter()
    rows = sweep(experiment, change, axes, trials, out=folder, progress=False)
    seconds = time.perf_counter() - began
    if len(rows) != cells or (rows.trials != trials).any() or rows.failed.any():
        raise RuntimeError("The sweep lacks trials.")
    found = {"seconds": seconds, "compilations": len(compilations)}
    found["megabytes"] = peak_megabytes()
    found["inside"] = sum(calls) / len(threads)
    return found


def measured(name: str) -> list[dict]:
    cells, trials = SIZES[name]
    with tempfile.TemporaryDirectory() as folder:
        first, again = (alone(measure, cells, trials, folder) for _ in range(2))
    row = {"sweep": name, "cells": cells, "trials": trials, "seconds": first["seconds"]}
    row |= {"outside the trials, s": first["seconds"] - first["inside"]}
    row |= {"compilations": first["compilations"], "peak MB": first["megabytes"]}
    return [row | {"resuming when finished, s": again["seconds"]}]
