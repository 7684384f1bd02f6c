# The public names, for `lazy_loader` and type checkers. It can take them from siblings only.

from .answers import Accuracy as Accuracy
from .answers import QueryError as QueryError
from .base import Masked as Masked
from .base import Measure as Measure
from .base import Quantity as Quantity
from .excess import ExcessRisk as ExcessRisk
from .gap import Gap as Gap
from .replicability import Agreement as Agreement
from .replicability import GlobalStability as GlobalStability
from .replicability import Replicability as Replicability
from .rounding import RoundingCost as RoundingCost
from .score import Score as Score
from .stability import AverageStability as AverageStability
from .stability import Churn as Churn
from .stability import ParameterChange as ParameterChange
from .stability import SampleChange as SampleChange
from .stability import SeedChange as SeedChange
from .stability import Stability as Stability
from .trajectory import Trajectory as Trajectory
