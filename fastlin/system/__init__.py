"""The machine: threads, limits, safe writes and the package's warnings."""
