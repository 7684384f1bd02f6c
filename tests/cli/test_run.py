"""`jaxstab run` on a study with no sweep."""

import codecs
import json
import signal

import numpy as np
import pandas as pd
import pytest

import jaxstab as js
from jaxstab.sweeps.study.file import load_study
from tests.sweeps import helpers
from tests.sweeps.helpers import COLUMNS, DESCENT, command, descent, write

TABLE = """
n = 10
trials = 50
measures = "gap"
learner = { type = "knn", k = 1 }
distribution = { type = "table", path = "data/rows.csv", target = "sick" }
"""
ROWS = "dose,sick\n" + "".join(
    f"{i % 2 * 100 + i / 10},{['no', 'yes'][i % 2]}\n" for i in range(30)
)


def test_it_prints_a_table_with_meanings(tmp_path):
    done = command("run", write(tmp_path / "study.toml", DESCENT))
    result = js.run(descent(), js.measures.ParameterChange(), 300)
    assert done.status == 0
    assert result["parameter_change"].rounded()[0] in done.out
    assert result.meanings["parameter_change"][:20] in done.out  # the rest is wrapped


def test_json_and_csv_hold_the_same_rows_as_python(tmp_path):
    study = write(tmp_path / "study.toml", "seed = 4\nlevel = 0.5" + DESCENT)
    expected = js.run(descent(), js.measures.ParameterChange(), 300, 4, level=0.5)
    for _ in range(2):  # its own results may be replaced
        done = command("run", study, "--json", "--out", tmp_path)
        assert json.loads(done.out) == expected.to_rows()
    written = pd.read_csv(tmp_path / "results.csv")
    assert [*written.columns] == COLUMNS
    pd.testing.assert_frame_equal(written, expected.to_pandas())


@pytest.mark.slow
def test_a_table_is_found_beside_the_study(tmp_path):
    write(tmp_path / "data" / "rows.csv", ROWS)
    rows = json.loads(command("run", write(tmp_path / "study.toml", TABLE), "--json").out)
    x = np.array([i % 2 * 100 + i / 10 for i in range(30)])
    experiment = js.Experiment(js.learners.KNN(1), js.distributions.Table(x, np.arange(30) % 2), 10)
    assert rows == js.run(experiment, js.measures.Gap(), 50).to_rows()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "\r").encode("cp1252"),
    ],
)
def test_a_study_is_read_however_an_editor_saved_it(tmp_path, saved):
    (tmp_path / "study.toml").write_bytes(saved("# Étude" + DESCENT))
    assert load_study(tmp_path / "study.toml").setup({}).experiment == descent()


@pytest.mark.parametrize(
    ("study", "old", "new", "cause"),
    [
        (TABLE, "k = 1", "k = 11", "k ≤ n"),
        (TABLE, "n = 10", "n = 31", "the table has 30"),
        (TABLE, "rows.csv", "holes.csv", "missing"),
        (TABLE, "rows.csv", "absent.csv", "absent.csv"),
        (TABLE, '"sick"', '"sik"', "Did you mean 'sick'"),
        (DESCENT, "trials = 300", "trials = 0", "trials must be at least 1"),
        (DESCENT, "trials = 300", 'trials = "many"', "whole number"),
        (DESCENT, "rate = 0.1", "rate = -0.1", "learning_rate must be at least 0"),
        (DESCENT, '"squared"', '"logistic"', "labels"),
        (DESCENT, "trials =", "trails =", "Did you mean 'trials'"),
        (DESCENT, "steps =", "stpes =", "Did you mean 'steps'"),
        (DESCENT, "parameter-change", "stabilty", "Did you mean 'stability'"),
        (DESCENT, '["parameter-change"]', "[]", "nothing to measure"),
        (DESCENT, "n = 20", "", "needs 'n'"),
        (DESCENT, "n = 20", "n = 20 20", "not valid TOML"),
        (DESCENT.replace("n = 20", "n = 1e6"), "d = 2", "d = 1e7", "too large for memory"),
    ],
    ids=lambda value: value[:24].strip().partition("\n")[0],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, study, old, new, cause):
    write(tmp_path / "data" / "rows.csv", ROWS)
    write(tmp_path / "data" / "holes.csv", ROWS.replace("100.1", "NaN"))
    done = command("run", write(tmp_path / "study.toml", study.replace(old, new)))
    assert (done.status, done.out) == (2, "")
    assert cause in done.err.splitlines()[-1]


def test_other_results_are_not_overwritten(tmp_path):
    write(tmp_path / "results.csv", "precious")
    assert command("run", write(tmp_path / "study.toml", DESCENT), "--out", tmp_path).status == 2
    assert (tmp_path / "results.csv").read_text() == "precious"


def test_an_error_in_the_users_class_is_one_line(tmp_path):
    text = DESCENT.replace("n = 20", "n = 13").replace(
        '"gd", loss = "squared", steps = 3, learning_rate', '"tests.sweeps.helpers:Constant", guess'
    )
    done = command("run", write(tmp_path / "study.toml", text))
    assert (done.status, done.err) == (1, "error: RuntimeError: thirteen is unlucky\n")


@pytest.mark.slow
def test_ctrl_c_shows_and_writes_the_finished_trials(tmp_path):
    write(tmp_path / "slow_model.py", helpers.SLOW_MODULE)
    study = write(tmp_path / "study.toml", helpers.SLOW_STUDY.replace("500", "1_000_000"))
    with helpers.process("run", study, "--out", tmp_path) as running:
        assert "/1,000,000 trials" in running.stderr.readline()
        running.send_signal(signal.SIGINT)
        out, err = running.communicate()
    finished = pd.read_csv(tmp_path / "results.csv").trials[0]
    assert running.returncode == 130
    assert 0 < finished < 1_000_000
    assert f"{finished:,} trials, seed 0" in out
    assert "Traceback" not in err


RSTAT = """
n = 1000
measures = "replicability"
learner = { type = "replicable-queries", width = 0.1 }
distribution = { type = "random-bits", d = 1 }
"""


def rstat():
    return js.Experiment(js.learners.ReplicableQueries(0.1), js.distributions.RandomBits(1), 1000)


def test_precision_lifts_the_default_number_of_trials(tmp_path):
    done = command("run", write(tmp_path / "study.toml", RSTAT + "precision = 0.02"), "--json")
    expected = js.run(rstat(), js.measures.Replicability(), precision=0.02)
    assert expected.trials > 1000
    assert json.loads(done.out) == expected.to_rows()


def test_a_certificate_is_one_row_with_its_answer(tmp_path):
    study = write(tmp_path / "study.toml", RSTAT + "[certify]\nat_least = 0.95")
    expected = js.certify(rstat(), js.measures.Replicability(), at_least=0.95)
    assert json.loads(command("run", study, "--json", "--out", tmp_path).out) == expected.to_rows()
    assert pd.read_csv(tmp_path / "results.csv").answer.tolist() == ["no"]
    assert command("run", study, "--out", tmp_path).out.strip() == str(expected)


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("precision = 0.1\n[sweep]\nn = [10, 20]", "belong to a single run"),
        ("precision = 0.1\n[certify]\nat_least = 0.5", "not both"),
        ("[certify]\natleast = 0.5", "Did you mean 'at_least'"),
        ("certify = 0.5", "must be a table"),
    ],
)
def test_a_stopping_rule_that_makes_no_sense_is_refused(tmp_path, ending, message):
    done = command("run", write(tmp_path / "study.toml", RSTAT + ending))
    assert done.status == 2
    assert message in done.err
