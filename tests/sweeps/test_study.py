import sys

import pytest

import jaxstab as js
from jaxstab.sweeps.study import components
from jaxstab.sweeps.study.file import load_study
from tests.sweeps.helpers import DESCENT, write

MODULE = """
import jax.numpy as jnp
import jaxstab as js

built = js.learners.KNN(3)

def knn(neighbours=2):
    return js.learners.KNN(neighbours)

def halve(params):
    return params / 2
"""


@pytest.fixture
def cells(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(text):
        study = load_study(write(tmp_path / "study.toml", text))
        return [(point.labels, study.setup(point.values)) for point in study.grid]

    yield load
    sys.modules.pop("my_parts", None)


def test_axes_may_be_quoted_dotted_logarithmic_or_tied(cells):
    found = cells(f"""{DESCENT}
        [sweep]
        learner.learning_rate = {{ log_range = [0.01, 1, 3] }}
        "learner.l2" = [0.5]
        [[sweep.together]]
        n = {{ log_range = [10, 40, 3] }}
        distribution.d = [1, 2, 4]
    """)
    assert [*found[0][0]] == ["learner.learning_rate", "learner.l2", "n", "distribution.d"]
    experiments = [setup.experiment for _, setup in found]
    assert [
        (e.learner.learning_rate, e.learner.l2, e.n, e.distribution.d) for e in experiments
    ] == [(rate, 0.5, 10 * d, d) for rate in (0.01, 0.1, 1.0) for d in (1, 2, 4)]


def test_whole_components_can_be_swept_and_need_no_default(cells):
    found = cells("""
        measures = ["gap", "stability"]
        distribution = "gaussian-classes"
        [sweep]
        n = [10]
        "distribution.d" = [2]
        "measures.perturbation" = ["remove-one"]
        learner = [{ type = "knn", k = 5 }, { type = "gd", loss = "hinge", steps = 1, learning_rate = 1 }]
    """)  # noqa: E501
    assert found[0][0]["learner"] == "knn(k=5)"
    assert [s.experiment.loss for _, s in found] == [js.losses.Absolute(), js.losses.Hinge()]
    assert found[0][1].measures[1].perturbation == js.perturbations.RemoveOne()


def test_a_table_is_read_once(cells, tmp_path, monkeypatch):
    write(tmp_path / "rows.csv", "x,y\n" + "".join(f"{i % 7}.5,{i % 2}\n" for i in range(40)))
    reads = []
    monkeypatch.setattr(
        components, "read_table", lambda *a, **k: reads.append(a) or js.read_table(*a, **k)
    )
    text = DESCENT.replace('"linear-gaussian", d = 2', '"table", path = "rows.csv", target = "y"')
    assert len(cells(text + "[sweep]\nn = [5, 6, 7]")) == 3
    assert len(reads) == 1


def test_a_study_can_name_the_users_code(cells, tmp_path):
    write(tmp_path / "my_parts.py", MODULE)
    found = cells(f"""{DESCENT}
        [sweep]
        learner = [
            "my_parts:built", "my_parts.py:knn", {{ type = "my_parts:knn", neighbours = 4 }},
            {{ type = "sklearn", estimator = {{ type = "sklearn.linear_model:Ridge", alpha = 3 }} }},
        ]
    """)  # noqa: E501
    *nearest, ridge = (setup.experiment.learner for _, setup in found)
    assert ([learner.k for learner in nearest], ridge.estimator.alpha) == ([3, 2, 4], 3)
    ((_, setup),) = cells(DESCENT + '[sweep]\n"learner.projection" = ["my_parts:halve"]')
    assert setup.experiment.learner.projection(4) == 2


@pytest.mark.parametrize(
    ("sweep", "cause"),
    [
        ("n = 5", "must be a list"),
        ("n = { log_range = [1, 2] }", r"\[first, last, count\]"),
        ('"lerner.steps" = [1]', "Did you mean 'learner'"),
        ('"learner.step" = [1]', "Did you mean 'steps'"),
        ('"n.x" = [1]', "Cannot vary n.x"),
        ("trials = [1, 2]", "cannot be an axis"),
        ('learner.l2 = [1]\n"learner.l2" = [2]', "given twice"),
        ("[[sweep.together]]\nn = [5, 6]\nseed = [1]", "n has 2, seed has 1"),
        ('learner = ["absent:Thing"]', "Cannot import 'absent'"),
        ('learner = ["my_parts:biult"]', "Did you mean 'built'"),
        ('learner = [{ type = "my_parts:built", k = 1 }]', "already built"),
        ('learner = [{ type = "my_parts:knn", neighbors = 1 }]', "Did you mean 'neighbours'"),
    ],
)
def test_mistakes_in_a_sweep_are_named(cells, tmp_path, sweep, cause):
    write(tmp_path / "my_parts.py", MODULE)
    with pytest.raises(ValueError, match=cause):
        cells(f"{DESCENT}[sweep]\n{sweep}")


def table_study(tmp_path, learner, options):
    rows = (f"{n // 2},{n % 7}.5,{1 + n % 4},{1 + (n % 4 == 0)}\n" for n in range(40))
    write(tmp_path / "t.csv", "patient_id,x,grade,y\n" + "".join(rows))
    table = f'{{ type = "table", path = "t.csv", replace = true, {options} }}'
    text = f'n = 8\nmeasures = "gap"\nlearner = {learner}\ndistribution = {table}'
    return load_study(write(tmp_path / "study.toml", text)).setup({}).experiment


def on_host(estimator):
    return f'{{ type = "sklearn", processes = false, estimator = {{ {estimator} }} }}'


def test_an_estimator_sees_the_labels_of_the_file(tmp_path):
    ones = on_host('type = "sklearn.dummy:DummyClassifier", strategy = "constant", constant = 1')
    experiment = table_study(tmp_path, ones, 'target = "y"')
    assert js.run(experiment, js.measures.Gap(), 2)["risk"].value == pytest.approx(0.25)


def test_a_table_keeps_its_task_and_its_notes(tmp_path):
    experiment = table_study(tmp_path, '"mean"', 'target = "grade", task = "regression"')
    assert "'patient_id' stay together" in experiment.notes()[0]
    table_study(tmp_path, '{ type = "knn", k = 1 }', 'target = "grade", task = "regression"')


def test_an_estimator_has_a_loss_of_its_own(tmp_path):
    learner = on_host('type = "sklearn.linear_model:SGDClassifier", loss = "log_loss"')
    assert table_study(tmp_path, learner, 'target = "y"').learner.estimator.loss == "log_loss"


def test_a_sweep_says_that_trials_were_undefined():
    experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=2)
    rows = js.sweep(experiment, js.measures.Score("auc", test_size=32), {"n": [2]}, 16)
    assert any("train_auc" in note and "undefined" in note for note in rows.attrs["notes"])
