"""What the measures that compare two fits at probes have in common."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxstab.core.domain import Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure
from jaxstab.core.trial import Changes


def check_probes(measure: Measure, experiment: Experiment, wanted: int, used: int) -> str | None:
    """Refuse a run that has no probe beside its `used` rows; give a caveat if it has too few."""
    name = f"{type(measure).__name__}()"
    experiment.require_predictions(name)
    experiment.require_rows(used + 1, f"{name}, with at least one probe,")
    probes = experiment.spare_rows(wanted, used)
    return f"The table leaves {probes:,} rows as probes." if probes < wanted else None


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
