"""Conducts studies side by side. Most of a study is compiling, which one process does in turn."""

import warnings
from collections.abc import Generator, Sequence
from concurrent.futures import BrokenExecutor

import jax

from jaxstab import notes
from jaxstab.engine import hardware
from jaxstab.hosted.workers import Workers
from jaxstab.reproductions import STUDIES
from jaxstab.reproductions.reproduce import Reproduced, conduct

_MOST_WORKERS = 4  # the longest study is about a fifth of the whole
_BYTES_OF_A_WORKER = 2 * 10**9


def conducted(names: Sequence[str], scale: float, seed: int) -> Generator[Reproduced, None, None]:
    """The findings of each study, in their order. Closing it ends the workers."""
    count = _workers_for(len(names), scale)
    if count < 2:
        yield from (conduct(STUDIES[name], scale, seed) for name in names)
        return
    workers = Workers(count)
    try:
        for call in [workers.submit(_in_worker, name, scale, seed) for name in names]:
            findings, caught = call.result()
            notes.warn(caught)
            yield findings
    except BrokenExecutor:
        message = "A study's process was ended; memory may be short. Name one study at a time."
        raise OSError(message) from None
    finally:
        workers.kill()


def _workers_for(studies: int, scale: float) -> int:
    """With more trials one study fills the machine, and an accelerator is for one process."""
    if scale > 1 or jax.default_backend() != "cpu":
        return 1
    room = hardware.free_host_memory() // _BYTES_OF_A_WORKER
    return min(studies, hardware.usable_cores(), room, _MOST_WORKERS)


def _in_worker(name: str, scale: float, seed: int) -> tuple[Reproduced, list[notes.Note]]:
    with warnings.catch_warnings(record=True) as caught:
        findings = conduct(STUDIES[name], scale, seed, progress=False)
    return findings, [notes.Note(str(each.message), each.category) for each in caught]
