"""Computing trials on Dask workers."""

from jaxstab.engine.cluster.connection import check_client as check_client
