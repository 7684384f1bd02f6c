"""A printed result is its table and little else, and the same table goes into a paper."""

import html
import math
import re
import shutil
import subprocess
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js
from jaxstab.results.latex import escaped

D, L, M = js.distributions, js.learners, js.measures
SAVED = Path(__file__).parents[1] / "released" / "0.2.0" / "results"
KINDS = "run certificate comparison family influence optimism output-law refits-bootstrap sweep"
INTERVAL = r"\[[^][]+, [^][]+\]"


class Wordy(L.Learner):
    def fit(self, key, sample):
        return jnp.float32(3.125)

    def predict(self, model, x):
        return jnp.full(len(x), model)

    def declare(self):
        notes = [js.Note("It matters."), js.Note("By the way.", background=True)]
        return js.Declaration(
            notes=lambda domain, n: notes, prediction_range=lambda domain: js.Range(0, 5000)
        )


class Level(M.Measure):
    def quantities(self, experiment):
        return {"level": M.Quantity("the constant", range=js.Range(0, 5000))}

    def __call__(self, trial):
        return {"level": trial.model}


@pytest.fixture(scope="module")
def experiment():
    return js.Experiment(Wordy(), D.Table(np.arange(30.0), np.arange(30.0) ** 2), 8)


@pytest.fixture(scope="module")
def result(experiment):
    return js.run(experiment, [Level(), M.Gap()], 50)


def test_background_notes_are_everywhere_but_in_the_printout(experiment, result, tmp_path):
    result.save(tmp_path / "run")
    js.sweep(experiment, [Level(), M.Gap()], {"seed": [0]}, 50, out=tmp_path / "sweep")
    for each in result, js.load(tmp_path / "run"), js.load(tmp_path / "sweep"):
        printed, page = " ".join(str(each).split()), html.unescape(each.to_html())
        assert {"It matters.", "By the way."} <= set(each.notes)
        assert all(note in page for note in each.notes)
        assert "It matters." in printed
        assert "By the way." not in printed
        assert "Intervals of means" in " ".join(each.notes)
        assert "Intervals of means" not in printed
        assert "approximate 95% interval" in printed


def test_a_warning_is_never_in_the_background():
    assert not js.Note("Beware.", UserWarning, background=True).background


def test_a_line_has_one_interval_and_a_constant_has_none(result):
    lines = {line.split()[0]: line for line in str(result).splitlines() if line.strip()}
    assert result["level"].high > 100
    assert re.match(r"level +3\.125 +all trials alike", lines["level"])
    assert [len(re.findall(INTERVAL, lines[name])) for name in result] == [0, 1, 1, 1, 1]
    assert "(upper bound)" in lines["abs_gap"]
    assert not {"≤", "≥"} & set(str(result))


@pytest.mark.parametrize(
    ("numbers", "digits"),
    [
        ((0.123456, 0.1, 0.15, 0.01), ("0.123", "0.100", "0.150")),
        ((1.2345e-9, 0.8765e-9, 1.6543e-9, 2e-10), ("1.23e-09", "8.8e-10", "1.65e-09")),
        ((12.3456, 10.1234, math.inf, 1.1), ("12.3", "10.1", "inf")),
    ],
)
def test_digits_suit_the_interval(numbers, digits):
    assert js.Estimate(*numbers, 100, 0, "estimate", "made up").rounded() == digits


def test_latex_has_the_printed_numbers_of_the_lines_that_were_asked_for(result):
    latex = result.to_latex(r"At $n = 8$", "tab:run", where={"quantity": ["risk", "train_risk"]})
    rows = [line.partition(r" \\")[0] for line in latex.splitlines() if "&" in line][1:]
    assert rows == [
        "{} & {} & [{}, {}]".format(name.replace("_", r"\_"), *result[name].rounded())
        for name in ("train_risk", "risk")
    ]
    assert r"\caption{At $n = 8$}" in latex
    assert "\n% By the way.\n" in latex
    with pytest.raises(ValueError, match="Unknown quantity 'rsk'"):
        result.to_latex(where={"quantity": "rsk"})


def test_text_stays_text_in_latex():
    assert escaped("\\input{a}_$1 50%\n#") == r"\textbackslash{}input\{a\}\_\$1 50\% \#"
    assert escaped("[-0.5, 1.2e-09] k-1") == r"[$-0.5$, $1.2{\times}10^{-9}$] k-1"


@pytest.mark.parametrize("kind", KINDS.split())
def test_every_kind_of_result_gives_latex(kind):
    latex = js.load(SAVED / f"{kind}.jaxstab").to_latex()
    assert r"\begin{tabular}" in latex
    assert "<b>" not in re.sub(r"(?<!\\)%.*", "", latex)


def test_refits_give_their_readers_numbers_as_latex():
    fits = js.load(SAVED / "refits-bootstrap.jaxstab")
    latex, mape = fits.to_latex(), fits.instability().mape
    assert "optimism & " + escaped(fits.optimism().optimism.rounded()[0]) in latex
    assert f"mape & {mape.mean():.3g} & {mape.median():.3g} & {mape.max():.3g}" in latex


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_without_any_package(tmp_path):
    results = [js.load(path) for path in SAVED.glob("*.jaxstab") if "witness" not in path.name]
    letters = escaped(" ".join(map(chr, [*range(0x400), *range(0x2010, 0x2300), 0x6771])))
    body = "\n".join([*(each.to_latex(meanings=True) for each in results), letters])
    source = rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "all.tex").write_text(source, "utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "all"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout[-500:]


def test_a_notebook_finds_no_mathematics_between_dollar_signs():
    said = "The classes are <$50K and >$50K."
    page = (
        js.load(next(SAVED.glob("run.*")))
        .with_notes([said, js.Note(said + "!", background=True)])
        .to_html()
    )
    texts = [html.unescape(each) for each in re.split("<[^>]*>", page)]
    assert "".join(texts).count(said) == 2
    assert max(each.count("$") for each in texts) == 1  # MathJax pairs none across elements
