"""Conducts studies side by side. Most of a study is compiling, which one process does in turn."""

import functools
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Generator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import jax

from jaxstab.engine import hardware
from jaxstab.reproductions import STUDIES
from jaxstab.reproductions.reproduce import Findings, conduct

_MOST_WORKERS = 4  # the longest study is about a fifth of the whole
_BYTES_OF_A_WORKER = 2 * 10**9


def conducted(names: Sequence[str], scale: float, seed: int) -> Generator[Findings, None, None]:
    """The findings of each study, in their order. Closing it ends the workers."""
    count = _workers_for(len(names), scale)
    if count < 2:
        yield from (conduct(STUDIES[name], scale, seed) for name in names)
        return
    context, others = multiprocessing.get_context("spawn"), set(multiprocessing.active_children())
    # Ctrl-C is the parent's to handle.
    with ProcessPoolExecutor(
        count, context, signal.signal, (signal.SIGINT, signal.SIG_IGN)
    ) as pool:
        try:
            for call in [pool.submit(_in_worker, name, scale, seed) for name in names]:
                findings, cautions = call.result()
                for caution in cautions:
                    warnings.warn(caution, stacklevel=2)
                yield findings
        except BrokenProcessPool:
            message = "A study's process was ended; memory may be short. Name one study at a time."
            raise OSError(message) from None
        finally:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()


def _workers_for(studies: int, scale: float) -> int:
    """With more trials one study fills the machine, and an accelerator is for one process."""
    if scale > 1 or jax.default_backend() != "cpu":
        return 1
    room = hardware.free_host_memory() // _BYTES_OF_A_WORKER
    return min(studies, hardware.usable_cores(), room, _MOST_WORKERS)


def _in_worker(name: str, scale: float, seed: int) -> tuple[Findings, list[Warning]]:
    _end_with_parent()
    with warnings.catch_warnings(record=True) as caught:
        findings = conduct(STUDIES[name], scale, seed, progress=False)
    return findings, [each.message for each in caught]  # type: ignore[misc]


@functools.cache
def _end_with_parent() -> None:
    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
