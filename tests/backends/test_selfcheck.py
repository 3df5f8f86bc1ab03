"""The check at start-up finds each kind of fault that it is there for. The faults are put into the CPU's back end."""

import dataclasses

import pytest
import torch

from splattrain.backends import selfcheck
from splattrain.backends.backend import BackendOptions
from splattrain.backends.cpu.backend import cpu_backend
from splattrain.backends.gpu.screen import GpuProjected
from splattrain.backends.rasterizer import CameraGradient
from splattrain.backends.selfcheck.training import LONG_SORT, measure_training
from splattrain.settings.recipe import Recipe

pytestmark = pytest.mark.slow


def failing(backend, **options):
    errors = measure_training(backend, BackendOptions(**options))
    return {name for name, error in errors.items() if not error <= selfcheck.TOLERANCE}


def wrap(part, name, wrapper):
    plain = getattr(part, name)
    setattr(part, name, lambda *args, **kwargs: wrapper(plain, *args, **kwargs))


def spoil_the_screen(backend, spoil):
    def forward(plain, projected, *args, **kwargs):
        return plain(GpuProjected(projected.settings, spoil(projected.plain())), *args, **kwargs)

    wrap(backend.rasterizer.blender, "forward", forward)


def lists_end_after_256(backend):
    def spoil(screen):
        if len(screen.depths) == LONG_SORT.count:  # whose lists are short
            return screen
        return screen._replace(radii=screen.radii * (screen.depths.argsort().argsort() < 256)[:, None])

    spoil_the_screen(backend, spoil)


def sort_keys_wrap(backend):
    def spoil(screen):
        return screen._replace(
            depths=screen.depths + 10 * (screen.depths.argsort().argsort() < len(screen.depths) - 2**14)
        )

    spoil_the_screen(backend, spoil)


def errors_are_lost(backend):
    wrap(backend.rasterizer.blender, "backward", lambda plain, frame, given, error: plain(frame, given, 0.9 * error))


def depth_is_too_small(backend):
    def forward(plain, *args, **kwargs):
        frame = plain(*args, **kwargs)
        if frame.depth is not None:
            object.__setattr__(frame, "depth", 0.9 * frame.depth)
        return frame

    wrap(backend.rasterizer.blender, "forward", forward)


def depth_has_no_gradient(backend):
    def backward(plain, frame, given, error):
        return plain(frame, given._replace(depth=None), error)

    wrap(backend.rasterizer.blender, "backward", backward)


def camera_turns_the_wrong_way(backend):
    def backward_and_step(plain, *args, **kwargs):
        camera = plain(*args, **kwargs)
        return camera and CameraGradient(camera.position, -camera.rotation)

    wrap(backend.rasterizer.projector, "backward_and_step", backward_and_step)


@pytest.mark.parametrize(
    ("spoil", "found", "not_found"),
    [
        (lists_end_after_256, "image in full tiles", "image"),
        (sort_keys_wrap, "image after a long sort", "image in full tiles"),
        (errors_are_lost, "statistics", "Adam's step"),
        (depth_is_too_small, "depth", "image"),
        (depth_has_no_gradient, "mean gradient", "depth"),
        (camera_turns_the_wrong_way, "camera rotation gradient", "camera position gradient"),
    ],
)
def test_a_fault_of_the_rasterizer(spoil, found, not_found):
    backend = cpu_backend()
    spoil(backend)
    faults = failing(backend)
    assert found in faults and not_found not in faults


@pytest.mark.parametrize("change", [{"betas": (0.6, 0.99)}, {"size_power": 0}, {"axis_power": 0}, {"sh_decay": 0}])
def test_a_fault_of_adam(change):
    backend = cpu_backend()
    wrap(backend.model, "begin_step", lambda plain, adam, columns: plain(dataclasses.replace(adam, **change), columns))
    assert failing(backend, in_halves=True) == {"Adam's step"}
    if "betas" in change:  # a whole step's gradients are read from Adam's move, so they seem wrong too
        assert "Adam's step" in failing(backend)
    else:
        assert failing(backend) == {"Adam's step"}


def test_a_back_end_that_leaves_out_hidden_gaussians_fails_at_the_value_that_training_uses():
    """The CPU's does, and no GPU's may."""
    faults = failing(cpu_backend(), hidden_transmittance=Recipe().hidden_transmittance)
    assert faults and all(name.endswith("of hidden Gaussians") for name in faults)


def test_a_nan_is_a_fault():
    assert selfcheck.faults({"image": selfcheck.distance(torch.tensor([torch.nan]), torch.ones(1))})


@pytest.mark.parametrize("rule", ["visible", "dense"])
def test_a_sound_back_end_passes_with_room_to_spare(rule):
    errors = measure_training(cpu_backend(rule), BackendOptions())
    assert max(errors.values()) < selfcheck.TOLERANCE / 5, errors
