"""The one driver of trials, for runs, refits and sweeps alike, here or on a Dask cluster."""

import collections
import contextlib
import importlib
import itertools
import re
import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, Self

from jaxstab import checks, startup
from jaxstab.core import random
from jaxstab.core.experiment import Experiment
from jaxstab.core.host_calls import Failures
from jaxstab.core.trial import REDRAWS
from jaxstab.engine import compilation, first_fits, hardware
from jaxstab.engine.errors import RemoteError
from jaxstab.engine.local import Runner, threads_for
from jaxstab.engine.plan import Recipe
from jaxstab.engine.program import Program, Sizing
from jaxstab.engine.progress import Progress, Reporter, reporting
from jaxstab.engine.task import Chunk, Job, Task, Values, joined
from jaxstab.identity.computation import cache_key, changeable, split
from jaxstab.identity.digests import Arrays
from jaxstab.notes import Note, distinct, warn
from jaxstab.perturbations import RemoveOne

_HOST_WARNINGS_KEPT, _OF_ONE_WORDING = 9, 3


def check_options(
    batch_size: int | None = None, devices: hardware.Devices = None, client: Any = None
) -> int | None:
    """Refuse what an `Executor` could not run with. Gives the batch size as an int."""
    startup.require_jax()
    if batch_size is not None:
        batch_size = checks.whole_number("batch_size", batch_size, most=2**30)
    if client is not None:
        from jaxstab.engine import cluster

        cluster.check_client(client, devices)
    elif devices is not None:
        hardware.choose_devices(devices)
    return batch_size


class Executor:
    """Runs the tasks of one question, within `with`. The user's code must not change meanwhile.

    Args:
        batch_size: As for `run`, like `devices` and `progress`.
        client: A `distributed.Client`, a scheduler's address or a number of workers to start, to
            compute there.
        sharded: Whether the caller gives each of the hosts that JAX spans trials of its own.
        quiet: Whether to show neither warnings nor progress, as when trials are looked at again.
        once: Whether its programs are run this once. Each is then optimised only as far as its
            trials repay, which changes its rounding.
        imports: Modules that will be needed later, to import while XLA compiles.

    Attributes:
        notes: All that the tasks, their traces, their code on the host and the devices have had to
            say. Each is also issued when it is first seen, so before a long run and not after it.
        failures: The errors of code on the host.
        device: What the last trials ran on.
    """

    def __init__(
        self,
        batch_size: int | None = None,
        devices: hardware.Devices = None,
        progress: Progress = None,
        *,
        client: Any = None,
        sharded: bool = False,
        quiet: bool = False,
        once: bool = False,
        imports: Sequence[str] = (),
    ) -> None:
        batch_size = check_options(batch_size, devices, client)
        self._once, self._imports = once, ("scipy.special", *imports)  # intervals need the first
        self.notes, self.failures, self.device = list[Note](), Failures(), "no device"
        self.batch_size, self.devices, self._client = batch_size, devices, client
        self._sharded, self._quiet, self._host_warnings = sharded, quiet, dict[Note, str]()
        self._progress, self._stack = False if quiet else progress, contextlib.ExitStack()
        self._issued = set[Note]()
        self._report: Reporter | None = None
        self._done = self._total = 0
        self._arrays, self._programs = Arrays(), dict[str, tuple[Program, Task]]()
        self._checked = dict[tuple[type, str, str], int]()
        self._last: tuple[tuple[Program, Sizing], Runner] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *ending: Any) -> None:
        self._stack.close()

    def stream(
        self, task: Task, seed: int, start: int, stop: int, *, few: bool = False
    ) -> Generator[Values, None, None]:
        """Compile now, and give the values of trials start, …, stop − 1 in consecutive parts.

        With `few`, the trials are so few and costly that no batch may be padded beyond them.
        """
        self.note(task.notes())
        job = Job(task, random.checked_seed(seed), start, stop)
        self._check_first_fits(task)
        sizing = self._sizing(stop - start, few)
        self._total = max(self._total, self._done + stop - start)
        if self._client is None:
            return self._values(self.runner(self.program(task), sizing).chunks([job]))
        return self._values(self._on_cluster([job], sizing, in_order=True))

    def gather(self, task: Task, seed: int, start: int, stop: int, *, few: bool = False) -> Values:
        """The same, all at once."""
        return joined(list(self.stream(task, seed, start, stop, few=few)))

    def chunks(
        self, jobs: Sequence[Job], trials: int, waiting: Callable[[], None] = lambda: None
    ) -> Generator[Chunk, None, None]:
        """Each trial of each job once, in any order. A job that raises ends, and the others go on.

        Args:
            jobs: Those that share a program stand together.
            trials: The most that a task has in all, which sizes the batch whatever is left to do.
            waiting: Is called now and then while nothing arrives.
        """
        # From the largest sample, since in a small one a row's effect can hide a seed's noise.
        for job in sorted(jobs, key=lambda job: -job.task.experiment.n):
            self._check_first_fits(job.task)
        sizing = Sizing(self.batch_size, trials, once=self._once)
        compute = self._here if self._client is None else self._on_cluster
        with contextlib.closing(compute(jobs, sizing, waiting)) as chunks:
            for chunk in chunks:
                self._take_in(chunk)
                yield chunk

    def start_afresh(self) -> None:
        """Begin new notes and failures, for the next of several results."""
        self.notes, self.failures = [], Failures()
        self._host_warnings, self._last = {}, None

    def expect(self, trials: int) -> None:
        """Say that so many trials are still to come, where those are of several tasks."""
        self._total = self._done + trials

    def note(self, found: Iterable[str | None]) -> None:
        new = [each for each in distinct(found) if each not in self.notes]
        self.notes += new
        if not self._quiet and (unseen := [each for each in new if each not in self._issued]):
            self._issued.update(unseen)
            warn(unseen)

    def program(self, task: Task) -> Program:
        """`Program.of`, which reads or traces the user's code once for all tasks that share it."""
        key = cache_key(task, self._arrays, code=False).digest
        if key not in self._programs:  # the task keeps alive the code that the key points to
            self._programs[key] = Program.of(task, self._arrays), task
        return self._programs[key][0]

    def runner(self, program: Program, sizing: Sizing) -> Runner:
        """The program, compiled for this machine's devices."""
        if self._last is None or self._last[0] != (program, sizing):
            self._last = None  # so that its tables leave the device first
            self.note([*hardware.notes_on(self.devices, self._sharded), *program.notes])
            if missing := [name for name in self._imports if name not in sys.modules]:
                program.begin(threads_for(program, self.devices), sizing)
                with startup.importing():
                    for name in missing:
                        importlib.import_module(name)
            self._last = (program, sizing), Runner(program, sizing, self.devices)
        self.device = self._last[1].device
        return self._last[1]

    def compile_together(self, tasks: Iterable[Task], trials: int, *, few: bool = False) -> None:
        """Start to compile tasks that will run later, here or in another executor like it.

        Each is traced and lowered in this thread, while XLA works on those before. Any mistake is
        left for the task's own run to report.
        """
        for task in tasks if self._client is None else ():
            with contextlib.suppress(Exception):
                program = self.program(task)
                program.begin(threads_for(program, self.devices), self._sizing(trials, few))

    def require_same_draws(self, experiment: Experiment, last: bool) -> None:
        """Of a user's learner in JAX, when a row is removed. `last` says that it stands last."""
        if first_fits.may_redraw(experiment):
            check, numbers = first_fits.Redraws(experiment, last), split(experiment.learner)[0]
            found = self._tried(check, first_fits.REMOVALS, changeable(numbers), experiment.n)
            if first_fits.redraws(found):
                raise ValueError(REDRAWS)

    def _check_first_fits(self, task: Task) -> None:
        experiment = task.experiment
        if isinstance(task, first_fits.GivesScores | first_fits.Redraws):
            return
        if first_fits.may_give_scores(experiment):
            found = self._tried(first_fits.GivesScores(experiment), first_fits.TRIALS)
            if 2 * sum(found) > first_fits.TRIALS:
                raise ValueError(first_fits.REFUSAL)
        for measure in task.measures if isinstance(task, Recipe) else ():
            for change in (each for each in measure.perturbations if isinstance(each, RemoveOne)):
                self.require_same_draws(experiment, last=change.index == experiment.n - 1)

    def _tried(self, check: Task, trials: int, setting: str = "", n: int = 1) -> Values:
        """Once for each learner and setting, and again at over twice the n.

        Other mistakes are left for the run to report.
        """
        learner = cache_key(check.experiment.learner, self._arrays, code=False).digest
        if n > 2 * self._checked.get(key := (type(check), learner, setting), 0):
            self._checked[key] = n
            aside = Executor(self.batch_size, self.devices, client=self._client, quiet=True)
            aside._programs = self._programs  # so that another setting is not traced again
            with contextlib.suppress(Exception), aside:
                return aside.gather(check, 0, 0, trials, few=True)
        return []

    def _sizing(self, trials: int, few: bool) -> Sizing:
        return Sizing(self.batch_size, trials, hardware.host_batch_for(trials), few, self._once)

    def _here(
        self, jobs: Sequence[Job], sizing: Sizing, waiting: Callable[[], None]
    ) -> Generator[Chunk, None, None]:
        def begun(name: str | None, group: Iterable[int]) -> tuple[list[int], Program | Exception]:
            waiting()
            positions = list(group)
            try:  # and not `self.program`, which would keep all the programs of a long sweep
                program = Program.of(jobs[positions[0]].task, self._arrays, name)
                program.begin(threads_for(program, self.devices), sizing)
            except Exception as error:
                return positions, error
            return positions, program

        groups = itertools.groupby(range(len(jobs)), lambda each: jobs[each].program)
        later = itertools.starmap(begun, groups)
        ahead = collections.deque(itertools.islice(later, compilation.side_by_side() - 1))
        while ahead:  # the next programs compile while this one runs
            ahead.extend(itertools.islice(later, 1))
            positions, program = ahead.popleft()
            try:
                if isinstance(program, Exception):
                    raise program
                runner = self.runner(program, sizing)
            except Exception as error:
                yield from [Chunk.failed(position, error) for position in positions]
                continue
            with contextlib.closing(runner.chunks([jobs[each] for each in positions])) as chunks:
                for chunk in chunks:
                    yield chunk._replace(job=positions[chunk.job])

    def _on_cluster(
        self,
        jobs: Sequence[Job],
        sizing: Sizing,
        waiting: Callable[[], None] = lambda: None,
        in_order: bool = False,
    ) -> Generator[Chunk, None, None]:
        from jaxstab.engine import cluster

        return cluster.chunks(self._client, jobs, sizing, waiting, self.note, in_order=in_order)

    def _values(self, chunks: Generator[Chunk, None, None]) -> Generator[Values, None, None]:
        if self._report is None:  # only now, since a run that is long to compile is not a long run
            self._report = self._stack.enter_context(reporting(self._progress, lambda: self.device))
        with contextlib.closing(chunks):
            for chunk in chunks:
                if isinstance(chunk.values, RemoteError):
                    raise RuntimeError(f"On the Dask workers: {chunk.values}")
                if isinstance(chunk.values, Exception):
                    raise chunk.values
                self._take_in(chunk)
                yield chunk.values
                self._done += chunk.stop - chunk.start
                self._report(self._done, self._total)

    def _take_in(self, chunk: Chunk) -> None:
        self.device = chunk.origin.get("device", self.device)
        self.note(chunk.notes)
        for status in itertools.chain.from_iterable(chunk.statuses.values()):
            self.failures.add([status])
            for warning in status.warnings:
                self._note_of_host(warning)

    def _note_of_host(self, warning: Note) -> None:
        """One whose numbers differ from fit to fit must not crowd out the others."""
        kept, wording = self._host_warnings, re.sub(r"[\d+-]+", "", warning)
        if len(kept) < _HOST_WARNINGS_KEPT and [*kept.values()].count(wording) < _OF_ONE_WORDING:
            kept[warning] = wording
            self.note([warning])
