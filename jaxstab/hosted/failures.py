"""The errors that code on the host has raised, kept until a run asks for them."""

import collections
import textwrap
from collections.abc import Iterable

from jaxstab.hosted.jobs import Failure

_MESSAGES_KEPT = 3
_FAILURES: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
_PROVISIONAL = collections.Counter[str]()


def record(name: str, failure: Failure) -> None:
    _FAILURES[name][textwrap.shorten(failure.message, 300, placeholder=" …")] += 1
    _PROVISIONAL[name] += failure.provisional


def provisional(names: Iterable[str]) -> int:
    """How many provisional failures there have ever been under these names."""
    return sum(_PROVISIONAL[name] for name in names)


def commonest(name: str) -> list[str]:
    """The commonest errors under this name since this was last asked."""
    failures = _FAILURES.pop(name, collections.Counter())
    return [message for message, _ in failures.most_common(_MESSAGES_KEPT)]
