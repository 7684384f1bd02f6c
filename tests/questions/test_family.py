import numpy as np
import pytest

import jaxstab as js

L, D, M = js.learners, js.distributions, js.measures
RSTAT = js.Experiment(L.ReplicableQueries(0.1), D.RandomBits(1), 200)


def test_the_least_replicable_member_is_found():
    family = [D.RandomBits(1, p) for p in (0.05, 0.5, 0.2)]
    result = js.worst_over(RSTAT, family, M.Replicability(), 20_000, level=0.999)
    assert js.bounds.rstat_replicability(200, 0.1) in result["replicability"]
    assert (result.worst["replicability"], result["replicability"].kind) == (1, "upper bound")
    assert result.members[0].level == pytest.approx(1 - 0.001 / 3)
    assert "worst on RandomBits(d=1)" in str(result)


def test_the_largest_gap_is_a_lower_bound_scored_on_fresh_trials():
    experiment = js.Experiment(L.Ridge(), D.LinearGaussian(2), 20)
    family = [D.LinearGaussian(2, noise) for noise in (0.5, 1.0, 0.7)]
    result = js.worst_over(experiment, family, M.Gap(), 3000, level=0.999)
    assert 2 / 17 + 2 / 20 in result["gap"]
    assert result["gap"].kind == "lower bound"
    assert result["gap"].value != result.members[1]["gap"].value
    assert result.to_pandas().worst.tolist() == [1] * 4


def test_an_empty_family_is_refused():
    with pytest.raises(ValueError, match="family is empty"):
        js.worst_over(RSTAT, [], M.Replicability())


def test_a_seed_of_numpy_is_the_same_seed():
    first, second = (
        js.worst_over(RSTAT, [RSTAT.distribution], M.Replicability(), 50, seed)["replicability"]
        for seed in (3, np.int64(3))
    )
    assert first == second


def test_the_worst_accuracy_is_the_lowest():
    family = [D.GaussianClasses(2, separation) for separation in (6.0, 0.0)]
    analysis = js.adaptive.Analysis(js.adaptive.TopFeatures(1))
    experiment = js.Experiment(analysis, family[0], 40)
    found = js.worst_over(experiment, family, js.adaptive.Overstatement(64), 200, level=0.999)
    assert 0.5 in found["truth"]
    assert (found.worst["reported"], found["truth"].kind) == (1, "upper bound")
