"""What the theorems promise: each as a plain function, and `applicable` to find them for you."""

from jaxstab.bounds.bound import Bound
from jaxstab.bounds.finder import applicable
from jaxstab.bounds.queries import (
    query_learner_gap,
    replicable_overfitting_probability,
    resampling_sample_size,
    rstat_disagreement,
    rstat_replicability,
    rstat_sample_size,
    rstat_width,
    statistical_query_error,
    statistical_query_sample_size,
)
from jaxstab.bounds.remedies import bagging
from jaxstab.bounds.replicable import (
    choice_disagreement,
    coin_replicability,
    coin_sample_size,
    correlated_disagreement,
    heavy_hitters_disagreement,
    heavy_hitters_sample_size,
    quantile_disagreement,
    rounding_replicability,
)
from jaxstab.bounds.stability import (
    bousquet_elisseeff,
    consistency,
    gap_sensitivity,
    generalization,
    knn_stability,
    mcdiarmid,
    mean_gap,
    regularized_erm,
    sgd_convex,
    sgd_nonconvex,
    sgd_strongly_convex,
)

__all__ = [
    "Bound",
    "applicable",
    "bagging",
    "bousquet_elisseeff",
    "choice_disagreement",
    "coin_replicability",
    "coin_sample_size",
    "consistency",
    "correlated_disagreement",
    "gap_sensitivity",
    "generalization",
    "heavy_hitters_disagreement",
    "heavy_hitters_sample_size",
    "knn_stability",
    "mcdiarmid",
    "mean_gap",
    "quantile_disagreement",
    "query_learner_gap",
    "regularized_erm",
    "replicable_overfitting_probability",
    "resampling_sample_size",
    "rounding_replicability",
    "rstat_disagreement",
    "rstat_replicability",
    "rstat_sample_size",
    "rstat_width",
    "sgd_convex",
    "sgd_nonconvex",
    "sgd_strongly_convex",
    "statistical_query_error",
    "statistical_query_sample_size",
]
