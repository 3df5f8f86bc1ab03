"""Each part of the recipe reaches the training step, and a new term needs only its own class."""

import numpy as np
import pytest
import torch

from splattrain import Config, Progress, Refined
from splattrain.backends.cpu.backend import cpu_backend
from splattrain.geometry.clearance import Clearance
from splattrain.training import schedule
from splattrain.training.parallel.process_group import ProcessGroup
from splattrain.training.terms import registry
from splattrain.training.terms.row_adam import RowAdam
from splattrain.training.terms.term import Term
from tests.support.runs import psnr, stopped_at, train
from tests.support.scenes import CAMERAS, NAMES, make_scene, picture, save

pytestmark = pytest.mark.slow

SHORT = {"num_iters": 30, "max_gaussians": 300}


@pytest.fixture(scope="module")
def plain_table(tiny):
    return train(tiny, **SHORT)[0].gaussians.table


@pytest.mark.parametrize(
    "change",
    [
        {"recipe": {"opacity_noise": 0}},
        {"recipe": {"rms_weight": 0}},
        {"recipe": {"mean_rate_by_size": 0}},
        {"recipe": {"mean_rate_by_axis": 0}},
        {"recipe": {"sh_decay": 0}},
        {"recipe": {"sh_views": 1}},
        {"recipe": {"hidden_transmittance": 0}},
        {"recipe": {"view_order": "shuffled"}},
        {"recipe": {"cooldown": 0}},
        {"recipe": {"betas": (0.9, 0.999)}},
        {"recipe": {"smallest_width": 2}},
        {"recipe": {"free_space_weight": 0}},
        {"ssim_weight": 0},
        {"smooth_surfaces": True},
    ],
    ids=str,
)
def test_a_part_of_the_recipe_changes_the_splat(tiny, plain_table, change):
    assert not np.array_equal(train(tiny, **SHORT, **change)[0].gaussians.table, plain_table)


def test_the_limit_on_sheets_holds_after_densifying_has_ended(tiny):
    def longest(largest_size):
        recipe = {"largest_size": largest_size, "largest_size_from": 0, "refine_until": 0, "smallest_width": 0}
        return np.exp(train(tiny, sky=False, recipe=recipe, **SHORT)[0].gaussians.log_scales.max())

    assert longest(0.001) < longest(0) / 10


def test_a_long_runs_noise_resumes_exactly(tiny, monkeypatch, tmp_path):
    monkeypatch.setattr(schedule, "_TUNED_STEPS", 3)
    uneven = {"opacity_noise_views": 1, "long_run_noise_views": 3}
    even = {"opacity_noise_views": 1, "long_run_noise_views": 0}
    whole = train(tiny, recipe=uneven, **SHORT)[0].gaussians.table
    assert not np.array_equal(whole, train(tiny, recipe=even, **SHORT)[0].gaussians.table)
    stopped_at(20, tiny, tmp_path / "a.ply", recipe=uneven, **SHORT)
    np.testing.assert_array_equal(train(tiny, resume=tmp_path / "a.ckpt")[0].gaussians.table, whole)


def test_the_same_recipe_gives_the_same_splat(tiny, plain_table):
    np.testing.assert_array_equal(train(tiny, **SHORT)[0].gaussians.table, plain_table)


def test_a_run_culls_what_stands_in_a_cameras_clearance(tiny, monkeypatch):
    everywhere = Clearance(torch.zeros(1, 3), torch.tensor([1.0]))
    monkeypatch.setattr(Clearance, "around", lambda *_: everywhere)

    def first_cull(share):
        events = train(tiny, recipe={"clearance": share, "floater_views": 0}, **SHORT)[1]
        return next(event.culled for event in events if isinstance(event, Refined))

    assert first_cull(0.6) > first_cull(0) + 20


def test_coarse_to_fine_trains_on_smaller_photos_and_ends_as_sharp(tiny, monkeypatch):
    monkeypatch.setattr("splattrain.training.schedule._SMALLEST_SIDE", 8)
    backend = cpu_backend()
    plain = backend.rasterizer.projector.forward
    widths = []

    def forward(parameters, raster_settings):
        widths.append(raster_settings.camera.width)
        return plain(parameters, raster_settings)

    backend.rasterizer.projector.forward = forward
    settings = {"num_iters": 250, "eval": True}
    coarse = train(tiny, backend=backend, **settings)[0]
    assert [widths[step] for step in (0, 19, 20, 74, 75, 174, 175, 249)] == [12, 12, 24, 24, 24, 24, 48, 48]
    assert psnr(coarse) > psnr(train(tiny, recipe={"coarse_to_fine": []}, **settings)[0]) - 1


def test_classic_learns_the_scene_and_densifies(tmp_path):
    """A flat colour scores 11 dB here. Its resets of opacity need hundreds of steps each to heal."""
    settings = {"num_iters": 1200, "max_gaussians": 3000, "eval": True, "optimizer": "dense"}
    result, events = train(make_scene(tmp_path), recipe=Config.load("classic").recipe, **settings)
    assert psnr(result) > 20
    assert sum(event.added for event in events if isinstance(event, Refined)) > 200


def test_row_adam_is_torchs_adam_on_each_row():
    start = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
    table = RowAdam(start, ProcessGroup(), betas=(0.8, 0.9))
    rows = [row.clone().requires_grad_() for row in start]
    optimizers = [torch.optim.Adam([row], lr=0.1, betas=(0.8, 0.9)) for row in rows]
    for index in (0, 2, 2, 0, 2):
        rows[index].grad = rows[index].detach().sin()
        table.step(index, rows[index].grad, 0.1)
        optimizers[index].step()
        table.step(1, torch.full((4,), torch.nan), 0.1)
    torch.testing.assert_close(table.values, torch.stack(rows).detach())


class Brightness(Term):
    """The example of CONTRIBUTING.md: an offset for each photo."""

    name = "brightness"
    latest = None

    def __init__(self, context):
        start = torch.zeros(context.scene.photo_count, 1, device=context.device)
        self.offsets = RowAdam(start, context.group, betas=(0.5, 0.9))
        Brightness.latest = self

    @classmethod
    def create(cls, context):
        return cls(context)

    def state(self):
        return self.offsets.state("offsets")

    def correct(self, image, sample):
        return image + self.offsets.values[sample.view.photo_id]

    def backward(self, gradients, frame, sample):
        self.gradient = gradients.colour.sum()[None]
        return gradients

    def step(self, sample, camera_gradient):
        self.offsets.step(sample.view.photo_id, self.gradient, 0.02)


def test_a_new_term_trains_and_resumes_exactly(scene, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "TERMS", [Brightness])
    save(scene / "images" / NAMES[3], np.minimum(picture(scene / "images" / NAMES[3]), 205) + 50)
    whole, events = train(scene, num_iters=150)
    offsets = Brightness.latest.offsets.values[:, 0].clone()
    assert len(offsets) == len(CAMERAS)
    assert offsets[3] - offsets.median() == pytest.approx(50 / 255, abs=0.05)
    assert all(np.isfinite(event.loss) for event in events if isinstance(event, Progress))

    stopped_at(70, scene, tmp_path / "a.ply", num_iters=150)
    resumed, _ = train(scene, resume=tmp_path / "a.ckpt")
    assert torch.equal(Brightness.latest.offsets.values[:, 0], offsets)
    np.testing.assert_array_equal(resumed.gaussians.table, whole.gaussians.table)
