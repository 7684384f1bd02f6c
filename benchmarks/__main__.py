"""Time jaxstab beside its peers on whatever device JAX finds, and check every answer.

Prints the tables of docs/performance.md, each row as it comes. It goes on past a failure, and its
exit status is then 1, as it is for a wrong answer.
"""

import argparse
import dataclasses
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import (
    adapter,
    exact,
    fits,
    floors,
    heads,
    jobs,
    membership,
    privacy,
    refits,
    replicable,
    scaling,
    start,
    sweep,
    tails,
    timing,
)
from benchmarks.workloads import EVERYDAY, SHAPES, WORKLOADS, Case

QUICK = ("exact", "jobs", "workloads")
USUAL = (*QUICK, "everyday", "refits", "fits", "start", "replicable", "shapes", "scaling")
USUAL += ("heads", "privacy", "tails", "sweep", "adapter")
LONG = ("reproduce", "grid")
TIMING_ONLY = {"sgd_sklearn"}  # it neither projects nor samples with replacement

Step = tuple[str, str, Callable[[], list[dict]]]  # a table, a case, and what gives its rows


def steps(part: str, options: argparse.Namespace, results: dict[str, list[dict]]) -> Iterator[Step]:
    seconds, alone = options.seconds, timing.alone
    races = {"workloads": WORKLOADS, "everyday": EVERYDAY, "shapes": SHAPES}
    for case in races.get(part, ()):
        if options.quick:
            case = dataclasses.replace(case, peers=(f"{case.workload}_jit_vmap",))
        yield part, case.workload, partial(raced, case, seconds)
    if part == "workloads" and not options.quick:
        yield "rates", "floors", lambda: [alone(floors.per_second)]
        yield "floors", "floors", lambda: floors.beside(results["workloads"], *results["rates"])
    elif part == "jobs":
        yield from ((part, name, partial(jobs.raced, name, options.starts)) for name in jobs.JOBS)
    elif part == "privacy":
        for name in privacy.AUDITS:
            yield part, name, partial(privacy.raced, name, options.starts)
        yield "membership", "membership", membership.raced
    elif part == "start":
        for name in start.COMMANDS:
            yield part, name, partial(start.measured, name, options.audit)
    elif part == "reproduce":
        yield part, part, partial(start.measured, part, starts=1)
    elif part == "refits":
        yield from ((part, f"refit_{name}", partial(refits.raced, name)) for name in refits.RACES)
        for name in refits.LONG_RUNS:
            yield "long refits", f"refit_{name}", partial(alone, refits.long_run, name)
    elif part == "heads":
        yield from (
            (part, name, partial(alone, heads.measured, name, seconds)) for name in heads.CASES
        )
    elif part == "scaling":
        yield from (
            (part, name, partial(alone, scaling.of, name, seconds)) for name in scaling.GROWN
        )
    elif part == "sweep":
        yield from ((part, name, partial(sweep.measured, name)) for name in sweep.SIZES)
    elif part == "grid":
        from benchmarks import grid

        for name in grid.learners():
            for rows in "synthetic", "table":
                yield part, name, lambda *, at=(name, rows): [alone(grid.row, *at, seconds / 4)]
    elif part == "tails":
        yield part, part, partial(alone, tails.measured)
    elif part in ("exact", "fits", "adapter", "replicable"):
        whole = {"exact": exact.checked, "fits": fits.measured, "adapter": adapter.measured}
        yield part, part, partial(alone, whole.get(part, partial(replicable.measured, seconds)))


def raced(case: Case, seconds: float) -> list[dict]:
    found = timing.race(case, seconds)
    ours, rows = found.get("jaxstab"), []
    if isinstance(ours, Exception):
        raise ours
    answer, slack = case.answer or (ours.mean, 0)
    for name, each in found.items():
        if isinstance(each, Exception):
            rows.append(failure(f"{case}, {name}", each))
            continue
        stderr = each.stderr if case.answer else math.hypot(each.stderr, ours.stderr)
        right = None if name in TIMING_ONLY else abs(each.mean - answer) <= 5 * stderr + slack
        rows.append(
            {
                "workload": str(case),
                "contender": name,
                "trials/s": each.trials_per_second,
                "jaxstab ÷ it": ours.trials_per_second / each.trials_per_second,
                "first call, s": each.first_call_seconds,
                "peak MB": each.peak_megabytes,
                "answer": each.mean,
                "right": right,
            }
        )
    return rows


def failure(case: str, error: Exception) -> dict:
    """A missing optional package only leaves its case out."""
    is_missing = isinstance(error, ModuleNotFoundError)
    cause = f"{type(error).__name__}: {error}".partition("\n")[0]
    return {"not measured": case, "why": cause, "right": None if is_missing else False}


class Tables:
    """Prints each row as it comes, and keeps the files up to date."""

    def __init__(self, folder: Path | None) -> None:
        self.results: dict[str, list[dict]] = {}
        self._folder, self._open = folder, ""

    def add(self, title: str, row: dict) -> None:
        if "not measured" in row:
            title = "not measured"
            print(f"{row['not measured']} was not measured: {row['why']}", file=sys.stderr)
        else:
            print(_heading(title, row) * (title != self._open) + _line(row.values()), end="")
            self._open = title
        sys.stdout.flush()
        self.results.setdefault(title, []).append(row)
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
            page = (
                _heading(name, rows[0]) + "".join(_line(each.values()) for each in rows)
                for name, rows in self.results.items()
            )
            (self._folder / "results.json").write_text(json.dumps(self.results, indent=1), "utf-8")
            (self._folder / "tables.md").write_text("".join(page), "utf-8")


def _heading(title: str, row: dict) -> str:
    return f"\n## {title}\n\n{_line(row)}{_line(['---'] * len(row))}"


def _line(values) -> str:
    def cell(value) -> str:
        if isinstance(value, bool):
            return "yes" if value else "NO"
        if isinstance(value, int | float):
            return f"{value:,.0f}" if value >= 100 else f"{value:.{3 if value >= 1 else 4}g}"
        return "–" if value is None else value

    return f"| {' | '.join(map(cell, values))} |\n"


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"by default {', '.join(USUAL)}; also {' and '.join(LONG)}")
    add("--quick", action="store_true", help=f"{', '.join(QUICK)}, beside plain JAX alone")
    add("--only", nargs="+", metavar="CASE", help="these cases, as the tables name them")
    add("--seconds", type=float, default=0.4, help="the length of each timed warm run")
    add("--starts", type=int, default=1, help="how many times each whole job is timed")
    add("--audit", nargs=2, metavar=("FILE", "TARGET"), help="the table that `start` audits")
    add("--out", type=Path, help="a folder for results.json and tables.md")
    options = parser.parse_args()
    known = QUICK if options.quick else (*USUAL, *LONG)
    if unknown := set(options.parts) - set(known):
        parser.error(f"no part {unknown.pop()!r}; choose from {', '.join(known)}")
    options.parts = options.parts or (QUICK if options.quick else USUAL)
    cases = dict.fromkeys(case for part in options.parts for _, case, _ in steps(part, options, {}))
    if unknown := set(options.only or ()) - set(cases):
        parser.error(f"no case {unknown.pop()!r} in these parts; choose from {', '.join(cases)}")
    return options


def main() -> None:
    os.environ["JAXSTAB_CACHE"] = "off"  # so that a first call compiles
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # contenders share the GPU
    options = _options()
    tables = Tables(options.out)
    every = (step for part in options.parts for step in steps(part, options, tables.results))
    chosen = [step for step in every if not options.only or step[1] in options.only]
    machine = "machine", "machine", lambda: [timing.alone(timing.machine)]
    for title, case, measure in machine, *chosen:
        try:
            rows = measure()
        except Exception as error:
            rows = [failure(case, error)]
        for row in rows:
            tables.add(title, row)
    sys.exit(any(row.get("right") is False for rows in tables.results.values() for row in rows))


if __name__ == "__main__":
    main()
