"""Dask's collections, and files that its workers read."""
