import jax
import numpy as np

import jaxstab as js


class Noise(js.measures.Measure):
    def quantities(self, experiment):
        return dict.fromkeys(["own", "learners"], js.measures.Quantity("a uniform draw"))

    def __call__(self, trial):
        keys = {"own": self.random_key(trial), "learners": trial.algorithm_key}
        return {name: jax.random.uniform(key) for name, key in keys.items()}


def test_a_measures_key_is_its_own_whatever_else_is_measured():
    experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), 4)
    both = js.run(experiment, [Noise(prefix="b_"), Noise()], 2000).samples
    draws = np.array([both[name] for name in ("own", "b_own", "learners")])
    assert np.abs(np.corrcoef(draws) - np.eye(3)).max() < 4 / np.sqrt(2000)
    assert abs(draws[0].mean() - 0.5) < 4 / np.sqrt(12 * 2000)
    assert Noise()(js.replay(experiment, 7))["own"] == both["own"][7]
