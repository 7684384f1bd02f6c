"""From a new process to its first result: compiling, and then through the compilation cache."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_RUN = "import jaxstab as js; print(js.run(js.Experiment({}, 100), js.measures.{}, 200))"
_README = (Path(__file__).parents[1] / "README.md").read_text("utf-8")
COMMANDS = {
    "the README's example": _README.split("```python")[1].split("```")[0],
    "Query learner, Gap": _RUN.format(
        "js.learners.QueryLearner(), js.distributions.RandomBits(500)", "Gap()"
    ),
    "k-NN, Stability": _RUN.format(
        "js.learners.KNN(5), js.distributions.GaussianClasses(8)", "Stability()"
    ),
    "SGD, ParameterChange": _RUN.format(
        "js.learners.SGD(js.losses.Logistic(), 200, 0.1, 2), js.distributions.LogisticSphere(10)",
        "ParameterChange()",
    ),
}


def measured() -> list[dict]:
    """The quicker of two tries."""
    commands = {name: ["-c", code] for name, code in COMMANDS.items()}
    commands["`import jax` alone"] = ["-c", "import jax"]
    commands["`jaxstab --help`"] = ["-m", "jaxstab", "--help"]
    rows = []
    for name, arguments in commands.items():
        first, second = map(min, _twice(arguments), _twice(arguments))
        rows.append({"command": name, "first start, s": first, "second start, s": second})
    return rows


def _twice(arguments: list[str]) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        environment, durations = os.environ | {"JAXSTAB_CACHE": cache}, []
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        for _ in range(2):
            began = time.perf_counter()
            command = [sys.executable, *arguments]
            subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
            durations.append(time.perf_counter() - began)
        return durations
