"""Measure how much a learning algorithm depends on its sample.

Names are imported on first use, so that the command line starts without loading JAX.
"""

from jaxstab import startup as _startup

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = _startup.lazy_names(__name__, __file__)
