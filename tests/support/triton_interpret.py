"""Prints each Triton kernel's relative error against float64 torch. Needs TRITON_INTERPRET=1."""

import sys

import numpy as np
import torch

from splattrain.backends.gpu.loss import choose_loss, triton_loss
from splattrain.backends.gpu.row_adam import Slot, choose_row_adam, torch_row_adam, triton_row_adam
from splattrain.backends.photometric import LossWeights, torch_loss
from splattrain.photo import Photo

BACKGROUND = (0.9, 0.1, 0.5)
WEIGHTS = LossWeights(ssim=0.4, rms=0.7)


def report(name, found, right):
    print(name, float((found - right).norm() / right.norm()))


def check_loss(height, width, masked=False, weighted=False):
    planes = torch.rand(height, width, 4).permute(2, 0, 1)  # strided, as the rasterizer gives them
    before = planes.clone()
    image = planes[:3]
    pixel_weights = planes[3] if weighted else None
    pixels = (255 * (0.8 * image + 0.2 * torch.rand(3, height, width))).byte()
    photo = Photo(pixels)
    if masked:
        keep = (torch.rand(height, width) > 0.3).byte()
        photo = Photo(pixels, torch.randint(200, 256, keep.shape).byte(), keep, int(keep.sum()))
    found = triton_loss(image, photo, BACKGROUND, WEIGHTS, pixel_weights)
    right = torch_loss(image.double(), photo, BACKGROUND, WEIGHTS, pixel_weights)
    assert found.is_finite.read() and torch.equal(planes, before)
    for name in ("value", "gradient", "error"):
        report(f"{name} {width}x{height}", getattr(found, name), getattr(right, name))


def check_loss_at_its_limits():
    image = torch.zeros(3, 9, 20)
    photo = Photo(image.byte())
    perfect = triton_loss(image, photo, BACKGROUND, WEIGHTS)
    assert perfect.is_finite.read() and not perfect.gradient.any()
    image += 0.5
    for value in (float("nan"), float("inf"), 1e30):
        image[1, 7, 2] = value
        with np.errstate(all="ignore"):
            broken = triton_loss(image, photo, BACKGROUND, WEIGHTS)
        assert not broken.is_finite.read() and not broken.gradient.any() and not broken.error.any()


def check_adam(*row_shape):
    before = torch.rand(3, 90, *row_shape)
    gradients = torch.rand(90, *row_shape)
    stays = torch.rand(90) > 0.5
    bias_corrections = torch.where(stays[:, None], 0, 1 + torch.rand(90, 2))
    found = before.clone()
    right = before.double()
    triton_row_adam(Slot(*found), gradients, bias_corrections, 0.1, (0.9, 0.99))
    torch_row_adam(Slot(*right), gradients.double(), bias_corrections.double(), 0.1, (0.9, 0.99))
    assert torch.equal(found[:, stays], before[:, stays])
    for index, name in enumerate(Slot._fields):
        report(f"{name} {row_shape}", found[index] - before[index], right[index] - before[index])


torch.manual_seed(0)
check_loss(1, 1)
check_loss(16, 32, weighted=True)
check_loss(35, 17, masked=True)
check_loss(19, 50, masked=True, weighted=True)
check_loss_at_its_limits()
check_adam(1)
check_adam(16, 3)
assert choose_loss(torch.device("cpu"), sys.exit) is triton_loss
assert choose_row_adam(torch.device("cpu"), sys.exit) is triton_row_adam
