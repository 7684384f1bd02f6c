"""All that runs outside JAX: estimators, the processes that fit them, and the calls to them."""
