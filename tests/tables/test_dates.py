"""Reading the time of each row, and seeing whether rows depend on their neighbours."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxstab.tables import read_table

DAYS = pd.date_range("2023-11-20 09:30", periods=90, freq="26h")
RNG = np.random.default_rng(0)
WALK, A, NOISE = RNG.normal(size=90).cumsum(), *RNG.normal(size=(2, 90))


def table(dates, y=WALK, name="date", **others):
    return pd.DataFrame({name: dates, "a": A[: len(y)], "y": y} | others)


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y-%m-%dT%H:%M:%SZ", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y"),
        *("%d.%m.%y", "%m/%d/%y %I:%M %p", "%d-%b-%y", "%A, %B %d, %Y", "%d %B %Y %H:%M"),
    ],
)
def test_dates_are_ordered_however_they_are_written(form, tmp_path):
    frame = table(DAYS.strftime(form)).sample(90, random_state=0)
    frame.to_csv(tmp_path / "days.csv", index=False)
    for time in None, "date":
        data = read_table(tmp_path / "days.csv", "y", time=time)
        assert_array_equal(data.dates.times.argsort().argsort(), frame.index)
        assert (data.feature_names, bool(data.dates.dependence)) == (("a",), time is None)
    assert read_table(tmp_path / "days.csv", "y", time=False).dates is None


@pytest.mark.parametrize(
    "cells",
    [
        ["2023Q4", "2024Q1", "2024Q2"],
        ["Nov-23", "Dec-23", "Jan-24"],
        ["Jan 30", "Jan 31", "Feb 1"],
        ["11.2023", "12.2023", "01.2024"],
        ["23/12/30", "23/12/31", "24/01/01"],
        ["01/02/2024", "02/02/2024", "01/03/2024"],
        ["01/02/2024", "01/03/2024", "02/01/2024"],
        ["9:30", "10:15", "1:00 PM"],
        ["9", "10", "11.5"],
    ],
)
def test_other_times_keep_their_order(cells):
    times = read_table(table(cells, WALK[:3], "when"), "y", time="when").dates.times
    assert (np.diff(times) > 0).all()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "02/01/2024", "01/01/2024", "03/03/2024"], "Row 1.* day or the month"),
        (["2024-01-01", "soon", "2024-01-03"], "Row 2.* 'soon' is no date"),
        (["13/01/2024", "01/14/2024", "15/01/2024"], "Row 2.* not written like the others"),
        (["2024-01-01", "", "2024-01-03"], "Row 2.* missing"),
    ],
)
def test_a_time_that_cannot_be_read_is_refused(cells, message):
    with pytest.raises(ValueError, match=message):
        read_table(table(cells, WALK[: len(cells)]), "y", time="date")


def depends(frame, **options):
    return bool((dates := read_table(frame, "y", **options).dates) and dates.dependence)


def test_dependence_is_found_in_labels_errors_slopes_and_panels():
    rng, days = np.random.default_rng(1), pd.date_range("2020-01-01", periods=600)
    a, noise = rng.normal(size=(2, 600))
    smooth = np.convolve(rng.normal(size=604), np.ones(5), "valid")
    for y in smooth, smooth > 0, 100 * a + smooth, a * np.linspace(-2, 2, 600) + noise / 2:
        assert depends(pd.DataFrame({"date": days, "a": a, "y": y}), exclude="date")
    assert depends(pd.DataFrame({"date": np.tile(days[:20], 30), "a": a, "y": smooth}))
    assert depends(table(np.arange(1930, 2020), name="Year"))
    assert depends(table(2000 + np.arange(90) // 12, name="year", month=np.arange(90) % 12 + 1))


def test_a_date_that_only_describes_a_row_raises_no_alarm():
    assert not depends(table(DAYS, name="date_of_birth"))
    assert not depends(table(2000 + np.arange(90) // 9, name="year"))
    assert not depends(table(DAYS, NOISE, age=np.arange(90) / 365))
    assert not depends(table(DAYS[np.arange(90) % 3], np.sort(NOISE)))
    visits = table(DAYS[np.arange(90) // 3], np.repeat(NOISE[:30], 3), patient=np.arange(90) // 3)
    assert not depends(visits)
    assert depends(visits, group=False)


@pytest.mark.slow
def test_false_alarms_are_rare():
    rng, alarms = np.random.default_rng(2), 0
    for rows in [30, 100, 400] * 40:
        days = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, rows, rows), "D")
        x = pd.DataFrame(rng.standard_t(2, size=(rows, 3)), columns=[*"abc"]).assign(date=days)
        for y in x.a * rng.standard_cauchy(rows), rng.permutation(rows) < rows / 10:
            alarms += depends(x.assign(y=y).sort_values("y"))
    assert alarms <= 1  # of 240, at a chance of at most 0.001 each


@pytest.mark.parametrize("form", ["%b-%y", "%m/%d/%y"])
def test_years_of_two_digits_may_begin_before_1969(form):
    years = pd.date_range("1959-01-01", periods=60, freq="12MS").strftime(form)
    data = read_table(table(years, WALK[:60]), "y", time="date")
    assert_array_equal(np.argsort(data.dates.times), np.arange(60))


def test_a_duration_is_a_number_of_days():
    stays = pd.to_timedelta(np.arange(90) % 20 * 36, "h")
    assert_array_equal(read_table(table(stays, name="stay"), "y").x[:, 0], np.arange(90) % 20 * 1.5)
    assert read_table(table(stays, name="stay"), "stay").task == "regression"


def test_a_target_that_its_features_add_up_to_is_read():
    girls, boys = np.random.default_rng(0).integers(5, size=(2, 90))
    data = read_table(table(DAYS, girls + boys, girls=girls, boys=boys), "y")
    assert_array_equal(data.y, girls + boys)
    assert data.dates.dependence is None
