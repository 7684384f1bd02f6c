"""Where labelled rows come from."""

from jaxstab.core.distribution import Distribution
from jaxstab.distributions.bits import RandomBits
from jaxstab.distributions.categorical import Categorical
from jaxstab.distributions.function import from_function
from jaxstab.distributions.gaussian import GaussianClasses, LinearGaussian, LogisticSphere
from jaxstab.distributions.table.table import Table

__all__ = [
    "Categorical",
    "Distribution",
    "GaussianClasses",
    "LinearGaussian",
    "LogisticSphere",
    "RandomBits",
    "Table",
    "from_function",
]
