"""The CPU back end: threaded Numba kernels with explicit vector lanes.

The modules are in three layers:

- The interfaces of `splattrain.backends`, which check shapes and own memory: `model`, `projector`, `blender`,
  `loss` and `exposure`, put together by `backend`. Their helpers are `packed`, `plain`, `planes`, `workspace` and
  `pool`.
- The kernels, which check nothing: `projection`, `binning`, `blend`, `blend_backward`, `projection_backward`, `adam`,
  `loss_kernels`, `exposure_kernels` and `reorder`. They share `layout`, `viewpoint`, `geometry`, `harmonics` and
  `hits`.
- What the kernels are written in: `lanes`, `vectors`, `totals`, `memory`, `moments`, `scheduling` and `jit`.

docs/backward-pass.md derives the gradients. In the kernels, `d_name` is the gradient of the loss by `name`.
"""
