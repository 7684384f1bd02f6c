import numpy as np
import pandas as pd
import pytest

from jaxstab.intake.columns import matched

PLAIN = pd.DataFrame({"x0": [1.0, 2.0], "x1": pd.Categorical(["a", "b"])})
ENCODED = pd.DataFrame({"x0": [1.0, 2.0], "x1=b": [0.0, 1.0]})
NUMBERED = pd.DataFrame([[5.0, "b"], [6.0, "a"]])


def test_numbered_columns_match_by_position_and_are_encoded():
    found, _ = matched(NUMBERED, ENCODED, PLAIN, "new rows")
    np.testing.assert_array_equal(found, [[5, 1], [6, 0]])


def test_numbered_columns_out_of_order_are_refused():
    with pytest.raises(ValueError, match="lack the table's columns"):
        matched(NUMBERED.iloc[:, ::-1], ENCODED, PLAIN, "new rows")
