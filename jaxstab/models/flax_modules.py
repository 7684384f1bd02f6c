"""Flax modules, of both the linen and the NNX kind, as architectures."""

import importlib
import sys
from typing import Any

from jaxstab import checks
from jaxstab.models.architecture import Architecture
from jaxstab.models.linen_model import LinenModel, as_variables
from jaxstab.models.nnx_model import NnxModel


def from_flax(model: Any, variables: Any = None) -> Architecture:
    """A Flax module, which takes a batch of rows and gives their scores.

    Dropout and batch statistics are on while training and off while predicting. To that end an NNX
    module is switched with `train()` and `eval()`, and `__call__` is given whichever it has of the
    flags `train`, `training`, `is_training`, `deterministic` and `use_running_average`.

    Args:
        model: A linen module, or for NNX `build(rngs) -> module`; each trial then draws its own
            first weights. Or an NNX module, and then every fit starts from the weights that it has.
        variables: For a linen module, pretrained variables to start from, in the form that
            `module.init` gives. Layers that they lack, such as a new head, are drawn in each trial.

    Returns:
        An `Architecture`, for `model=` of `GD` or `SGD`.

    Examples:
        >>> from flax import linen
        >>> model = js.models.from_flax(linen.Dense(1))
        >>> gd = js.learners.GD(js.losses.Squared(), steps=1, learning_rate=0.5, model=model)
        >>> fitted = js.fit(gd, ([1.0, -1.0], [5.0, 1.0]), seed=0)  # y = 2x + 3
        >>> round(float(fitted.predict([[2.0]])[0]), 3)
        7.0
    """
    if is_flax_module(model, "linen"):
        if model.scope is not None:
            model, bound = model.unbind()
            variables = bound if variables is None else variables
        return LinenModel(model, None if variables is None else as_variables(variables))
    checks.function("model", model, "build(rngs) -> NNX module, or a Flax module")
    if variables is not None:
        raise ValueError("variables is for a linen module. An NNX module holds its own.")
    try:
        importlib.import_module("flax.nnx")
    except ImportError as error:
        raise ImportError("from_flax needs Flax. Install it: pip install flax") from error
    return NnxModel.of(model)


def is_flax_module(model: Any, kind: str) -> bool:
    """Whether `model` is a module of `flax.<kind>`. Flax is not imported to find out."""
    library = sys.modules.get(f"flax.{kind}")
    return library is not None and isinstance(model, library.Module)
