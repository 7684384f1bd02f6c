"""Independent questions in threads, so that one is traced while XLA compiles another."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import TypeVar

from jaxstab.engine import compilation

Answer = TypeVar("Answer")


@contextlib.contextmanager
def begun(questions: Iterable[Callable[[], Answer]]) -> Iterator[list[Callable[[], Answer]]]:
    """For each, what waits for its answer. Not for a user's code, which may not bear threads."""
    pool = futures.ThreadPoolExecutor(compilation.side_by_side(), "jaxstab")
    try:
        yield [functools.partial(compilation.wait_for, pool.submit(each)) for each in questions]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
