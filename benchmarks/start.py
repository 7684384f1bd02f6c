"""From a new process to its end: with an empty cache, and then through what that start stored."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

_ROOT = Path(__file__).parents[1]
_MOST_SECONDS = 900
# An installed package has its bytecode, and a cache of the user's own would spare the compiling.
_UNSET = "PYTHONDONTWRITEBYTECODE", "JAX_COMPILATION_CACHE_DIR"
COMMANDS = ("readme", "import_jax", "help", "audit", "check")

empty_cache = tempfile.TemporaryDirectory


def timed(arguments: list[str], cache: str) -> tuple[float, str]:
    """The seconds that Python takes with these arguments, and what it prints."""
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
    began = time.perf_counter()
    ended = subprocess.run(
        [sys.executable, *arguments],
        env=environment | {"JAXSTAB_CACHE": cache},
        cwd=_ROOT,
        capture_output=True,
        encoding="utf-8",
        timeout=_MOST_SECONDS,
    )
    if ended.returncode:
        last_line = (ended.stderr.strip() or ended.stdout.strip()).rpartition("\n")[2]
        raise RuntimeError(f"It ended with status {ended.returncode}: {last_line}")
    return time.perf_counter() - began, ended.stdout


def raced(module: str, name: str, rounds: int) -> tuple[list[float], list]:
    """The median seconds and the answers of a first start, of plain JAX, and of a second start."""
    contenders, times = ("by_jaxstab", "by_plain_jax", "by_jaxstab"), []
    codes = [f"from benchmarks import {module}; {module}.{each}({name!r})" for each in contenders]
    for _ in range(rounds):
        with empty_cache() as cache:
            seconds, printed = zip(*(timed(["-c", code], cache) for code in codes), strict=True)
        times.append(seconds)
    return np.median(times, axis=0).tolist(), [*map(json.loads, printed)]


def measured(name: str, table: tuple[str, str] | None = None, starts: int = 2) -> list[dict]:
    """One of `COMMANDS`, or "reproduce". `table` is the file and the target column of the audit."""
    with empty_cache() as cache, tempfile.TemporaryDirectory() as folder:
        arguments = _arguments(name, Path(folder), table)
        seconds = [timed(arguments, cache)[0] for _ in range(starts)]
    times = zip(("first start, s", "second start, s"), seconds, strict=False)
    return [{"command": name} | dict(times)]


def _arguments(name: str, folder: Path, table: tuple[str, str] | None) -> list[str]:
    if name == "readme":
        import sklearn  # noqa: F401 (the example reads one of its tables)

        example = (_ROOT / "README.md").read_text("utf-8").split("```python")[1].split("```")[0]
        return ["-c", example]
    if name == "audit":
        file, target = table or _small_table(folder)
        options = [str(Path(file).resolve()), "--target", target, "--out", str(folder / "a.html")]
        return ["-m", "jaxstab", "audit", *options]
    return {
        "import_jax": ["-c", "import jax"],
        "help": ["-m", "jaxstab", "--help"],
        "check": ["-m", "jaxstab", "check"],
        "reproduce": ["-m", "jaxstab", "reproduce", "--out", str(folder)],
    }[name]


def _small_table(folder: Path) -> tuple[str, str]:
    """Of the shape of Palmer's penguins: 344 rows, three classes, some text and some gaps."""
    import pandas as pd

    rng = np.random.default_rng(0)
    kinds = rng.integers(3, size=344)
    sizes = rng.normal(size=(344, 5)) + 2 * rng.normal(size=(3, 5))[kinds]
    sizes[:2, :4] = np.nan
    text = {name: rng.choice(["a", "b", "c"], 344) for name in ("island", "sex")}
    frame = pd.DataFrame(sizes).add_prefix("size_").assign(**text, kind=np.array([*"xyz"])[kinds])
    frame.to_csv(folder / "table.csv", index=False)
    return str(folder / "table.csv"), "kind"
