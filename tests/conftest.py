import collections
import os
import signal

import hypothesis
import jax
import matplotlib
import pytest

from jaxstab.engine import program

# A background job starts with Ctrl-C ignored, and would pass that on to the processes we interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
matplotlib.use("Agg")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    """One compilation cache for all the tests, and for the processes that they start."""
    folder = str(config.rootpath / ".pytest_cache" / "compiled")
    jax.config.update(
        "jax_compilation_cache_dir", os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", folder)
    )
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    cases = collections.Counter()
    for item in items:
        if quick := item.get_closest_marker("quick_cases"):
            if cases[item.function] not in quick.args:
                item.add_marker("slow")
            cases[item.function] += 1


@pytest.fixture(autouse=True)
def _free_mappings():
    """The engine sees to this before it compiles, but many tests compile without it."""
    program.free_mappings()
