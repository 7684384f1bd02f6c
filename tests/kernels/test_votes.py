"""The Query learner builds few columns. Its votes must be those of the whole rows, in NumPy."""

import collections

import jax
import numpy as np
import pytest

import jaxstab as js
from jaxstab import tracing
from jaxstab.engine import program
from jaxstab.engine.plan import Plan
from jaxstab.kernels import masks, passes
from jaxstab.learners.query import subsets
from jaxstab.learners.query.samples import Buffers
from jaxstab.selfcheck.references import kept_features, majority
from tests.kernels.passes import first_passes

N, PROBES = 37, 33
BITS = js.distributions.RandomBits
FORMS = ("cpu", "accelerator")
P = js.perturbations


def with_shortcut(bits):
    experiment = js.Experiment(js.learners.QueryLearner(), bits, N)
    return Plan.of(experiment, ()).recipe.experiment


def read(trial):
    neighbour, probes = trial.neighbour(), trial.probes(PROBES)
    samples = [(rows.x, rows.y) for rows in (trial.sample, neighbour.sample)]
    models = neighbour.before.model, neighbour.model
    changes = neighbour.changes_with_touched(probes).prediction
    return samples, probes.dense().join(neighbour.touched).x, models, changes


def is_right(samples, places, models, changes):
    before, after = (kept_features(*rows) for rows in samples)
    flips = majority(before, places) != majority(after, places)
    return np.array_equal(models, (before, after)) and np.array_equal(changes, flips)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("bits", "perturbation"),
    [
        (BITS(1031), P.ReplaceOne()),
        (BITS(1031), P.RemoveOne()),
        (BITS(1031, signal=0.1, informative=3), P.FlipLabel()),
        (BITS(4099), P.ReplaceSeveral(2)),
        (BITS(301, 0.3, signal=0.2, informative=7), P.ReplaceOne()),
    ],
)
@pytest.mark.quick_cases(0, 1, 2, 3, 4, 5, 8, 9)
def test_models_and_changes_are_those_of_the_whole_rows(bits, perturbation, form):
    trials, valid = first_passes(with_shortcut(bits), read, form, perturbation, trials=24)
    assert valid.all()
    assert all(is_right(*trial) for trial in trials)
    assert any(changes[PROBES:].any() for *_, changes in trials)


def test_a_trial_that_overflows_its_buffer_gets_an_exact_second_pass(monkeypatch):
    experiment = with_shortcut(BITS(1031))
    monkeypatch.setattr(Buffers, "_capacity", lambda self, share: round(1.2 * share * self.noise))
    trials, valid = first_passes(experiment, read, "accelerator", trials=48)
    right = np.array([is_right(*trial) for trial in trials])
    assert valid.any()
    assert right[valid].all()
    assert not right.all()

    monkeypatch.setattr(passes, "in_first_pass", lambda: False)
    trials, valid = first_passes(experiment, read, "accelerator", trials=48)
    assert valid.all()
    assert all(is_right(*trial) for trial in trials)


@pytest.mark.slow
def test_a_run_gives_the_same_values_with_too_small_a_buffer(monkeypatch):
    def values():
        monkeypatch.setattr(program, "_RECENT", collections.OrderedDict())
        experiment = js.Experiment(js.learners.QueryLearner(), BITS(1031), N)
        return dict(js.run(experiment, [js.measures.Gap(), js.measures.Stability(2)], 200).samples)

    usual = values()
    monkeypatch.setattr(Buffers, "_capacity", lambda self, share: round(share * self.noise))
    np.testing.assert_equal(values(), usual)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("first", [True, False])
def test_each_mark_is_visited_once_or_the_trial_is_invalid(form, first):
    size, capacity = 1100, 16
    counts = np.array([0, 1, capacity, capacity + 1, 3 * capacity, size])
    marked = np.random.default_rng(0).permuted(np.arange(size) < counts[:, None], axis=1)

    def visits(marks):
        def fold():
            start = jax.numpy.zeros(size, int)
            return masks.fold_marked(
                lambda s, at, real: s.at[at].add(real), start, marks, 8, capacity
            )

        return passes.first_pass(fold) if first else (fold(), None)

    with tracing.traced_for(form):
        found, valid = jax.jit(jax.vmap(visits))(marked)
    if first:
        assert np.array_equal(valid, counts <= capacity)
        found, marked = found[valid], marked[valid]
    else:
        assert valid is None
    assert np.array_equal(found, marked)


@pytest.mark.parametrize("n", [35, 5, 16, 48, 600])
def test_both_forms_give_the_same_sets_and_their_members(n):
    key, sizes = jax.random.key(1), np.arange(200, dtype=np.int32) * 7 % (n + 1)
    names, rows = np.arange(200, dtype=np.int32), np.arange(n, dtype=np.int32)

    def draw():
        def members(rows):
            return subsets.members(key, names, sizes, n, 4, rows)

        singly = jax.lax.map(members, rows[:, None])[:, 0]
        return subsets.of_sizes(key, names, sizes, n, 4), singly, members(rows[::-2])

    expected = None
    for form in FORMS:
        with tracing.traced_for(form):
            words, singly, together = jax.device_get(jax.jit(draw)())
        bits = np.unpackbits(words.T.copy().view(np.uint8), axis=1, bitorder="little").T[:n]
        expected = bits if expected is None else expected
        assert np.array_equal(bits, expected)
        assert np.array_equal(singly, expected)
        assert np.array_equal(together, expected[::-2])
