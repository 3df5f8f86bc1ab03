"""The GPU back end: gsplat on CUDA and on HIP, with fused Adam and Triton kernels."""
