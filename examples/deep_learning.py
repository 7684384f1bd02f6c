"""As the step size decays, does an image seen early move a network more than one seen late?

Needs flax and scikit-learn. Raise the trials and the epochs on an accelerator.
"""

from flax import linen
from matplotlib import pyplot
from sklearn.datasets import load_digits

import jaxstab as js


class Net(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.Conv(8, (4, 4), strides=2, padding="VALID", use_bias=False)(x)
        x = linen.relu(linen.BatchNorm(use_running_average=not train, momentum=0.8)(x))
        return linen.Dense(10)(x.reshape(len(x), -1))


x, y = load_digits(return_X_y=True)
digits = js.distributions.Table(x.reshape(-1, 8, 8, 1) / 16, y, classes=10)
loss, rate = js.losses.CrossEntropy(), js.schedules.InverseTime(0.8)
sgd = js.learners.SGD(loss, epochs=3, learning_rate=rate, batch_size=20, order="fixed", model=Net())
rows = {"early": 0, "late": 99}
measures = [
    js.measures.Trajectory(1, js.perturbations.ReplaceOne(row), normalize=True, prefix=f"{name}_")
    for name, row in rows.items()
]
result = js.run(js.Experiment(sgd, digits, n=100), measures, trials=24)

ax = None
for name in rows:
    print(name, result[f"{name}_step_distance[15]"])
    ax = js.plots.trajectory(result, f"{name}_step_distance", ax=ax, label=name, steps_per_epoch=5)
pyplot.savefig("deep_learning.png")
