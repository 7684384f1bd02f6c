"""When two computations are the same. Runs, sweeps and every cache ask here.

They are the same if they have the same numbers, and do the same with them. What they do is

- for jaxstab's own parts, fixed by their settings;
- for other code that JAX traces, its trace as of now (`trace`);
- for code that runs on the host, its state and all that it refers to (`source`).

A cache key stands in for the trace only where reading the code proves that the trace is unchanged.
Where that cannot be known, the code is traced again. Code that runs on the host is not traced, so
it may call any library.
"""

import contextlib
import importlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax

from jaxstab.identity import source
from jaxstab.identity.digests import Arrays, digest, is_frozen
from jaxstab.identity.libraries import sklearn_config, torch_dtype

Tree = TypeVar("Tree")

_JAX_SETTINGS = (
    "enable_x64",
    "default_matmul_precision",
    "threefry_partitionable",
    "default_prng_impl",
)


class CacheKey(NamedTuple):
    """All of a pytree but the values of its numbers.

    Attributes:
        digest: Is equal for pytrees that differ in those values alone.
        has_user_code: Whether it holds any code but jaxstab's.
        proves_trace: Whether an equal digest proves an equal trace.
        lasting: Whether it proves that in another process too, with the same software.
    """

    digest: str
    has_user_code: bool
    proves_trace: bool
    lasting: bool

    @property
    def code(self) -> Hashable:
        """For `Scope`: a value under which JAX holds no trace of this code as it was before."""
        if not self.has_user_code:
            return None
        return self.digest if self.proves_trace else object()


def cache_key(tree: Any, arrays: Arrays | None = None, *, code: bool = True) -> CacheKey:
    """With `code=False` the key holds only while the user's code is alive, and stays as it is."""
    leaves, structure = jax.tree.flatten(tree, _is_on_host)
    fixed = tuple(
        _type_of(leaf) if _is_number(leaf) else "host" if _is_on_host(leaf) else (leaf,)
        for leaf in leaves
    )
    reading = source.read((structure, fixed, jax_settings()), arrays, code=code)
    lasting = reading.complete and reading.lasting
    if not (hosted := [*filter(_is_on_host, leaves)]):
        return CacheKey(reading.digest, reading.has_user_code, reading.complete, lasting)
    host = source.read((hosted, torch_dtype()), arrays, code=code)
    proves_trace = reading.complete and host.outside is None
    return CacheKey(digest([reading.digest, host.digest]), True, proves_trace, False)


def split(tree: Tree) -> tuple[list[Any], Callable[[list[Any]], Tree]]:
    """A pytree's numbers, which a program takes as arguments, and how to put others in."""
    leaves, structure = jax.tree.flatten(tree)
    fixed = {place: leaf for place, leaf in enumerate(leaves) if not _is_number(leaf)}

    def rebuilt(numbers: list[Any]) -> Tree:  # which does not keep a table alive
        supply, places = iter(numbers), range(structure.num_leaves)  # type: ignore[attr-defined]
        return jax.tree.unflatten(
            structure, [fixed[p] if p in fixed else next(supply) for p in places]
        )

    return [leaf for leaf in leaves if _is_number(leaf)], rebuilt


def changeable(numbers: list[Any]) -> str:
    """A hash of those numbers that the user can still change. A table's arrays are frozen."""
    arrays = Arrays()
    return digest(
        [arrays(each) for each in numbers if isinstance(each, float) or not is_frozen(each)]
    )


def jax_settings() -> dict[str, Any]:
    """This thread's settings that change what a trial gives: JAX's, and any of scikit-learn's."""
    settings = {name: getattr(jax.config, f"jax_{name}") for name in _JAX_SETTINGS}
    return settings | {"sklearn": config} if (config := sklearn_config()) else settings


@contextlib.contextmanager
def with_settings(settings: dict[str, Any]) -> Iterator[None]:
    """Put what `jax_settings` gave in force again, in any thread."""
    with contextlib.ExitStack() as stack:
        for name, value in settings.items():
            if name == "sklearn":
                stack.enter_context(importlib.import_module(name).config_context(**value))
            else:
                stack.enter_context(getattr(jax, name)(value))
        yield


def _is_on_host(part: Any) -> bool:
    """A learner of ours whose code runs there. A user's subclass may trace code of its own."""
    return getattr(type(part), "_on_host", False) and type(part).__module__.startswith("jaxstab.")


def _is_number(leaf: Any) -> bool:
    return eqx.is_array(leaf) or isinstance(leaf, float)


def _type_of(number: Any) -> str:
    if type(number) is float:
        return "float"
    return f"{number.dtype}{number.shape}{getattr(number, 'weak_type', False)}"
