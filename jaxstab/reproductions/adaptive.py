"""Overfitting by adaptive queries."""

from collections.abc import Iterator

import numpy as np

from jaxstab import bounds
from jaxstab.core.experiment import Experiment
from jaxstab.distributions import RandomBits
from jaxstab.learners import QueryLearner
from jaxstab.measures import Gap
from jaxstab.reproductions.claims import Claim, at_least, equals
from jaxstab.reproductions.study import Bench, finish, study, theory_line
from jaxstab.results import plots


@study(
    "query-overfitting",
    "The Query learner overfits pure noise",
    """Labels are coins, so every rule has accuracy ½. The learner asks how often each of d
    features equals the label on n = 100 rows, and lets the best ones vote. Each of those d
    questions is answered well, but the vote was chosen after seeing the answers.""",
)
def QUERY_OVERFITTING(bench: Bench) -> Iterator[Claim]:
    n, widths = 100, [30, 100, 300, 1000, 3500, 6000, 10_000]
    results = [
        bench.run(Experiment(QueryLearner(), RandomBits(d), n), [Gap()], 10_000) for d in widths
    ]
    chances = [result.tail("gap", at_least=0.49) for result in results]
    for d, result in zip(widths, results, strict=True):
        exact = bounds.query_learner_gap(n, d)
        yield equals(f"The mean gap at d = {d:,} is the exact one", result["gap"], exact, 0.005)
    yield at_least("At d = 100n the gap reaches 0.49 with high probability", chances[-1], 0.99)
    yield at_least(
        "At d = 100n the gap is beyond the bound for d + 1 queries fixed in advance",
        results[-1]["gap"],
        bounds.statistical_query_error(n, widths[-1] + 1),
    )

    gap, chance = bench.axes(2)
    ratios, dense = np.array(widths) / n, np.geomspace(widths[0], widths[-1], 40).round()
    plots.curve(results, "gap", ratios, ax=gap, label="measured", linestyle="none")
    theory_line(gap, dense / n, [bounds.query_learner_gap(n, d) for d in dense], "exact", "-")
    fixed = [bounds.statistical_query_error(n, d + 1) for d in dense]
    theory_line(gap, dense / n, fixed, "bound if no query were adaptive")
    theory_line(gap, ratios[[0, -1]], [0.49, 0.49], "0.49", ":")
    finish(gap, "The gap tends to ½", "d / n", "mean gap", "x", "lower right")
    plots.estimate_band(chance, ratios, chances, "measured")
    finish(chance, "The chance of reaching 0.49", "d / n", "P[gap ≥ 0.49]", "x")
