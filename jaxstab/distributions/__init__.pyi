# The public names, for `lazy_loader` and type checkers. It can take them from siblings only.

from .atoms import Atoms as Atoms
from .base import Distribution as Distribution
from .bits import RandomBits as RandomBits
from .categorical import Categorical as Categorical
from .function import from_function as from_function
from .gaussian import GaussianClasses as GaussianClasses
from .gaussian import LinearGaussian as LinearGaussian
from .gaussian import LogisticSphere as LogisticSphere
from .table.table import Table as Table
