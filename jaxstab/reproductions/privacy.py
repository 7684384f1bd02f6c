"""An audit clears private mechanisms, and convicts three well-known mistakes."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxstab import bounds
from jaxstab.core.data import Sample
from jaxstab.core.learner import Learner
from jaxstab.engine import hardware
from jaxstab.intake.neighbours import neighbour
from jaxstab.learners import DPSGD, Algorithm, Mean, Noisy
from jaxstab.learners.private.noise import added
from jaxstab.losses import Squared
from jaxstab.questions.privacy.distinguish import distinguish
from jaxstab.questions.privacy.report import PrivacyAudit
from jaxstab.reproductions.claims import Claim, at_least, at_most
from jaxstab.reproductions.study import LEVEL, Bench, finish, study, theory_line

_DELTA, _NOISE = 1e-5, 2.0


class _ClippedAfterTheSum(Algorithm):
    """The first gradient of least squares. One row can turn it from 1 to −1, and not just by 1."""

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Float[Array, " d"]:
        total = -2 * sample.y @ sample.x
        return added(total / jnp.maximum(jnp.linalg.norm(total), 1), _NOISE, "gaussian", key, 0)


class _SparseVector(Algorithm):
    """The first column whose sum passes a noisy threshold. It is 1-private with query noise 4."""

    query_noise: float

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Array:
        threshold = added(jnp.float32(0.5), 2.0, "laplace", key, 0)
        answers = added(sample.x.sum(0), self.query_noise, "laplace", key, 1)
        return jnp.append(answers >= threshold, True).argmax()


@study(
    "privacy-audit",
    "An audit clears private mechanisms, and convicts broken ones",
    """Each mechanism is run on two neighbouring tables, as it should be and with a mistake. A mean
    of labels in [−1, 1] gets the Laplace noise for adding a row, when one is replaced. A step of
    DP-SGD clips the sum of the gradients, and not each. The sparse vector technique has no noise
    on its queries. The audit is told nothing but the outputs. To be cleared is no proof.""",
)
def PRIVACY_AUDIT(bench: Bench) -> Iterator[Claim]:
    def audit(learner: Learner, tables: tuple[Any, Any], delta: float) -> PrivacyAudit:
        options: Any = {"level": LEVEL, "progress": bench.progress}
        return distinguish(learner, *tables, bench.trials(400_000), bench.seed, delta, **options)

    signs, rows, bits = (np.zeros(10), [-1.0, 1.0] * 5), (np.ones(10), np.full(10, 0.5)), np.eye(2)
    cases: dict[tuple[str, str], Any] = {
        ("The Laplace mean", "noise for the wrong relation"): (
            [Noisy(Mean(), reach / 10, "laplace") for reach in (2, 1)],
            (signs, neighbour(signs, "replace", (0.0, 1.0), row=0)),
            (1.0, 0.0),
        ),
        ("DP-SGD", "clipping after the sum"): (
            [DPSGD(Squared(), 1, 1.0, noise=_NOISE, share=1.0), _ClippedAfterTheSum()],
            (rows, neighbour(rows, "add", (1.0, -100.0))),
            (bounds.gaussian_epsilon(1 / _NOISE, _DELTA), _DELTA),
        ),
        ("The sparse vector", "no noise on the queries"): (
            [_SparseVector(4.0), _SparseVector(0.0)],
            (bits[:1], bits[1:]),
            (1.0, 0.0),
        ),
    }
    bench.device = hardware.describe(hardware.threads(hardware.choose_devices(None)))
    for ((name, mistake), case), ax in zip(cases.items(), bench.axes(3), strict=True):
        learners, tables, (promise, delta) = case
        right, wrong = (audit(each, tables, delta) for each in learners)
        low = right["epsilon"].low
        bound = dataclasses.replace(right["epsilon"], value=low, high=low, kind="estimate")
        yield at_most(f"{name} is cleared: the bound on ε keeps its promise", bound, promise)
        yield at_least(f"With {mistake} it is convicted", wrong["epsilon"], promise)
        rates = np.geomspace(2e-4, 1, 200)
        for label, found in ("correct", right), ("broken", wrong):
            label += f": ε ≥ {found['epsilon'].low:.2f}"
            ax.plot(rates, 1 - np.interp(rates, *found.curve()), label=label)
        most = np.minimum(
            np.exp(promise) * rates + delta, 1 - (1 - delta - rates) / np.exp(promise)
        )
        theory_line(ax, rates, most, f"promised: ε ≤ {promise:.3g}")
        finish(
            ax,
            mistake.capitalize(),
            "false-positive rate",
            "true-positive rate",
            "xy",
            "lower right",
        )
