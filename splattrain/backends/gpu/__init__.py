"""The GPU back end: gsplat on CUDA and on HIP, with fused Adam and Triton kernels.

Apart from gsplat's one read-back, of the number of overlaps with tiles, a step never drains the device's queue.
"""
