"""Standard streams that cannot end a computation, whoever closes them and whatever they encode."""

import codecs
import io
import os
import sys
import unicodedata
from typing import Any, TextIO

_IN_ASCII = dict(
    zip("−–—′’‖×·≤≥≈±√∞→←", "- - - ' ' || x * <= >= ~ +/- sqrt inf -> <-".split(), strict=True)  # noqa: SIM905
)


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


def encodable(text: str) -> str:
    """`text`, with what stdout cannot encode spelt in ASCII. A pipe on Windows takes no "≥"."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "jaxstab.spell").decode(encoding)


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
    # Unlike `FileIO`, `open` knows the Windows console, which takes text and not bytes.
    buffer = _Lossy(open(descriptor, "wb", buffering=0, closefd=False))  # noqa: SIM115
    encoding = getattr(like, "encoding", None)
    return io.TextIOWrapper(buffer, encoding, "jaxstab.spell", None, True)


def _spell(error: Any) -> tuple[str, int]:
    """A codec's error handler: "≥" becomes ">=", "ρ" "rho", "⁶" "^6", and the rest escapes."""
    character = error.object[error.start]
    name = unicodedata.name(character, "")
    plain = "".join(_IN_ASCII.get(each, each) for each in unicodedata.normalize("NFKC", character))
    if name.startswith("GREEK SMALL LETTER") and len(name.split()) == 4:
        plain = name.split()[-1].lower().replace("lamda", "lambda")
    elif name.startswith("SUPERSCRIPT"):
        before = error.object[error.start - 1 : error.start] or " "
        plain = plain if unicodedata.name(before, "").startswith("SUPERSCRIPT") else f"^{plain}"
    return plain.encode("ascii", "backslashreplace").decode(), error.start + 1


codecs.register_error("jaxstab.spell", _spell)
