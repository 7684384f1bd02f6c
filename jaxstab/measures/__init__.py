"""What to measure in each trial. The measures of one run share samples and fits."""

from jaxstab.core.measure import Masked, Measure, Quantity
from jaxstab.measures.answers import Accuracy, QueryError
from jaxstab.measures.excess import ExcessRisk
from jaxstab.measures.gap import Gap
from jaxstab.measures.replicability import Agreement, GlobalStability, Replicability
from jaxstab.measures.rounding import RoundingCost
from jaxstab.measures.score import Score
from jaxstab.measures.stability import (
    AverageStability,
    Churn,
    ParameterChange,
    SampleChange,
    SeedChange,
    Stability,
)
from jaxstab.measures.trajectory import Trajectory

__all__ = [
    "Accuracy",
    "Agreement",
    "AverageStability",
    "Churn",
    "ExcessRisk",
    "Gap",
    "GlobalStability",
    "Masked",
    "Measure",
    "ParameterChange",
    "Quantity",
    "QueryError",
    "Replicability",
    "RoundingCost",
    "SampleChange",
    "Score",
    "SeedChange",
    "Stability",
    "Trajectory",
]
