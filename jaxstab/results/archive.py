"""The file that holds a result: a zip of JSON and .npy arrays. docs/store.md describes it."""

import abc
import contextlib
import dataclasses
import io
import json
import math
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np

import jaxstab
from jaxstab.results import files

FORMAT, VERSION = "jaxstab result", 2
_INDEX = "result.json"


class Saved(abc.ABC):
    """Says itself what is to be saved of it. Plain dataclasses and named tuples need not."""

    @abc.abstractmethod
    def _state(self) -> dict[str, Any]: ...

    @classmethod
    @abc.abstractmethod
    def _restored(cls, state: dict[str, Any]) -> Self: ...


def write(path: Path, thing: Any) -> None:
    arrays: list[np.ndarray] = []
    index = {"format": FORMAT, "version": VERSION, "jaxstab": jaxstab.__version__}
    index["content"] = _encoded(thing, arrays)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        file.writestr(_INDEX, json.dumps(index, allow_nan=False))
        for number, array in enumerate(arrays):
            with file.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    try:
        files.write_atomically(path, content.getvalue())
    except OSError as error:
        raise ValueError(f"Cannot save to {path}: {error.strerror}. Choose another file.") from None


def holds_one(path: Path) -> bool:
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as file:
        return _INDEX in file.namelist()
    return False


def read(path: Path, kinds: Iterable[type]) -> Any:
    """What `write` was given. Nothing is built but plain values and instances of `kinds`."""
    try:
        with zipfile.ZipFile(path) as file:
            index = json.loads(file.read(_INDEX))
            if (version := index["version"]) <= VERSION:
                return _decoded(index["content"], file, {kind.__name__: kind for kind in kinds})
    except Exception as error:  # a damaged archive fails in many ways
        cause = getattr(error, "strerror", None) or "it is not a saved result, or is damaged"
        raise ValueError(f"Cannot read {path}: {cause}.") from None
    raise ValueError(f"{path} has format {version}, from a later jaxstab. Upgrade to read it.")


def _encoded(thing: Any, arrays: list[np.ndarray]) -> Any:
    thing = thing.item() if isinstance(thing, np.generic) else thing
    if isinstance(thing, float) and not math.isfinite(thing):
        return {"float": str(thing)}
    if thing is None or isinstance(thing, str | int | float):
        return thing
    if isinstance(thing, np.ndarray):
        arrays.append(thing)
        return {"array": len(arrays) - 1}
    if type(thing) in (list, tuple):
        return {type(thing).__name__: [_encoded(each, arrays) for each in thing]}
    if isinstance(thing, dict):
        return {"dict": [[_encoded(each, arrays) for each in item] for item in thing.items()]}
    if not type(thing).__module__.startswith("jaxstab."):
        raise ValueError(f"A {type(thing).__name__} cannot be saved. Use dicts, lists and tuples.")
    if isinstance(thing, Saved):
        state = thing._state()
    elif dataclasses.is_dataclass(thing):
        state = {field.name: getattr(thing, field.name) for field in dataclasses.fields(thing)}
    else:
        state = thing._asdict()
    return {"kind": type(thing).__name__, "of": {k: _encoded(v, arrays) for k, v in state.items()}}


def _decoded(stored: Any, file: zipfile.ZipFile, kinds: dict[str, type]) -> Any:
    match stored:
        case {"float": text}:
            return float(text)
        case {"array": number}:
            return np.load(io.BytesIO(file.read(f"{number}.npy")), allow_pickle=False)
        case {"list": items}:
            return [_decoded(each, file, kinds) for each in items]
        case {"tuple": items}:
            return tuple(_decoded(each, file, kinds) for each in items)
        case {"dict": items}:
            return {_decoded(k, file, kinds): _decoded(v, file, kinds) for k, v in items}
        case {"kind": name, "of": fields}:
            kind, state = kinds[name], {k: _decoded(v, file, kinds) for k, v in fields.items()}
            return kind._restored(state) if issubclass(kind, Saved) else kind(**state)
    return stored
