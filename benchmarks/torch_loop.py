"""`Torch` against a plain joblib loop: `python -m benchmarks.torch_loop [TRIALS]`.

Both sides fit pairs of one network with the same loop, on all cores. Each is warmed up, and then
the two take turns; the best of the rounds is shown.
"""

import sys

import joblib
import numpy as np
import torch
from torch import nn

import jaxstab as js
from benchmarks.adapter import PROBES, D, N, beside_loop, draw

_EPOCHS = 10


def build():
    return nn.Sequential(nn.Linear(D, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 2))


def train(module, x, y):
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(_EPOCHS):
        for rows in torch.randperm(len(x)).split(32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(x[rows]), y[rows]).backward()
            optimizer.step()


def stability(seed):
    def predictions():
        torch.manual_seed(seed)
        train(module := build(), torch.Tensor(x), torch.tensor(y))
        with torch.no_grad():
            return module.eval()(torch.Tensor(probes)).softmax(1)[:, 1].numpy()

    rng = np.random.default_rng(seed)
    (x, y), (probes, _), row = draw(rng, N), draw(rng, PROBES), rng.integers(N)
    before = predictions()
    (x[row],), (y[row],) = draw(rng, 1)
    return np.abs(before - predictions()).mean()


def race(trials: int = 96) -> dict:
    experiment = js.Experiment(
        js.learners.Torch(build, train), js.distributions.GaussianClasses(D), N
    )

    def ours(trials):
        result = js.run(experiment, js.measures.Stability(PROBES), trials, progress=False)
        return result.samples["prediction_change"]

    def loop(trials):
        return np.array(joblib.Parallel(n_jobs=-1)(map(joblib.delayed(stability), range(trials))))

    return {"trials": trials} | beside_loop("Torch", ours, loop, trials)


if __name__ == "__main__":
    print(race(*map(int, sys.argv[1:])))
