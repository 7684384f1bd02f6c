"""Every study can fail: break the mechanism that it is about, and a claim says so."""

import contextlib

import jax
import jax.numpy as jnp
import pytest

import jaxstab as js
from jaxstab.adaptive import Plain, Thresholdout
from jaxstab.core import random
from jaxstab.core.learner import Pair
from jaxstab.core.trial import Trial
from jaxstab.engine import program
from jaxstab.learners import KNN, SGD, Bagged, QueryLearner, ReplicableQueryLearner, Rounded
from jaxstab.learners.gradient import sgd
from jaxstab.learners.gradient.sgd import _Runs
from jaxstab.learners.gradient.training import Trainer
from jaxstab.learners.knn import neighbours
from jaxstab.learners.private import noisy
from jaxstab.learners.replicable import choice, coin, heavy_hitters, rstat
from jaxstab.questions.worst.race import Race
from jaxstab.questions.worst.search import Search
from jaxstab.reproductions import STUDIES
from jaxstab.reproductions.study import Bench


def no_rounding(patch):
    patch.setattr(rstat, "round_randomly", lambda key, means, width, in_unit: means)


def one_grid_for_all_seeds(patch):
    rounded = rstat.round_randomly
    patch.setattr(rstat, "round_randomly", lambda key, *rest: rounded(jax.random.key(0), *rest))


def replica_with_its_own_seed(patch):
    def fit(trial):
        return trial.train(trial.replica_sample, trial.key(random.Role.RESEED))

    patch.setattr(Trial, "replica_fit", property(fit))


def no_margin(patch):
    def keep(self, key, shares):
        return rstat.round_randomly(key, shares, self.width_for(len(shares)), True) >= 0.5

    patch.setattr(ReplicableQueryLearner, "_keep", keep)


def features_kept_blindly(patch):
    patch.setattr(
        QueryLearner, "fit", lambda self, key, sample: jnp.arange(sample.x.shape[1]) % 40 == 0
    )


def predict_by(patch, predict):
    patch.setattr(KNN, "predict", predict)
    patch.setattr(KNN, "_is_plain", lambda self, sample: False)  # or a pair would bypass it


def ties_ordered_by_the_sample(patch):
    """As in a search tree, which one changed row can rearrange."""

    def predict(self, model, x):
        shift = 37 * model.x.sum().astype(int)
        voters = (jnp.roll(part, shift, 0) for part in (model.x, model.targets()))
        return neighbours.vote(self.k, neighbours.Voters(*voters), x)

    predict_by(patch, predict)


def majority_for_mean(patch):
    mean = KNN.predict
    predict_by(patch, lambda self, model, x: jnp.round(mean(self, model, x)))


def loss_at_a_fresh_row(patch):
    def fall(self, trial):
        changes = trial.neighbour(self.perturbation).changes(trial.probes(1, replacements=1))
        return {"average_stability": -changes.loss[0]}

    patch.setattr(js.measures.AverageStability, "__call__", fall)


def steps_that_go_nowhere(patch):
    patch.setattr(Trainer, "step", lambda self, taken, state, *rest: state)


def pair_with_two_seeds(patch):
    def fit_pair(self, key, sample, edits):
        n, rows = len(sample), sample.dense().join(edits.apply(sample))
        before, after = (self.batches(each, n) for each in jax.random.split(key))
        batches = jnp.stack([before, n + after], -1)
        params, distances = self._train(key, _Runs(rows, batches, len(batches)))
        return Pair(params[0], params[1], distances=distances)

    patch.setattr(SGD, "fit_pair", fit_pair)


def rows_in_reverse(patch):
    visits = sgd.visits
    patch.setattr(sgd, "visits", lambda key, order, n, *rest: n - 1 - visits(key, order, n, *rest))


def search_of_one_round(patch):
    run = Search.run
    patch.setattr(Search, "run", lambda self, key, rounds: run(self, key, 1))


def mean_of_half_the_rows(patch):
    patch.setattr(js.learners.Mean, "fit", lambda self, key, sample: sample.y[::2].mean())


def law_left_as_given(patch):
    patch.setattr(Race, "run", lambda self, candidates: candidates.usual()[-1])


def one_bag(patch):
    members = Bagged.members

    def copies(self, *arguments):
        return members(self, *arguments)[jnp.zeros(self.bags, int)]

    patch.setattr(Bagged, "members", copies)


def plain_answers(patch):
    patch.setattr(Thresholdout, "answer", lambda self, asked: Plain().answer(asked))


def threshold_in_the_middle(patch):
    for module in coin, heavy_hitters:
        patch.setattr(module, "threshold", lambda key, shape, low, high: (low + high) / 2)


def threshold_at_the_least_error(patch):
    patch.setattr(choice, "threshold", lambda key, shape, low, high: 0.0)


def model_left_unrounded(patch):
    patch.setattr(Rounded, "_rounded", lambda self, key, model, width: model)


def half_the_noise(patch):
    added = noisy.added
    patch.setattr(noisy, "added", lambda arrays, scale, *rest: added(arrays, scale / 2, *rest))


FAULTS = [  # the study, its fault, the scale, and words of each claim that must fail
    ("replicable-learner", no_rounding, 0.05, ["its replicability is the exact one"]),
    ("knn-stability", ties_ordered_by_the_sample, 0.1, ["With ties"]),
    ("replicable-learner", no_rounding, 0.2, ["it is ρ-replicable", "at most exp(−2) + ρ"]),
    ("replicable-learner", no_margin, 0.02, ["The replicable one does not"]),
    ("query-overfitting", features_kept_blindly, 0.01, ["gap at d = 30", "reaches 0.49"]),
    ("rstat", no_rounding, 0.01, ["is the exact one", "it is ρ-replicable"]),
    ("rstat", one_grid_for_all_seeds, 0.01, ["is the exact one"]),
    ("rstat", replica_with_its_own_seed, 0.01, ["it is ρ-replicable"]),
    ("coin", threshold_in_the_middle, 0.01, ["ρ is the exact one"]),
    ("heavy-hitters", threshold_in_the_middle, 0.01, ["ρ is 0.10", "within its bound"]),
    ("replicable-choice", threshold_at_the_least_error, 0.05, ["exact one", "a little larger"]),
    ("rounded-logistic", model_left_unrounded, 0.05, ["it is replicable"]),
    ("knn-stability", majority_for_mean, 0.1, ["With ties"]),
    ("concentration", majority_for_mean, 0.1, ["no row moved the gap"]),
    ("average-stability", loss_at_a_fresh_row, 0.1, ["gap − stability is 0"]),
    ("consistency", loss_at_a_fresh_row, 0.1, ["cₙ − eₙ − Sₙ is at most 0"]),
    ("gradient-descent", steps_that_go_nowhere, 0.2, ["GD's optimisation error"]),
    ("gradient-descent", pair_with_two_seeds, 0.05, ["the mean distance between the runs"]),
    ("network", rows_in_reverse, 0.02, ["no two runs differ"]),
    ("sgd-bracket", search_of_one_round, 0.05, ["The search finds"]),
    ("true-tails", mean_of_half_the_rows, 1, ["is the exact one"]),
    ("worst-law", law_left_as_given, 0.2, ["the sphere with fair labels"]),
    ("privacy-audit", half_the_noise, 0.05, ["The Laplace mean is cleared"]),
    ("bagging", one_bag, 1, ["With 256 bags"]),
    ("reusable-holdout", plain_answers, 0.1, ["overstates by less than half"]),
]


@contextlib.contextmanager
def broken(fault):
    """Programs are found by their settings, so sound and broken ones must be kept apart."""
    jax.clear_caches()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(program, "_RECENT", type(program._RECENT)())
            fault(patch)
            yield
    finally:
        jax.clear_caches()


def test_every_study_has_a_fault():
    assert {name for name, *_ in FAULTS} == set(STUDIES)


@pytest.mark.quick_cases(0)
@pytest.mark.filterwarnings("ignore:BOUND BROKEN")
@pytest.mark.parametrize(
    ("name", "fault", "scale", "wanted"), FAULTS, ids=[f"{f[0]}-{f[1].__name__}" for f in FAULTS]
)
@pytest.mark.slow
def test_a_broken_mechanism_fails_a_claim(name, fault, scale, wanted):
    with broken(fault):
        for claim in STUDIES[name].body(Bench(scale, 0)):
            if claim.verdict == "fails" and not claim.measured.failed:  # not by way of NaN
                wanted = [words for words in wanted if words not in claim.text]
            if not wanted:
                break
    assert not wanted


def test_a_fault_does_not_outlast_its_test():
    def replicability():
        learner = js.learners.ReplicableQueries(0.5)
        experiment = js.Experiment(learner, js.distributions.RandomBits(1), 1000)
        return js.run(experiment, js.measures.Replicability(), 100)["replicability"].value

    sound = replicability()
    with broken(no_rounding):
        assert replicability() < 0.2 < 0.8 < sound
    assert replicability() == sound
