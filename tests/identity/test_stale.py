"""Whatever the user changes, the next run computes with it. The disk cache is on throughout."""

import dataclasses
import functools
import importlib
import itertools
import os
import sys
import textwrap
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import jaxstab as js
from jaxstab.engine import compilation
from jaxstab.sweeps.store.folder import SweepWarning
from tests.sweeps.helpers import counted, on_zeros

GAP = js.measures.Gap()


def predict(model, x):
    return jnp.full(len(x), model)


def risk(learner):
    """On labels that are all 0, this is the learner's guess. Its replay must guess the same."""
    result = js.run(on_zeros(learner), GAP, 2)
    trial = result.replay(0)
    assert learner.predict(trial.model, trial.sample.x)[0] == pytest.approx(result["risk"].value)
    return result["risk"].value


def risks(frame):
    return frame.query("quantity == 'risk'").value.tolist()


# A notebook that defines `fit`, which guesses 1; and a later cell, after which it guesses 5.
NOTEBOOKS = {
    "a global": ("C = 1.0\ndef fit(key, x, y): return jnp.float32(C)", "C = 5.0"),
    "a helper": ("def f(): return 1.0\ndef fit(key, x, y): return f()", "def f(): return 5.0"),
    "an array in place": (
        "W = np.ones(512, 'f')\ndef fit(key, x, y): return (W + y[0]).mean()",
        "W[:] = 5",
    ),
    "a global in a scan body": (
        "C = 1.0\ndef body(c, _): return c + C, None\n"
        "def fit(key, x, y): return jax.lax.scan(body, jnp.float32(0), length=1)[0]",
        "C = 5.0",
    ),
    "a global in a jitted helper": (
        "C = 1.0\n@jax.jit\ndef f(z): return z + C\ndef fit(key, x, y): return f(y[0])",
        "C = 5.0",
    ),
    "a global in a derivative rule": (
        "C = 1.0\nf = jax.custom_jvp(lambda z: z)\nf.defjvps(lambda t, *_: C * t)\n"
        "def fit(key, x, y): return jax.grad(f)(y[0])",
        "C = 5.0",
    ),
    "a class attribute": (
        "class Config: rate = 1.0\nc = Config()\ndef fit(key, x, y): return c.rate",
        "Config.rate = 5.0",
    ),
    "a module's attribute, by a computed name": (
        "m = types.ModuleType('m'); m.rate = 1.0\n"
        "def fit(key, x, y): return getattr(m, 'ra' + 'te')",
        "m.rate = 5.0",
    ),
    "a nested dict": ("d = {'a': [1.0]}\ndef fit(key, x, y): return d['a'][0]", "d['a'][0] = 5.0"),
    "a function's attribute": (
        "def fit(key, x, y): return fit.rate\nfit.rate = 1.0",
        "fit.rate = 5.0",
    ),
    "the environment": (
        "os.environ['GUESS'] = '1'\ndef fit(key, x, y): return float(os.getenv('GUESS'))",
        "os.environ['GUESS'] = '5'",
    ),
    "a file": (
        "np.save('w', 1.0)\ndef fit(key, x, y): return jnp.float32(np.load('w.npy'))",
        "np.save('w', 5.0)",
    ),
    "a memoised helper": (
        "C = 1.0\nf = functools.cache(lambda: C)\nf()\nC = 5.0\ndef fit(key, x, y): return f()",
        "f.cache_clear()",
    ),
    "a global on the host": (
        "C = 1.0\ndef fit(key, x, y): return jax.pure_callback("
        "lambda z: np.float32(C), y[0], y[0], vmap_method='sequential')",
        "C = 5.0",
    ),
}


@pytest.mark.parametrize("change", NOTEBOOKS)
@pytest.mark.quick_cases(0)
def test_a_change_in_a_notebook_reaches_runs_replays_and_stores(change, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GUESS", "")
    scope = {"__name__": "notebook", "jnp": jnp, "np": np}
    scope |= {module.__name__: module for module in (jax, os, types, functools)}
    seen, learner = [], None
    for cell in NOTEBOOKS[change]:
        exec(cell, scope)
        learner = learner or js.learners.from_functions(scope["fit"], predict)
        seen += [risk(learner), *risks(js.sweep(on_zeros(learner), GAP, {}, 2, out="store"))]
    assert seen == pytest.approx([1, 1, 5, 5])


@pytest.mark.slow
def test_a_program_is_not_reused_once_an_array_in_it_was_overwritten():
    def learner(weights):
        return js.learners.from_functions(lambda key, x, y: (weights + y[0]).mean(), predict)

    weights = np.ones(600, np.float32)
    assert risk(learner(weights)) == pytest.approx(1)
    weights[:] = 7
    for batch_size in (None, 3):  # the second is compiled only now
        result = js.run(on_zeros(learner(np.ones(600, np.float32))), GAP, 2, batch_size=batch_size)
        assert result["risk"].value == pytest.approx(1)


def test_a_class_that_flax_makes_of_the_users_is_read():
    scope = {"__name__": "notebook", "nn": pytest.importorskip("flax.linen"), "C": 1.0}
    cell = (
        "class Net(nn.Module):\n  def __call__(self, z): return z + C\n"
        "Saving = nn.remat(Net)\n"
        "def fit(key, x, y): return Saving().apply({}, y[0])"
    )
    exec(cell, scope)
    learner = js.learners.from_functions(scope["fit"], predict)
    assert risk(learner) == pytest.approx(1)
    scope["C"] = 5.0
    assert risk(learner) == pytest.approx(5)


def test_classes_that_type_makes_under_one_name_are_told_apart():
    def learner(guess):
        methods = {"fit": lambda *_: jnp.float32(guess), "predict": lambda _, m, x: predict(m, x)}
        return type("Made", (js.learners.Learner,), methods)()

    assert [risk(learner(1.0)), risk(learner(5.0))] == pytest.approx([1, 5])


@pytest.mark.parametrize("source", ["scikit-learn", "a counter"])
def test_draws_that_the_code_does_not_show_are_refused(source):
    seeds = itertools.count()
    fit = {
        "scikit-learn": lambda key, x, y: y[train_test_split(np.arange(len(y)))[0]].mean(),
        "a counter": lambda key, x, y: jax.random.choice(jax.random.key(next(seeds)), y),
    }[source]
    with pytest.raises(ValueError, match="two results for the same rows and key"):
        js.run(on_zeros(js.learners.from_functions(fit, predict), n=20), GAP, 2)


def test_a_key_that_the_code_keeps_is_refused():
    kept = jax.random.key(0)

    def fit(key, x, y):
        nonlocal kept
        kept, own = jax.random.split(kept)
        return jax.random.choice(own, y)

    with pytest.raises(ValueError, match="keeps a JAX array from one call for the next"):
        js.run(on_zeros(js.learners.from_functions(fit, predict)), GAP, 2)


def test_an_experiment_follows_the_domain_of_an_edited_distribution():
    width = 1.0

    class Uniform(js.distributions.Distribution):
        def sample(self, key, n):
            return js.Dataset(jnp.zeros((n, 1)), width * jax.random.uniform(key, (n,)))

        @property
        def domain(self):
            return js.Domain(labels=js.Range(0, width))

    experiment = js.Experiment(js.learners.Mean(), Uniform(), 10)
    assert experiment.loss_range.high == 1
    width = 10.0
    assert experiment.loss_range.high == 100


@dataclasses.dataclass
class Config:
    weight: float


class Configured(js.learners.Learner):
    config: Config

    def fit(self, key, sample):
        return jnp.float32(self.config.weight)

    def predict(self, model, x):
        return predict(model, x)


class Typed(Configured):
    config: float = eqx.field(static=True)

    def fit(self, key, sample):
        return (jnp.uint8(255) + self.config).astype(float)


@pytest.mark.slow
def test_a_static_one_is_not_a_static_one_point_zero():
    assert [risk(Typed(one)) for one in (1, 1.0, 1)] == pytest.approx([0, 256, 0])


def test_a_result_refuses_a_replay_that_would_be_of_something_else():
    learner = Configured(Config(1.0))
    first = js.run(on_zeros(learner), GAP, 2)
    learner.config.weight = 2.0
    assert risk(learner) == pytest.approx(2)
    with pytest.raises(ValueError, match="has changed since this run"):
        first.replay(0)


@pytest.mark.slow
def test_code_that_is_unchanged_is_not_compiled_again(monkeypatch, tmp_path):
    def learner():  # it reads a file, so only its trace can tell
        return js.learners.from_functions(lambda key, x, y: float(file.read_text()), predict)

    (file := tmp_path / "guess").write_text("3")
    assert risk(learner()) == pytest.approx(3)
    monkeypatch.setattr(compilation, "_compile", None)
    assert risk(learner()) == pytest.approx(3)


@pytest.mark.slow
def test_a_network_that_is_unchanged_is_not_even_traced_again(monkeypatch):
    def run():
        model = lambda key: eqx.nn.MLP(1, "scalar", 2, 1, key=key)  # noqa: E731
        js.run(on_zeros(js.learners.GD(js.losses.Squared(), 1, 0.1, model=model)), GAP, 2)

    run()
    monkeypatch.setattr(jax, "make_jaxpr", None)
    run()


def test_a_builder_that_changes_one_shared_object_gives_each_cell_its_own():
    config, estimator = Config(0.0), js.learners.Sklearn(Guess(), processes=False)

    def traced(weight):
        config.weight = weight
        return on_zeros(Configured(config))

    def hosted(weight):
        estimator.estimator.set_params(guess=weight)
        return on_zeros(estimator)

    for build in (traced, hosted):
        assert risks(js.sweep(build, GAP, {"weight": [1.0, 2.0]}, 2)) == pytest.approx([1, 2])


def test_a_builder_that_changes_what_a_function_reads_is_refused():
    shared = {}
    learner = js.learners.from_functions(lambda key, x, y: shared["weight"], predict)

    def build(weight):
        shared["weight"] = weight
        return on_zeros(learner)

    with pytest.raises(ValueError, match=r"cell weight = 1\.0 changed while later ones were built"):
        js.sweep(build, GAP, {"weight": [1.0, 2.0]}, 2)


class Guess(RegressorMixin, BaseEstimator):
    def __init__(self, guess=1.0):
        self.guess = guess

    def fit(self, x, y):
        return self

    def predict(self, x):
        return np.full(len(x), self.guess)


@pytest.mark.slow
def test_set_params_reaches_the_next_run():
    learner = js.learners.Sklearn(Guess())
    assert risk(learner) == pytest.approx(1)
    learner.estimator.set_params(guess=4.0)
    assert risk(learner) == pytest.approx(4)


@pytest.mark.slow
def test_a_fitted_step_is_part_of_an_estimator():
    rows, data = np.random.default_rng(0).normal(size=(99, 2)), js.distributions.LinearGaussian(2)
    learners = {
        name: js.learners.Sklearn(make_pipeline(FrozenEstimator(PCA(1).fit(rows * s)), Ridge()))
        for name, s in (("signal", [99, 1]), ("noise", [1, 99]))
    }
    experiment = js.Experiment(learners["signal"], data, 200, js.losses.Squared())
    assert risks(js.sweep(experiment, GAP, {"learner": learners}, 4)) == pytest.approx([1, 2], 0.15)


@pytest.mark.parametrize("inside", [False, True], ids=["imported above", "imported inside"])
@pytest.mark.filterwarnings("ignore:Other processes cannot fit")
@pytest.mark.slow
def test_an_edited_helper_in_a_package_renames_an_estimators_cell(inside, tmp_path, monkeypatch):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab" / "__init__.py").touch()
    importing = "import lab.tools"
    (tmp_path / "lab_model.py").write_text(
        textwrap.dedent(f"""
        import numpy as np
        from sklearn.dummy import DummyRegressor
        {"" if inside else importing}
        class Model(DummyRegressor):
            def predict(self, x):
                {importing if inside else ""}
                return np.full(len(x), lab.tools.helper())
        """)
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    seen = []
    for guess in (1.0, 1.0, 5.0):  # each as a new process would find it
        (tmp_path / "lab" / "tools.py").write_text(f"def helper(): return {guess}")
        importlib.invalidate_caches()
        learner = js.learners.Sklearn(importlib.import_module("lab_model").Model())
        frame, computed = counted(on_zeros(learner), GAP, {}, 2, out=tmp_path / "store")
        seen.append((round(*risks(frame), 4), computed))
        for name in ("lab", "lab.tools", "lab_model"):
            del sys.modules[name]
    assert seen == [(1, 2), (1, 0), (5, 2)]


class FromFile(Guess):
    def predict(self, x):
        return np.full(len(x), np.loadtxt(self.guess))


@pytest.mark.slow
def test_host_code_that_reads_a_file_is_reused_only_under_a_version(tmp_path):
    file, out = tmp_path / "guess.txt", tmp_path / "store"
    experiment = on_zeros(js.learners.Sklearn(FromFile(str(file))))
    for guess in (1, 5):
        file.write_text(str(guess))
        with pytest.warns(SweepWarning, match="'loadtxt'.*version="):
            assert risks(js.sweep(experiment, GAP, {}, 2, out=out)) == pytest.approx([guess])
    assert [counted(experiment, GAP, {}, 2, out=out, version="1")[1] for _ in range(2)] == [2, 0]
