"""A program that follows the released manual keeps working.

signatures.json holds the names that the manual shows, each with its parameters if it is called.
`refit().extend` is a member of what `refit` returns, and `...` is any default.
"""

import inspect
import json
import re
from pathlib import Path

import pytest

import jaxstab as js
from tests.sweeps.helpers import command

RELEASED = json.loads((Path(__file__).parent / "0.2.0" / "signatures.json").read_text("utf-8"))
# Each has its upgrade step in CHANGELOG.md.
CHANGED_DEFAULTS = {"intercept", "dtype", "greater_is_better"}


def found(name):
    thing = js
    for step in name.split("."):
        if step.endswith("()"):
            thing = inspect.signature(getattr(thing, step[:-2])).return_annotation
        elif hasattr(thing, step) or not inspect.isclass(thing):
            thing = getattr(thing, step)
        else:  # a field without a default
            assert any(step in inspect.get_annotations(base) for base in thing.__mro__), name
    return thing


def assert_takes(name, released):
    thing = found(name)
    now = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing).parameters
    now = {key: each for key, each in now.items() if key != "self"}
    before = inspect.signature(eval(f"lambda {released}: None")).parameters
    for place, (key, old) in enumerate(before.items()):
        if old.kind in (old.VAR_KEYWORD, old.VAR_POSITIONAL):
            continue
        assert key in now, (name, key)
        assert now[key].kind in (old.kind, old.POSITIONAL_OR_KEYWORD), (name, key)
        assert old.kind is old.KEYWORD_ONLY or list(now)[place] == key, (name, key)
        if old.default is not old.empty:
            assert now[key].default is not old.empty, (name, key)
            is_free = old.default is ... or key in CHANGED_DEFAULTS
            assert is_free or now[key].default == old.default, (name, key)
    for key, new in now.items():
        is_optional = new.default is not new.empty or "VAR" in new.kind.name
        assert key in before or is_optional, (name, key)


def test_every_released_call_can_still_be_made():
    for name, parameters in RELEASED["names"].items():
        if parameters is None:
            found(name)
        else:
            assert_takes(name, parameters)


@pytest.mark.parametrize("name", RELEASED["flags"])
def test_every_released_flag_remains(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    shown = re.findall(r"-[-\w]+", command(name, "--help").out)
    assert set(RELEASED["flags"][name].split()) <= set(shown)
