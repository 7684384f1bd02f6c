"""How often each kind of interval holds the exact value, on easy laws and on hard ones.

Prints the tables of docs/intervals.md. The learner is `Mean()` on a table that is the population,
where every truth has a closed form. With --refits it prints the table for refits, and with --tails
that for `tail`.
"""

import argparse
import functools
import warnings
from collections.abc import Callable

import numpy as np

import jaxstab as js
from benchmarks import tails

ROWS, N = 4000, 50
Found = list[tuple[js.Estimate, float]]  # estimates that hold together, with their truths


def laws() -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    uniform = rng.random(ROWS)
    return {
        "uniform": uniform,
        "lognormal, σ = 1.5": rng.lognormal(0, 1.5, ROWS),
        "1 in 500 is 1, the rest 0": 1.0 * (np.arange(ROWS) % 500 == 0),
        "uniform, one label of 2,000": np.where(np.arange(ROWS) == 17, 2000, uniform),
    }


def questions(y: np.ndarray) -> dict[str, Callable[[int], Found]]:
    table = js.distributions.Table(np.zeros(ROWS), y, replace=True)
    experiment, change = js.Experiment(js.learners.Mean(), table, N), js.measures.Stability(1)
    moved = np.abs(y[:, None] - y).mean() / N
    constant = js.learners.from_functions(
        lambda key, x, y: 0 * y[0], lambda m, x: m + 0 * x[:, 0], prediction_range=(0, 1)
    )
    few = y[:100]
    effects = np.abs(few[:, None] - few).sum(1) / 99 / 100

    def run(seed: int) -> Found:
        return [(js.run(experiment, change, seed=seed)["prediction_change"], moved)]

    def compare(seed: int) -> Found:
        pair = {"mean": js.learners.Mean(), "constant": constant}
        found = js.compare(pair, table, N, change, seed=seed, quantities="prediction_change")
        return [(found.difference("mean", "constant", "prediction_change"), moved)]

    def influence(seed: int) -> Found:
        rows = np.zeros(100), few
        found = js.influence(js.learners.Mean(), rows, js.perturbations.ReplaceOne(), seed=seed)
        return [(found.estimate(row), effect) for row, effect in enumerate(effects)]

    def bias_variance(seed: int) -> Found:
        return [(js.bias_variance(experiment, seed=seed, probes=1)["variance"], y.var() / N)]

    def precision(seed: int) -> Found:
        found = js.run(experiment, change, seed=seed, precision={"prediction_change": moved})
        return [(found["prediction_change"], moved)]

    asked = run, compare, influence, bias_variance
    return {f"`{each.__name__}`": each for each in asked} | {"`precision=`": precision}


def coverage(ask: Callable[[int], Found], repeats: int) -> tuple[float, float]:
    """Of the default intervals, and of the guaranteed ones."""
    held = [
        (
            all(truth in estimate for estimate, truth in found),
            all(e.guaranteed[0] <= truth <= e.guaranteed[1] for e, truth in found),
        )
        for found in map(ask, range(repeats))
    ]
    return tuple(np.mean(held, 0))


def of_refits(repeats: int) -> None:
    """The truth is from 200,000 refits with another seed."""
    rng, learners, designs = np.random.default_rng(0), js.learners, js.designs
    x = rng.normal(size=(60, 8))
    y = x[:, 0] + x[:, 1] / 2 + rng.normal(size=60)
    knn, ridge, lasso = (
        learners.KNN(5),
        learners.Ridge(0.1, intercept=False),
        learners.Lasso(0.3, intercept=False),
    )
    cases = {
        "`memorization`, k-NN's decisions": ("memorization", knn, y > 0, designs.Subsample()),
        "`memorization`, ridge, `Halves()`": ("memorization", ridge, y, designs.Halves()),
        "`out_of_bag`, ridge": ("out_of_bag", ridge, y, designs.Bootstrap()),
        "`banzhaf`, ridge": ("banzhaf", ridge, y, designs.Coins()),
        "the index of `selection`, lasso": ("selection", lasso, y, designs.Halves()),
    }
    print("| Refits | 10 | 100 | 1,000 |\n|---|---|---|---|")
    for name, (reader, learner, labels, design) in cases.items():
        refit = functools.partial(js.refit, learner, (x, labels), design, progress=False)
        truth, shares = _read(refit(200_000, repeats), reader).value, []
        for trials in 10, 100, 1000:
            found = [_read(refit(trials, seed), reader) for seed in range(repeats)]
            held = np.array([(each.low <= truth) & (truth <= each.high) for each in found])
            shares.append(held[~np.isnan([each.value for each in found])].mean())
        print(f"| {name} | {' | '.join(f'{each:.1%}' for each in shares)} |", flush=True)


def of_tails(seeds: range) -> None:
    """A refusal counts as a miss. A tied quantity's threshold is the nearest that it can take."""
    print("| `tail` | 10⁻⁶ | 10⁻¹² |\n|---|---|---|")
    cases = {
        "tied: the mean of 64 coins": tails.coins(64),
        "light: the mean of 32 normal labels": tails.normal_mean(32),
        "heavy: the excess risk of least squares, n = 24, d = 1": tails.least_squares(24, 1),
    }
    for name, case in cases.items():
        cells = []
        for probability, fits in (1e-6, 100_000), (1e-12, 500_000):
            threshold, held, refused = case.law.isf(probability), 0, 0
            for seed in seeds:
                try:
                    held += case.exact(threshold) in case.ask(threshold, fits, seed).estimate
                except ValueError:
                    refused += 1
            cells.append(f"{held / len(seeds):.1%}" + f" ({refused} refused)" * bool(refused))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def _read(fits, reader: str):
    found = getattr(fits, reader)()
    return found.stability if reader == "selection" else found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=400)
    parser.add_argument("--refits", action="store_true")
    parser.add_argument("--tails", action="store_true")
    options = parser.parse_args()
    repeats = options.repeats
    warnings.simplefilter("ignore")
    if options.tails:
        return of_tails(range(repeats))
    if options.refits:
        return of_refits(repeats)
    columns = {name: questions(y) for name, y in laws().items()}
    print(f"| | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for question in next(iter(columns.values())):
        shares = (coverage(each[question], repeats) for each in columns.values())
        print(f"| {question} | {' | '.join(f'{a:.1%} / {b:.1%}' for a, b in shares)} |", flush=True)
    return None


if __name__ == "__main__":
    main()
