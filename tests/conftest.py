import collections
import os
import signal

import hypothesis
import jax
import matplotlib
import pytest

# A background job starts with Ctrl-C ignored, and would pass that on to the processes we interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["JAXSTAB_CACHE"] = "off"  # some tests count compilations
matplotlib.use("Agg")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--optimized", action="store_true", help="optimise machine code in all tests")


def pytest_configure(config):
    """jax 0.10 still has an older code generator, which saves the quick tests a third."""
    quick = config.getoption("markexpr") == "not slow" and not config.getoption("--optimized")
    if quick and jax.__version_info__ < (0, 11):
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    cases = collections.Counter()
    for item in items:
        if quick := item.get_closest_marker("quick_cases"):
            if cases[item.function] not in quick.args:
                item.add_marker("slow")
            cases[item.function] += 1


def compile_quickly(quickly):
    jax.config.update("jax_disable_most_optimizations", quickly)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(int(quickly))  # for processes that we start


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Most tests spend their time compiling, and half of that goes into optimising machine code."""
    marked = any(item.get_closest_marker(name) for name in ("optimized", "slow"))
    marked &= not item.get_closest_marker("unoptimized")
    compile_quickly(not (marked or item.config.getoption("--optimized")))


@pytest.fixture
def cached(tmp_path_factory, monkeypatch):
    """For a test that starts the same program in several processes."""
    monkeypatch.setenv("JAXSTAB_CACHE", str(tmp_path_factory.getbasetemp() / "compiled"))
