"""In tails and quantiles, a failed trial is worse than any other."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js


class Failing(js.measures.Measure):
    def quantities(self, experiment):
        return {
            worst: js.measures.Quantity("a draw", range=js.Range(0, 1), worst=worst)
            for worst in ("smallest", "largest")
        }

    def __call__(self, trial):
        value = jax.random.uniform(self.random_key(trial))
        return dict.fromkeys(("smallest", "largest"), jnp.where(value < 0.3, jnp.nan, value))


def test_a_failed_trial_ranks_worst():
    experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), 4)
    with pytest.warns(Warning, match="trials failed"):
        result = js.run(experiment, Failing(), 101)
    for name, worst in ("smallest", -np.inf), ("largest", np.inf):
        values = np.where(np.isnan(result.samples[name]), worst, result.samples[name])
        assert result.tail(name, at_least=0.9).value == (values >= 0.9).mean()
        assert result.tail(name, below=0.9).value == (values < 0.9).mean()
        for q in 0.1, 0.5:
            found = result.quantile(name, q)
            assert found.low <= found.value <= found.high
            assert found.value == np.sort(values)[int(np.ceil(101 * q)) - 1]
