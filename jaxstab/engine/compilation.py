"""XLA's part of a start. It needs no Python, so it has a thread while the caller goes on."""

import contextlib
import functools
import math
import pickle
import threading
import uuid
from collections.abc import Callable
from concurrent import futures
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.config import persistent_cache_min_compile_time_secs
from jax.experimental import serialize_executable
from jaxlib import lapack

from jaxstab import notes, startup, tracing
from jaxstab.engine import cache, hardware
from jaxstab.engine.hardware import Device

Lower = Callable[[str], jax.stages.Lowered]  # is given a suffix for the function's name

_SECONDS_PER_LOOK = 0.1
_LEFT_TO_JAX = "not serializable"  # in place of the code, so that JAX's own cache has it next time
_UNDER_WAY = set[futures.Future]()
_STARTING = threading.Lock()


class Compilation:
    """A function's machine code, which is under way. Only `lower` runs in the calling thread.

    Args:
        lower: Lowers the function. It is not called if `entry` holds the code.
        device: Where the code will run.
        options: For XLA.
        x64: Whether it has 64-bit types.
        entry: Where to look for the code, and to store it.
    """

    def __init__(
        self,
        lower: Lower,
        device: Device,
        options: dict[str, Any],
        x64: bool,
        entry: cache.Entry | None,
    ) -> None:
        self.x64, self._code = x64, futures.Future[jax.stages.Compiled]()
        cache.enable()
        if (stored := entry and entry.read()) == _LEFT_TO_JAX:
            stored = entry = None

        def lowered() -> jax.stages.Lowered:
            # Code that came out of JAX's cache has lost its kernels when it is serialized again.
            # So what is to be stored gets a name that JAX cannot have seen.
            with jax.enable_x64(x64), tracing.usual_rules(), startup.without_collection():
                return lower(f"_{uuid.uuid4().hex}" if entry else "")

        ready = lowered() if stored is None else None
        if stored is not None and b"lapack_" in stored[0]:  # only lowering would load that library
            lapack.prepare_lapack_call("potrf_ffi", np.dtype(np.float32))

        def finish() -> None:
            # JAX has no public way to keep one thread's code out of its cache.
            unkept = persistent_cache_min_compile_time_secs(math.inf)
            try:
                with jax.enable_x64(x64), unkept if entry else contextlib.nullcontext():
                    loaded = stored and _load(stored, device)
                    code = loaded or _compile(ready or lowered(), device, options)
            except BaseException as error:
                self._code.set_exception(error)
                return
            self._code.set_result(code)
            if entry and not loaded:
                _store(code, entry)

        _start(finish, self._code)

    @property
    def failed(self) -> bool:
        return self._code.done() and self._code.exception() is not None

    def wait(self) -> jax.stages.Compiled:
        return wait_for(self._code)

    @functools.cached_property
    def usage(self) -> Any:
        """Of memory, if XLA tells."""
        return self.wait().memory_analysis()


def side_by_side() -> int:
    """How many programs to compile at once. XLA works on each with one core for much of the time.

    More would gain nothing, since they are traced and lowered in turn.
    """
    return min(hardware.usable_cores(), 8) + 1


def wait_for(future: futures.Future) -> Any:
    while not future.done():  # on Windows, only a timed wait sees Ctrl-C
        futures.wait([future], timeout=_SECONDS_PER_LOOK)
    return future.result()


def shapes(types: list[Any], device: Device | None) -> list[jax.ShapeDtypeStruct]:
    sharding = device and jax.sharding.make_single_device_sharding(device)
    return [
        jax.ShapeDtypeStruct(each.shape, each.dtype, weak_type=each.weak_type, sharding=sharding)
        for each in types
    ]


def _start(work: Callable[[], None], outcome: futures.Future) -> None:
    """None is queued, since Python would finish them all before it exits on Ctrl-C."""
    most = side_by_side()
    with _STARTING:
        while len(busy := _UNDER_WAY.copy()) >= most:
            futures.wait(busy, _SECONDS_PER_LOOK, futures.FIRST_COMPLETED)
        threading.Thread(target=work, name="jaxstab-compile", daemon=False).start()
        _UNDER_WAY.add(outcome)
        outcome.add_done_callback(_UNDER_WAY.discard)


def _load(stored: tuple[bytes, Any, Any], device: Device) -> jax.stages.Compiled | None:
    with contextlib.suppress(Exception):
        return serialize_executable.deserialize_and_load(
            *stored, backend=device.client, execution_devices=[device]
        )
    return None


def _store(code: jax.stages.Compiled, entry: cache.Entry) -> None:
    stored: Any = _LEFT_TO_JAX
    with contextlib.suppress(Exception):
        if pickle.loads(cache.pickled(code.out_tree)) == code.out_tree:
            stored = serialize_executable.serialize(code)
    entry.write(stored)


def _compile(
    lowered: jax.stages.Lowered, device: Device, options: dict[str, Any]
) -> jax.stages.Compiled:
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError:
        # A CPU's options only tune, and a later XLA may lack one. A GPU's keep equal fits equal.
        unknown = _unknown(options, device) if device.platform == "cpu" else []
        if not unknown:
            raise
    message = f"This XLA does not take {', '.join(unknown)}, so trials may be slower."
    notes.warn([notes.Note(f"{message} Upgrade jaxstab.", RuntimeWarning)])
    return lowered.compile({name: options[name] for name in options if name not in unknown})


def _unknown(options: dict[str, Any], device: Device) -> list[str]:
    """Those with which even an empty function does not compile."""
    empty = jax.jit(lambda x: x).lower(*shapes([jax.core.ShapedArray((), jnp.uint32)], device))
    known = []
    for name, value in options.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            empty.compile({name: value})
            known.append(name)
    return [name for name in options if name not in known]
