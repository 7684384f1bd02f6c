"""Finds the worst of many laws, by successive halving on common random numbers."""

import contextlib
import math
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxstab.core import random
from jaxstab.core.data import Sample
from jaxstab.core.distribution import Part, Reordered
from jaxstab.core.memo import copied
from jaxstab.core.random import Role
from jaxstab.core.trial import Trial
from jaxstab.distributions.atoms import Atoms
from jaxstab.engine.diagnosis import cause_of_failure
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan, Recipe
from jaxstab.engine.progress import Reporter
from jaxstab.engine.task import Job
from jaxstab.kernels.fusion import lookup
from jaxstab.questions.worst.candidates import Candidates, Rows

BLOCK = 64  # trials
LEAST_FITS = 64 * BLOCK
JOB = 8 * BLOCK  # trials that size a batch. Each race starts at a multiple, as batches then do
_KEPT = 4  # one law in so many goes on to the next round of a race
_MOST_STARTS, _LEADERS, _MOST_STEPS, _CHILDREN = 512, 3, 64, 16
_BLOCKS_PER_STEP = 32  # of a leader's improvement, until there are `_MOST_STEPS`
_NUMBERS_IN_STARTS = 2**26
# The work that the default budget buys, in array elements; its limits; and what a host gets.
_WORK, _FITS, _HOST_FITS = 2**36, (2**15, 2**18), 2**13


class Balanced(Recipe):
    """Trials on one candidate, in blocks whose samples together hold each of its rows alike.

    That is the balanced bootstrap (Davison, Hinkley and Schechtman 1986). A block's mean then has
    no noise that is linear in the sample, which for a gap is √n times the signal. It also shrinks
    the sample's variance by 1/`BLOCK`, so these trials only rank laws.

    Attributes:
        positions: Within a block, row i of the sample is each of `positions[i]` once.
    """

    positions: Int[np.ndarray, "n block"]
    column: int = eqx.field(static=True)

    @classmethod
    def of(cls, plan: Plan, quantity: str) -> "Balanced":
        positions = np.zeros((plan.experiment.n, BLOCK), np.int32)
        return cls(**vars(plan.recipe), positions=positions, column=plan.columns.index(quantity))

    def trial(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> Trial:
        law, n = self.experiment.distribution, self.experiment.n
        assert isinstance(law, Atoms)
        key = random.role_key(random.trial_key(seed, index // BLOCK), Role.DEAL)
        words, size = random.bits(key, (n + 1,)), len(law.x)
        places = lax.iota(jnp.uint32, n) * BLOCK + (words[:n] + index) % BLOCK
        # The shift is the same throughout a block, and makes each row uniform at any size.
        drawn = lookup(self.positions.ravel(), places) + (words[n] % size).astype(jnp.int32)
        dealt = _WithSample(law, jnp.where(drawn < size, drawn, drawn - size))
        experiment = copied(self.experiment, distribution=dealt)
        return Recipe.trial(copied(self, experiment=experiment), seed, index)

    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> Float[Array, ""]:
        return super().values(seed, index)[self.column]


class _WithSample(Reordered):
    plain: Atoms
    drawn: Int[Array, " n"]

    def sample(self, key: PRNGKeyArray, n: int) -> Sample:
        return self.plain.sample(key, n)

    def deal(self, key: PRNGKeyArray, part: Part) -> Sample:
        is_drawn = part.role == Role.SAMPLE
        return self.plain._take(self.drawn) if is_drawn else self.plain.deal(key, part)


class Race:
    """The search for the law with the largest mean of one quantity.

    Args:
        plan: Its distribution has the shapes and the domain of every candidate.
        fits: The budget, or None for one that suits the cost of a trial.

    Attributes:
        best: The worst law so far, or None before any is scored.
        done: How many trials have run, of the `fits` that may.
        failed: How many of those failed.
    """

    def __init__(
        self,
        plan: Plan,
        quantity: str,
        fits: int | None,
        seed: int,
        rng: np.random.Generator,
        executor: Executor,
        report: Reporter,
    ) -> None:
        self._task = Balanced.of(plan, quantity)
        self._by_size = plan.quantities[quantity].worst == "size"
        self._seed, self._rng, self._executor, self._report = seed, rng, executor, report
        self._program = executor.program(self._task)
        cost = self._program.cost
        usual = _HOST_FITS if cost.calls_host else np.clip(_WORK // max(cost.work, 1), *_FITS)
        self.fits, self.done, self.failed = fits or int(usual), 0, 0
        self.best: Rows | None = None
        self._next, self._first_failure = 0, (self._task, 0)

    def run(self, candidates: Candidates) -> Rows:
        """A quarter of the budget finds leaders, half improves them, and the rest picks one."""
        usual, quarter = candidates.usual(), self.fits // BLOCK // 4
        starts = min(quarter // 4, _MOST_STARTS, _NUMBERS_IN_STARTS // usual[0].x.size)
        others = [candidates.random() for _ in range(max(starts - len(usual), 2))]
        leaders = self._worst([*usual, *others], _LEADERS, quarter)
        steps = min(max(1, quarter // _BLOCKS_PER_STEP), _MOST_STEPS)
        for step in range(steps):
            self.best, turn = leaders[0], step % len(leaders)
            leaders[turn] = self._improved(leaders[turn], candidates, quarter // steps)
        (self.best,) = self._worst(leaders, 1, quarter // 4)
        steps = max(1, steps // 2)  # later gains are smaller, and take more trials to see
        for _ in range(steps):
            self.best = self._improved(self.best, candidates, quarter // steps)
        # Noise may have put a usual law out early. It is simpler too, so it wins a near tie.
        (plain,) = self._worst(usual, 1, quarter // 4)
        self.best = self._worse(plain, self.best, quarter // 2)
        self._report(self.done, self.done)
        return self.best

    def why_failed(self) -> str:
        """The cause of the first failure, with advice."""
        (task, trial), failures = self._first_failure, self._executor.failures
        with Executor(None, self._executor.devices, quiet=True) as aside:
            return cause_of_failure(task, self._seed, trial, aside, failures).text

    def _improved(self, law: Rows, candidates: Candidates, blocks: int) -> Rows:
        children = [candidates.changed(law) for _ in range(min(_CHILDREN, blocks // 4))]
        (child,) = self._worst(children, 1, blocks // 2)
        return self._worse(law, child, blocks // 2)

    def _worse(self, law: Rows, rival: Rows, blocks: int) -> Rows:
        """The rival, if it leads by more than a standard error, or only `law` has failed trials."""
        means, failed = self._block_means([law, rival], blocks // 2)
        gains = np.subtract(*self._signed(means)[::-1])
        leads = gains.mean() > gains.std(ddof=1) / math.sqrt(len(gains))
        return rival if not failed[1] and (leads or failed[0]) else law

    def _worst(self, laws: list[Rows], keep: int, blocks: int) -> list[Rows]:
        """By successive halving. Laws on which a trial failed come last, and ties keep order."""
        rounds = max(1, math.ceil(math.log(len(laws) / keep, _KEPT) - 1e-9))
        seen, unsound = np.zeros((len(laws), 0)), np.zeros(len(laws), bool)
        for _ in range(rounds):
            means, failed = self._block_means(laws, max(1, blocks // rounds // len(laws)))
            seen, unsound = np.hstack([seen, means]), unsound | failed
            order = np.lexsort((-self._signed(seen).mean(1), unsound))
            order = order[: max(keep, -(-len(laws) // _KEPT))]
            laws, seen, unsound = [laws[each] for each in order], seen[order], unsound[order]
        return laws[:keep]

    def _signed(self, means: Float[np.ndarray, "laws blocks"]) -> Float[np.ndarray, "laws blocks"]:
        return means * np.sign(means.mean(1, keepdims=True)) if self._by_size else means

    def _block_means(
        self, laws: Sequence[Rows], blocks: int
    ) -> tuple[Float[np.ndarray, "laws blocks"], Bool[np.ndarray, " laws"]]:
        """On trials that are new, and the same for all; and whether any of a law's failed."""
        start, trials, is_first = self._next, blocks * BLOCK, not self._next
        self._next += -(-trials // JOB) * JOB
        tasks = self._tasks(laws)
        jobs = [Job(task, self._seed, start, start + trials, self._program.name) for task in tasks]
        values = np.empty((len(laws), trials))
        with contextlib.closing(self._executor.chunks(jobs, JOB)) as chunks:
            for chunk in chunks:
                if isinstance(chunk.values, Exception):
                    raise chunk.values
                values[chunk.job, chunk.start - start : chunk.stop - start] = chunk.values
                self.done += chunk.stop - chunk.start
                self._report(self.done, max(self.done, self.fits))
        self._executor.failures.require_all_tried()
        failed = np.isnan(values)
        unsound = np.asarray(failed.any(1))
        if failed.any() and not self.failed:
            law, trial = np.argwhere(failed)[0].tolist()
            self._first_failure = tasks[law], start + trial
        self.failed += int(failed.sum())
        if is_first and 2 * (count := unsound.sum()) > len(laws):
            raise ValueError(
                f"Trials failed on {count:,} of the first {len(laws):,} laws that were tried, so a "
                f"search would see only those that are easy. {self.why_failed()}"
            )
        finished = np.isfinite(by_block := values.reshape(len(laws), blocks, BLOCK))
        return by_block.sum(2, where=finished) / np.maximum(finished.sum(2), 1), unsound

    def _tasks(self, laws: Sequence[Rows]) -> list[Balanced]:
        """They differ only in their numbers, so one program serves them all."""
        experiment, shape = self._task.experiment, self._task.positions.shape
        blank = experiment.distribution
        assert isinstance(blank, Atoms)
        every = np.resize(self._rng.permutation(len(blank.x)).astype(np.int32), math.prod(shape))
        task = copied(self._task, positions=self._rng.permutation(every).reshape(shape))
        filled = (copied(blank, x=x.reshape(blank.x.shape), y=y) for x, y in laws)
        return [copied(task, experiment=copied(experiment, distribution=law)) for law in filled]
