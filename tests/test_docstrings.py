"""Every public callable has a whole docstring, and the examples in docstrings run."""

import doctest
import importlib
import inspect
import re
import sys

import jax
import numpy as np
import pytest

import jaxstab as js
from tests.pages import ROOT

MODULES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in ROOT.glob("jaxstab/**/*.py")
    if ">>>" in path.read_text("utf-8")
)
# Their examples compile next to nothing.
QUICK = {
    "jaxstab.bounds.finder",
    "jaxstab.bounds.remedies",
    "jaxstab.bounds.replicable",
    "jaxstab.bounds.stability",
    "jaxstab.core.declarations",
    "jaxstab.core.domain",
    "jaxstab.core.experiment",
    "jaxstab.distributions.table.table",
    "jaxstab.schedules",
    "jaxstab.sweeps.grid.axes",
    "jaxstab.tables.read",
}
SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    "module", [name if name in QUICK else pytest.param(name, marks=SLOW) for name in MODULES]
)
def test_examples_run(module, tmp_path, monkeypatch):
    if module.endswith(".torch"):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    known = {"js": js, "np": np, "jnp": jax.numpy, "jax": jax}
    outcome = doctest.testmod(importlib.import_module(module), globs=known, verbose=False)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
    assert outcome.attempted > 0
    assert outcome.failed == 0


def public_callables():
    found = {name: getattr(js, name) for name in js.__all__}
    for prefix, module in list(found.items()):
        if inspect.ismodule(module):
            found |= {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    return {name: each for name, each in found.items() if callable(each)}


def parameters(function):
    try:
        return [name for name in inspect.signature(function).parameters if name[0] != "_"]
    except ValueError:  # an exception's class
        return []


def shortcomings(function):
    text = inspect.cleandoc(function.__doc__ or "")
    summary = text.partition("\n\n")[0]
    sections = dict(re.findall(r"^(\w+):\n((?:    .*\n|\n)*)", f"{text}\n", re.MULTILINE))
    described = re.findall(r"^    \**(\w+): ", sections.get("Args", ""), re.MULTILINE)
    if not summary or "\n" in summary:
        yield "no summary of one line"
    if described != parameters(function):
        yield f"Args has {described}, and the signature {parameters(function)}"
    if inspect.isfunction(function) and "Returns" not in sections:
        yield "no Returns"
    if ">>>" not in sections.get("Examples", ""):
        yield "no Examples"


def test_every_public_callable_has_a_whole_docstring():
    found = {name: list(shortcomings(each)) for name, each in public_callables().items()}
    assert {name: faults for name, faults in found.items() if faults} == {}


def test_no_docstring_is_built_at_run_time():
    """The reference is rendered from the source, and would lack it."""
    sources = ROOT.glob("jaxstab/**/*.py")
    built = re.compile(r"__doc__ \+?= ")
    assert [path.name for path in sources if built.search(path.read_text("utf-8"))] == []
