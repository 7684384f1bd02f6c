"""The trials of one program that no worker has yet, handed out in whole batches."""

import bisect
import math
from collections.abc import Iterable
from typing import NamedTuple

DEATHS_BEFORE_ALONE = 2  # then an order gets a task to itself, to show whether it is the cause


class Order(NamedTuple):
    """Trials start, …, stop − 1 of a job, and how many workers have died while they had them."""

    job: int
    start: int
    stop: int
    deaths: int = 0

    def batches(self, size: int) -> int:
        """The batches that computing them takes. Those begin at multiples of their size."""
        return -(-self.stop // size) - self.start // size


class Backlog:
    """Orders, by job and then by trial.

    Attributes:
        trials: How many they hold.
    """

    def __init__(self, orders: Iterable[Order]) -> None:
        self._orders = sorted(order for order in orders if order.start < order.stop)
        self._dropped: set[int] = set()
        self.trials = sum(order.stop - order.start for order in self._orders)

    def batches(self, size: int) -> int:
        """A lower bound on the batches that are left."""
        return max(len(self._orders), -(-self.trials // size))

    def take(
        self, size: int, batches: int, *, whole: bool = False, before: float = math.inf
    ) -> list[Order]:
        """The first trials that fill so many batches.

        Args:
            size: The trials in a batch.
            batches: The most batches.
            whole: Whether to pass over batches that have been begun, which are cheaper to finish
                for a worker with smaller ones.
            before: Pass over orders that start at this trial or later.
        """
        taken: list[Order] = []
        position = 0
        while batches and position < len(self._orders):
            order = self._orders[position]
            start = order.start + (-order.start % size if whole else 0)
            if start >= min(order.stop, before):
                position += 1
                continue
            alone = order.deaths >= DEATHS_BEFORE_ALONE
            if alone and taken:
                break
            if alone:  # the shorter its task, the less likely that a worker dies of something else
                batches = max(1, batches // 4 ** (order.deaths - 1))
            stop = min(order.stop, start - start % size + batches * size)
            rest = order._replace(stop=start), order._replace(start=stop)
            self._orders[position : position + 1] = [r for r in rest if r.start < r.stop]
            taken.append(order._replace(start=start, stop=stop))
            self.trials -= stop - start
            batches = 0 if alone else batches - taken[-1].batches(size)
        return taken

    def put_back(self, order: Order) -> None:
        """It rejoins its neighbours, so that no batch is left in two parts."""
        if order.start >= order.stop or order.job in self._dropped:
            return
        self.trials += order.stop - order.start
        position = bisect.bisect(self._orders, order)
        self._orders.insert(position, order)
        for left in (position, position - 1):
            if 0 <= left < len(self._orders) - 1:
                first, second = self._orders[left : left + 2]
                follows = (first.job, first.stop) == (second.job, second.start)
                if follows and first.deaths == second.deaths:
                    self._orders[left : left + 2] = [first._replace(stop=second.stop)]

    def drop(self, job: int) -> None:
        """Hand out no more of this job, even if some of it comes back."""
        self._dropped.add(job)
        self.trials -= sum(each.stop - each.start for each in self._orders if each.job == job)
        self._orders = [each for each in self._orders if each.job != job]

    def drop_all(self) -> list[int]:
        """Gives the jobs that had trials left."""
        jobs = sorted({order.job for order in self._orders})
        self._dropped.update(jobs)
        self._orders, self.trials = [], 0
        return jobs
