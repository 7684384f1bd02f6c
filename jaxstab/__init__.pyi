# The public names. `lazy_loader` reads this file, and so do type checkers.

from . import adaptive as adaptive
from . import bounds as bounds
from . import designs as designs
from . import distributions as distributions
from . import learners as learners
from . import losses as losses
from . import measures as measures
from . import models as models
from . import perturbations as perturbations
from . import plots as plots
from . import projections as projections
from . import schedules as schedules
from . import testing as testing
from .core.data import Dataset as Dataset
from .core.data import Edits as Edits
from .core.data import Sample as Sample
from .core.declarations import Declaration as Declaration
from .core.domain import Domain as Domain
from .core.domain import Range as Range
from .core.experiment import Experiment as Experiment
from .core.learner import Pair as Pair
from .core.model import Fitted as Fitted
from .core.trial import Trial as Trial
from .engine.errors import FailedTrialsWarning as FailedTrialsWarning
from .engine.errors import Interrupted as Interrupted
from .engine.run import replay as replay
from .engine.run import run as run
from .loading import load as load
from .notes import Note as Note
from .questions.bias_variance import bias_variance as bias_variance
from .questions.certify import certify as certify
from .questions.compare import compare as compare
from .questions.family import worst_over as worst_over
from .questions.influence import influence as influence
from .questions.refits.refit import refit as refit
from .questions.replicable.fit import fit as fit
from .questions.replicable.law import output_law as output_law
from .questions.replicable.make import make_replicable as make_replicable
from .questions.sample_size import sample_size as sample_size
from .questions.worst.bracket import worst_case as worst_case
from .questions.worst.witness import Witness as Witness
from .results.result import Result as Result
from .stats.estimate import Estimate as Estimate
from .sweeps.store.stored import load_sweep as load_sweep
from .sweeps.sweep import log_range as log_range
from .sweeps.sweep import sweep as sweep
from .tables import read_table as read_table

__version__: str
_IMPORTED_AT: int
