"""Looks at one trial again, to tell why it failed or how large its predictions were."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, UInt32

from jaxstab.core import trees
from jaxstab.core.data import Sample
from jaxstab.core.experiment import Experiment
from jaxstab.core.fit import Fit
from jaxstab.core.host_calls import Failures
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Recipe
from jaxstab.engine.task import Task

_ROWS = 1024
_BLOW_UP = "If values that large are right, raise the Experiment's blow_up."


class Cause(NamedTuple):
    """Why a trial failed, with advice.

    Attributes:
        mistake: Whether it lies in how the experiment is set up. A fit that diverges is a finding.
    """

    text: str
    mistake: bool = False


class Examination(Task):
    """What is sound in a trial: its rows, its models, and their predictions and losses."""

    recipe: Recipe

    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> dict[str, Array]:
        trial, experiment = self.recipe.trial(seed, index), self.recipe.experiment
        changes = [change for measure in self.recipe.measures for change in measure.perturbations]
        fits = [*(trial.neighbour(change).after for change in changes), trial.fit]
        rows = [trial.sample]
        if experiment.spare_rows(_ROWS, experiment.n):
            rows.append(trial.test_rows(_ROWS))
        found = {"rows": _all([jnp.isfinite(each.magnitude()) for each in rows])}
        found["model"] = trees.bounded([fit.model for fit in fits], jnp.inf)
        found["model in scale"] = _all([fit.sound for fit in fits])
        if experiment.learner.declaration.predicts:
            seen = [_scored(experiment, fit, each) for fit in fits for each in rows]
            found |= {key: _all([each[key] for each in seen]) for key in seen[0]}
            found["largest prediction"] = jnp.abs(trial.fit.predictions(rows[-1])).max()
        return found


def examine(recipe: Recipe, seed: int, trial: int, executor: Executor) -> dict[str, float]:
    task = Examination(recipe.experiment, recipe)
    found = executor.gather(task, seed, trial, trial + 1, few=True)
    return {name: float(values[0]) for name, values in found.items()}


def cause_of_failure(
    recipe: Recipe, seed: int, trial: int | None, executor: Executor, failures: Failures
) -> Cause:
    """The first thing that went wrong, in the order in which a trial computes."""
    declared = recipe.experiment.learner.declaration
    if reported := failures.text():
        return Cause(f"The learner reported: {reported}.", mistake=True)
    sound = {} if trial is None else examine(recipe, seed, trial, executor)
    advice = declared.failure_advice
    if advice is None:
        advice = "Lower the learning rate or scale the features." if declared.iterations else ""
    causes = {
        "rows": Cause(
            "The distribution drew a row that is NaN, infinite or outside its domain. If a sampler "
            "of yours seldom draws a label other than 0 and 1, give it label_range= or classes=.",
            mistake=True,
        ),
        "model": Cause(f"A fitted model held NaN or infinity. {advice}".rstrip()),
        "model in scale": Cause(f"A fitted model blew up. {advice} {_BLOW_UP}"),
        "predictions": Cause(
            "A model was sound, but predicted NaN, infinity or a value outside its declared "
            "prediction_range. Check predict, and that range.",
            mistake=not declared.iterations,
        ),
        "predictions in scale": Cause(f"A fitted model blew up. {advice} {_BLOW_UP}"),
        "losses": Cause(
            f"The predictions were sound, but {type(recipe.experiment.loss).__name__} gave NaN or "
            "infinity on them. Check that they are what the loss takes, such as probabilities.",
            mistake=not declared.iterations,
        ),
    }
    cause = next((causes[key] for key in causes if not sound.get(key, True)), None)
    if cause is None and (raised := failures.text(in_fit=False)):
        cause = Cause(f"A function that a measure calls on the host failed: {raised}.")
    cause = cause or Cause(
        "A measure's own value, or a further fit or row that it asked for, was NaN or infinite, "
        "or blew up. `replay` gives that trial's parts."
    )
    return cause._replace(text=" ".join(cause.text.split()))


def _scored(experiment: Experiment, fit: Fit, rows: Sample) -> dict[str, Array]:
    outputs = experiment.learner.outputs(fit.model, rows)
    checked = fit.predictions(rows)
    losses = experiment.loss.of_outputs(outputs._replace(prediction=checked), rows.y)
    return {
        "predictions": trees.bounded(outputs.prediction, jnp.inf),
        "predictions in scale": jnp.isfinite(checked).all(),
        "losses": jnp.isfinite(losses).all(),
    }


def _all(conditions: list[Array]) -> Array:
    return jnp.stack(conditions).all()
