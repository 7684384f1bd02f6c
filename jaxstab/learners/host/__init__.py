"""Learners that fit outside JAX: scikit-learn estimators, PyTorch modules, and NumPy functions."""
