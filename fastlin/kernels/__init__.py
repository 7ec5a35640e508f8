"""All the numba code. Kernels are serial, release the GIL and allocate nothing."""
