"""Pickles that hold the code of the user's own modules, so that workers need not have the files."""

import dataclasses
import importlib
import io
import sys
import threading
import types
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import equinox as eqx

from jaxstab.identity.libraries import is_users

_REGISTERING = threading.Lock()  # cloudpickle keeps one list of modules for the whole process


def packed(thing: Any) -> bytes:
    with _REGISTERING:
        return _packed(thing)


def _packed(thing: Any) -> bytes:
    already = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in [*sys.modules.items()]
        if is_users(name)
        and name not in already
        and str(getattr(module, "__file__", "")).endswith(".py")
        and module.__name__ == name
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        file = io.BytesIO()
        _Pickler(file).dump(thing)
        return file.getvalue()
    except Exception as error:
        raise ValueError(f"The experiment cannot be sent to the workers: {error}") from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.Pickler):
    """Makes Equinox's modules and their classes in its own way."""

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, eqx.Module) and not hasattr(thing, "__setstate__"):
            usual = thing.__reduce_ex__(4)
            is_plain = getattr(usual[0], "__name__", None) == "__newobj__" and len(usual[1]) == 1
            if is_plain and not any(isinstance(state, tuple) for state in usual[2:3]):  # no slots
                # Equinox would keep what its own `__new__` makes alive for ever, with its table.
                return object.__new__, *usual[1:]
        # Cloudpickle knows only plain modules, and `torch.backends.cudnn` is of a subclass.
        is_special = isinstance(thing, types.ModuleType) and type(thing) is not types.ModuleType
        if is_special and not is_users(name := thing.__name__) and sys.modules.get(name) is thing:
            return importlib.import_module, (name,)
        # Cloudpickle makes a class empty and fills it in later. Equinox would miss its fields then.
        reduced = super().reducer_override(thing)
        is_module_class = isinstance(thing, type(eqx.Module))
        if not is_module_class or reduced is NotImplemented:
            return reduced
        static = {f.name: f.metadata.get("static", False) for f in dataclasses.fields(thing)}
        outline = type(thing), thing.__name__, thing.__bases__, static
        return _class_with_fields, outline, *reduced[2:]


def _class_with_fields(
    metaclass: type, name: str, bases: tuple[type, ...], static: dict[str, bool]
) -> type:
    fields = {key: eqx.field(static=is_static, kw_only=True) for key, is_static in static.items()}
    return metaclass(name, bases, fields | {"__annotations__": dict.fromkeys(fields, Any)})
