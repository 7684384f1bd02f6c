"""Decides which worker computes which trials. It knows nothing of Dask.

A group is the jobs that share a program. A worker first compiles a group's program and says what
its batch size is. From then on its shares are whole batches for each of its threads, as many as
its own speed suits. Near a group's end they are cut so that its workers finish together.
"""

import collections
import dataclasses
import math
import statistics
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from jaxstab.engine.cluster.backlog import Backlog, Order

SECONDS_PER_SHARE = 4.0  # then its trials can be saved
_LEAST_SECONDS = 0.3  # or handing it out would take a good part of the time
_SPARE = 0.2  # of the time that a group has left is kept back, since speeds are only estimates
_BYTES_PER_SHARE = 2**25
_MOST_DEATHS = 5  # in a row, with the same trials in hand


class Share(NamedTuple):
    """One task for a worker. With no orders, it is to compile.

    Attributes:
        seconds: If it proves this slow, the worker gives back what it has not begun.
        deaths: Of workers that tried to compile it before.
    """

    group: int
    orders: list[Order]
    seconds: float = math.inf
    deaths: int = 0


class Pace(NamedTuple):
    """How a worker runs a program, and what its last task took and gave."""

    batch_size: int
    slots: int  # the batches that keep all its threads or devices busy
    seconds: float
    bytes: int = 0


class Failed(NamedTuple):
    """A job of which no more is computed."""

    group: int
    job: int
    message: str


@dataclasses.dataclass
class _Member:
    """A worker in a group. It has no pace until it has compiled, and no rates until timed."""

    pace: Pace | None = None
    trials_per_second: float = 0.0
    seconds_per_round: float = 0.0  # a round is one batch in each slot
    bytes_per_round: float = 0.0
    busy_until: float = -math.inf


@dataclasses.dataclass
class _Group:
    backlog: Backlog
    members: dict[str, _Member] = dataclasses.field(default_factory=dict)
    refusals: dict[str, str] = dataclasses.field(default_factory=dict)  # by worker
    compile_seconds: float | None = None  # None until some worker has compiled it
    deaths: int = 0

    def batch_sizes(self) -> list[int]:
        return [each.pace.batch_size for each in self.members.values() if each.pace]

    def rates(self) -> list[float]:
        return [each.trials_per_second for each in self.members.values() if each.trials_per_second]

    def seconds_left(self, now: float, usual_rate: float = 1.0) -> float:
        """If its members finish together. Those not yet timed are taken to be like the others."""
        members, rate = self.members.values(), statistics.fmean(self.rates() or [usual_rate])
        in_hand = sum(each.trials_per_second * max(0, each.busy_until - now) for each in members)
        return (self.backlog.trials + in_hand) / (rate * len(members))

    def has_room(self, now: float) -> bool:
        """Whether one more worker could get some of its trials, once it had compiled."""
        compiling = sum(each.pace is None for each in self.members.values())
        if compiling >= self.backlog.batches(min(self.batch_sizes(), default=1)):
            return False
        if not self.rates() or self.compile_seconds is None:
            return True
        busy_for = max(each.seconds_per_round for each in self.members.values())
        return self.seconds_left(now) + busy_for > self.compile_seconds


class Shares:
    """Hands out each order once, and again if its worker is lost. A worker holds one share.

    Attributes:
        before: No trial from this one on is begun, for a reader who waits for earlier ones.
    """

    def __init__(
        self, groups: Iterable[Iterable[Order]], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._clock = clock
        self._groups = [_Group(Backlog(orders)) for orders in groups]
        self._open = {number for number, group in enumerate(self._groups) if group.backlog.trials}
        self._group_of: dict[str, int] = {}
        self._held: dict[str, Share] = {}
        self.before = math.inf

    @property
    def finished(self) -> bool:
        """No one waits for a worker that is only compiling."""
        return not self._open and not any(share.orders for share in self._held.values())

    def next_for(self, worker: str) -> Share | None:
        """What an idle worker should do, if anything."""
        if self._group_of.get(worker) in self._open:
            number = self._group_of[worker]
            if not (share := self._take(number, self._groups[number].members[worker])).orders:
                return None
            self._held[worker] = share
        else:
            if (joined := self._choose_group(worker)) is None:
                return None
            self._leave(worker)
            self._group_of[worker] = joined
            self._groups[joined].members[worker] = _Member()
            self._held[worker] = Share(joined, [], deaths=self._groups[joined].deaths)
        return self._held[worker]

    def done(self, worker: str, reached: Sequence[int], pace: Pace) -> None:
        """The worker has computed each of its orders up to the trial in `reached`."""
        number, orders, *_ = self._held.pop(worker)
        group, member = self._groups[number], self._groups[number].members[worker]
        member.pace, member.busy_until = pace, -math.inf
        if not orders:
            group.compile_seconds = pace.seconds
        ends = list(zip(orders, reached, strict=True))
        if computed := [order._replace(stop=end) for order, end in ends if end > order.start]:
            batches = sum(order.batches(pace.batch_size) for order in computed)
            rounds, seconds = -(-batches // pace.slots), max(pace.seconds, 1e-6)
            member.trials_per_second = sum(each.stop - each.start for each in computed) / seconds
            member.seconds_per_round, member.bytes_per_round = seconds / rounds, pace.bytes / rounds
        self._put_back(number, [order._replace(start=end) for order, end in ends])

    def drop(self, number: int, job: int) -> None:
        """The job has raised an error."""
        self._groups[number].backlog.drop(job)
        self._note(number)

    def refused(self, worker: str, message: str) -> None:
        """The worker cannot run the program. Another may have the memory or library it lacks."""
        self._groups[self._held[worker].group].refusals[worker] = message
        self.withdraw(worker)

    def withdraw(self, worker: str) -> None:
        """Take back whatever the worker has, through no fault of those trials."""
        if (share := self._held.pop(worker, None)) is not None:
            self._put_back(share.group, share.orders)
        self._leave(worker)

    def died(self, worker: str) -> list[Failed]:
        """Deaths are counted for the trials in hand, so that many at one moment count as one."""
        share = self._held.pop(worker, None)
        self._leave(worker)
        if share is None:
            return []
        group, orders = self._groups[share.group], share.orders
        self._put_back(share.group, [each._replace(deaths=each.deaths + 1) for each in orders])
        if not orders and group.compile_seconds is None:
            group.deaths = max(group.deaths, share.deaths + 1)
            if group.deaths >= _MOST_DEATHS:
                return self._fail(share.group, _deadly("compiled it"))
        if len(orders) == 1 and orders[0].deaths + 1 >= _MOST_DEATHS:
            self.drop(share.group, orders[0].job)
            trials = f"computed trials {orders[0].start:,} to {orders[0].stop - 1:,}"
            return [Failed(share.group, orders[0].job, _deadly(trials))]
        return []

    def hopeless(self, workers: Collection[str]) -> list[Failed]:
        """Give up the groups that every one of these workers has refused."""
        failed = []
        for number in sorted(each for each in self._open if self._groups[each].refusals):
            refusals = self._groups[number].refusals
            if workers and all(worker in refusals for worker in workers):
                messages = collections.Counter(refusals[worker] for worker in workers)
                failed += self._fail(number, messages.most_common(1)[0][0])
        return failed

    def unused(self) -> dict[str, str]:
        """Why workers refused programs that others could run."""
        usable = (group for group in self._groups if group.compile_seconds is not None)
        return {worker: why for group in usable for worker, why in group.refusals.items()}

    def _choose_group(self, worker: str) -> int | None:
        """One that no worker has, so that few compile it; or else the one with most time left."""
        shared = []
        for number in sorted(self._open):
            group = self._groups[number]
            if worker not in group.refusals:
                if not group.members:
                    return number
                shared.append(number)
        rates = [rate for number in shared for rate in self._groups[number].rates()]
        usual, now = statistics.fmean(rates or [1.0]), self._clock()
        return max(
            (number for number in shared if self._groups[number].has_room(now)),
            key=lambda number: self._groups[number].seconds_left(now, usual),
            default=None,
        )

    def _take(self, number: int, member: _Member) -> Share:
        group, rounds, now = self._groups[number], 1, self._clock()
        assert member.pace is not None
        if member.seconds_per_round:
            left = group.seconds_left(now)
            if (spare := _SPARE * left) < _LEAST_SECONDS:
                spare = 0
            seconds = min(max(left - spare, _LEAST_SECONDS), SECONDS_PER_SHARE)
            fitting = _BYTES_PER_SHARE / max(1, member.bytes_per_round)
            rounds = max(1, round(min(seconds / member.seconds_per_round, fitting)))
        size, batches = member.pace.batch_size, rounds * member.pace.slots
        orders = []
        if size > min(group.batch_sizes()):
            orders = group.backlog.take(size, batches, whole=True, before=self.before)
        orders = orders or group.backlog.take(size, batches, before=self.before)
        self._note(number)
        rounds = -(-sum(order.batches(size) for order in orders) // member.pace.slots)
        expected = rounds * member.seconds_per_round
        member.busy_until = now + expected
        return Share(number, orders, (1 + _SPARE) * expected + _LEAST_SECONDS)

    def _put_back(self, number: int, orders: list[Order]) -> None:
        for order in orders:
            self._groups[number].backlog.put_back(order)
        self._note(number)

    def _fail(self, number: int, message: str) -> list[Failed]:
        jobs = self._groups[number].backlog.drop_all()
        self._note(number)
        return [Failed(number, job, message) for job in jobs]

    def _note(self, number: int) -> None:
        if self._groups[number].backlog.trials:
            self._open.add(number)
        else:
            self._open.discard(number)

    def _leave(self, worker: str) -> None:
        if worker in self._group_of:
            del self._groups[self._group_of.pop(worker)].members[worker]


def _deadly(doing: str) -> str:
    return (
        f"KilledWorker: {_MOST_DEATHS} workers in a row died while they {doing}. Their logs may "
        "say why: a crash, too little memory, or a time limit shorter than one batch takes."
    )
