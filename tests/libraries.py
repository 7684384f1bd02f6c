import pytest


def flax_nnx():
    """It imports private names of jax, and so fails for a while after some of jax's releases."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)
