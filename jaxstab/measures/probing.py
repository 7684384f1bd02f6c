"""What the measures that compare two fits at probes have in common."""

import math

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxstab.core.data import Sample
from jaxstab.core.distribution import Part
from jaxstab.core.domain import Domain, Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure
from jaxstab.core.memo import copied
from jaxstab.core.random import Role
from jaxstab.core.trial import Changes, Trial
from jaxstab.measures import partitions
from jaxstab.notes import Note, background

_FEWEST_EFFECTIVE = 100
_USUAL_PROBES = 256


def check_probes(measure: Measure, experiment: Experiment, wanted: int, used: int) -> str | None:
    """Refuse a run that has no probe beside its `used` rows; say so if it has too few."""
    name = f"{type(measure).__name__}()"
    if getattr(measure, "distance", None) == "partition":
        partitions.require_decisions(experiment, name)
    else:
        experiment.require_predictions(name)
    experiment.require_rows(used + 1, f"{name}, with at least one probe,")
    probes = experiment.spare_rows(wanted, used)
    left = f"{probes:,} {experiment.domain.unit}s"
    return background(f"The table leaves {left} as probes.") if probes < wanted else None


def uneven_weights(experiment: Experiment, rows: int, argument: str) -> list[Note]:
    """A warning, if a weighted mean over so few rows is biased by the heavy ones that it misses."""
    if not _are_too_few(experiment, rows):
        return []
    spread, unit = experiment.domain.weight_spread, experiment.domain.unit
    enough, what = math.ceil(_FEWEST_EFFECTIVE * spread), "weights" if unit == "row" else "groups"
    message = (
        f"The {what} are so uneven that {rows:,} {unit}s count as {rows / spread:.2g}, and a "
        f"weighted mean over them is biased. Give {argument}={enough} or more."
    )
    return [Note(message, UserWarning)]


def with_enough_probes(measure: Measure, probes: int, experiment: Experiment) -> Measure:
    """The default number grows where uneven weights would bias a mean over so few."""
    if probes != _USUAL_PROBES or not _are_too_few(experiment, probes):
        return measure
    return copied(measure, probes=math.ceil(_FEWEST_EFFECTIVE * experiment.domain.weight_spread))


def fewest_unbiased(domain: Domain) -> int:
    """How many rows or groups a mean needs, for their total weight to vary by under a tenth."""
    return math.ceil(_FEWEST_EFFECTIVE * (domain.weight_spread - 1))


def _are_too_few(experiment: Experiment, rows: int) -> bool:
    if rows >= fewest_unbiased(experiment.domain):
        return False
    return experiment.spare_rows(rows + 1, experiment.n + 1) >= rows


def in_proportion(trial: Trial, probes: Sample, samples: int) -> Sample:
    """Probes beside so many samples, to take means over: each stratum weighs as in its table."""
    part = Part(Role.PROBES, len(probes), -len(probes), trial.experiment.n, samples)
    return trial.experiment.distribution.in_proportion(probes, part)


def change_ranges(experiment: Experiment) -> dict[str, Range]:
    """Of the prediction, and of the loss if there is one."""
    ranges = {"prediction": Range(0.0, experiment.prediction_range.width)}
    if experiment.has_loss:
        ranges["loss"] = Range(0.0, experiment.loss_range.width)
    return ranges


def change_sizes(experiment: Experiment, changes: Changes) -> dict[str, Float[Array, " n"]]:
    """How far each row's prediction and loss moved, under the keys of `change_ranges`."""
    sizes = {"prediction": changes.prediction}
    return sizes | {"loss": jnp.abs(changes.loss)} if experiment.has_loss else sizes
