"""Which form of the kernels is being traced: the one for a CPU, or the one for an accelerator.

Both forms run anywhere and give the same values, to rounding. A core wants its arrays in its cache
and can branch for free. An accelerator pays for each kernel that it starts and each byte written.
"""

import contextlib

import jax

_PLATFORM = jax.make_user_context(None)  # which is in the key of each of JAX's own caches


def traced_for(platform: str) -> contextlib.AbstractContextManager:
    return _PLATFORM("cpu" if platform == "cpu" else "accelerator")


def on_accelerator() -> bool:
    return (_PLATFORM.value or jax.default_backend()) != "cpu"
