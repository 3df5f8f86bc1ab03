"""Prints each Triton kernel's relative error against float64 torch. Needs TRITON_INTERPRET=1."""

import sys

import torch

from splattrain.backends.gpu import fused


def report(name, found, right):
    print(name, float((found - right).norm() / right.norm()))


torch.manual_seed(0)
for height, width, masked in ((1, 1, False), (16, 32, False), (35, 17, True), (19, 50, True)):
    image = torch.rand(height, width, 3).permute(2, 0, 1)  # strided, as the rasterizer gives it
    target = 0.8 * image + 0.2 * torch.rand(3, height, width)
    keep = (torch.rand(height, width) > 0.3).byte() if masked else None
    right = fused.torch_loss(image.double(), target.double(), keep, 100, 0.4)
    for name, *pair in zip(("loss", "slope"), fused.triton_loss(image, target, keep, 100, 0.4), right, strict=True):
        report(f"{name} {width}x{height}", *pair)

for shape in ((1,), (16, 3)):
    state, fixes = torch.rand(4, 90, *shape), (1 + torch.rand(90, 2)) * (torch.rand(90, 1) > 0.5)
    before, right = state.clone(), state.double()
    fused.torch_row_adam(*right, fixes.double(), 0.1, (0.9, 0.99))
    fused.triton_row_adam(*state, fixes, 0.1, (0.9, 0.99))
    assert torch.equal(state[:, fixes[:, 0] == 0], before[:, fixes[:, 0] == 0])
    for name, index in (("values", 0), ("first", 2), ("second", 3)):
        report(f"{name} {shape}", state[index] - before[index], right[index] - before[index])

host = torch.device("cpu")
chosen = fused.choose_loss(host, sys.exit), fused.choose_row_adam(host, sys.exit)
print("start-up checks", int(chosen != (fused.triton_loss, fused.triton_row_adam)))
