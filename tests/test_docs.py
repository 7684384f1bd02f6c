"""Runs the examples of the README and the manual, and those in docstrings."""

import doctest
import importlib
import inspect
import re

import jax
import numpy as np
import pytest

import jaxstab as js
from tests.pages import BLOCK, PAGES, ROOT, run_examples


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, cached):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    run_examples(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_docstring_examples():
    sources = [path for path in ROOT.glob("jaxstab/**/*.py") if ">>>" in path.read_text("utf-8")]
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in sources]
    modules = map(importlib.import_module, names)
    known = {"js": js, "np": np, "jnp": jax.numpy, "jax": jax}
    outcomes = [doctest.testmod(module, globs=known) for module in modules]
    assert sum(outcome.attempted for outcome in outcomes) > 0
    assert sum(outcome.failed for outcome in outcomes) == 0


def test_the_manual_names_everything_that_is_public():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    public = {name: getattr(js, name) for name in js.__all__}
    modules = [each for each in public.values() if inspect.ismodule(each)]
    names = [*public, *(name for module in modules for name in module.__all__)]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", manual)] == []
