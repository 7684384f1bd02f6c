"""Notices that JAX spans several hosts, as on a TPU pod, where each runs the same program."""

import contextlib
import contextvars
import functools
import warnings
from collections.abc import Iterator

import jax

_DIVIDED = contextvars.ContextVar("divided", default=False)


@contextlib.contextmanager
def divided(is_so: bool = True) -> Iterator[None]:
    """Within this, the host has been given trials of its own."""
    before = _DIVIDED.set(is_so)
    try:
        yield
    finally:
        _DIVIDED.reset(before)


def warn_of_repeated_trials() -> None:
    if jax.process_count() > 1 and not _DIVIDED.get():
        _warn_once(jax.process_count())


@functools.cache
def _warn_once(hosts: int) -> None:
    warnings.warn(
        f"JAX spans {hosts} hosts here, and each computes on its own devices alone. Hosts that "
        "make the same call repeat the same trials, so their results must not be pooled. To divide "
        'the trials among them, run a sweep with shard="host" or --shard host.',
        UserWarning,
        stacklevel=1,
    )
