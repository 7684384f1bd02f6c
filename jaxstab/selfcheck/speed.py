"""How many trials a second this device runs, on the workloads of the benchmark."""

import time

import jaxstab as js
from jaxstab.core.measure import Measure

Workload = tuple[js.Experiment, Measure]
FIRST_TRIALS = 512
_SECONDS, _MOST_TRIALS = 0.25, 2**26


def query() -> Workload:
    bits = js.distributions.RandomBits(16_384)
    return js.Experiment(js.learners.QueryLearner(), bits, 256), js.measures.Gap()


def replicable() -> Workload:
    learner, bits = js.learners.ReplicableQueries(width=0.1), js.distributions.RandomBits(16)
    return js.Experiment(learner, bits, 65_536), js.measures.Replicability()


def knn() -> Workload:
    classes = js.distributions.GaussianClasses(8)
    return js.Experiment(js.learners.KNN(15), classes, 1024), js.measures.Stability()


def sgd() -> Workload:
    learner = js.learners.SGD(js.losses.Logistic(), 2048, 0.1, radius=4)
    sphere = js.distributions.LogisticSphere(32)
    return js.Experiment(learner, sphere, 256), js.measures.ParameterChange()


def seconds_for(experiment: js.Experiment, measure: Measure, trials: int) -> float:
    began = time.perf_counter()
    js.run(experiment, measure, trials, progress=False)
    return time.perf_counter() - began


def trials_per_second(experiment: js.Experiment, measure: Measure) -> float:
    """Of a whole warm run. Each length runs twice, since on an accelerator it may compile anew."""
    trials = FIRST_TRIALS
    while True:
        seconds = min(seconds_for(experiment, measure, trials) for _ in range(2))
        if seconds >= _SECONDS / 2 or trials == _MOST_TRIALS:
            return trials / seconds
        trials = min(_MOST_TRIALS, int(trials * _SECONDS / seconds))
