"""Time jaxstab beside its peers on whatever device JAX finds, and check every answer.

Prints the tables of docs/performance.md. The exit status is 1 if an answer is wrong.
"""

import argparse
import json
import math
import os
import sys
from pathlib import Path

from benchmarks import exact, floors, refits, replicable, scaling, start, timing
from benchmarks.workloads import EVERYDAY, SHAPES, WORKLOADS, Case

PARTS = ("exact", "workloads", "everyday", "shapes", "refits", "replicable", "scaling", "start")
NAMES = [case.workload for case in (*WORKLOADS, *EVERYDAY)] + refits.NAMES
TIMING_ONLY = {"sgd_sklearn"}  # it neither projects nor samples with replacement


def raced(case: Case, seconds: float) -> list[dict]:
    entries = [(name, case) for name in ("jaxstab", *case.peers)]
    ours, *theirs = timing.race(entries, seconds, rounds=5 if case in WORKLOADS[:4] else 3)
    answer, slack = case.answer or (ours.mean, 0)
    rows = []
    for each in (ours, *theirs):
        stderr = each.stderr if case.answer else math.hypot(each.stderr, ours.stderr)
        right = None if each.name in TIMING_ONLY else abs(each.mean - answer) <= 5 * stderr + slack
        rows.append(
            {
                "workload": str(case),
                "contender": each.name,
                "trials/s": each.trials_per_second,
                "jaxstab ÷ it": ours.trials_per_second / each.trials_per_second,
                "first call, s": each.first_call_seconds,
                "peak MB": each.peak_megabytes,
                "answer": each.mean,
                "right": right,
            }
        )
    return rows


def beside_floors(races: list[dict]) -> dict[str, list[dict]]:
    rates, rows = timing.alone(floors.rates), []
    for race in races:
        if race["contender"] == "jaxstab":
            work = floors.WORK[race["workload"]]
            floor, measured = 1e6 * work.seconds_at(rates), 1e6 / race["trials/s"]
            times = {"floor, µs": floor, "measured, µs": measured, "distance ×": measured / floor}
            rows.append({"workload": race["workload"]} | work._asdict() | times)
    per_second = {f"{name}, 10⁹/s": rate / 1e9 for name, rate in rates._asdict().items()}
    return {"rates": [per_second], "floors": rows}


def tables(parts: list[str], only: list[str], seconds: float):
    def races(cases):
        return [row for case in cases if case.workload in only for row in raced(case, seconds)]

    yield "machine", [timing.alone(timing.machine)]
    if "exact" in parts:
        yield "exact", timing.alone(exact.checked)
    if "workloads" in parts:
        yield "workloads", (rows := races(WORKLOADS))
        yield from beside_floors(rows).items()
    if "everyday" in parts:
        yield "everyday", races(EVERYDAY)
    if "shapes" in parts:
        yield "shapes", races(SHAPES)
    if "refits" in parts:
        yield from refits.tables(only)
    if "replicable" in parts:
        yield "replicable", timing.alone(replicable.measured, seconds)
    if "scaling" in parts:
        yield "scaling", scaling.measured(seconds)
    if "start" in parts:
        yield "start", start.measured()


def markdown(rows: list[dict]) -> str:
    def cell(value) -> str:
        if isinstance(value, bool):
            return "yes" if value else "NO"
        if isinstance(value, int | float):
            return f"{value:,.0f}" if value >= 100 else f"{value:.{3 if value >= 1 else 4}g}"
        return "–" if value is None else value

    lines = [rows[0], ["---"] * len(rows[0]), *(map(cell, row.values()) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES, help="workloads")
    parser.add_argument("--seconds", type=float, default=1.0, help="length of each timed run")
    parser.add_argument("--out", type=Path, help="a folder for results.json and tables.md")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    os.environ["JAXSTAB_CACHE"] = "off"  # so that a first call compiles
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # contenders share the GPU
    results, page = {}, ""
    for title, rows in tables(options.parts or PARTS, options.only, options.seconds):
        if not rows:
            continue
        results[title], section = rows, f"## {title}\n\n{markdown(rows)}\n"
        page += section
        print(section, end="", flush=True)
        if options.out:
            options.out.mkdir(parents=True, exist_ok=True)
            (options.out / "results.json").write_text(json.dumps(results, indent=1), "utf-8")
            (options.out / "tables.md").write_text(page, "utf-8")
    sys.exit(any(row.get("right") is False for rows in results.values() for row in rows))


if __name__ == "__main__":
    main()
