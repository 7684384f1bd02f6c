"""Test a replicable algorithm of your own, beside a control that must fail.

Both estimate a coin's bias. One rounds the share of heads on a grid with a random, shared shift.
"""

import jax
import jax.numpy as jnp
from matplotlib import pyplot

import jaxstab as js


class ShiftedRounding(js.learners.Algorithm):
    width: float
    shifted: float  # 1, or 0 for the control: its grid has an edge just at the bias

    def fit(self, key, sample):
        shift = self.shifted * self.width * jax.random.uniform(key)
        return shift + self.width * (jnp.floor((sample.x.mean() - shift) / self.width) + 0.5)


coin = js.distributions.RandomBits(d=1)
experiment = js.Experiment(ShiftedRounding(width=0.125, shifted=1.0), coin, n=1001)
measures = [js.measures.Replicability(), js.measures.Accuracy(truth=0.5, tolerance=0.1)]
axes = {"learner.width": [1 / 32, 1 / 16, 1 / 8, 1 / 4], "learner.shifted": [0.0, 1.0]}
rows = js.sweep(experiment, measures, axes, trials=4000)
print(rows.pivot(index="learner.width", columns=["quantity", "learner.shifted"], values="value"))

js.plots.curve(rows, "replicability", x="learner.width").set_xscale("log", base=2)
pyplot.savefig("theorist.png")
