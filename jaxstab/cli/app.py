"""The application, and how it reports: results on stdout, all else on stderr, no tracebacks."""

import contextlib
import faulthandler
import functools
import gc
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Annotated, Any, NoReturn, TextIO

import typer

import jaxstab
from jaxstab import streams
from jaxstab.checks import printable

FAILED, BAD_INPUT, INTERRUPTED, TERMINATED = 1, 2, 130, 143

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Json = Annotated[bool, typer.Option("--json", help="Print the result rows as one JSON array.")]


def option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


class _Results:
    """Where results go. `own` is False if a program that calls `main` has redirected stdout."""

    stream: TextIO = sys.stdout
    own = False


def _show_version(asked: bool) -> None:
    if asked:
        print(f"jaxstab {jaxstab.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Measure how much a learning algorithm depends on its sample."""


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Register a command. Only what it gives to `say` reaches stdout, whatever its users print."""

    @app.command()
    @functools.wraps(function)
    def guarded(**arguments: Any) -> None:
        _Results.stream = sys.stdout
        if _Results.own:  # for good, since C may empty its buffer only at exit
            _Results.stream = streams.text_stream(streams.reserve_stdout())
        try:
            with contextlib.redirect_stdout(sys.stderr):
                function(**arguments)
        except SystemExit as stop:
            place = traceback.extract_tb(stop.__traceback__)[-1]
            raise ValueError(
                f"{place.filename} called sys.exit({stop.code!r}) at line {place.lineno}, so the "
                "command did not finish. Let it return, or raise an error."
            ) from None
        lost = streams.write_error(_Results.stream)
        if lost and not isinstance(lost, BrokenPipeError):  # a reader may leave when it likes
            raise OSError(f"Cannot print the results: {lost.strerror}. Any files were written.")

    return function


def say(result: Any) -> None:
    print(result, file=_Results.stream, flush=True)


def note(message: Any) -> None:
    print(printable(str(message)), file=sys.stderr, flush=True)


def stop_now(status: int = INTERRUPTED) -> NoReturn:
    """Exit without waiting for a batch that is still being computed. Any workers then end."""
    sys.stderr.flush()
    os._exit(status)


def skip_last_collection() -> None:
    """It takes a second at exit. Not after a user's code, which may leave it a file to close."""
    if _Results.own:
        gc.freeze()


def main() -> None:
    _Results.own = sys.stdout is sys.__stdout__
    if _Results.own:
        streams.make_safe()
        # After `stop_now`, loky's tracker frees the workers' semaphores, and need not say so.
        sys.warnoptions.append("ignore:resource_tracker")
        faulthandler.enable(2, all_threads=False)  # so that a crash in C says where it was
    warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
    try:
        app(prog_name="jaxstab")
    except (ValueError, ImportError) as error:
        _fail(error, BAD_INPUT)
    except RecursionError:
        _fail("The input is nested too deeply, or some code calls itself without end.", BAD_INPUT)
    except (OSError, MemoryError) as error:
        _fail(str(error) or "Out of memory.", FAILED)
    except Exception as error:
        place, cause = traceback.extract_tb(error.__traceback__)[-1], str(error).partition("\n")[0]
        _fail(f"{type(error).__name__} in {place.filename}, line {place.lineno}: {cause}", FAILED)


def _fail(message: Any, status: int) -> NoReturn:
    note(f"error: {message}")
    sys.exit(status)
