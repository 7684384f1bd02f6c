"""How a run can end other than well, and errors as text."""

import contextlib
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from jaxstab.notes import FailedTrialsWarning as FailedTrialsWarning


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a question. `result` holds what had been found, or None if nothing had.

    It is a `KeyboardInterrupt`, so a script that does not catch it stops as usual.

    Args:
        result: What had been found, such as a `Result` of the trials that had finished.
        progress: A sentence on how far it got, for the message.

    Examples:
        >>> def press_ctrl_c(done, total):
        ...     raise KeyboardInterrupt
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> try:
        ...     js.run(experiment, js.measures.Stability(), trials=200, progress=press_ctrl_c)
        ... except js.Interrupted as stop:
        ...     print(0 < stop.result.trials <= 200)
        True
    """

    def __init__(self, result: Any, progress: str = "") -> None:
        if result is not None:
            progress += (
                " What was found is in this exception's `result`; at a prompt or in a notebook, "
                "that is sys.last_value.result."
            )
        super().__init__(" ".join(["Stopped.", *progress.split()]))
        self.result = result


class RemoteError(RuntimeError):
    """What `explain` said of an error in another process, since the error itself may not pickle."""


@contextlib.contextmanager
def on_ctrl_c(so_far: Callable[[], tuple[Any, str]]) -> Iterator[None]:
    """Turn Ctrl-C into `Interrupted`, with what has been found and a sentence on how far it got."""
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(*so_far()) from None


def explain(error: BaseException) -> str:
    """One line that says what went wrong, and then the traceback."""
    if isinstance(error, RemoteError):
        return str(error)
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    # An error in a user's own callback comes out of XLA as a traceback, which ends with the cause.
    is_traceback = lines[0].endswith("Traceback (most recent call last):")
    summary = lines[-1] if is_traceback else f"{type(error).__name__}: {lines[0]}"
    return f"{summary}\n\n{''.join(traceback.format_exception(error))}"
