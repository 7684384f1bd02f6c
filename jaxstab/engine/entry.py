"""The one way in. Whatever enters here has devices, progress, Ctrl-C and recovery of memory."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent import futures
from typing import Any, Self

from jaxstab import checks, startup
from jaxstab.core import random
from jaxstab.engine import hardware
from jaxstab.engine.batches import Chunk, joined
from jaxstab.engine.program import Program, Programs
from jaxstab.engine.progress import Progress, Report, reporting
from jaxstab.engine.runner import Job, Runner
from jaxstab.engine.task import Task
from jaxstab.identity.computation import split


class FailedTrialsWarning(RuntimeWarning):
    """Some trials gave NaN or blew up. Each estimate counts them in `failed`.

    Means and maxima leave those trials out, and they never count as agreeing.

    Examples:
        >>> import warnings
        >>> odds = js.learners.from_functions(lambda key, x, y: y.sum() / (1 - y).sum())
        >>> experiment = js.Experiment(odds, js.distributions.RandomBits(1), n=2)
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     result = js.run(experiment, js.measures.Replicability(), trials=200)
        >>> caught[0].category is js.FailedTrialsWarning, result["replicability"].failed > 0
        (True, True)
    """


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


class Engine:
    """Runs the tasks of one question, within `with`.

    Args:
        batch_size: As for `run`, like `devices` and `progress`.
        cores: The most CPU cores to use, or None for all.

    Attributes:
        programs: Finds the program of each task.
        device: What the last task ran on.
    """

    def __init__(
        self,
        batch_size: int | None = None,
        devices: hardware.Devices = None,
        progress: Progress = False,
        cores: int | None = None,
    ) -> None:
        startup.require_jax()
        if batch_size is not None:
            batch_size = checks.whole_number("batch_size", batch_size, most=2**30)
        self.programs, self.device = Programs(), "no device"
        self._where = batch_size, devices, cores
        self._progress, self._stack = progress, contextlib.ExitStack()
        self._report: Report | None = None
        self._done = self._total = 0
        self._last: tuple[tuple, Runner] | None = None
        self._warned: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *ending: Any) -> None:
        self._stack.close()

    def expect(self, trials: int) -> None:
        """Say that so many trials are still to come, where those are of several tasks."""
        self._total = self._done + trials

    def runner(self, program: Program, **sizes: Any) -> Runner:
        """For jobs that share a program. The sizes are those that `Runner` takes."""
        if self._last is None or self._last[0] != (program, sizes):
            self._last = (program, sizes), Runner(program, *self._where, **sizes)
        self.device = self._last[1].device
        return self._last[1]

    def compile_together(self, tasks: Iterable[Task], trials: int) -> None:
        """For tasks that will run in turn, since XLA compiles a program on one core.

        Any mistake is left for the task's own run to report.
        """
        programs = set[Program]()
        for task in tasks:
            with contextlib.suppress(Exception):
                program = self.programs(task)
                device, *_ = hardware.choose_devices(self._where[1], program.cost.calls_host)
                program.loops(device.platform)  # a user's code is traced in this thread
                programs.add(program)
        start = functools.partial(Runner, **_sizes(trials))
        pool = futures.ThreadPoolExecutor(hardware.usable_cores() + 1, "jaxstab")
        try:
            futures.wait([pool.submit(start, each, *self._where) for each in programs])
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def stream(
        self, task: Task, seed: int, start: int, stop: int, *, few: bool = False
    ) -> Generator[Chunk, None, None]:
        """Compile now, and give the values of trials start, …, stop − 1 in consecutive chunks.

        With `few`, the trials are so few and dear that no batch may be padded beyond them.
        """
        for caution in sorted(set(task.cautions()) - self._warned):
            self._warned.add(caution)
            warnings.warn(caution, UserWarning, stacklevel=4)
        trials = stop - start
        runner = self.runner(self.programs(task), **_sizes(trials), few=few)
        self._total = max(self._total, self._done + trials)
        return self._chunks(runner, Job(split(task)[0], random.checked_seed(seed), start, stop))

    def gather(self, task: Task, seed: int, start: int, stop: int, *, few: bool = False) -> Chunk:
        """The same, all at once."""
        return joined(list(self.stream(task, seed, start, stop, few=few)))

    def _chunks(self, runner: Runner, job: Job) -> Generator[Chunk, None, None]:
        if self._report is None:  # only now, since a run that is long to compile is not a long run
            self._report = self._stack.enter_context(reporting(self._progress, lambda: self.device))
        with contextlib.closing(runner.pieces([job])) as pieces:
            for _, start, stop, values in pieces:
                if isinstance(values, Exception):
                    raise values
                yield values
                self._done += stop - start
                self._report(self._done, self._total)


def _sizes(trials: int) -> dict[str, Any]:
    return {"trials": trials, "host_batch": hardware.host_batch_for(trials)}


@contextlib.contextmanager
def on_ctrl_c(so_far: Callable[[], tuple[Any, str]]) -> Iterator[None]:
    """Turn Ctrl-C into `Interrupted`, with what has been found and a sentence on how far it got."""
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(*so_far()) from None
