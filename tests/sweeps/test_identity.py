"""A cell's name changes with all that its values depend on, and with nothing else."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxstab as js
from jaxstab.sweeps.grid.axes import Grid
from jaxstab.sweeps.grid.cells import CellSetup, make_cells
from tests.sweeps.helpers import Constant, counted, descent, on_zeros

GAP = js.measures.Gap(test_size=2)


def name(experiment, point=None, measure=GAP, version=None):
    grid = Grid.of({axis: [value] for axis, value in (point or {}).items()})
    (cell,) = make_cells(grid, CellSetup(experiment, (measure,), 0).at, True, version)
    assert "failed" not in cell.settings.get("trace", "")
    return cell.id


def learner_from(source, **scope):
    scope |= {"jnp": jnp, "jax": jax, "np": np, "__name__": "notebook"}
    exec(source, scope)
    return js.learners.from_functions(scope["fit"], lambda model, x: jnp.full(len(x), model))


def test_every_setting_renames_a_cell():
    points = [
        {},
        {"n": 21},
        {"seed": 1},
        {"blow_up": 10},
        {"loss": js.losses.Absolute()},
        {"learner.learning_rate": 0.1 + 1e-12},
        {"learner.l2": 0.5},
        {"learner.optimizer": optax.adam},
        {"learner.optimizer": optax.lion},
        {"learner.model.intercept": True},
        {"distribution.noise": 2},
        {"measures.test_size": 3},
    ]
    names = [name(descent(), point) for point in points] + [name(descent(), version="2")]
    with jax.enable_x64():
        names.append(name(descent()))
    assert len(set(names)) == len(names)


def test_spelling_does_not():
    assert name(descent(noise=2.0)) == name(descent(), {"distribution.noise": 2, "learner.l2": 0})


def test_one_changed_number_in_a_table_renames_a_cell():
    def on(x):
        return js.Experiment(js.learners.KNN(1), js.distributions.Table(x, np.arange(5000) % 2), 9)

    x = np.random.default_rng(0).normal(size=(5000, 3))
    changed = x.copy()
    changed[2500, 1] += 1e-3
    assert name(on(x)) == name(on(np.asfortranarray(x))) != name(on(changed))


def test_an_estimators_parameters_rename_a_cell():
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    def pipeline(alpha, power):
        steps = FunctionTransformer(lambda x: x**power), Ridge(alpha)
        return name(descent(), {"learner": js.learners.Sklearn(make_pipeline(*steps))})

    first, same, *others = pipeline(1, 1), pipeline(1, 1), pipeline(2, 1), pipeline(1, 3)
    assert first == same
    assert first not in others


TRACED = "def fit(key, x, y): return helper(y)"
HOSTED = """
def on_host(y): return np.float32(helper(y))
def fit(key, x, y): return jax.pure_callback(on_host, jnp.float32(0), y, vmap_method="sequential")
"""


@pytest.mark.parametrize("fit", [TRACED, HOSTED], ids=["traced", "on the host"])
def test_all_that_a_users_function_reads_renames_a_cell(fit):
    def named(helper="y.mean() * scale + big.sum()", scale=1.0, middle=0.0):
        big = np.arange(5000, dtype=np.float32)
        big[2500] = middle
        source = f"def helper(y): return {helper}\n{fit}".replace("big", "(y[0] * big)")
        return name(on_zeros(learner_from(source, scale=scale, big=big)))

    first = named()
    assert first == named("y.mean() * scale + big.sum()  # a comment")
    assert first not in {named("y.max() * scale + big.sum()"), named(scale=2.0), named(middle=1)}


def test_the_fields_of_a_users_class_rename_a_cell():
    assert name(on_zeros(Constant(0.5))) != name(on_zeros(Constant(0.25)))


@pytest.mark.slow
def test_the_same_function_is_run_afresh_once_what_it_reads_has_changed(tmp_path):
    file = tmp_path / "guess.txt"
    learner = learner_from("def fit(key, x, y): return jnp.float32(file.read_text())", file=file)
    seen = []
    for guess in ("0.25", "0.25", "0.5"):
        file.write_text(guess)
        frame, computed = counted(on_zeros(learner), js.measures.Gap(), {}, 5, out=tmp_path / "out")
        seen.append((frame.set_index("quantity").value["risk"], computed))
    assert seen == [(0.25, 5), (0.25, 0), (0.5, 5)]
