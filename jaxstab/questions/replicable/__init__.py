"""Making a learner replicable, using it on one dataset, and the law of its outputs."""
