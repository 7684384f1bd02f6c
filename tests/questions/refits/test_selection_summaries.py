"""`selection` finds each feature's weight, however a summary lays the weights out."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso

import jaxstab as js
from jaxstab.hosted.plain import plain
from jaxstab.hosted.summaries import Layout

X = np.random.default_rng(0).normal(size=(40, 3))
Y = X @ [0.0, 1.0, 2.0]
NAMES = ["x0", "x1", "x2"]


@pytest.mark.parametrize(
    "summary",
    [
        lambda f: pd.DataFrame(f.coef_, NAMES, ["weight"]),
        lambda f: pd.DataFrame({"weight": f.coef_, "size": abs(f.coef_)}, NAMES),
        lambda f: f.coef_[:, None],
    ],
    ids=["one column", "two columns", "array"],
)
@pytest.mark.slow
def test_a_summary_may_have_a_row_for_each_feature(summary):
    fits = js.refit(js.learners.Sklearn(Lasso(0.3), summary=summary), (X, Y), trials=4)
    weights = [Lasso(0.3).fit(X.repeat(each, 0), Y.repeat(each)).coef_ for each in fits.counts]
    expected = dict(zip(NAMES, np.mean(np.array(weights) != 0, 0), strict=True))
    assert fits.selection().frequencies.frequency.to_dict() == expected


def test_a_reordered_series_without_names_keeps_each_weight_with_its_feature():
    """Sorting may leave a `RangeIndex`, as it does if it reverses the entries."""
    weights = pd.Series([0.0, 1.0, 2.0])
    orders = weights, weights[::-1], weights.set_axis([0, 1, 2]).iloc[[1, 2, 0]]
    for first in orders:
        layout = Layout.of(plain(first), (), 3)
        for other in orders:
            assert layout.encoded(plain(other))[1:].tolist() == first.tolist()
