"""A trial's first pass, in either form of the kernels, without the second pass to cover for it."""

import jax
import numpy as np

import jaxstab as js
from jaxstab import tracing
from jaxstab.core import random
from jaxstab.core.experiment import scope_of
from jaxstab.kernels import passes

# An accelerator's form has long fused kernels, which no user's CPU compiles. On those, LLVM's loop
# vectoriser in jaxlib 0.11 takes exponential time.
_UNVECTORISED = {"xla_backend_optimization_level": 0} if jax.__version_info__[:2] == (0, 11) else {}


def first_passes(experiment, read, form="cpu", perturbation=None, trials=6):
    """`read(trial)` for each trial, and which of them are valid."""

    def one(index):
        key = random.trial_key(random.seed_words(0), index)
        trial = js.Trial(experiment, key, perturbation or js.perturbations.ReplaceOne())
        return passes.first_pass(lambda: read(trial))

    batch = jax.jit(jax.vmap(one), compiler_options=_UNVECTORISED if form == "gpu" else None)
    with scope_of(experiment).entered(), tracing.traced_for(form):
        values, valid = jax.device_get(batch(np.arange(trials, dtype=np.uint32)))
    each = [jax.tree.map(lambda a, t=t: a[t], values) for t in range(trials)]
    return each, np.ones(trials, bool) if valid is None else valid


def both_fits(trial):
    neighbour = trial.neighbour()
    return (trial.sample.dense(), neighbour.before.model), (neighbour.sample, neighbour.model)
