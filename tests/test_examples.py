"""Runs the scripts in examples/, and checks the finding that each is about."""

import runpy

import pytest

from tests.pages import ROOT


@pytest.fixture
def run(tmp_path, monkeypatch):
    def names_after(name):
        monkeypatch.chdir(tmp_path)
        names = runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        assert (tmp_path / f"{name}.png").exists()
        return names

    return names_after


def test_only_the_shifted_grid_replicates(run):
    rows = run("theorist")["rows"].query("quantity == 'replicability' and `learner.width` == 0.25")
    control, shifted = rows.itertuples()
    assert abs(control.value - 0.5) < 4 * control.stderr
    assert shifted.low > 0.9


@pytest.mark.slow
def test_a_late_image_moves_nothing_until_it_is_seen(run):
    result = run("deep_learning")["result"]
    assert result["late_step_distance[4]"].value == 0 < result["early_step_distance[4]"].value


@pytest.mark.slow
def test_the_apparent_auc_is_too_good(run):
    assert run("tabular")["fits"].optimism("auc").optimism.low > 0


@pytest.mark.slow
def test_the_kernel_head_errs_least_on_the_digits(run):
    found = run("heads")["found"]
    for other in "logistic", "cosine k-NN":
        assert found.difference("kernel ridge", other, "risk").high < 0
