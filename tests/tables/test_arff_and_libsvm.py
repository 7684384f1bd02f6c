import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxstab.tables import read_table

ARFF = """% made up
@RELATION 'a sample'
@ATTRIBUTE 'owner\\'s age' REAL % in years
@attribute "seen" date 'yyyy-MM-dd'
@attribute zone{1, 2,
    10}
@attribute remark string
@attribute town {'Köln, am Rhein',NA}
@DATA
+1.5e0, 2020-01-01, 10, '5% off', 'Köln, am Rhein' % checked

?,?,2,"a, b",NA
3.,2020-01-03,1,'5% off',NA
"""
PLAIN = "@relation r\n@attribute x numeric\n@attribute y {7,3}\n@data\n"
LIBSVM = "# made up\n+1 1:0.5 3:-1 # first\n-1 2:2.5e-1\t3:1 \n\n-1\n"


def test_arff_attributes_are_read_as_declared(write):
    table = read_table(write(ARFF), "town", missing="keep")
    assert table.feature_names == ("owner's age", "zone=1", "zone=2", "zone=10", "remark=a, b")
    assert_array_equal(table.x, [[1.5, 0, 0, 1, 0], [np.nan, 0, 1, 0, 1], [3, 1, 0, 0, 0]])
    assert (table.classes, table.y.tolist()) == (("Köln, am Rhein", "NA"), [0, 1, 1])
    assert table.lines.tolist() == [10, 12, 13]


def test_a_sparse_arff_row_leaves_out_zeros_and_first_values(write):
    table = read_table(write(PLAIN + "{0 2.5}\n{}\n{0 -1, 1 3}\n"), "y", task="regression")
    assert (table.x[:, 0].tolist(), table.y.tolist()) == ([2.5, 0, -1], [7, 7, 3])


def test_an_arff_string_that_never_repeats_is_left_out(write):
    rows = "".join(f"{n * n},{n / 2},{3 + n % 2 * 4}\n" for n in range(8))
    path = write(PLAIN.replace("r\n", "r\n@attribute ticket string\n") + rows)
    assert read_table(path, "y").feature_names == ("x",)
    assert read_table(path, "y", categorical="ticket").x.shape == (8, 9)


@pytest.mark.parametrize("target", ["label", "y", 0, -1])
def test_a_libsvm_label_is_the_target(write, target):
    table = read_table(write(LIBSVM, "sample"), target)
    assert table.x.tolist() == [[0.5, 0, -1], [0, 0.25, 1], [0, 0, 0]]
    assert (table.classes, table.y.tolist()) == (("-1", "1"), [1, 0, 0])
    assert (table.feature_names, table.lines.tolist()) == (("x1", "x2", "x3"), [2, 3, 5])


def test_a_libsvm_query_is_a_group_and_no_feature(write):
    path = write("3 qid:4 0:0.5 1:1\n1 qid:4 1:3\n2 qid:9 0:1\n")
    assert read_table(path, 0).x.tolist() == [[0.5, 1], [0, 3], [1, 0]]
    assert read_table(path, 0, group="qid").groups.tolist() == [0, 0, 1]


def test_times_of_day_are_no_libsvm_pairs(write):
    path = write("y\tat\n1\t10:00\n0\t11:00\n1\t10:00\n")
    assert read_table(path, "y", categorical="at").feature_names == ("at=11:00",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN + "1,7\nabc,3\n", "Line 6, column 'x': 'abc' is not a number"),
        (PLAIN + "1,7\n2,4\n", "Line 6, column 'y': '4' is not among its values"),
        (PLAIN + "1,7\n2,3,{5}\n", "Line 6 has 3 cell"),
        (PLAIN + "{0 1, 2 3}\n", "Line 5: '2' is no attribute's index"),
        (PLAIN.replace("numeric", "relational"), "Line 2: .* is no numeric"),
        (PLAIN.replace("@data", ""), "no @data line"),
        (LIBSVM + "1,2 1:3\n", "Line 6: .* single number as its label"),
        (LIBSVM + "1 1:3 2:\n", "Line 6: .* is no LIBSVM row"),
        (LIBSVM + "1 1:3 1:4\n", "Line 6 gives an index twice"),
        (LIBSVM + "1 9000000000:3\n", "the limit is"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(write, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(write(content), "y")
