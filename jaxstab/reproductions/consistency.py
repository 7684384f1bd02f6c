"""Stability on average, generalization and consistency."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from jaxstab import bounds
from jaxstab.core.domain import Range
from jaxstab.core.experiment import Experiment
from jaxstab.distributions import GaussianClasses, LinearGaussian, LogisticSphere, RandomBits
from jaxstab.learners import KNN, SGD, Mean, Ridge
from jaxstab.losses import Logistic
from jaxstab.measures import AverageStability, ExcessRisk, Gap
from jaxstab.reproductions.claims import Claim, at_least, at_most, equals
from jaxstab.reproductions.study import Bench, finish, mean_of, study, theory_line
from jaxstab.results import plots
from jaxstab.results.result import Result


@study(
    "average-stability",
    "The mean gap equals stability on average",
    """How much better a learner does on its own rows is exactly how much a row's loss falls when
    that row joins the sample. This is an identity, for any learner and any distribution.""",
)
def AVERAGE_STABILITY(bench: Bench) -> Iterator[Claim]:
    sizes = [15, 60]
    cases = {
        "k-NN": (KNN(3), GaussianClasses(4)),
        "ridge": (Ridge(1.0), LinearGaussian(5, noise=0.5)),
        "SGD": (SGD(Logistic(), steps=100, learning_rate=0.5, radius=4), LogisticSphere(10)),
    }
    for (name, case), ax in zip(cases.items(), bench.axes(3), strict=True):
        measures = [Gap(32), AverageStability()]
        results = [bench.run(Experiment(*case, n), measures, 12_000) for n in sizes]
        for n, result in zip(sizes, results, strict=True):
            difference = mean_of(result.samples["gap"] - result.samples["average_stability"])
            yield equals(f"For {name} at n = {n}, gap − stability is 0", difference, 0, 0.03)
        plots.curve(results, "gap", ax=ax, bounds=False)
        plots.curve(results, "average_stability", ax=ax, bounds=False, linestyle="--")
        finish(ax, name, "n", "loss")


@study(
    "consistency",
    "Consistency needs both a good fit and stability",
    """The excess risk cₙ is at most the excess training risk eₙ plus the stability Sₙ, and the
    gap's mean size gₙ is at most ḡₙ + 2(eₙ + 1/√n). The mean of the labels has eₙ = 0 and is
    stable, so it is consistent. k-NN with k = n is as stable, but fits nothing. 1-NN fits every
    label, which makes it an ERM over all functions, and it never generalizes. Every loss lies in
    [0, 1].""",
)
def CONSISTENCY(bench: Bench) -> Iterator[Claim]:
    sizes, classes = [10, 160], GaussianClasses(1, separation=2.0)
    among_all_functions = ExcessRisk(64, best_risk=special.ndtr(-1), best_train_risk=0.0)
    cases = {
        "the mean": lambda n: (Experiment(Mean(), RandomBits(1), n), ExcessRisk()),
        "k-NN with k = n": lambda n: (Experiment(KNN(n), classes, n), among_all_functions),
        "1-NN": lambda n: (Experiment(KNN(1), classes, n), among_all_functions),
    }
    axes, last = bench.axes(3, rows=2, sharey="row"), {}
    for (name, case), upper, lower in zip(cases.items(), axes[:3], axes[3:], strict=True):
        results = []
        for n in sizes:
            experiment, excess = case(n)
            trials = 50_000 if name == "the mean" else 10_000 // round(math.sqrt(n))
            results.append(bench.run(experiment, [Gap(64), excess, AverageStability()], trials))
            yield from _inequalities(f"For {name} at n = {n}", results[-1])
        last[name] = results[-1]
        e, s, mean_gap = (
            [r[q].value for r in results] for q in ("excess_train_risk", "average_stability", "gap")
        )
        plots.curve(results, "excess_risk", ax=upper, label="cₙ")
        theory_line(upper, sizes, list(map(bounds.consistency, e, s)), "eₙ + Sₙ")
        plots.curve(results, "abs_gap", ax=lower, label="gₙ", bounds=False)
        theory_line(
            lower, sizes, list(map(bounds.generalization, mean_gap, e, sizes)), "ḡₙ + 2(eₙ + 1/√n)"
        )
        finish(upper, name, "n", "excess risk", "xy")
        finish(lower, name, "n", "mean size of the gap", "xy")
    yield at_most("The mean is consistent: cₙ at n = 160", last["the mean"]["excess_risk"], 0.01)
    stable = last["k-NN with k = n"]
    yield at_most("k = n is stable: its gap at n = 160", stable["gap"], 0.02)
    yield at_least("but it is not consistent: its cₙ at n = 160", stable["excess_risk"], 0.3)
    yield at_least(
        "1-NN is an ERM that does not generalize: its gap at n = 160", last["1-NN"]["gap"], 0.2
    )


def _inequalities(subject: str, result: Result) -> Iterator[Claim]:
    """Each as one mean over trials, so that the noise of both sides is in its interval."""
    of = result.samples
    slack = of["excess_risk"] - of["excess_train_risk"] - of["average_stability"]
    yield at_most(f"{subject}, cₙ − eₙ − Sₙ is at most 0", mean_of(slack, Range(-3, 3)), 0)
    slack = of["abs_gap"] - np.sign(result["gap"].value) * of["gap"] - 2 * of["excess_train_risk"]
    limit = bounds.generalization(0, 0, result.experiment.n)
    trivial = 1 - abs(result["gap"].value) - 2 * result["excess_train_risk"].value  # as gₙ ≤ 1
    text = f"{subject}, gₙ − ḡₙ − 2eₙ is at most 2/√n"
    kind = result["abs_gap"].kind  # the noise of test rows raises gₙ, and so the slack
    yield at_most(text, mean_of(slack, Range(-2, 2), kind), limit, trivial)
