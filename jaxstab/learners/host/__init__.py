"""Learners that fit outside JAX: scikit-learn estimators, and NumPy functions."""
