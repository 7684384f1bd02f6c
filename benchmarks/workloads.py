"""What is timed: each workload as a jaxstab call, with its sizes, its peers and its answer."""

import dataclasses
from typing import Any

SIZES = {
    "query": {"n": 256, "d": 16_384, "signal": 0.0, "shortcuts": True},
    "replicable": {"n": 65_536, "d": 16},
    "knn": {"n": 1024, "d": 8, "k": 15, "table": False},
    "sgd": {"n": 256, "d": 32, "steps": 2048, "table": False},
    "mlp": {"n": 256, "d": 32, "steps": 256},
}
INFORMATIVE = 50  # features that carry a planted signal


@dataclasses.dataclass(frozen=True)
class Case:
    """A workload, at its usual sizes except for `changes`.

    Attributes:
        peers: Functions of `peers`, `plain` or `network`, or "numpy" for an everyday
            case's own. Ratios are to each.
        answer: The right mean and how precisely it is known. Without one, the peers must agree.
    """

    workload: str
    changes: dict[str, Any] = dataclasses.field(default_factory=dict)
    peers: tuple[str, ...] = ()
    answer: tuple[float, float] | None = None

    @property
    def sizes(self) -> dict[str, Any]:
        return SIZES.get(self.workload, {}) | self.changes

    def __str__(self) -> str:
        return ", ".join([self.workload, *(f"{key}={size}" for key, size in self.changes.items())])


WORKLOADS = (
    Case("query", {}, ("query_jit_vmap", "query_numpy", "query_numba"), (0.498703, 5e-7)),
    Case(
        "replicable",
        {},
        ("replicable_jit_vmap", "replicable_binomial", "replicable_numba"),
        (0.700079, 5e-7),
    ),
    Case("knn", {}, ("knn_jit_vmap", "knn_sklearn", "knn_faiss", "knn_numba"), (0.00062, 1e-5)),
    Case("sgd", {}, ("sgd_jit_vmap", "sgd_sklearn", "sgd_numba"), (0.250, 1e-3)),
    Case("mlp", {}, ("mlp_jit_vmap", "mlp_torch_vmap")),
)
EVERYDAY = tuple(
    Case(name, {}, ("numpy",))
    for name in (
        *("ridge", "logistic", "gd", "knn_table", "knn_gap", "query_stability", "min_norm"),
        *("wide_ridge", "wide_logistic", "wide_softmax", "wide_knn"),
    )
)
SHAPES = (
    Case("query", {"shortcuts": False}, ("query_numpy",), (0.498703, 5e-7)),
    Case("query", {"n": 301, "d": 10_007}, ("query_numpy",)),
    Case("query", {"signal": 0.05}, ("query_planted_numpy",)),
    Case("replicable", {"n": 10_001, "d": 5}, ("replicable_numba",)),
    Case("knn", {"n": 777, "d": 11, "k": 1}, ("knn_numba",)),
    Case("knn", {"k": 100}, ("knn_numba",)),
    Case("knn", {"d": 784}, ("knn_faiss", "knn_numba")),
    Case("knn", {"table": True}, ("knn_table_faiss",)),
    Case("sgd", {"n": 301, "d": 21, "steps": 1999}, ("sgd_numba",)),
    Case("sgd", {"d": 784}, ("sgd_numba",)),
    Case("sgd", {"table": True}, ("sgd_numba",)),
)


def call_for(case: Case) -> tuple[Any, Any, str]:
    """The experiment, the measure, and the quantity whose mean is the answer."""
    import jaxstab as js
    from benchmarks import everyday, network, tables

    if case.workload in everyday.CASES:
        return everyday.CASES[case.workload]()[:3]
    learners, distributions, measures = js.learners, js.distributions, js.measures
    sizes = case.sizes
    n, d = sizes["n"], sizes["d"]
    table = distributions.Table(*tables.rows(case.workload, d)) if sizes.get("table") else None
    if case.workload == "query":
        informative = INFORMATIVE if sizes["signal"] else None
        bits = distributions.RandomBits(d, signal=sizes["signal"], informative=informative)
        quantity = "train_risk" if informative else "gap"
        return js.Experiment(learners.QueryLearner(), bits, n), measures.Gap(), quantity
    if case.workload == "replicable":
        experiment = js.Experiment(learners.ReplicableQueries(0.1), distributions.RandomBits(d), n)
        return experiment, measures.Replicability(), "replicability"
    if case.workload == "knn":
        rows = table or distributions.GaussianClasses(d)
        experiment = js.Experiment(learners.KNN(sizes["k"]), rows, n)
        return experiment, measures.Stability(probes=256), "prediction_change"
    settings = {"learning_rate": 0.1, "radius": 4}
    if case.workload == "mlp":
        settings = {"learning_rate": network.RATE, "batch_size": network.BATCH}
        settings["model"] = network.init, network.apply
    sgd = learners.SGD(js.losses.Logistic(), sizes["steps"], **settings)
    experiment = js.Experiment(sgd, table or distributions.LogisticSphere(d), n)
    return experiment, measures.ParameterChange(), "parameter_change"
