"""Inside a wrapper, a host learner's rows keep their draws when a group comes or goes."""

import numpy as np
import pytest

import jaxstab as js

L, P = js.learners, js.perturbations
WRAPPERS = {
    "bagged": lambda learner: L.Bagged(learner, 2),
    "choice": lambda learner: L.ReplicableChoice([learner], 0.1),
}
NESTED = {
    "choice of bags": lambda learner: L.ReplicableChoice([L.Bagged(learner, 1)], 0.1),
    "bags of choices": lambda learner: L.Bagged(L.ReplicableChoice([learner], 0.1), 1),
}


def change(wrapper, draw, sizes, perturbation, n=300):
    """Only a fit's draws move its prediction, by one draw for each row that it holds."""
    groups = np.repeat(np.arange(n + 100), np.resize(sizes, n + 100))
    y = np.random.default_rng(0).choice([-1.0, 1.0], len(groups))
    table = js.distributions.Table(np.arange(len(y))[:, None] / 7, y, groups=groups)
    learner = L.from_functions(
        lambda rng, x, y: draw(rng, y),
        lambda model, x: np.full(len(x), model),
        host=True,
        processes=False,
    )
    wrapped = (WRAPPERS | NESTED)[wrapper](learner)
    experiment = js.Experiment(wrapped, table, n, js.losses.Squared())
    return js.run(experiment, js.measures.Stability(2, perturbation), 12)["max_prediction_change"]


@pytest.mark.parametrize(
    ("wrapper", "sizes", "perturbation"),
    [
        ("bagged", [1, 2], P.ReplaceOne()),
        ("choice", [1, 2], P.RemoveOne()),
        ("choice", [2], P.ReplaceOne()),
        ("choice", [2], P.RemoveOne()),
    ],
)
@pytest.mark.quick_cases(0)
def test_a_group_moves_a_sum_by_its_own_terms_alone(wrapper, sizes, perturbation):
    found = change(wrapper, lambda rng, y: y @ rng.uniform(-1, 1, len(y)), sizes, perturbation)
    assert 0 < found.value <= 6  # two groups and their like, of terms within ±1


@pytest.mark.parametrize(
    ("wrapper", "sizes", "perturbation"),
    [
        ("choice of bags", [1, 2], P.ReplaceOne()),
        ("choice of bags", [2], P.ReplaceOne()),
        ("choice of bags", [2], P.RemoveOne()),
        ("bags of choices", [1, 2], P.ReplaceOne()),
        ("bags of choices", [2], P.ReplaceOne()),
    ],
)
@pytest.mark.slow
def test_so_it_does_within_two_wrappers(wrapper, sizes, perturbation):
    def draw(rng, y):
        return y @ rng.uniform(-1, 1, len(y))

    # Each wrapper at most doubles the terms that come or go. New draws would give about 50.
    assert 0 < change(wrapper, draw, sizes, perturbation, n=8000).value <= 16


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.quick_cases(0)
def test_draws_that_go_by_size_are_refused(wrapper):
    def draw(rng, y):
        return y.mean() + rng.normal(size=len(y))[-1]

    with pytest.raises(ValueError, match="noise of its seed"):
        change(wrapper, draw, [1, 2], P.ReplaceOne())
