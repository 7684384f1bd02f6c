"""Keeps the results of loop-invariant work between runs, with the numbers that they came from."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array

from jaxstab.engine import hardware
from jaxstab.engine.hardware import Device
from jaxstab.identity.digests import is_frozen, on_host

_MOST_RESULTS, _MOST_BYTES = 32, 2**30
_SHARE_OF_FREE = 1 / 8  # of the device's memory, beyond `_ALWAYS_ROOM`
_ALWAYS_ROOM = 2**24


class _Result(NamedTuple):
    work: Hashable
    numbers: list[np.ndarray]
    arrays: list[Array]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.numbers) + sum(each.nbytes for each in self.arrays)


_KEPT: list[_Result] = []  # the latest first
_LOCK = threading.Lock()


def kept(
    work: Hashable, numbers: list[Any], device: Device, compute: Callable[[], list[Array]]
) -> list[Array]:
    """What `compute` gives, or gave when this work was last done on numbers with the same bits."""
    numbers = [*map(on_host, numbers)]
    with _LOCK:
        for place, result in enumerate(_KEPT):
            if result.work == work and all(map(_same_bits, result.numbers, numbers)):
                _KEPT.insert(0, _KEPT.pop(place))
                return result.arrays
    result = _Result(
        work, [each if is_frozen(each) else each.copy() for each in numbers], compute()
    )
    with _LOCK:
        results, room = [result, *_KEPT][:_MOST_RESULTS], float(_ALWAYS_ROOM)
        if sum(each.nbytes for each in results) > room:
            room = min(_MOST_BYTES, max(room, _SHARE_OF_FREE * hardware.free_memory(device)))
        _KEPT.clear()
        for each in results:
            if each.nbytes <= room:
                room -= each.nbytes
                _KEPT.append(each)
    return result.arrays


def forget() -> None:
    with _LOCK:
        _KEPT.clear()


def _same_bits(old: np.ndarray, new: np.ndarray) -> bool:
    """A frozen array, such as a table's, is kept itself, and so is known again without a look."""
    return old is new or np.array_equal(_bytes(old), _bytes(new))


def _bytes(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
