"""The types of the rows to predict do not change the fit."""

import numpy as np
import pandas as pd
import pytest

import jaxstab as js

pytest.importorskip("sklearn")


@pytest.mark.parametrize("sites", [[1.0, 2.0], [1.0, 2.5]])
def test_an_estimator_that_picks_by_type_is_fitted_as_without_them(sites):
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    x = pd.DataFrame({"site": np.arange(60) % 6, "dose": np.linspace(0, 1, 60)})
    y, new = 3 * (x.site % 2) + x.dose, pd.DataFrame({"site": sites, "dose": 0.5})
    encoded = OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="int64")
    model = make_pipeline(make_column_transformer(encoded, remainder="passthrough"), Ridge())
    trained = js.fit(js.learners.Sklearn(model, processes=False), (x, y), seed=0)
    np.testing.assert_allclose(trained.predict(new), model.fit(x, y).predict(new), rtol=1e-5)
