"""The file that holds a result: a zip of JSON and .npy arrays. docs/store.md describes it."""

import abc
import contextlib
import dataclasses
import hashlib
import io
import json
import math
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

import jaxstab
from jaxstab.notes import Note, background
from jaxstab.results import files

FORMAT, VERSION = "jaxstab result", 2
_INDEX = "result.json"

Builder = Callable[..., Any]  # takes the stored fields as keywords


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
    index["sha256"] = _checksum(index["content"], arrays)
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


def builder(kind: type) -> Builder:
    return (lambda **state: kind._restored(state)) if issubclass(kind, Saved) else kind


def read(path: Path, builders: Mapping[str, Builder], *expected: type) -> Any:
    """What `write` was given. Nothing is built but plain values and what `builders` give."""
    try:
        with zipfile.ZipFile(path) as file:
            index = json.loads(file.read(_INDEX))
            require(index["format"] == FORMAT and index["version"] >= 1)
            if (version := index["version"]) <= VERSION:
                members = (f"{number}.npy" for number in range(len(file.namelist()) - 1))
                arrays = [np.load(io.BytesIO(file.read(m)), allow_pickle=False) for m in members]
                require(version == 1 or index["sha256"] == _checksum(index["content"], arrays))
                found = _decoded(index["content"], arrays, builders)
                require(isinstance(found, expected))
                return found
    except Exception as error:  # a damaged archive fails in many ways
        cause = getattr(error, "strerror", None) or "it is not a saved result, or is damaged"
        raise ValueError(f"Cannot read {path}: {cause}.") from None
    raise ValueError(f"{path} has format {version}, from a later jaxstab. Upgrade to read it.")


def require(consistent: Any) -> None:
    """For `_restored` too, since format 1 has no checksum."""
    if not consistent:
        raise ValueError("The parts of a saved result do not agree.")


def _checksum(content: Any, arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(content).encode())
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _encoded(thing: Any, arrays: list[np.ndarray]) -> Any:
    thing = thing.item() if isinstance(thing, np.generic) else thing
    if isinstance(thing, float) and not math.isfinite(thing):
        return {"float": str(thing)}
    if isinstance(thing, Note) and thing.background:
        return {"background": str(thing)}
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


def _decoded(stored: Any, arrays: list[np.ndarray], builders: Mapping[str, Builder]) -> Any:
    def inner(part: Any) -> Any:
        return _decoded(part, arrays, builders)

    match stored:
        case {"float": text}:
            return float(text)
        case {"background": text}:
            return background(text)
        case {"array": number}:
            return arrays[number]
        case {"list": items}:
            return [*map(inner, items)]
        case {"tuple": items}:
            return tuple(map(inner, items))
        case {"dict": items}:
            return {inner(key): inner(value) for key, value in items}
        case {"kind": name, "of": fields}:
            return builders[name](**{key: inner(value) for key, value in fields.items()})
    return stored
