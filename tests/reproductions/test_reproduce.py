import csv
import dataclasses
import re
import sys

import pytest
from typer.testing import CliRunner

import jaxstab as js
from jaxstab.cli.app import app
from jaxstab.reproductions import STUDIES, claims
from jaxstab.reproductions.study import Reproduction, as_observed, at_witness

MEASURED = js.Estimate(0.5, 0.4, 0.6, 0.05, 100, 0, "estimate", "")


@pytest.mark.parametrize(
    ("claim", "arguments", "verdict"),
    [
        (claims.at_most, (0.7,), "holds"),
        (claims.at_most, (0.55,), "undecided"),
        (claims.at_most, (0.3,), "fails"),
        (claims.at_most, (1.2, 1), "vacuous"),
        (claims.at_least, (0.3,), "holds"),
        (claims.at_least, (0.45,), "undecided"),
        (claims.at_least, (0.7,), "fails"),
        (claims.at_least, (-0.1, 0), "vacuous"),
        (claims.equals, (0.5, 0.2), "holds"),
        (claims.equals, (0.5, 0.01), "undecided"),
        (claims.equals, (0.65, 0.5), "fails"),
    ],
)
def test_a_verdict_comes_from_the_interval(claim, arguments, verdict):
    assert claim("", MEASURED, *arguments).verdict == verdict


@pytest.mark.parametrize(
    ("claim", "arguments", "from_above", "from_below"),
    [
        (claims.at_most, (0.7,), "holds", "undecided"),
        (claims.at_most, (0.3,), "undecided", "fails"),
        (claims.at_most, (1.2, 1), "vacuous", "vacuous"),
        (claims.at_least, (0.3,), "undecided", "holds"),
        (claims.at_least, (0.7,), "fails", "undecided"),
        (claims.at_least, (-0.1, 0), "vacuous", "vacuous"),
        (claims.equals, (0.5, 0.2), "undecided", "undecided"),
        (claims.equals, (0.65, 0.5), "fails", "undecided"),
        (claims.equals, (0.35, 0.5), "undecided", "fails"),
    ],
)
def test_a_bound_decides_on_one_side_only(claim, arguments, from_above, from_below):
    for kind, verdict in (("upper bound", from_above), ("lower bound", from_below)):
        assert claim("", dataclasses.replace(MEASURED, kind=kind), *arguments).verdict == verdict


def test_a_claim_can_be_about_the_measured_number_itself():
    lower = dataclasses.replace(MEASURED, kind="lower bound")
    assert claims.at_most("", at_witness(lower), 0.7).verdict == "holds"
    assert claims.at_most("", at_witness(lower), 0.55).verdict == "undecided"
    assert claims.at_least("", at_witness(lower), 0.7).verdict == "fails"
    largest = dataclasses.replace(lower, low=0.5, high=1)
    assert claims.equals("", as_observed(largest), 0.5, 1e-5).verdict == "holds"
    assert claims.equals("", as_observed(largest), 0.6, 1e-5).verdict == "fails"


def test_nothing_holds_on_failed_trials():
    assert claims.at_most("", dataclasses.replace(MEASURED, failed=1), 0.7).verdict == "undecided"


def reproduce(folder, *arguments):
    ended = CliRunner().invoke(
        app, ["reproduce", *arguments, "--out", str(folder)], catch_exceptions=False
    )
    with (folder / "claims.csv").open(encoding="utf-8") as file:
        return (
            ended.exit_code,
            list(csv.DictReader(file)),
            (folder / "index.html").read_text("utf-8"),
        )


def test_a_false_claim_fails(tmp_path, monkeypatch):
    def body(bench):
        bits = js.distributions.RandomBits(1000)
        result = bench.run(
            js.Experiment(js.learners.QueryLearner(), bits, 100), [js.measures.Gap()], 200
        )
        yield claims.at_most(
            "gap <b>small</b>", result["gap"], js.bounds.statistical_query_error(100, 1001)
        )

    monkeypatch.setitem(
        STUDIES, "wishful", Reproduction("wishful", "Adaptivity is harmless", "", body)
    )
    status, rows, page = reproduce(tmp_path, "wishful")
    assert (status, rows[0]["verdict"]) == (1, "fails")
    assert "<b>" not in page


@pytest.mark.slow
def test_a_study_writes_its_claims_and_one_self_contained_page(tmp_path):
    status, rows, page = reproduce(tmp_path, "rstat")
    assert list(rows[0]) == ["study", "claim", "measured", "low", "high", "predicted", "verdict"]
    assert (status, {row["verdict"] for row in rows}) == (0, {"holds"})
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)', page)
    )
    assert "data:image/png" in page


def test_the_network_is_skipped_without_scikit_learn(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    status, rows, page = reproduce(tmp_path, "network")
    assert (status, rows) == (0, [])
    assert "jaxstab[sklearn]" in page


def test_a_misspelt_study_gets_a_suggestion(tmp_path):
    with pytest.raises(ValueError, match="Did you mean 'rstat'"):
        reproduce(tmp_path, "rstats")


@pytest.mark.slow
@pytest.mark.parametrize("name", STUDIES)
def test_every_claim_is_decided_and_none_fails(name, tmp_path):
    status, rows, _ = reproduce(tmp_path, name)
    assert status == 0
    assert {"holds"} <= {row["verdict"] for row in rows} <= {"holds", "vacuous"}
