"""The CPU back end: threaded Numba kernels with explicit vector lanes."""
