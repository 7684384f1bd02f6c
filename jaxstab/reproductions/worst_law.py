"""The largest mean gap of projected SGD over all laws, from below and from above."""

from collections.abc import Iterator

from jaxstab.core.experiment import Experiment
from jaxstab.distributions import LogisticSphere
from jaxstab.learners import SGD
from jaxstab.losses import Logistic
from jaxstab.measures import Gap
from jaxstab.questions.worst.race import LEAST_FITS
from jaxstab.questions.worst.supremum import worst_distribution
from jaxstab.reproductions.claims import Claim, at_least, at_most
from jaxstab.reproductions.study import LEVEL, Bench, at_witness, finish, study, theory_line
from jaxstab.results import plots

SIZES, D = (25, 100, 400), 10


@study(
    "worst-law",
    "The worst law's gap falls as 1/n, well under the theorem",
    """Logistic SGD with 100 steps of size 0.1 in the ball of radius 2, on rows in the unit ball of
    10 dimensions. A search over laws with finitely many atoms finds a mean gap as large as that of
    fair labels on the sphere. The bound of Hardt, Recht and Singer, which holds for every law, has
    the same rate and is about seven times as large.""",
)
def WORST_LAW(bench: Bench) -> Iterator[Claim]:
    learner = SGD(Logistic(), 100, 0.1, radius=2)
    found, usual, bounds = [], [], []
    for n in SIZES:
        experiment = Experiment(learner, LogisticSphere(D), n)
        worst = worst_distribution(
            experiment,
            Gap(),
            "gap",
            bench.seed,
            atoms=800,
            fits=max(LEAST_FITS, bench.trials(16_000)),
            trials=bench.trials(20_000),
            level=LEVEL,
            progress=bench.progress,
        )
        assert worst.upper is not None
        signal, noise = (
            bench.run(Experiment(learner, law, n), [Gap()], 20_000)["gap"]
            for law in (experiment.distribution, LogisticSphere(D, scale=0))
        )
        gap = at_witness(worst.lower)
        yield at_most(f"n = {n}: the gap under the law found is within the bound", gap, worst.upper)
        text = f"n = {n}: it is at least 0.95 of that on the sphere with fair labels"
        yield at_least(text, gap, 0.95 * noise.value)
        found.append(gap)
        usual.append(signal)
        bounds.append(worst.upper)

    (ax,) = bench.axes(1)
    theory_line(ax, SIZES, bounds, "Hardt–Recht–Singer, for every law")
    plots.estimate_band(ax, SIZES, found, "the worst law found")
    plots.estimate_band(ax, SIZES, usual, f"LogisticSphere({D})")
    finish(ax, "The supremum lies between the upper two", "n", "mean gap", "xy", "lower left")
