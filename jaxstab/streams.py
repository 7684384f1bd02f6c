"""Standard streams that cannot end a computation, whoever closes them."""

import io
import os
import sys
from typing import Any, TextIO


class _Lossy(io.BufferedWriter):
    """Drops what cannot be written, and remembers why.

    The file below stays plain: were it Python, Ctrl-C just after a write would repeat that write.
    """

    error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.error = error
            return len(data)

    def flush(self) -> None:
        try:
            super().flush()
        except OSError as error:
            self.error = error


def make_safe() -> None:
    """From now on, `print` never fails, and no file is opened in the place of a closed stream."""
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    sys.stdout, sys.stderr = _text(1, sys.stdout), _text(2, sys.stderr)


def reserve_stdout() -> int:
    """A descriptor for the real stdout. All else that is printed, also from C, goes to stderr."""
    reserved = os.dup(1)
    os.dup2(2, 1)
    return reserved


def text_stream(descriptor: int) -> TextIO:
    return _text(descriptor, sys.stdout)


def write_error(stream: TextIO) -> OSError | None:
    """Why some of what was written to it was dropped, if any was."""
    return getattr(getattr(stream, "buffer", None), "error", None)


def _text(descriptor: int, like: TextIO | None) -> TextIO:
    buffer = _Lossy(io.FileIO(descriptor, "w", closefd=False))
    encoding = getattr(like, "encoding", None)
    # Not every console can show "≥".
    return io.TextIOWrapper(buffer, encoding, "backslashreplace", None, True)
