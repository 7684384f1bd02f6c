"""Runs the examples of the README and the manual, and those in docstrings."""

import doctest
import importlib
import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import jaxstab as js
from tests.libraries import flax_nnx

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, cached):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": "example"}
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if named := re.match(r"# (\S+\.(?:toml|py))\n", code):
            (tmp_path / named[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            if "import nnx" in code:
                flax_nnx()
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "console":
            for arguments in re.findall(r"^\$ jaxstab (.*)", code, re.MULTILINE):
                command = [sys.executable, "-m", "jaxstab", *shlex.split(arguments, comments=True)]
                ended = subprocess.run(command, capture_output=True, text=True)
                assert ended.returncode == 0, ended.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_docstring_examples():
    sources = [path for path in ROOT.glob("jaxstab/**/*.py") if ">>>" in path.read_text("utf-8")]
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in sources]
    outcomes = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(outcome.attempted for outcome in outcomes) > 0
    assert sum(outcome.failed for outcome in outcomes) == 0


def test_the_manual_names_everything_that_is_public():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    public = {name: getattr(js, name) for name in js.__all__}
    modules = [each for each in public.values() if inspect.ismodule(each)]
    names = [*public, *(name for module in modules for name in module.__all__)]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", manual)] == []
