"""Builds learners, distributions, losses and measures from a study file's tables."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import equinox as eqx
import optax

from jaxstab import (
    checks,
    distributions,
    learners,
    losses,
    measures,
    models,
    perturbations,
    projections,
    schedules,
)
from jaxstab.core.user_code import imported
from jaxstab.distributions.table.reading import Metadata, as_written
from jaxstab.distributions.table.table import Table, with_labels
from jaxstab.notes import Note
from jaxstab.scaling import Scaling
from jaxstab.tables import read_table
from jaxstab.tables.data import require_target_varies

# The key under which a component stands, and the module that holds its types.
_FAMILIES: dict[str, ModuleType] = {
    "distribution": distributions,
    "learner": learners,
    "learning_rate": schedules,
    "loss": losses,
    "measures": measures,
    "model": models,
    "on": distributions,
    "perturbation": perturbations,
    "projection": projections,
}
_OPTIMIZERS = ("adadelta", "adagrad", "adam", "adamw", "lion", "nadam", "radam", "rmsprop", "sgd")
# Keys whose value is itself a function.
_FUNCTIONS = ("learning_rate", "optimizer", "projection", "candidates", "check", "queries")
_IMPORT_PATH = re.compile(r"(?P<module>.+\.py|[^\W\d][\w.]*):(?P<name>[^\W\d][\w.]*)")


@dataclasses.dataclass
class Builder:
    """Turns settings into objects.

    Attributes:
        folder: What paths are relative to.
        notes: What reading a table inferred or left out.
        features: Those of the training table, if it is from a file. A table to test on keeps them.
    """

    folder: Path
    notes: list[str] = dataclasses.field(default_factory=list)
    features: tuple[str, ...] | None = None
    _built: dict[tuple, Any] = dataclasses.field(default_factory=dict)

    def beside(self, trained_on: distributions.Distribution) -> "Builder":
        """The same builder, for the measures of an experiment on this distribution."""
        frame = trained_on._metadata.as_read if isinstance(trained_on, Table) else None
        return dataclasses.replace(self, features=None if frame is None else (*map(str, frame),))

    def build(self, family: str, settings: Any, where: str) -> Any:
        """The component that `settings` describes: a type's name, or a table with `type`.

        Equal settings give one object, so the cells of a sweep share a table and its reading.
        """
        key = family, repr(settings), self.features
        if key not in self._built:
            self._built[key] = self._build(family, settings, where)
        return self._built[key]

    def _build(self, family: str, settings: Any, where: str) -> Any:
        if _is_import(settings):
            return self._import(settings, where)
        types = types_of(family)
        if isinstance(settings, str):
            settings = {"type": settings}
        if not isinstance(settings, Mapping):
            raise ValueError(
                f'{where} must be a name, or a table such as {{ type = "{next(iter(types))}" }}; '
                f"got {settings!r}."
            )
        if "type" not in settings:
            raise ValueError(f"{where} has no key 'type'. {checks.suggestion('', types)}")
        name = settings["type"]
        name = checks.one_of(f"{where} type", kebab(name) if isinstance(name, str) else name, types)
        table = functools.partial(self._table, family == "on")
        factory = table if types[name] is Table else types[name]
        check_keys(_arguments(settings), factory, f"{where} ({name})")
        arguments = {
            k: self.argument(k, v, f"{where}.{k}") for k, v in _arguments(settings).items()
        }
        try:
            return factory(**arguments)
        except (TypeError, ValueError) as error:
            raise ValueError(f"In {where} ({name}): {error}") from None

    def argument(self, key: str, value: Any, where: str) -> Any:
        if key == "optimizer" and not _is_import(value):
            return getattr(optax, checks.one_of(where, value, _OPTIMIZERS))
        if key == "candidates" and isinstance(value, list):
            return [self.build("learner", each, where) for each in value]
        is_plain_rate = key == "learning_rate" and not isinstance(value, Mapping)
        is_component = key in _FAMILIES and not is_plain_rate
        # Elsewhere, text with a colon may be only text, such as the name of a column.
        may_import = isinstance(value, Mapping) or key in (*_FUNCTIONS, "estimator")
        if is_component or (may_import and _is_import(value)):
            return self.build(key, value, where)
        return value

    def _import(self, settings: str | Mapping[str, Any], where: str) -> Any:
        """The user's "module:name". A class or a function in a table's `type` is called."""
        path = settings if isinstance(settings, str) else settings["type"]
        found = imported(path, self.folder, where)
        given = {} if isinstance(settings, str) else _arguments(settings)
        is_built = isinstance(found, eqx.Module) or not callable(found)
        if is_built and given:
            raise ValueError(
                f"{where} takes no keys but 'type', since {path} is already built. Name its "
                "class, or a function that builds it."
            )
        is_function = where.rpartition(".")[2] in _FUNCTIONS and not isinstance(found, type)
        if is_built or (is_function and isinstance(settings, str)):
            return found
        check_keys(given, found, f"{where} ({path})")
        is_estimator = hasattr(found, "get_params")  # whose loss="hinge" is no component
        arguments = {
            key: v
            if is_estimator and not _is_import(v)
            else self.argument(key, v, f"{where}.{key}")
            for key, v in given.items()
        }
        try:
            return found(**arguments)
        except Exception as error:
            raise ValueError(f"In {where} ({path}): {type(error).__name__}: {error}") from None

    def _table(
        self,
        is_tested_on: bool,
        path: str,
        target: str | int,
        replace: bool = False,
        standardize: bool = False,
        features: list[str] | None = None,
        include: list[str] | tuple[()] = (),
        exclude: list[str] | tuple[()] = (),
        categorical: list[str] | tuple[()] = (),
        task: Any = None,
        missing: Any = "error",
        sheet: str | None = None,
        decimal: Any = None,
        encoding: str | None = None,
        header: bool | None = None,
        group: str | int | bool | None = None,
        stratify: bool = False,
        time: str | int | bool | None = None,
        ordered: bool | None = None,
    ) -> Table:
        if not isinstance(path, str):
            raise ValueError(f"path must be text in quotes, not {path!r}.")
        if is_tested_on and features is None and self.features and target not in self.features:
            features = [*self.features]
        is_chosen = features is not None or str(time) in map(str, as_list(include))
        if ordered is False and not (is_chosen or isinstance(time, bool | None)):
            exclude = [*as_list(exclude), str(time)]  # it is no feature in either order
        try:
            data = read_table(
                self.folder / Path(path).expanduser(),
                target,
                features=features,
                include=include,
                exclude=exclude,
                categorical=categorical,
                task=task,
                missing=missing,
                sheet=sheet,
                decimal=decimal,
                encoding=encoding,
                header=header,
                group=group,
                time=False if ordered is False else time,
            )
        except ValueError as error:
            raise ValueError(_in_toml(str(error))) from None
        scaling = Scaling.of(data.x) if checks.flag("standardize", standardize) else None
        classes = len(data.classes) if data.classes else None
        x = data.x if scaling is None else scaling.apply(data.x)
        if is_tested_on:  # with its columns' names, to be matched to any training table
            self._note([Note(n).reworded(_in_toml(n)) for n in data.notes])
            return Table(dataclasses.replace(data, x=x, dates=None), ordered=False)
        require_target_varies(data.frame, data.target)
        # Built from arrays, whose hashes name stored cells, and then told what the file said.
        table = Table(
            x,
            data.y,
            replace,
            classes=classes,
            groups=None if ordered or (replace and data.group is None) else data.groups,
            stratify=stratify,
            ordered=ordered,
            _metadata=Metadata(dates=data.dates, source=(data, scaling)),
        )
        if scaling is not None and table.ordered:
            raise ValueError(
                "standardize would use later rows to scale earlier ones. Leave it out, and scale "
                "inside the learner."
            )
        is_ungrouped = table.groups is None and data.groups is not None  # the first note is on them
        notes: list[str] = [Note(n).reworded(_in_toml(n)) for n in data.notes[is_ungrouped:]]
        if scaling is not None:
            notes.append("Features were standardized on the whole table, not in each trial.")
        self._note(notes)
        labels = data.classes and as_written(data.classes)
        labels = None if labels == tuple(range(classes or 0)) else labels
        said = {"labels": labels, "regression": not classes, "notes": tuple(notes)}
        return with_labels(table, table.y, classes, target=data.target, **said)

    def _note(self, notes: list[str]) -> None:
        self.notes += [note for note in notes if note not in self.notes]


@functools.cache
def types_of(family: str) -> dict[str, type]:
    """The concrete public classes of a family, by their names in kebab case."""
    module = _FAMILIES[family]
    public = (getattr(module, name) for name in module.__all__)
    return {
        kebab(kind.__name__): kind
        for kind in public
        if hasattr(kind, "__abstractmethods__") and not inspect.isabstract(kind)
    }


def is_component(family: str, settings: Any) -> bool:
    """Whether `settings` describes a whole member of that family, and not one of its fields."""
    if isinstance(settings, Mapping):
        return isinstance(settings.get("type"), str) and family in (*_FAMILIES, "estimator")
    if family not in _FAMILIES or not isinstance(settings, str):
        return family == "estimator" and _is_import(settings)
    return _is_import(settings) or kebab(settings) in types_of(family)


def kebab(name: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", name.strip())
    return re.sub(r"[_ ]", "-", words).lower()


def check_keys(given: Mapping[str, Any], function: Callable[..., Any], where: str) -> None:
    """Refuse keys that `function` does not take, and say which required ones are absent."""
    # The signature of an Equinox class is that of its metaclass, so ask its `__init__`.
    signature = inspect.signature(function.__init__ if isinstance(function, type) else function)  # type: ignore[misc]
    parameters = signature.parameters.values()
    known = {
        p.name: p
        for p in parameters
        if p.name != "self" and p.name[0] != "_" and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
    for key in given:
        if key not in known and not any(p.kind is p.VAR_KEYWORD for p in parameters):
            raise ValueError(f"Unknown key {key!r} in {where}. {checks.suggestion(key, known)}")
    absent = [key for key, p in known.items() if p.default is p.empty and key not in given]
    if absent:
        raise ValueError(f"{where[0].upper()}{where[1:]} needs {', '.join(map(repr, absent))}.")


def _in_toml(message: str) -> str:
    """The reader's advice, which is in Python, as a study file spells it."""
    message = re.sub(
        r"\b(header|group|time|ordered)=(True|False)\b", lambda found: found[0].lower(), message
    )
    return re.sub(r'(?<=missing=\[)("drop", \{".*?"): ', r"\1 = ", message)


def as_list(value: Any) -> list[Any]:
    return [*value] if isinstance(value, list | tuple) else [value]


def _arguments(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key != "type"}


def _is_import(settings: Any) -> bool:
    name = settings.get("type") if isinstance(settings, Mapping) else settings
    return isinstance(name, str) and _IMPORT_PATH.fullmatch(name) is not None
