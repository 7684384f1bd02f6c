"""The errors that code on the host has raised, kept until a run asks for them."""

import collections
import textwrap

_MESSAGES_KEPT = 3
_FAILURES: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)


def record(name: str, message: str) -> None:
    _FAILURES[name][textwrap.shorten(message, 300, placeholder=" …")] += 1


def commonest(name: str) -> list[str]:
    """The commonest errors under this name since this was last asked."""
    failures = _FAILURES.pop(name, collections.Counter())
    return [message for message, _ in failures.most_common(_MESSAGES_KEPT)]
