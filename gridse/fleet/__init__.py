"""Train and estimate many feeders from a manifest, on dask.distributed."""
