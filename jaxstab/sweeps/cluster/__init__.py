"""Computing a sweep on Dask workers."""
