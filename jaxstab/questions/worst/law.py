"""The law that a search found: how it is saved and drawn."""

import itertools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from jaxtyping import Float

from jaxstab.core.domain import Domain
from jaxstab.distributions.atoms import Atoms
from jaxstab.results import archive
from jaxstab.results.plots import axes_to_draw_on
from jaxstab.results.style import COLOURS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# What a law keeps of its domain. These names are in saved files.
FACTS = ("features", "feature_norm", "bits", "labels", "whole_labels", "classes")
_MARKERS = "v^sDoPX"  # the first two both show where they coincide
_AREA_OF_ALL, _LEAST_AREA, _MOST_AREA = 3000, 12, 600  # in square points


class WorstLaw(Atoms, archive.Saved):
    """The `Atoms` that `worst_distribution` found. Its domain is the one that was searched."""

    _takes_padding: ClassVar = True

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `jaxstab.load` reads. Classes are 0, 1, …, and nothing is named.

        Args:
            path: Where to write it.
        """
        archive.write(Path(path).expanduser(), self)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each atom as a mark whose area grows with its probability, and whose colour is its label.

        Features that vary in more than two directions are shown along their two principal ones,
        and in fewer against the label. Of a vector label, the first entry is shown.

        Args:
            ax: Where to draw. By default in a new figure.

        Returns:
            The axes.
        """
        ax, labels = axes_to_draw_on(ax), self.y.reshape(len(self.y), -1)[:, 0]
        axes = [*_coordinates(self.x.reshape(len(labels), -1), self.probabilities).items()]
        (across, x), (up, y) = [*axes, ("label", labels)][:2]
        areas = np.clip(_AREA_OF_ALL * self.probabilities, _LEAST_AREA, _MOST_AREA)
        style: dict[str, Any] = {"alpha": 0.6, "linewidths": 0}
        if len(distinct := np.unique(labels)) > len(COLOURS):
            marks = ax.scatter(x, y, areas, labels, **style)
            ax.figure.colorbar(marks, ax=ax, label="label")
        else:
            for label, colour, marker in zip(distinct, COLOURS, _MARKERS, strict=False):
                own = labels == label
                name = f"label {label:g}: {self.probabilities[own].sum():.1%}"
                ax.scatter(x[own], y[own], areas[own], colour, marker=marker, label=name, **style)
            legend = ax.legend(frameon=False, fontsize="small", loc=2, bbox_to_anchor=(1, 1))
            for handle in legend.legend_handles:
                handle.set_sizes([40])  # type: ignore[union-attr]
        ax.margins(0.15)
        ax.set(xlabel=across, ylabel=up, aspect="equal" if len(axes) == 2 else "auto")
        return ax

    def _state(self) -> dict[str, Any]:
        facts = {name: getattr(self.domain, name) for name in FACTS}
        return {"x": self.x, "y": self.y, "probabilities": self.probabilities} | facts

    @classmethod
    def _restored(cls, state: dict[str, Any]) -> Self:
        within = Domain(**{name: state[name] for name in FACTS})
        return cls(state["x"], state["y"], state["probabilities"], within=within)


def _coordinates(
    x: Float[np.ndarray, "atoms d"], probabilities: Float[np.ndarray, " atoms"]
) -> dict[str, Float[np.ndarray, " atoms"]]:
    """One or two for each atom, by their names."""
    varying = np.flatnonzero(np.ptp(x, axis=0))
    if len(varying) <= 2:
        return {f"feature {j}": x[:, j] for j in (varying if len(varying) else [0])}
    centred = x - probabilities @ x
    _, spreads, directions = np.linalg.svd(np.sqrt(probabilities)[:, None] * centred, False)
    shown = itertools.compress(directions, spreads[:2] >= 1e-6 * spreads[0])
    return {f"principal direction {j}": x @ each for j, each in enumerate(shown, 1)}
