"""Blocks of rows, and running a pass over them on threads or on Dask."""
