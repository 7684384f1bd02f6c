"""Reads an object whole: its state, its code, and all that the code refers to."""

import contextlib
import dataclasses
import dis
import functools
import hashlib
import importlib
import importlib.util
import inspect
import json
import sys
import threading
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstab.identity import libraries
from jaxstab.identity.digests import Arrays, Digested, digest, is_frozen

_Import = tuple[str, tuple[str, ...]]  # a module, and the names that are taken from it

_PLAIN = (bool, int, float, complex, str, type(None), type(...), range, slice)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_BY_COMPUTED_NAME = frozenset({"getattr", "hasattr", "vars", "dir", "__dict__", "attrgetter"})


class Reading(NamedTuple):
    """What was found in an object.

    Attributes:
        digest: Changes whenever anything that was read does.
        has_user_code: Whether it holds any code but jaxstab's.
        complete: Whether that is provably all that the code's results depend on.
        outside: A name by which the code reads files, settings or a network, if it has one.
        imports: Whether the code imports one of the user's modules as it runs.
        words: All the text that it holds, in settings and in code.
        lasting: Whether all of its code is jaxstab's or an installed library's, and it holds
            no array that the user can change.
    """

    digest: str
    has_user_code: bool
    complete: bool
    outside: str | None
    imports: bool
    words: frozenset[str] = frozenset()
    lasting: bool = False


def read(thing: Any, arrays: Arrays | None = None, *, code: bool = True) -> Reading:
    """With `code=False`, the user's functions and classes are told apart only by their identity."""
    reader = _Reader(arrays or Arrays(), code)
    try:
        described = [reader.describe(thing), reader.modules()]
    except RecursionError:
        return Reading(digest(id(thing)), True, False, "an object too deep to read", False)
    facts = reader.has_user_code, reader.complete, reader.outside, reader.imports
    return Reading(digest(described), *facts, frozenset(reader.words), reader.lasting)


class _Reader:
    def __init__(self, arrays: Arrays, code: bool) -> None:
        self.has_user_code, self.complete, self.imports = False, True, False
        self.lasting = True
        self.outside: str | None = None
        self.words: set[str] = set()
        self._arrays, self._reads_code = arrays, code
        self._seen: dict[int, tuple[Any, Any]] = {}  # with each object, so that no id is reused
        self._storages: list[int] = []  # the address of each, which `_seen` keeps alive
        self._names: set[str] = set()  # that any of the user's code mentions
        self._modules: dict[str, types.ModuleType] = {}  # the user's own

    def describe(self, thing: Any) -> Any:
        if isinstance(thing, str):
            self.words.add(str(thing))
        if type(thing) in _PLAIN:
            return repr(thing)  # which tells 1 from 1.0 and from True
        if type(thing) is tuple:
            return [*map(self.describe, thing)]
        if id(thing) not in self._seen:
            self._seen[id(thing)] = thing, "itself"
            self._seen[id(thing)] = thing, self._compound(thing)
        return self._seen[id(thing)][1]

    def modules(self) -> dict[str, Any]:
        """What the code can reach in the user's modules, which it may pass from hand to hand."""
        found: dict[str, Any] = {}
        while wanted := {
            f"{module.__name__}:{name}": member
            for module in self._modules.values()
            for name, member in vars(module).items()
            if self._may_be_used(name) and f"{module.__name__}:{name}" not in found
        }:
            found |= {place: self.describe(wanted[place]) for place in sorted(wanted)}
        return found

    def _may_be_used(self, name: str) -> bool:
        if name.startswith("__"):
            return name == "__getattr__"
        return name in self._names or not self._names.isdisjoint(_BY_COMPUTED_NAME)

    def _compound(self, thing: Any) -> Any:
        if isinstance(thing, jax.core.Tracer):
            self.complete = False
            return ["traced", id(thing)]
        if (
            isinstance(thing, jax.Array)
            or type(thing) is np.ndarray
            or isinstance(thing, np.generic)
        ):
            if thing.dtype == object:
                return self.describe(thing.tolist())
            self.lasting &= is_frozen(thing)
            return [self._arrays(thing), str(thing.dtype), getattr(thing, "weak_type", False)]
        if isinstance(thing, Digested):
            return [type(thing).__name__, thing.digest]
        if isinstance(thing, jax.tree_util.PyTreeDef):
            return self._structure(thing)
        if isinstance(thing, type):
            return self._class(thing)
        if isinstance(thing, types.FunctionType):
            return self._function(thing)
        if isinstance(thing, types.ModuleType):
            return self._module(thing)
        if isinstance(thing, types.CodeType):
            return self.describe(
                (thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames)
            )
        if isinstance(thing, bytes | bytearray):
            return hashlib.sha256(thing).hexdigest()
        if f"{type(thing).__module__}.{type(thing).__name__}" == "torch.storage.TypedStorage":
            return self._storage(thing)
        if isinstance(thing, _LOCKS):
            return "lock"
        return digest([self.describe(type(thing)), self._state(thing)])

    def _storage(self, storage: Any) -> Any:
        """A tensor's numbers. Their pickle holds their address, which no other process shares."""
        torch, untyped = sys.modules["torch"], storage._untyped_storage  # `untyped()` warns
        numbers = torch.empty(0, dtype=torch.uint8, device="cpu").set_(untyped.cpu()).numpy()
        self._storages.append(untyped._cdata)
        first = self._storages.index(untyped._cdata)  # tied weights train unlike equal ones
        return [str(storage.dtype), str(untyped.device), first, hashlib.sha256(numbers).hexdigest()]

    def _structure(self, structure: Any) -> Any:
        return [self.describe(structure.node_data()), *map(self._structure, structure.children())]

    def _state(self, thing: Any) -> Any:
        attributes = getattr(thing, "__dict__", None)
        if isinstance(thing, types.MethodType):
            return self.describe((thing.__func__, thing.__self__))
        if isinstance(thing, types.BuiltinFunctionType):
            return [self._named(thing.__module__, thing.__name__), self.describe(thing.__self__)]
        if isinstance(thing, staticmethod | classmethod):
            return self.describe(thing.__func__)
        if isinstance(thing, property):
            return self.describe(thing.fget)
        if isinstance(thing, functools.cached_property):
            return self.describe(thing.func)
        if isinstance(thing, dict | types.MappingProxyType):
            return self.describe((tuple(thing.items()), attributes))
        if isinstance(thing, tuple | list):
            return self.describe((tuple(thing), attributes))
        if isinstance(thing, set | frozenset):
            return sorted(map(self.describe, thing), key=json.dumps)
        if self._is_exported(thing):
            return self._named(thing.__module__, thing.__name__)
        if attributes and "__wrapped__" in attributes:
            self.complete &= not hasattr(thing, "cache_info")  # its answers depend on its past
            return self.describe(attributes)
        if attributes and dataclasses.is_dataclass(thing):
            return self.describe(attributes)
        return self._pickled(thing, attributes)

    def _pickled(self, thing: Any, attributes: Mapping[str, Any] | None) -> Any:
        try:
            reduced = thing.__reduce_ex__(4)
        except Exception:
            self.complete = False
            if attributes is None and hasattr(thing, "__next__"):
                self.outside = f"a {type(thing).__name__}"
            return self.describe(attributes)
        if isinstance(reduced, str):
            return reduced
        items = tuple(tuple(each or ()) for each in reduced[3:5])
        own = attributes if libraries.is_users(type(thing).__module__) else None
        return self.describe((reduced[1:3], items, own))  # a user's __getstate__ may leave some out

    def _class(self, kind: type) -> Any:
        if libraries.is_users(kind.__module__):
            self.has_user_code, self.lasting = True, False
            if not self._reads_code:
                return id(kind)
        else:
            named = self._named(kind.__module__, kind.__qualname__)
            if not _is_made_by_a_call(kind):
                return named
        members = {name: each for name, each in vars(kind).items() if _is_behaviour(name, each)}
        return digest([kind.__qualname__, self.describe((kind.__bases__, members))])

    def _function(self, function: types.FunctionType) -> Any:
        module, captured = function.__globals__.get("__name__", "__main__"), []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # not yet assigned
                captured.append(cell.cell_contents)
        defaults = function.__defaults__, function.__kwdefaults__
        if not libraries.is_users(module) and module in sys.modules:
            code = function.__code__
            place = self._named(module, code.co_qualname), code.co_firstlineno
            if self._is_exported(function):
                return place, function.__name__
            return digest([place, self.describe((captured, defaults))])
        self.has_user_code, self.lasting = True, False
        if not self._reads_code:
            return id(function)
        uses, scope = _uses(function.__code__), function.__globals__
        used = {name: scope[name] for name in sorted(uses.globals) if name in scope}
        imported = [self._import(*each, scope) for each in uses.imports]
        self._names |= uses.names
        for name in sorted(uses.suspects):
            if libraries.reads_outside(name):
                self.complete, self.outside = False, name
        has_numpy = any(each is np for each in (*used.values(), *imported))
        if ("random" in uses.names and has_numpy) or "rvs" in uses.names:  # or SciPy's draws
            self.complete = False
        parts = function.__code__, defaults, captured, used, imported, vars(function)
        return digest(self.describe(parts))

    def _import(self, name: str, members: tuple[str, ...], scope: dict[str, Any]) -> Any:
        """The module that a function imports as it runs."""
        try:
            name = importlib.util.resolve_name(name, scope.get("__package__"))
            importlib.__import__(name, fromlist=members)  # a member may be a module too
        except Exception:
            self.complete = False
            return None
        self.imports |= libraries.is_users(name)
        self.describe(sys.modules[libraries.package_of(name)])  # `import a.b` binds a
        return sys.modules[name]

    def _module(self, module: types.ModuleType) -> str:
        if not libraries.is_users(module.__name__):
            return self._named(module.__name__, "")
        self.has_user_code, self.lasting = True, False
        self._modules[module.__name__] = module
        return module.__name__

    def _named(self, module: str | None, name: str) -> str:
        """Something of a library, for which its name and the library's version stand."""
        package = libraries.package_of(module)
        self.has_user_code |= package not in ("jaxstab", "builtins", "equinox")
        self.complete &= libraries.is_pure(module)
        if outside := next(filter(libraries.reads_outside, (package, name)), None):
            self.complete, self.outside = False, outside
        return f"{module} {libraries.version_of(package)} {name}"

    @staticmethod
    def _is_exported(thing: Any) -> bool:
        """Whether it is the very object that a library has under its name."""
        module, name = (
            inspect.getattr_static(thing, key, None) for key in ("__module__", "__name__")
        )
        if isinstance(thing, types.FunctionType):
            module, name = thing.__module__, thing.__name__
        if not isinstance(module, str) or not isinstance(name, str) or libraries.is_users(module):
            return False
        return vars(sys.modules.get(module, types)).get(name) is thing


class _Uses(NamedTuple):
    names: frozenset[str]
    suspects: frozenset[str]  # those by which it might read files or settings
    globals: frozenset[str]
    imports: tuple[_Import, ...]


@functools.lru_cache(maxsize=4096)
def _uses(code: types.CodeType) -> _Uses:
    names, scoped, imports = set(code.co_names), set(), list[_Import]()
    suspects = set[str]()
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for place, step in enumerate(steps):
        if step.opcode in dis.hasname and not _is_harmless(step, steps[place + 1]):
            suspects.add(step.argval)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            scoped.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            level, members = (each.argval for each in steps[place - 2 : place])
            imports.append(("." * level + step.argval, members or ()))
            for each in names, suspects:
                each.update(step.argval.split("."))
    for inner in (_uses(each) for each in code.co_consts if isinstance(each, types.CodeType)):
        names |= inner.names
        suspects |= inner.suspects
        scoped |= inner.globals
        imports += inner.imports
    return _Uses(frozenset(names), frozenset(suspects), frozenset(scoped), tuple(imports))


def _is_harmless(step: dis.Instruction, following: dis.Instruction) -> bool:
    """These methods of a PyTorch module read nothing, unlike functions of the same names."""
    is_bare_call = following.opname in ("PRECALL", "CALL") and following.arg == 0
    return step.opname in _ATTRIBUTES and (
        step.argval == "load_state_dict" or (step.argval in ("eval", "modules") and is_bare_call)
    )


def _is_made_by_a_call(kind: type) -> bool:
    """As by `flax.linen.remat`, or `type`. It bears a library's name, but may hold any code."""
    found: Any = sys.modules.get(kind.__module__)
    for name in kind.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found is not kind and any(map(inspect.isfunction, vars(kind).values()))


def _is_behaviour(name: str, member: Any) -> bool:
    is_code = callable(member) or isinstance(member, staticmethod | classmethod | property)
    is_slot = isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType)
    return not is_slot and (is_code or not name.startswith(("__", "_abc_")))
