"""The worst case of SGD, from below and from above."""

from collections.abc import Iterator

from jaxstab.core.experiment import Experiment
from jaxstab.distributions import LogisticSphere
from jaxstab.learners import SGD
from jaxstab.losses import Logistic
from jaxstab.measures import Stability
from jaxstab.questions.worst.bracket import worst_case
from jaxstab.reproductions.claims import Claim, at_least, at_most
from jaxstab.reproductions.study import LEVEL, Bench, at_witness, finish, study


@study(
    "sgd-bracket",
    "Random neighbours understate SGD's worst case",
    """Logistic SGD with 100 steps of size 0.1 in the ball of radius 2, on n = 50 rows in the unit
    ball of 30 dimensions. A search over the whole sample finds a pair on which the loss moves far
    more than on a typical one, and within about a factor of two of the theorem.""",
)
def SGD_BRACKET(bench: Bench) -> Iterator[Claim]:
    experiment = Experiment(SGD(Logistic(), 100, 0.1, radius=2), LogisticSphere(30), n=50)
    typical = bench.run(experiment, [Stability(16)], 5000)["loss_change"]
    worst = worst_case(
        experiment,
        1.0,
        bench.seed,
        trials=bench.trials(40_000),
        level=LEVEL,
        progress=bench.progress,
    )
    assert worst.upper is not None
    found = at_witness(worst.lower)
    yield at_least("The search finds a change of 0.14, on fresh seeds", found, 0.14)
    yield at_most("The change on that pair is within Hardt–Recht–Singer", found, worst.upper)
    yield at_most(
        "A random neighbour at a random row gives under a tenth", typical, worst.lower.low / 10
    )

    (ax,) = bench.axes(1)
    names = ["random neighbour,\nrandom row", "the worst pair\nfound", "the theorem"]
    bars = ax.barh(
        names, [typical.value, worst.lower.value, worst.upper], color=["#56B4E9", "#0072B2", "0.6"]
    )
    ax.bar_label(bars, fmt="%.3f", padding=8)
    half_widths = [(each.high - each.low) / 2 for each in (typical, worst.lower)]
    ax.errorbar(
        [typical.value, worst.lower.value],
        [0, 1],
        xerr=half_widths,
        fmt="none",
        color="black",
        label="interval",
    )
    ax.set(xlim=(0, 1.2 * worst.upper), ylim=(2.6, -0.6))
    finish(ax, "The true worst case lies between the last two", "mean change of the loss", "")
