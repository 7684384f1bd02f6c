"""What to measure in each trial. The measures of one run share samples and fits."""

from jaxstab.core.measure import Masked, Measure, Quantity
from jaxstab.measures.accuracy import Accuracy
from jaxstab.measures.agreement import Agreement
from jaxstab.measures.answers import QueryError
from jaxstab.measures.average import AverageStability
from jaxstab.measures.baselines import SampleChange, SeedChange
from jaxstab.measures.excess import ExcessRisk
from jaxstab.measures.gap import Gap
from jaxstab.measures.global_stability import GlobalStability
from jaxstab.measures.parameters import ParameterChange
from jaxstab.measures.replicability import Replicability
from jaxstab.measures.rounding import RoundingCost
from jaxstab.measures.score import Score
from jaxstab.measures.stability import Churn, Stability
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
