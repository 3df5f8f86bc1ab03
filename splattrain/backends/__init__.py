"""Renderers that train: Triton and gsplat on a GPU, Numba on the CPU, and a float64 reference for both."""
