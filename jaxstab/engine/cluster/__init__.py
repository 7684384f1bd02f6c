"""The half of an `Executor` that computes on Dask workers."""

try:
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError(
        'Running on workers needs Dask. Install it: pip install "jaxstab[dask]"'
    ) from error

from jaxstab.engine.cluster.connection import check_client as check_client
from jaxstab.engine.cluster.dispatch import chunks as chunks
