"""The experiments of Hardt, Recht and Singer, on a small convolutional network."""

from collections.abc import Callable, Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxstab.core.data import Dataset, Edits, Sample
from jaxstab.core.domain import REALS
from jaxstab.core.experiment import Experiment
from jaxstab.distributions import Table
from jaxstab.learners import SGD
from jaxstab.losses import CrossEntropy
from jaxstab.measures import Gap, Trajectory
from jaxstab.perturbations import ReplaceOne
from jaxstab.reproductions.claims import Claim, at_least, at_most
from jaxstab.reproductions.study import Bench, as_observed, finish, mean_of, study
from jaxstab.results import plots
from jaxstab.results.result import Result
from jaxstab.stats import intervals

N, BATCH, EPOCHS, RATE, TRIALS = 200, 20, 8, 0.1, 128
EPOCH, LAST = N // BATCH, EPOCHS * N // BATCH


class Network(eqx.Module):
    conv: eqx.nn.Conv2d
    norm: eqx.nn.BatchNorm
    dense: eqx.nn.Linear

    def __init__(self, key: PRNGKeyArray) -> None:
        first, second = jax.random.split(key)
        self.conv = eqx.nn.Conv2d(1, 8, 4, stride=2, use_bias=False, key=first)
        self.norm = eqx.nn.BatchNorm(8, "batch", momentum=0.8, mode="batch")
        self.dense = eqx.nn.Linear(8 * 3 * 3, 10, key=second)

    def __call__(
        self, x: Float[Array, "1 8 8"], state: eqx.nn.State
    ) -> tuple[Float[Array, "10"], eqx.nn.State]:
        x, state = self.norm(self.conv(x), state)
        return self.dense(jax.nn.relu(x).ravel()), state


class _ReplaceAt(ReplaceOne):
    """`ReplaceOne(index)`, with the index as an array, so that all the runs compile once."""

    row: Int[np.ndarray, "1"] = eqx.field(kw_only=True)

    def edits(self, key: PRNGKeyArray, sample: Sample, fresh: Callable[[], Dataset]) -> Edits:
        return Edits(jnp.asarray(self.row), fresh())


@study(
    "network",
    "A network drifts slowly, and more slowly with small steps",
    """The experiments of Hardt, Recht and Singer, on scikit-learn's digits: a convolution, batch
    normalisation and a dense layer, trained by SGD on 200 images in a fixed order, in batches of
    20. One image is replaced, the first or the last. Distances are normalised, and the risk is the
    log loss. No theorem covers this network: the claims follow what that paper observed.""",
    needs="sklearn",
)
def NETWORK(bench: Bench) -> Iterator[Claim]:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    digits = Table(x.reshape(-1, 1, 8, 8) / 16, y, classes=10)

    def run(rate: float, row: int) -> Result:
        options = {"epochs": EPOCHS, "order": "fixed", "batch_size": BATCH, "model": Network}
        sgd = SGD(CrossEntropy(), learning_rate=rate, **options)  # type: ignore[arg-type]
        change = _ReplaceAt(row=np.array([row], np.int32))
        measures = [Trajectory(1, change, by="layer", normalize=True), Gap(300, every=EPOCH)]
        return bench.run(Experiment(sgd, digits, N), measures, TRIALS)

    early, late, slow = run(RATE, 0), run(RATE, N - 1), run(RATE / 4, 0)

    def distance(result: Result, step: int) -> Float[np.ndarray, " trials"]:
        return result.samples[f"step_distance[{step}]"]

    text = "The network learns: its loss on new images is below 0.6, where guessing has 2.3"
    yield at_most(text, early["risk"], 0.6)
    for layer, curve in early.layers().items():
        text = f"After {EPOCHS} epochs the runs are still close in {layer}; unrelated ones are at 1"
        yield at_most(text, curve[LAST], 0.2)
    text = "The distance grows from the first epoch to the last"
    yield at_least(text, mean_of(distance(early, LAST) - distance(early, EPOCH)), 0)
    text = "The gap grows from the first epoch to the last"
    yield at_least(text, mean_of(early.samples["gap"] - early.samples[f"step_gap[{EPOCH}]"]), 0)
    text = "A quarter of the step size leaves the runs closer"
    yield at_least(text, mean_of(distance(early, LAST) - distance(slow, LAST)), 0)
    text = "With the last image replaced, no two runs differ before its batch"
    yield at_most(text, as_observed(intervals.maximum(distance(late, EPOCH - 1), REALS)), 0)
    text = "Replacing the first image moves the network further than replacing the last"
    yield at_least(text, mean_of(distance(early, LAST) - distance(late, LAST)), 0)

    by_layer, risks, by_rate, by_place = bench.axes(2, rows=2)
    plots.layers(early, ax=by_layer, steps_per_epoch=EPOCH)
    plots.risks(early, ax=risks, steps_per_epoch=EPOCH)
    for ax, label, result in (
        (by_rate, f"step size {RATE:g}", early),
        (by_rate, f"step size {RATE / 4:g}", slow),
        (by_place, "the first image", early),
        (by_place, "the last image", late),
    ):
        plots.trajectory(result, ax=ax, label=label, steps_per_epoch=EPOCH)
    finish(by_layer, "Distance by layer", "epochs", "normalised distance")
    finish(risks, "Risks and their gap", "epochs", "log loss")
    finish(by_rate, "Step size", "epochs", "normalised distance")
    finish(by_place, "Early against late substitution", "epochs", "normalised distance")
