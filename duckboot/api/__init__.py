"""`ci` and `compare` in Python, on one machine or on Dask. The tools and the command line call these."""
