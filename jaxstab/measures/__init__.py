"""What to measure in each trial. The measures of one run share samples and fits."""

from jaxstab import startup as _startup

__getattr__, __dir__, __all__ = _startup.lazy_names(__name__, __file__)
