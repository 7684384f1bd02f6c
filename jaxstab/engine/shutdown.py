"""A quick exit. Python searches and frees all of JAX's objects, which can take a third of a job.

That matters only to an object with a finalizer, such as an open file. If there is one, Python exits
as it always does.
"""

import atexit
import functools
import gc
import inspect
import io
import itertools
import sys
from typing import Any

import jax

from jaxstab.identity.libraries import is_users

_STILL_ALIVE: list[Any] = []


@functools.cache
def hasten() -> None:
    atexit.register(_skip_collection)


def _skip_collection() -> None:
    objects = gc.get_objects()
    kinds = [*map(type, objects)]
    try:
        finalized = {kind for kind in set(kinds) if hasattr(kind, "__del__")}
    except TypeError:  # a metaclass may forbid hashing
        return
    if not any(map(_must_end, itertools.compress(objects, map(finalized.__contains__, kinds)))):
        # Python empties a module that outlives `sys.modules`, and so frees the script's variables.
        _STILL_ALIVE.append(sys.modules.get("__main__"))
        gc.freeze()


def _must_end(thing: Any) -> bool:
    """Whether its finalizer may do more than free memory."""
    if inspect.isgenerator(thing):
        frame = thing.gi_frame
        return frame is not None and is_users(frame.f_globals.get("__name__", "__main__"))
    if type(thing) in (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.FileIO):
        try:  # Python flushes the standard streams by itself
            return not (thing.closed or any(thing is each for each in _standard_streams()))
        except ValueError:  # it was detached from its file
            return False
    return not (type(thing) in (io.BytesIO, io.StringIO) or isinstance(thing, jax.Array))


def _standard_streams() -> list[Any]:
    texts = [sys.stdin, sys.stdout, sys.stderr]
    buffers = [getattr(each, "buffer", None) for each in texts]
    return [*texts, *buffers, *(getattr(each, "raw", None) for each in buffers)]
