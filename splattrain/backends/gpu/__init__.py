"""The GPU back end, for CUDA and HIP: our Triton kernels, gsplat, or a mix of the two. `paths.py` lists the mixes.

Apart from gsplat's one read-back, of the number of tile intersections, a step never drains the device's queue.
"""
