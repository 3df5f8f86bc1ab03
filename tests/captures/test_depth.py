"""Depth maps of each kind guide a run with few views, judged on the ray-traced truth."""

import shutil

import numpy as np
import pytest
import torch

from splattrain import Config, SplatTrainError
from splattrain.backends.cpu.backend import cpu_backend
from splattrain.backends.rasterizer import FrameGradients, RasterSettings
from splattrain.geometry.splat import RenderMode
from splattrain.training.terms.depth.priors import load_priors
from splattrain.training.terms.depth.term import DepthPrior
from tests.support import street, terms
from tests.support.runs import messages_in, warnings_in
from tests.support.scenes import save, transforms_document, write_transforms

pytestmark = pytest.mark.slow

CAMERAS = street.walk_around(count=7, width=96)
BETWEEN = street.walk_between(count=7, width=96)
DEPTHS = [street.depth_map(camera) for camera in CAMERAS]


def lidar(path, depths, index):
    """Millimetres, at a lower resolution, with 0 where nothing came back."""
    coarse = street.depth_map(CAMERAS[index].resized(64, 48))
    save(path.with_suffix(".png"), np.nan_to_num(1000 * coarse, posinf=0).astype(np.uint16))


def metres(path, depths, index):
    save(path.with_suffix(".tif"), depths.astype(np.float32))


def relative(path, depths, index):
    np.save(path.with_suffix(".npy"), (1 + index) * depths + index % 3)


def relative_inverse(path, depths, index):
    np.save(path.with_suffix(".npy"), np.where(np.isinf(depths), 0, (1 + index) / depths + index % 3 / 10))


def grey_picture(path, depths, index):
    """Inverse depth, stretched over 8 bits and saved as RGB."""
    save(path.with_suffix(".png"), street.to_bytes(np.dstack([depths.min() / depths] * 3)))


@pytest.fixture(scope="module")
def few_views(tmp_path_factory):
    return street.write_scene(tmp_path_factory.mktemp("few"), CAMERAS, points=400)


@pytest.fixture
def folder(few_views, tmp_path):
    return shutil.copytree(few_views, tmp_path / "scene")


def write_maps(folder, write):
    folder.mkdir()
    for index, depths in enumerate(DEPTHS):
        write(folder / street.name_of(index), depths, index)


@pytest.mark.parametrize("write", [lidar, metres, relative, relative_inverse, grey_picture])
def test_each_kind_of_map_is_brought_into_the_scenes_units(folder, write):
    write_maps(folder / "depths", write)
    with terms.context(folder, Config()) as context:
        priors = load_priors(context)
    assert priors.is_metric == (write in (lidar, metres))
    assert len(priors.depths) == len(CAMERAS)
    for index, camera in enumerate(CAMERAS):
        found = priors.depths[street.name_of(index)]
        truth = street.depth_map(camera.resized(*found.shape[::-1]))
        assert np.isnan(found[np.isinf(truth)]).all()
        assert np.isfinite(found[np.isfinite(truth)]).mean() > 0.6
        assert np.nanmedian(np.abs(found / truth - 1)) < 0.02


def test_the_gradients_are_those_of_the_huber_loss(folder):
    write_maps(folder / "depths", metres)
    with terms.context(folder, Config()) as context:
        term = DepthPrior.create(context)
        sample = terms.sample(context)
        prior = torch.from_numpy(load_priors(context).depths[sample.view.label]).double()
    is_known = prior.isfinite()
    generator = torch.Generator().manual_seed(0)
    alpha = torch.rand(prior.shape, generator=generator, dtype=torch.float64).requires_grad_()
    noise = 1 + 0.1 * torch.randn(prior.shape, generator=generator)
    depth = (alpha * prior.nan_to_num(1) * noise).detach().requires_grad_()
    errors = depth[is_known] / prior[is_known] - alpha[is_known]
    huber = torch.nn.functional.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="sum", beta=0.01)
    (context.config.recipe.depth_weight * huber / prior.numel()).backward()

    frame = terms.frame(alpha.detach().float(), depth.detach().float())
    gradients = term.backward(FrameGradients(frame.colour), frame, sample)
    for found, right in ((gradients.alpha, alpha.grad), (gradients.depth, depth.grad)):
        assert (found - right).norm() < 0.02 * right.norm()


def depth_error(splat):
    """The median relative error of the rendered depth, from between the cameras."""
    rasterizer = cpu_backend().rasterizer
    parameters = rasterizer.projector.upload(torch.from_numpy(splat.table), splat.sh_degree)
    errors = []
    for camera in BETWEEN:
        projected = rasterizer.projector.forward(parameters, RasterSettings(camera, splat.sh_degree, RenderMode()))
        frame = rasterizer.blender.forward(projected, (0, 0, 0), with_depth=True)
        truth = street.depth_map(camera)
        errors.extend(np.abs((frame.depth / frame.alpha).numpy() / truth - 1)[np.isfinite(truth)])
    return np.median(errors)


def test_depth_puts_the_surfaces_right_with_few_photos(folder):
    write_maps(folder / "depths", lidar)
    write_maps(folder / "network", relative_inverse)

    def mean_error(message, **settings):
        """One seed can be half as far off again as another."""
        runs = [street.train(folder, eval=False, seed=seed, **settings) for seed in (0, 1)]
        said = messages_in(runs[0][1])
        assert message in said if message else "Depth" not in said
        return np.mean([depth_error(result.gaussians) for result, _ in runs])

    without = mean_error(None, no_depths=True)
    assert mean_error("Depth: 7 maps of metric depth") < 0.5 * without
    assert mean_error("Depth: 7 maps of relative inverse depth", depths="network") < 0.5 * without


def test_a_transforms_json_names_its_maps_and_their_unit(scene):
    document = transforms_document() | {"depth_unit_scale_factor": 0.002}
    document["frames"][2]["depth_file_path"] = "lidar/third.png"
    save(scene / "lidar/third.png", np.full((12, 16), 1500, np.uint16))
    with terms.context(write_transforms(scene, document), Config()) as context:
        depths = load_priors(context).depths
    assert list(depths) == ["images/0003.png"]
    np.testing.assert_allclose(depths["images/0003.png"], 3)


def test_a_held_out_photos_map_is_never_read(folder):
    write_maps(folder / "depths", lidar)
    (folder / "depths" / street.name_of(0)).write_bytes(b"damaged")
    events = street.train(folder, num_iters=1)[1]
    assert "Depth: 6 maps" in messages_in(events)
    assert "depth" not in warnings_in(events)


def test_bad_maps_are_skipped_with_their_reasons(folder):
    write_maps(folder / "depths", lidar)
    (folder / "depths/001.npy").write_bytes(b"damaged")
    save(folder / "depths/002.png", street.to_bytes(street.photograph(CAMERAS[2])))
    np.save(folder / "depths/003.npy", DEPTHS[3].T)
    events = street.train(folder, num_iters=1)[1]
    assert "Depth: 3 maps" in messages_in(events)
    assert all(words in warnings_in(events) for words in ("Skipped 3", "001.npy", "coloured", "quarter turn"))


@pytest.mark.parametrize(
    ("write", "says"),
    [
        (None, "no folder maps"),
        (lambda path, depths, index: np.save(path.with_name(f"other{index}"), depths), "matches a photo"),
        (lambda path, depths, index: np.save(path.with_suffix(""), np.zeros((0, 3))), "not one plane"),
        (lambda path, depths, index: np.save(path.with_suffix(""), np.full_like(depths, np.nan)), "does not agree"),
    ],
)
def test_a_named_folder_without_a_usable_map_is_an_error(folder, write, says):
    if write:
        write_maps(folder / "maps", write)
    with pytest.raises(SplatTrainError, match=says):
        street.train(folder, depths="maps")
