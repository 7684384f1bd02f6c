# The public names, for `lazy_loader` and type checkers. It can take them from siblings only.

from .algorithm import Algorithm as Algorithm
from .algorithm import item_shares as item_shares
from .bagged import Bagged as Bagged
from .choice import ReplicableChoice as ReplicableChoice
from .coin import CoinTest as CoinTest
from .correlated import CorrelatedSampling as CorrelatedSampling
from .correlated import correlated_sample as correlated_sample
from .erm import LogisticRegression as LogisticRegression
from .erm import Mean as Mean
from .erm import Ridge as Ridge
from .functions import from_functions as from_functions
from .gd import GD as GD
from .heavy_hitters import HeavyHitters as HeavyHitters
from .knn import KNN as KNN
from .lasso import Lasso as Lasso
from .quantile import ReplicableQuantile as ReplicableQuantile
from .query import QueryLearner as QueryLearner
from .replicable import ReplicableQueries as ReplicableQueries
from .replicable import ReplicableQueryLearner as ReplicableQueryLearner
from .rounded import Rounded as Rounded
from .scoring import Learner as Learner
from .sgd import SGD as SGD
from .sklearn import Sklearn as Sklearn
from .statistical import StatisticalQueries as StatisticalQueries
