"""Independent questions in threads, so that one is traced while XLA compiles another."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import TypeVar

from jaxstab.engine import compilation

Answer = TypeVar("Answer")


@contextlib.contextmanager
def answered(questions: Iterable[Callable[[], Answer]]) -> Iterator[Iterator[Answer]]:
    """Their answers, in order. Only for jaxstab's own code: a user's may not bear threads."""
    pool = futures.ThreadPoolExecutor(compilation.side_by_side(), "jaxstab")
    try:
        yield map(compilation.wait_for, [*map(pool.submit, questions)])
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
