"""Measure how much a learning algorithm depends on its sample.

Names are imported on first use, so that the command line starts without loading JAX.
"""

import lazy_loader

from jaxstab import startup as _startup  # noqa: F401  (it watches for a fork)

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
