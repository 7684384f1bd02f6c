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
