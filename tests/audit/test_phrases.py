from jaxstab.audit.phrases import interval
from jaxstab.stats.estimate import Estimate


def test_undefined_trials_are_counted_even_if_they_are_the_most():
    estimate = Estimate(0.7, 0.6, 0.8, 0.05, 50, 0, "estimate", "t", undefined=150)
    assert interval(estimate).endswith("(150 undefined)")
