"""All 18 camera models against pycolmap, and the pinhole views that are cut from them."""

import numpy as np
import pycolmap
import pytest

from splattrain.scene import synthetic
from splattrain.scene.lenses import MODELS, Lens
from splattrain.scene.warp import plan_views, source_pixels
from tests.support.scenes import CAMERAS, NAMES, edit, load, photo, save

VALUES = {
    "f": 150,
    "fx": 150,
    "fy": 158,
    "cx": 99,
    "cy": 70,
    "omega": 0.7,
    "k": -0.1,
    "alpha": 0.6,
    "beta": 1.1,
    "w": 192,
    "h": 144,
}


def parameters(model, **changes):
    small = np.random.default_rng(0).uniform(0.004, 0.02, 16) * np.resize([1, -1, -1], 16)
    return [
        float((VALUES | {"k1": 0.08} | changes).get(name, value))
        for name, value in zip(MODELS[model], small, strict=False)
    ]


def test_ids_are_colmaps():
    theirs = {member.value: name for name, member in pycolmap.CameraModelId.__members__.items() if member.value >= 0}
    assert theirs == dict(enumerate(MODELS))


@pytest.mark.parametrize("model", MODELS)
def test_projection(model):
    rays = np.random.default_rng(1).uniform((-1, -1, 0.6), (1, 1, 2), (300, 3))
    rays[0] = (0, 0, 1)
    rays[1::2, 2] *= -1 if model == "EQUIRECTANGULAR" else 1
    camera = pycolmap.Camera(model=model, width=192, height=144, params=parameters(model))
    found = np.stack(Lens.of(model, 192, 144, parameters(model)).project(*rays.T), 1)
    np.testing.assert_allclose(found, camera.img_from_cam(rays), atol=1e-6, equal_nan=False)


def photograph_through(scene, model, values, size=(192, 144)):
    """Ray-trace the first two photos through pycolmap's model of the lens."""
    lens = pycolmap.Camera(model=model, width=size[0], height=size[1], params=values)
    v, u = (np.mgrid[: 2 * size[1], : 2 * size[0]] + 0.5) / 2
    rays = np.nan_to_num(lens.cam_ray_from_img(np.stack([u.ravel(), v.ravel()], 1)), nan=-1)
    for name, camera in zip(NAMES[:2], CAMERAS, strict=False):
        colour = synthetic.trace_rays(camera.position, rays @ camera.rotation)[0]
        save(
            scene / "images" / name,
            (colour.reshape(size[1], 2, size[0], 2, 3).mean((1, 3)) * 255).round().astype(np.uint8),
        )
    edit(scene, "cameras", lambda _: " ".join(map(str, [1, model, *size, *values])))
    edit(scene, "images", lambda text: "\n".join(text.split("\n")[:4]))


def error_against_pinhole(loaded, index):
    found, right = photo(loaded, index), synthetic.photograph(loaded.views[index].camera)
    keep = np.ones(right.shape[:2], bool) if found.keep is None else found.keep.numpy() > 0
    return np.abs(found.pixels.permute(1, 2, 0).numpy().astype(int) - right)[keep].mean()


@pytest.mark.parametrize("model", [model for model in MODELS if model != "EQUIRECTANGULAR"])
def test_views_show_what_a_pinhole_camera_would(scene, model):
    photograph_through(scene, model, parameters(model))
    loaded = load(scene)
    assert len(loaded.views) == 2
    assert error_against_pinhole(loaded, 1) < 2
    assert error_against_pinhole(load(scene, downscale_factor=2), 1) < 4


@pytest.mark.parametrize(
    ("model", "values", "size", "faces"),
    [("FISHEYE", [64, 64, 100, 100], (200, 200), 5), ("EQUIRECTANGULAR", [400, 200], (400, 200), 6)],
)
def test_wide_photos_become_faces_of_a_cube(scene, model, values, size, faces):
    photograph_through(scene, model, values, size)
    loaded = load(scene, eval=True)
    assert [view.held_out for view in loaded.views] == [True] * faces + [False] * faces
    assert len({view.label for view in loaded.views}) == 2 * faces
    assert max(error_against_pinhole(loaded, index) for index in range(faces)) < 2.5
    assert any(f"to {faces} pinhole views; 0% of its field is lost" in note for note in loaded.report.notes)


@pytest.mark.parametrize(("identifier", "model"), list(enumerate(MODELS)))
def test_zero_coefficients_make_a_pinhole_but_not_of_a_fisheye(identifier, model):
    values = [VALUES[name] if name in ("f", "fx", "fy", "cx", "cy", "w", "h") else 0 for name in MODELS[model]]
    assert Lens.of(model, 192, 144, values).is_pinhole == (identifier in (0, 1, 2, 3, 4, 6, 7, 12, 13))


def test_pixels_without_a_source_are_ignored(scene):
    photograph_through(scene, "SIMPLE_RADIAL", [150, 96, 72, 0.3])
    keep = photo(load(scene)).keep
    assert keep[0, 0] == 0 and keep[72, 96] == 1


def test_a_polynomial_that_folds_back_is_cut_where_it_does():
    (warp,) = plan_views(Lens.of("SIMPLE_RADIAL", 200, 200, [80, 100, 100, -0.5]))
    radius = np.hypot(*(np.mgrid[:200, :200] - 99.5)) / 80
    valid = source_pixels(warp)[2]
    assert valid[radius < 0.8].all() and not valid[radius > 0.83].any()  # the fold is at sqrt(2/3)
