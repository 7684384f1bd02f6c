"""The search for the pair of samples on which a learner is least stable."""
