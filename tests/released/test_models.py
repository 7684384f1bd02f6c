"""A published seed always gives the same learner the same model."""

import json
from pathlib import Path

import pytest

import jaxstab as js
from tests.released import cases, readings

RELEASED = json.loads((Path(__file__).parent / "0.2.0" / "models.json").read_text())


@pytest.mark.parametrize("name", RELEASED)
def test_a_published_seed_gives_the_released_model(name):
    learner, rows, options = cases.MODELS[name]
    for seed, released in zip(cases.PUBLISHED_SEEDS, RELEASED[name], strict=True):
        fitted = js.fit(learner, rows, seed=seed, **options)
        readings.assert_holds(readings.model_of(fitted), released, f"seed {seed}")
