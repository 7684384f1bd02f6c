"""Computing trials on Dask workers."""
