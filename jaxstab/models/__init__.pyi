# The public names, for `lazy_loader` and type checkers. It can take them from siblings only.

from .architecture import Architecture as Architecture
from .equinox_modules import from_equinox as from_equinox
from .flax_modules import from_flax as from_flax
from .linear import Linear as Linear
from .mlp import MLP as MLP
