"""How far can a clinical risk model be trusted, on average and for each patient?

Needs scikit-learn. Any estimator or pipeline can take the place of this one.
"""

from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxstab as js

patients, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
model = js.learners.Sklearn(make_pipeline(StandardScaler(), LogisticRegression()))
fits = js.refit(model, (patients, progression > 200), js.designs.Bootstrap(), trials=200)

print(fits.optimism("auc"), end="\n\n")
print("The patients whose risk is least certain:")
print(fits.instability(threshold=0.2).nlargest(5, "mape").join(patients[["age", "bmi"]]).round(2))
fits.plot_instability(threshold=0.2).savefig("tabular.png")
