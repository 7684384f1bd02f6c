"""Refits that are read on the device give what the host reads of their matrices."""

import numpy as np
import pandas as pd
import pytest

import jaxstab as js
from jaxstab.questions.refits import source

D, L, Z = js.distributions, js.learners, js.designs
X = np.random.default_rng(0).normal(size=(30, 3))
Y = X[:, 0] + X[:, 1] ** 2
# A refit that lacks the first two rows is singular, and is computed again by the exact way.
RARE = np.c_[X, np.arange(30) < 2]
CASES = {
    "mean": (L.Mean(), (X, Y), Z.Halves(), {}),
    "doubtful": (L.Ridge(), (RARE, 100 + Y), Z.Halves(), {}),
    "two classes": (L.KNN(3), (X, Y > 1), Z.Bootstrap(), {}),
    "failures": (L.KNN(13), (X, Y > 1), Z.Coins(), {"at": (X[:7] + 0.1, Y[:7] > 1)}),
    "three classes": (L.KNN(3), D.Table(X, np.arange(30) % 3, classes=3), Z.Subsample(), {}),
    "float64": (L.Lasso(0.2), (X, Y), Z.Bootstrap(), {"dtype": "float64"}),
}


@pytest.fixture
def on_device(monkeypatch):
    """The refits that each call has read there."""
    read, counts = source.Source.read_on_device, []

    def counted(self, blocks, reader):
        counts.append(len(blocks) * blocks.step)
        return read(self, blocks, reader)

    monkeypatch.setattr(source.Source, "read_on_device", counted)
    monkeypatch.setattr(source, "_CPU_BLOCKS", (2**11, 1))
    monkeypatch.setattr(source, "_MOST_IN_BLOCK", 16)
    return counts


def assert_alike(ours, theirs):
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.filterwarnings("ignore::jaxstab.FailedTrialsWarning")
@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("name", CASES)
def test_sums_from_the_device_are_those_of_the_matrices(name, on_device):
    (*arguments, options), seen = CASES[name], []
    whole = js.refit(*arguments, 300, **options, progress=False)
    summed = js.refit(*arguments, 300, **options, memory=0, progress=lambda *now: seen.append(now))
    assert on_device == [0, 288]
    assert seen[-1] == (300, 300)
    assert_alike(summed.memorization(), whole.memorization())
    assert_alike(*(each.instability()[["mape", "cii"]] for each in (summed, whole)))
    assert_alike(*(pd.DataFrame(each.to_rows()) for each in (summed, whole)))
    if name == "failures":
        assert_alike(summed.banzhaf(), whole.banzhaf())
    if name == "float64":
        assert_alike(summed.selection().frequencies, whole.selection().frequencies)


@pytest.mark.slow
def test_readers_that_compute_refits_again_read_them_on_the_device(on_device, monkeypatch):
    arguments = L.LogisticRegression(0.1), (X, Y > 1), Z.Bootstrap(), 300
    whole, summed = js.refit(*arguments), js.refit(*arguments, memory=0)
    assert_alike(*(each.instability(0.3)[["mape", "cii"]] for each in (summed, whole)))
    for metric in None, "auc":
        assert_alike(*(pd.DataFrame(each.optimism(metric).to_rows()) for each in (summed, whole)))
    pairs = whole.influence(3)
    assert on_device == [0, *[288] * 5]
    monkeypatch.setattr(source, "_CPU_BLOCKS", (2**11, 10**6))
    assert_alike(pairs, whole.influence(3))
