"""Replicable algorithms, and the statistical queries that they build on."""
