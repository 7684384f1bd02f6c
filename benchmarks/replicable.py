"""The coin test and heavy hitters at n = 10⁶, beside NumPy drawing the counts directly."""

import math
import time
from statistics import median

import numpy as np

from benchmarks import timing

N, TAU, V, EPSILON = 10**6, 0.1, 0.2, 0.05
MASSES = np.array([0.4, 0.2, 0.1, 0.1, 0.1, 0.1])
ZIPF = 1 / np.arange(1, 1001) / (1 / np.arange(1, 1001)).sum()
_AT_ONCE = 2**16  # numbers, which stay in the cache


def coin(rng, trials):
    heads = rng.binomial(N, 0.5, (2, trials)) > N * (0.5 + TAU * (rng.random(trials) - 0.5))
    return heads[0] == heads[1]


def heavy_hitters(masses, v, epsilon):
    def agree(rng, trials):
        cuts = N * rng.uniform(v - epsilon, v + epsilon, (trials, 1))
        heavy = rng.multinomial(N, masses, (2, trials)) >= cuts
        return (heavy[0] == heavy[1]).all(1)

    return agree


def cases():
    """For each name, the experiment, its peer, and the numbers in one of the peer's samples."""
    import jaxstab as js

    learners, distributions = js.learners, js.distributions
    yield "coin", js.Experiment(learners.CoinTest(TAU), distributions.RandomBits(1), N), coin, 1
    for masses, v, epsilon in (MASSES, V, EPSILON), (ZIPF, 0.03, 0.01):
        items = distributions.Categorical(masses)
        experiment = js.Experiment(learners.HeavyHitters(v, epsilon), items, N)
        peer = heavy_hitters(masses, v, epsilon)
        yield f"heavy hitters, {len(masses):,} items", experiment, peer, len(masses)


def measured(seconds: float, rounds: int = 3) -> list[dict]:
    """The median of warm runs of about `seconds`, taken in turns."""
    return [_raced(*case, seconds, rounds) for case in cases()]


def _raced(name, experiment, peer, size, seconds, rounds):
    import jaxstab as js

    rng, step = np.random.default_rng(0), max(1, _AT_ONCE // size)

    def ours(trials):
        result = js.run(experiment, js.measures.Replicability(), trials, progress=False)
        return result["replicability"].value

    def theirs(trials):
        starts = range(0, trials, step)
        return np.concatenate([peer(rng, min(step, trials - start)) for start in starts]).mean()

    counts = {each: timing.trials_in(each, seconds, 256) for each in (ours, theirs)}
    runs = [[_timed(each, trials) for each, trials in counts.items()] for _ in range(rounds)]
    rates = [median(t / run[side][0] for run in runs) for side, t in enumerate(counts.values())]
    (_, answer), (_, other) = runs[-1]
    stderr = math.sqrt(other * (1 - other) * sum(1 / trials for trials in counts.values()))
    return {
        "workload": name,
        "jaxstab, trials/s": rates[0],
        "NumPy, trials/s": rates[1],
        "jaxstab ÷ it": rates[0] / rates[1],
        "answer": answer,
        "right": bool(abs(answer - other) <= 5 * stderr),
    }


def _timed(contender, trials):
    start = time.perf_counter()
    value = contender(trials)
    return time.perf_counter() - start, value
