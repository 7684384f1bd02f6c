"""What a sweep costs beyond its trials: `python -m benchmarks.sweep [overhead|scaling]`.

Each measurement runs in a fresh process, so that it pays for its own compilation and its peak
memory is its own. Python's start and imports are not counted.
"""

import argparse
import os
import tempfile
import time
from typing import Any

from benchmarks.timing import alone, peak_megabytes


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
        raise SystemExit("The sweep lacks trials.")
    found = {"seconds": seconds, "compilations": len(compilations)}
    found["megabytes"] = peak_megabytes()
    found["inside"] = sum(calls) / len(threads)
    found["device"] = hardware.describe(threads)
    return found


def overhead(trials: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        found = alone(measure, 1000, trials, folder)
    print(
        f"1,000 cells of {trials:,} trials on {found['device']}: {found['seconds']:.1f} s, with "
        f"{found['compilations']} compilation. Outside the trials: "
        f"{found['seconds'] - found['inside']:.1f} s, {1 - found['inside'] / found['seconds']:.1%}."
    )


def scaling(trials: int) -> None:
    print(f"\nWith {trials:,} trials a cell:\n cells  seconds  compilations  peak MB  resuming, s")
    for cells in (1000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            first, again = (
                alone(measure, cells, trials, folder),
                alone(measure, cells, trials, folder),
            )
        print(
            f"{cells:6,} {first['seconds']:8.1f} {first['compilations']:13} "
            f"{first['megabytes']:8.0f} {again['seconds']:12.1f}",
            flush=True,
        )


if __name__ == "__main__":
    parts = {"overhead": (overhead, 1000), "scaling": (scaling, 8)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="by default, both")
    parser.add_argument("--trials", type=int, help="for each cell")
    options = parser.parse_args()
    os.environ["JAXSTAB_CACHE"] = "off"
    for name, (part, trials) in parts.items():
        if options.part in (None, name):
            part(options.trials or trials)
