"""Projected gradient methods."""

from collections.abc import Iterator

import numpy as np

from jaxstab import bounds
from jaxstab.core.experiment import Experiment
from jaxstab.distributions import LogisticSphere
from jaxstab.learners import GD, SGD, Learner
from jaxstab.losses import Logistic
from jaxstab.measures import ExcessRisk, Trajectory
from jaxstab.reproductions.claims import Claim, at_most
from jaxstab.reproductions.study import Bench, finish, study, theory_line
from jaxstab.results import plots

RATE, RADIUS, SPHERE = 0.1, 2.0, LogisticSphere(10)
PROVED = ("GD", "replacement")
METHODS = (*PROVED, "shuffle-once", "reshuffle")


def _learner(method: str, steps: int) -> Learner:
    settings = Logistic(), steps, RATE, RADIUS
    return GD(*settings) if method == "GD" else SGD(*settings, order=method)  # type: ignore[arg-type]


@study(
    "gradient-descent",
    "Training faster is training more stably",
    """Projected logistic regression on the unit sphere, with step size 0.1 in the ball of radius 2.
    More steps lower the optimisation error and let two neighbouring runs drift further apart. The
    bound of Hardt, Recht and Singer is proved for GD and for sampling with replacement; the two
    shuffled orders are set beside it without that guarantee.""",
)
def GRADIENT_DESCENT(bench: Bench) -> Iterator[Claim]:
    n, steps, lengths, sizes = 200, 200, [20, 200, 2000], [50, 200, 800]
    training = ExcessRisk(best_risk=0.0)  # only eₙ is used, so the population is left unsolved
    drift = Trajectory(every=5)
    error, by_steps, by_size = bench.axes(3)
    for method in METHODS:
        label = method if method == "GD" else f"SGD, {method}"
        middle = bench.run(Experiment(_learner(method, steps), SPHERE, n), [training, drift], 1500)
        short, long = (
            bench.run(Experiment(_learner(method, t), SPHERE, n), [training], 200)
            for t in lengths[::2]
        )
        fitted = [short, middle, long]
        plots.curve(fitted, "excess_train_risk", lengths, ax=error, label=label)
        if method == "GD":
            for t, result in zip(lengths, fitted, strict=True):
                text = f"GD's optimisation error after {t:,} steps is at most R²/2αT"
                yield at_most(text, result["excess_train_risk"], _descent_error(t), np.log(2))
        else:
            text = f"{label}: the optimisation error after 2,000 steps is below that after 20"
            yield at_most(text, long["excess_train_risk"], short["excess_train_risk"].low)

        paired = [middle]
        if method in PROVED:
            few, many = (
                bench.run(Experiment(_learner(method, steps), SPHERE, m), [drift], 1500)
                for m in sizes[::2]
            )
            paired = [few, middle, many]
            plots.curve(paired, f"step_distance[{steps}]", ax=by_size, label=label)
        for result in paired:
            m = result.experiment.n
            # With L = 1, the bound on the loss is also the bound on the distance.
            text = f"{label}, n = {m}: the mean distance between the runs is at most 2LΣα/n"
            bound = bounds.sgd_convex(1, [RATE] * steps, m)
            yield at_most(text, result[f"step_distance[{steps}]"], bound, trivial=2 * RADIUS)
        plots.trajectory(middle, ax=by_steps, label=label)

    theory_line(error, lengths, list(map(_descent_error, lengths)), "GD's bound, R²/2αT")
    ends = [5, steps]
    theory_line(
        by_steps, ends, [bounds.sgd_convex(1, [RATE] * t, n) for t in ends], "Hardt–Recht–Singer"
    )
    theory_line(
        by_size,
        sizes,
        [bounds.sgd_convex(1, [RATE] * steps, m) for m in sizes],
        "Hardt–Recht–Singer",
    )
    finish(error, f"Optimisation error, n = {n}", "steps", "excess training risk", "xy")
    finish(by_steps, f"Stability against steps, n = {n}", "steps", "distance between the runs")
    finish(by_size, f"Stability against n, {steps} steps", "n", "distance between the runs", "xy")


def _descent_error(steps: int) -> float:
    """Projected GD's textbook bound, for a convex β-smooth loss and α ≤ 1/β."""
    return RADIUS**2 / (2 * RATE * steps)
