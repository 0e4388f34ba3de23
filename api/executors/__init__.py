"""Running work on the caller's thread pool, process pool or Dask cluster."""
