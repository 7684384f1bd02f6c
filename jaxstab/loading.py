"""`load`."""

import os
import zipfile
from pathlib import Path
from typing import Any

from jaxstab.bounds.bound import Bound
from jaxstab.core.domain import Range
from jaxstab.core.measure import Quantity
from jaxstab.questions.certify import Certificate
from jaxstab.questions.compare import Comparison
from jaxstab.questions.family import FamilyResult
from jaxstab.questions.privacy.report import PrivacyAudit
from jaxstab.questions.ranking import Influence
from jaxstab.questions.refits import refits
from jaxstab.questions.replicable.law import OutputLaw
from jaxstab.questions.replicable.make import Replicated
from jaxstab.questions.sample_size import SampleSize
from jaxstab.questions.tail.report import Tail
from jaxstab.questions.worst.bracket import WorstCase
from jaxstab.questions.worst.law import WorstLaw
from jaxstab.questions.worst.supremum import WorstDistribution
from jaxstab.questions.worst.witness import Witness
from jaxstab.results import archive
from jaxstab.results.display import Sentences, TextTable
from jaxstab.results.report import Report, Snapshot
from jaxstab.results.result import Result, Subject
from jaxstab.stats.estimate import Estimate
from jaxstab.stats.summary import Summary
from jaxstab.sweeps.store.stored import StoredSweep, load_sweep

# All that a file may ask to have built. Their names, and those of their fields, are a format.
_KINDS = (
    *(Certificate, Comparison, FamilyResult, Influence, Result, SampleSize, StoredSweep, WorstCase),
    *(OutputLaw, PrivacyAudit, Replicated),
    *(Bound, Estimate, Quantity, Range, Sentences, Snapshot, Subject, TextTable, Witness),
    *(WorstDistribution, WorstLaw),
    *refits.KINDS,
    Tail,
)
_BUILDERS = {kind.__name__: archive.builder(kind) for kind in _KINDS}
_BUILDERS |= {"Summary": Summary.known, "Moments": Summary.of_sums}  # the second is of format 1


def load(path: str | os.PathLike[str]) -> Any:
    """Read what any result's `save` wrote, a witness, a worst law, or the folder of a sweep.

    It runs no stored code. So what comes back has its numbers, notes and bounds, but no experiment.

    Args:
        path: The file or the folder.

    Returns:
        A result of the kind that was saved, such as a `Result`, `Comparison` or `StoredSweep`.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> js.run(experiment, js.measures.Stability(), trials=200).save("change.jaxstab")
        >>> js.load("change.jaxstab")["max_prediction_change"].value
        0.125
    """
    path = Path(path).expanduser()
    if path.is_dir():
        return load_sweep(path)
    if zipfile.is_zipfile(path) and not archive.holds_one(path):
        return Witness.load(path)
    return archive.read(path, _BUILDERS, Report, Witness, WorstLaw)
