"""Which head should go on fixed features: which errs least, and which changes least?

Needs scikit-learn. The pixels of its digits stand in for the embeddings of your own encoder.
"""

from matplotlib import pyplot
from sklearn.datasets import load_digits

import jaxstab as js

pixels, digit = load_digits(return_X_y=True)
table = js.distributions.Table(pixels / 16, digit, classes=10)
heads = {
    "logistic": js.learners.LogisticRegression(l2=1e-3),
    "cosine k-NN": js.learners.KNN(5, metric="cosine"),
    "kernel ridge": js.learners.KernelRidge(l2=1e-3, bandwidth=2),
}
shown = {"risk": "error rate on other rows", "churn": "decisions that flip if one row is replaced"}
measures = [js.measures.Gap(), js.measures.Churn()]
found = js.compare(heads, table, 300, measures, 100, loss=js.losses.ZeroOne(), quantities=shown)
print(found)

figure, panels = pyplot.subplots(1, 2, figsize=(8, 2), sharey=True, layout="constrained")
for panel, (quantity, label) in zip(panels, shown.items(), strict=True):
    for name, result in found.items():
        each = result[quantity]
        panel.plot([each.low, each.high], [name, name], color="C0")
        panel.plot(each.value, name, "o", color="C0")
    panel.locator_params(axis="x", nbins=4)
    panel.set(xlabel=label, xlim=(0, None), ylim=(2.5, -0.5))
figure.savefig("heads.png")
