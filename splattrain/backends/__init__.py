"""Renderers that train: gsplat on a GPU, Numba on the CPU, and a float64 oracle for both."""
