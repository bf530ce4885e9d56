"""Row sources (array, sparse, Dask), the sums over their blocks, and threads."""
