"""`js.tail` on events with exact probabilities, and the plain trials that each would take."""

import time
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import stats

import jaxstab as js
from jaxstab.engine.plan import Plan
from jaxstab.questions.tail.chains import Start, Walk
from jaxstab.questions.tail.splitting import capacity_for

FITS = 2_000_000


class Model(js.measures.Measure):
    """The constant that was fitted, times a number."""

    times: float = 1.0

    def quantities(self, experiment):
        return {"model": js.measures.Quantity("the constant that was fitted")}

    def __call__(self, trial):
        return {"model": self.times * trial.model}


class Case(NamedTuple):
    experiment: js.Experiment
    measure: js.measures.Measure
    quantity: str
    law: Any  # of the quantity, from SciPy

    def exact(self, threshold: float) -> float:
        return float(self.law.sf(threshold - 1e-9))  # so that a tie counts

    def ask(self, threshold: float, fits: int, seed: int = 0):
        return js.tail(*self[:3], above=threshold, fits=fits, seed=seed, progress=False)


def coins(n: int) -> Case:
    experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n)
    return Case(experiment, Model(float(n)), "model", stats.binom(n, 0.5))


def normal_mean(n: int) -> Case:
    experiment = js.Experiment(js.learners.Mean(), js.distributions.LinearGaussian(1), n)
    return Case(experiment, Model(), "model", stats.norm(0, (2 / n) ** 0.5))


def least_squares(n: int, d: int) -> Case:
    """Its excess risk is a multiple of an F variable, whose tail falls only as a power."""
    experiment = js.Experiment(js.learners.Ridge(), js.distributions.LinearGaussian(d), n)
    measure = js.measures.ExcessRisk(best_risk=1, best_train_risk=0)
    return Case(experiment, measure, "excess_risk", stats.f(d, n - d + 1, scale=d / (n - d + 1)))


def chains() -> tuple[Walk, int]:
    """The task of one level for least squares, and its number of chains."""
    experiment, measure, *_ = least_squares(40, 3)
    fields, count = vars(Plan.of(experiment, measure).recipe), capacity_for(FITS)
    fields = fields | {"number": np.uint32(0)}
    one = jax.eval_shape(Start(**fields).values, np.zeros(2, np.uint32), np.uint32(0))
    draws = jax.tree.map(lambda each: np.zeros((count, *each.shape), each.dtype), one)
    states = {"draws": draws, "scores": np.zeros(count, "f4"), "masks": np.zeros(count, "i4")}
    level = {"levels": np.zeros(2, "f4"), "share": np.ones((), "f4"), "lengths": np.ones(2, "i4")}
    return Walk(**fields, column=0, sign=1.0, **states, **level), count


def measured() -> list[dict]:
    events = {
        "80 or more of 100 coins": (coins(100), 80),
        "least squares, n = 40, d = 3: excess risk ≥ 2": (least_squares(40, 3), 2),
        "600 or more of 1,000 coins": (coins(1000), 600),
    }
    return [_row(name, *event) for name, event in events.items()]


def _row(name: str, case: Case, threshold: float) -> dict:
    began, found = time.perf_counter(), case.ask(threshold, FITS)
    seconds, exact, estimate = time.perf_counter() - began, case.exact(threshold), found.estimate
    error = estimate.stderr / estimate.value
    return {
        "event": name,
        "exact": f"{exact:.3g}",
        "found": f"{estimate:.3g}",
        "standard error": f"{error:.1%}",
        "fits": found.fits,
        "plain trials": f"{found.plain_trials:.1e}",
        "saving": f"{found.plain_trials / found.fits:.1e}",
        "first call, s": seconds,
        "right": bool(abs(estimate.value - exact) <= 5 * estimate.stderr and error < 0.2),
    }
