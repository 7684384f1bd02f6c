"""Learning algorithms. Each is imported on first use, since optax is slow to import."""

from jaxstab import startup as _startup

__getattr__, __dir__, __all__ = _startup.lazy_names(__name__, __file__)
