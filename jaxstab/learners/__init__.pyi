# The public names, for `lazy_loader` and type checkers. It can take them from siblings only.

from .bagged import Bagged as Bagged
from .base import Learner as Learner
from .functions import from_functions as from_functions
from .gradient.gd import GD as GD
from .gradient.sgd import SGD as SGD
from .host.sklearn import Sklearn as Sklearn
from .knn.learner import KNN as KNN
from .linear.erm import LogisticRegression as LogisticRegression
from .linear.erm import Mean as Mean
from .linear.erm import Ridge as Ridge
from .linear.lasso import Lasso as Lasso
from .private.dpsgd import DPSGD as DPSGD
from .private.noisy import Noisy as Noisy
from .query.learner import QueryLearner as QueryLearner
from .replicable.algorithm import Algorithm as Algorithm
from .replicable.algorithm import item_shares as item_shares
from .replicable.choice import ReplicableChoice as ReplicableChoice
from .replicable.coin import CoinTest as CoinTest
from .replicable.correlated import CorrelatedSampling as CorrelatedSampling
from .replicable.correlated import correlated_sample as correlated_sample
from .replicable.heavy_hitters import HeavyHitters as HeavyHitters
from .replicable.quantile import ReplicableQuantile as ReplicableQuantile
from .replicable.rounded import Rounded as Rounded
from .replicable.rstat import ReplicableQueries as ReplicableQueries
from .replicable.rstat import ReplicableQueryLearner as ReplicableQueryLearner
from .replicable.statistical import StatisticalQueries as StatisticalQueries
