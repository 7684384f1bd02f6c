"""What the engine can run."""

import abc

import equinox as eqx
from jaxtyping import Array, PyTree, UInt32

from jaxstab.core.experiment import Experiment
from jaxstab.engine import cautions


class Task(eqx.Module):
    """Independent trials, written for one. Its floats and arrays are arguments of its program."""

    experiment: Experiment

    @abc.abstractmethod
    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> PyTree:
        """The arrays that the trial with this number gives."""

    def cautions(self) -> list[str]:
        """What to warn of before it runs."""
        return cautions.of_experiment(self.experiment)
