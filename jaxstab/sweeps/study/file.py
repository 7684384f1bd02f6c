"""A study file: one run or a sweep, written in TOML."""

import dataclasses
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxstab import checks
from jaxstab.core.experiment import Experiment
from jaxstab.sweeps.grid.axes import Grid, Labelled, log_range
from jaxstab.sweeps.grid.cells import CellSetup
from jaxstab.sweeps.grid.vary import Assignments
from jaxstab.sweeps.study.components import Builder, as_list, is_component
from jaxstab.text import decode

_LARGEST_FILE = 10**7  # bytes
_KEY = r"""(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(rf"(?:^|[\[{{,])[ \t]*+(?:{_KEY}\.[ \t]*+){{100}}", re.MULTILINE)
_OPTIONS = {
    "trials": 1000,
    "level": 0.95,
    "batch_size": None,
    "shortcuts": True,
    "intervals": "approximate",
}
_STOPPING = ("precision", "ranges", "certify")
_QUESTION = ("quantity", "above", "at_most", "at_least")
_REQUIRED = ("n", "learner", "distribution", "measures")
_SETUP_KEYS = (*_REQUIRED, "loss", "blow_up", "dtype", "seed")


@dataclasses.dataclass(frozen=True)
class Study:
    """What a study file asks for.

    Attributes:
        settings: The keys that describe a cell, before the sweep changes any.
        options: The arguments of `run`, `certify` or a sweep.
        question: What `[certify]` asks, or None if there is no such table.
        grid: What `[sweep]` varies, or None if there is no such table.
        version: A label for whatever the user's code reads that cannot be seen.
        builder: Builds the components, and keeps the notes from reading a table.
    """

    settings: dict[str, Any]
    options: dict[str, Any]
    question: dict[str, Any] | None
    grid: Grid | None
    version: str | None
    builder: Builder

    def require_fixed_trials(self) -> None:
        if self.question is not None or any(key in self.options for key in _STOPPING):
            raise ValueError(
                "precision, ranges and [certify] belong to a single run on this machine. Remove "
                "them, or leave out [sweep], --dry-run, --workers, --scheduler and --shard."
            )

    def setup(self, point: Mapping[str, Any]) -> CellSetup:
        """The experiment, measures and seed at one point of the grid. A single run's is `{}`."""
        for axis in point:
            checks.one_of("axis in [sweep]:", axis.partition(".")[0], _SETUP_KEYS)
        settings = _merged(self.settings, Assignments.of(point), "")
        if absent := [key for key in _REQUIRED if key not in settings]:
            raise ValueError(f"The study file needs {', '.join(map(repr, absent))}.")
        parts = {
            key: self.builder.build(key, settings[key], key)
            for key in ("learner", "distribution", "loss")
            if key in settings
        }
        numbers = {key: settings[key] for key in ("n", "blow_up", "dtype") if key in settings}
        experiment = Experiment(**parts, **numbers)
        builder = self.builder.beside(experiment.distribution)
        listed, changes = _with_keys_of_on(as_list(settings["measures"]), point)
        measures = tuple(builder.build("measures", each, "measure") for each in listed)
        built = {k: builder.argument(k.rpartition(".")[2], v, k) for k, v in changes.items()}
        return CellSetup(experiment, measures, settings.get("seed", 0)).with_measures(built)


def load_study(path: Path) -> Study:
    settings = read_settings(path)
    known = [*_SETUP_KEYS, *_OPTIONS, *_STOPPING, "version", "sweep"]
    for key in settings:
        if key not in known:
            raise ValueError(
                f"Unknown key {key!r} in the study file. {checks.suggestion(key, known)}"
            )
    options = {key: settings.get(key, default) for key, default in _OPTIONS.items()}
    options |= {key: settings[key] for key in ("precision", "ranges") if key in settings}
    if "trials" not in settings and ("precision" in settings or "certify" in settings):
        del options["trials"]  # it is now a cap, with a far larger default
    return Study(
        {key: settings[key] for key in _SETUP_KEYS if key in settings},
        options,
        _question(settings) if "certify" in settings else None,
        _grid(settings["sweep"]) if "sweep" in settings else None,
        str(settings["version"]) if "version" in settings else None,
        Builder(path.parent),
    )


def read_settings(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise ValueError(f"Cannot read the study file {path}: {error.strerror}.") from None
    if len(raw) > _LARGEST_FILE:
        raise ValueError(f"{path} is over 10 MB, so it is no study file. Name a table inside one.")
    try:
        text = "\n".join(decode(raw)[0].splitlines())
    except UnicodeError:
        raise ValueError(f"{path} holds binary data. Save it as text in UTF-8.") from None
    too_deep = ValueError(
        f"{path} is nested too deeply: a study file has at most {checks.MOST_LEVELS} levels of "
        "tables, lists and dotted keys. Look for brackets that are never closed."
    )
    if _LONG_KEY.search(text):  # the parser's time and memory grow with the square of its parts
        raise too_deep
    try:
        settings = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f"{path} is not valid TOML: {error}. Each line is key = value, with text in straight "
            "quotes and a Windows path written with /."
        ) from None
    if checks.is_too_deep(settings):
        raise too_deep
    return settings


def _question(settings: Mapping[str, Any]) -> dict[str, Any]:
    table = settings["certify"]
    if not isinstance(table, Mapping):
        raise ValueError("certify must be a table: a line [certify], then at_least = 0.9, say.")
    if "precision" in settings:
        raise ValueError("Give precision or [certify], not both: each decides when to stop.")
    for key in table:
        checks.one_of("key in [certify]:", key, _QUESTION)
    return dict(table)


def _grid(table: Any) -> Grid:
    if not isinstance(table, Mapping):
        raise ValueError(
            "sweep must be a table: a line [sweep], then lines such as n = [100, 200]."
        )
    axes: dict[Any, Any] = {}
    for key, value in table.items():
        for group in as_list(value) if key == "together" else [{key: value}]:
            if not isinstance(group, Mapping) or not group:
                raise ValueError("[[sweep.together]] must hold axes, such as n = [100, 200].")
            columns = dict(_axes(group))
            if key != "together":
                axes |= _unrepeated(columns, axes)
                continue
            if len({len(values) for values in columns.values()}) > 1:
                counts = ", ".join(f"{name} has {len(each)}" for name, each in columns.items())
                raise ValueError(f"Axes that move together need equally many values, but {counts}.")
            axes |= _unrepeated({tuple(columns): list(zip(*columns.values(), strict=True))}, axes)
    return Grid.of(axes)


def _axes(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Each axis with its values. TOML reads an unquoted learner.k as a table within a table."""
    for key, value in table.items():
        name = prefix + key
        if isinstance(value, list):
            yield name, value
        elif isinstance(value, Mapping) and list(value) == ["log_range"]:
            ends = value["log_range"]
            if not isinstance(ends, list) or len(ends) != 3:
                raise ValueError(f"The log_range of {name} must be [first, last, count].")
            yield name, log_range(*ends)
        elif isinstance(value, Mapping) and value:
            family = name.rpartition(".")[2]
            named = {k: v for k, v in value.items() if k != "type" and is_component(family, v)}
            if named:
                yield name, [Labelled(*each) for each in named.items()]
            yield from _axes({k: v for k, v in value.items() if k not in named}, f"{name}.")
        else:
            raise ValueError(
                f"In [sweep], {name} must be a list such as [1, 2] or a range such as "
                f"{{ log_range = [0.01, 1.0, 5] }}; got {value!r}. Settings that do not vary go "
                'above the line [sweep]. A labelled learner is learner.near = { type = "knn" }.'
            )


def _unrepeated(new: dict[Any, Any], axes: dict[Any, Any]) -> dict[Any, Any]:
    if repeated := [name for name in new if name in axes]:
        raise ValueError(f"The axis {repeated[0]!r} is given twice.")
    return new


def _merged(settings: Any, changes: Assignments, where: str) -> dict[str, Any]:
    """`settings`, with the values of a point in place. Measures are changed once built."""
    if isinstance(settings, str):
        settings = {"type": settings}
    if not isinstance(settings, Mapping):
        key = next(iter(changes.within))
        raise ValueError(f"Cannot vary {where}{key}: {where[:-1]} is {settings!r}, not a table.")
    merged = dict(settings)
    for key, change in changes.within.items():
        if change.value:
            merged[key] = change.value[0]
        if change.within and key != "measures":
            merged[key] = _merged(merged.get(key, {}), change, f"{where}{key}.")
    return merged


def _with_keys_of_on(measures: list[Any], point: Mapping[str, Any]) -> tuple[list, dict[str, Any]]:
    """The measures, and their axes that are left. A built table has no key such as `path`."""
    changes = {axis: value for axis, value in point.items() if axis.startswith("measures.")}
    keys = {k.partition(".")[2]: v for k, v in changes.items() if k.startswith("measures.on.")}
    has_on = [isinstance(each, Mapping) and "on" in each for each in measures]
    if "measures.on" in changes or not any(has_on):
        return measures, changes
    merged = [
        _merged(each, Assignments.of(keys), "measures.") if has else each
        for each, has in zip(measures, has_on, strict=True)
    ]
    return merged, {k: v for k, v in changes.items() if not k.startswith("measures.on.")}
