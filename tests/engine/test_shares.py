"""Who computes what on a cluster, played out with no Dask and a clock of our own."""

import collections
import heapq
import itertools
import random
from typing import NamedTuple

import pytest

from jaxstab.engine.cluster.backlog import Backlog, Order
from jaxstab.engine.cluster.roster import SECONDS_PER_LOOK
from jaxstab.engine.cluster.shares import SECONDS_PER_SHARE, Pace, Shares

LATENCY, COMPILING = 0.02, 1.0


class Worker(NamedTuple):
    batch_size: int
    slots: int = 1
    seconds_per_batch: float = 0.05
    joins: float = 0.0
    dies: float = float("inf")


class Outcome(NamedTuple):
    seconds: float
    computed: int  # with padding
    compilations: int
    longest: float


def play(workers, groups):
    """Each group is a list of (start, stop). Asserts that every trial comes back exactly once."""
    orders = [[Order(job, *each) for job, each in enumerate(jobs)] for jobs in groups]
    shares, now = Shares(orders, clock=lambda: now), 0.0
    ticket, got = itertools.count(), collections.defaultdict(list)
    due = [(each.joins, next(ticket), name, None) for name, each in enumerate(workers)]
    heapq.heapify(due)
    idle, computed, compilations, longest = [], 0, 0, 0
    while not shares.finished:
        now, _, name, ending = heapq.heappop(due)
        if now >= workers[name].dies:
            assert shares.died(name) == []
        else:
            idle.append(name)
            if ending:
                share, pace = ending
                shares.done(name, [order.stop for order in share.orders], pace)
                for order in share.orders:
                    got[share.group, order.job].append(order[1:3])
        for name in list(idle):
            if now > workers[name].dies + SECONDS_PER_LOOK:
                idle.remove(name)
                shares.died(name)
            elif share := shares.next_for(name):
                idle.remove(name)
                size, slots, each, _, dies = workers[name]
                batches = sum(order.batches(size) for order in share.orders)
                seconds = -(-batches // slots) * each if batches else COMPILING
                computed, compilations = computed + batches * size, compilations + (not batches)
                end, longest = min(now + seconds + LATENCY, max(now, dies)), max(longest, seconds)
                heapq.heappush(due, (end, next(ticket), name, (share, Pace(size, slots, seconds))))
    for group, jobs in enumerate(groups):
        for job, (start, stop) in enumerate(jobs):
            starts, stops = zip(*sorted(got[group, job]), strict=True)
            assert (*starts, stop) == (start, *stops)
    return Outcome(now, computed, compilations, longest)


@pytest.mark.parametrize("size", [1, 7, 1000, 8192, 262_144])
@pytest.mark.parametrize("jobs", [[(0, 100_000)], [(0, 1000)] * 9, [(37, 20_000), (8191, 8193)]])
def test_no_batch_is_computed_twice(size, jobs):
    alone = sum(Order(0, *job).batches(size) for job in jobs) * size
    assert play([Worker(size, seconds_per_batch=size / 5000)] * 10, [jobs]).computed == alone


@pytest.mark.parametrize(
    ("workers", "groups", "cells"),
    [
        ([Worker(64, 16)] * 32, 1, 1),
        ([Worker(64, 16)] * 32, 50, 2),
        ([Worker(8192, 2, 0.5)] * 32, 1, 10),
        ([Worker(64, slots) for slots in (1, 4, 16, 64)] * 8, 4, 5),
        ([Worker(8, 16, 0.01), Worker(65_536, 2, 0.3)] * 16, 1, 3),
        ([Worker(64, 4, joins=number) for number in range(32)], 3, 1),
    ],
    ids=["threads", "programs", "large batches", "unequal", "GPUs and CPUs", "late"],
)
def test_workers_are_kept_busy(workers, groups, cells):
    rates = [each.batch_size * each.slots / each.seconds_per_batch for each in workers]
    possible = sum(rate * (60 - each.joins) for rate, each in zip(rates, workers, strict=True))
    trials = int(possible / (groups * cells))
    outcome = play(workers, [[(0, trials)] * cells] * groups)
    assert 60 < outcome.seconds < 60 / 0.9
    assert outcome.computed < 1.03 * possible
    assert outcome.longest <= 1.1 * SECONDS_PER_SHARE


def test_small_programs_are_compiled_about_once():
    assert play([Worker(64)] * 4, [[(0, 300)]] * 40).compilations <= 44
    assert play([Worker(64)] * 32, [[(0, 1)]]).compilations <= 2


@pytest.mark.parametrize("seed", range(20))
def test_workers_of_any_kind_may_come_and_go(seed):
    draw = random.Random(seed)
    workers = [Worker(32)]
    for _ in range(12):
        joins = draw.uniform(0, 20)
        size, slots = draw.choice([1, 6, 64, 1000]), draw.randint(1, 8)
        workers.append(
            Worker(size, slots, draw.uniform(0.01, 1), joins, joins + draw.uniform(0, 9))
        )
    groups = [[(draw.randrange(100), draw.randrange(100, 9000)) for _ in "abc"] for _ in "ab"]
    assert play(workers, groups).computed >= sum(b - a for jobs in groups for a, b in jobs)


def compiled(shares, worker, size=10, slots=1):
    assert shares.next_for(worker).orders == []
    shares.done(worker, [], Pace(size, slots, 0.0))
    return shares.next_for(worker)


def test_trials_that_keep_killing_workers_fail_alone():
    shares, failed, done = Shares([[Order(job, 0, 10) for job in range(3)]]), [], []
    for worker in range(7):
        share = compiled(shares, worker, slots=3)
        if 1 in [order.job for order in share.orders]:
            failed += shares.died(worker)
        else:
            done += [order.job for order in share.orders]
            shares.done(worker, [10] * len(share.orders), Pace(10, 3, 1.0))
    assert ([each.job for each in failed], done, shares.finished) == ([1], [0, 2], True)
    assert "5 workers in a row died while they computed trials 0 to 9" in failed[0].message


def test_trials_whose_workers_died_get_ever_shorter_tasks():
    taken = [Backlog([Order(0, 0, 1000, deaths)]).take(10, 64)[0].stop for deaths in range(5)]
    assert taken == [640, 640, 160, 40, 10]


def test_a_time_limit_that_ends_all_workers_at_once_fails_nothing():
    shares = Shares([[Order(0, 0, 1000)]])
    assert all(shares.next_for(worker) for worker in range(32))  # they compile
    assert not any(shares.died(worker) for worker in range(32))
    assert all(compiled(shares, worker).orders for worker in range(32, 64))
    assert not any(shares.died(worker) for worker in range(32, 64))
    assert compiled(shares, 64).orders == [Order(0, 0, 10, deaths=1)]


def test_a_program_that_kills_whoever_compiles_it_fails():
    shares, failed = Shares([[Order(0, 0, 10), Order(1, 0, 10)]]), []
    for worker in range(5):
        shares.next_for(worker)
        failed += shares.died(worker)
    assert ([each.job for each in failed], shares.finished) == ([0, 1], True)


def test_a_program_fails_only_if_every_worker_refuses_it():
    shares = Shares([[Order(0, 0, 10)]])
    shares.next_for("small")
    shares.refused("small", "too large for memory")
    assert shares.next_for("small") is None
    assert shares.hopeless(["small", "large"]) == shares.hopeless([]) == []
    assert compiled(shares, "large").orders == [Order(0, 0, 10)]
    assert shares.unused() == {"small": "too large for memory"}
    shares.died("large")
    assert shares.hopeless(["small"]) == [(0, 0, "too large for memory")]


def test_a_share_is_small_enough_to_send():
    shares = Shares([[Order(0, 0, 10**6)]])
    compiled(shares, "a")
    shares.done("a", [10], Pace(10, 1, seconds=1e-3, bytes=2**23))
    assert shares.next_for("a").orders == [Order(0, 10, 50)]


def test_a_reader_who_waits_gets_only_earlier_trials():
    shares = Shares([[Order(0, 0, 100)]])
    assert [compiled(shares, worker).orders[0].start for worker in "ab"] == [0, 10]
    shares.done("b", [20], Pace(10, 1, 1e-3))
    shares.before = 10
    assert shares.next_for("b") is None
    shares.withdraw("a")
    assert shares.next_for("b").orders == [Order(0, 0, 10)]


def test_what_comes_back_rejoins_its_batch():
    backlog = Backlog([Order(0, 0, 100)])
    first, second = backlog.take(10, 1) + backlog.take(10, 1)
    assert backlog.take(50, 1, whole=True) == [Order(0, 50, 100)]
    backlog.put_back(first)
    backlog.put_back(second)
    assert (backlog.take(50, 1), backlog.trials) == ([Order(0, 0, 50)], 0)
