"""The models that `GD` and `SGD` train."""

from jaxstab import startup as _startup

__getattr__, __dir__, __all__ = _startup.lazy_names(__name__, __file__)
