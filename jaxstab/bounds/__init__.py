"""What the theorems promise: each as a plain function, and `applicable` to find them for you."""

from jaxstab.bounds.bound import Bound
from jaxstab.bounds.finder import applicable
from jaxstab.bounds.kernels import kernel_ridge
from jaxstab.bounds.privacy import (
    dp_sgd_epsilon,
    gaussian_epsilon,
    laplace_epsilon,
    total_variation,
    total_variation_gap,
)
from jaxstab.bounds.promises import promised_epsilon, promised_total_variation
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
    "dp_sgd_epsilon",
    "gap_sensitivity",
    "gaussian_epsilon",
    "generalization",
    "heavy_hitters_disagreement",
    "heavy_hitters_sample_size",
    "kernel_ridge",
    "knn_stability",
    "laplace_epsilon",
    "mcdiarmid",
    "mean_gap",
    "promised_epsilon",
    "promised_total_variation",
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
    "total_variation",
    "total_variation_gap",
]
