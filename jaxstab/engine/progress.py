"""Progress on stderr: a live bar for a person, and a rare plain line for a log file."""

import contextlib
import datetime
import importlib
import random
import sys
import time
from collections.abc import Callable, Iterator

Reporter = Callable[[int, int], None]  # (trials done, trials in all)
Progress = bool | Reporter | None

_SECONDS_BEFORE_SHOWING = 2.0
_SECONDS_BETWEEN_LOG_LINES = 30.0


@contextlib.contextmanager
def reporting(progress: Progress, label: Callable[[], str]) -> Iterator[Reporter]:
    """A function to call as trials finish. With None, only a long run shows anything.

    Args:
        progress: The user's choice.
        label: Gives the text that stands before the count, each time that it is shown.
    """
    if callable(progress):
        yield progress
    elif progress is None or progress:
        with contextlib.ExitStack() as stack:
            yield _Display(label, stack, 0 if progress else _SECONDS_BEFORE_SHOWING).report
    else:
        yield lambda done, total: None


class _Display:
    def __init__(self, label: Callable[[], str], stack: contextlib.ExitStack, delay: float) -> None:
        self._label, self._stack = label, stack
        self._began = time.monotonic()
        self._due = self._began + delay
        self._show: Reporter | None = None
        self._unfinished = True  # as of the last line logged
        self._first: tuple[float, int] | None = None  # a rate from before would count compiling
        if "rich.style" not in sys.modules:
            # Its import draws from `random`, which would later disturb a fit on another thread.
            state = random.getstate()
            importlib.import_module("rich.style")
            random.setstate(state)

    def report(self, done: int, total: int) -> None:
        self._first = self._first or (time.monotonic(), done)
        if self._show is None and time.monotonic() >= self._due:
            self._show = self._open()
        if self._show is not None:
            self._show(done, total)

    def _open(self) -> Reporter:
        from rich import console, progress  # slow to import, and most runs end before they need it

        screen = console.Console(stderr=True)
        if not (screen.is_terminal or screen.is_jupyter):
            return self._log
        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.completed:,}/{task.total:,} trials"),
            progress.TimeRemainingColumn(),
            console=screen,
            transient=True,
            redirect_stdout=False,
        )
        task = self._stack.enter_context(bar).add_task(self._label(), total=0)
        return lambda done, total: bar.update(
            task, completed=done, total=total, description=self._label()
        )

    def _log(self, done: int, total: int) -> None:
        now = time.monotonic()
        ends = done == total and self._unfinished  # a search finishes many short tasks
        if now >= self._due or ends:
            self._unfinished = done < total
            # Lines grow rarer as a run goes on: a day of work leaves about seventy.
            self._due = now + max(_SECONDS_BETWEEN_LOG_LINES, (now - self._began) / 10)
            since, before = self._first or (now, done)
            ending = ""
            if before < done < total:
                seconds = round((now - since) * (total - done) / (done - before))
                ending = f", about {datetime.timedelta(seconds=seconds)} left"
            with contextlib.suppress(AttributeError, OSError, ValueError):  # stderr is closed
                sys.stderr.write(f"{self._label()}: {done:,}/{total:,} trials{ending}\n")
                sys.stderr.flush()
