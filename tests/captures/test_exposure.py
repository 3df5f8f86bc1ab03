"""Exposure, white balance and vignetting are taken out of the photos, and the splat keeps their average."""

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from splattrain.geometry.camera import pixel_rays
from splattrain.rendering.scores import colour_fitted
from splattrain.scene.photos.exposure_value import exposure_value
from tests.support import street
from tests.support.runs import psnr
from tests.support.scenes import load, picture, save

pytestmark = pytest.mark.slow


def learned(folder, name):
    return np.load(folder / "a.ckpt")[f"terms/exposure/{name}"]


def test_the_gains_are_found_and_the_colours_do_not_drift(tmp_path, cameras, photos, clean_run):
    gains = street.exposure_gains(len(photos))
    street.write_scene(tmp_path, cameras, [photo * gain for photo, gain in zip(photos, gains, strict=True)])
    result, _ = street.train(tmp_path, tmp_path / "a.ply")
    assert np.std(learned(tmp_path, "log_gains") - np.log(gains)) < 0.3 * np.std(np.log(gains))
    assert psnr(result) > psnr(clean_run[0]) - 1.5
    assert psnr(result) > psnr(street.train(tmp_path, exposure=False)[0]) + 1.5

    drawn = np.mean([street.render(result.gaussians, camera) for camera in cameras[::4]], axis=(0, 1, 2))
    np.testing.assert_allclose(drawn, np.mean(photos[::4], axis=(0, 1, 2)), rtol=0.02)


def test_vignetting_is_found(tmp_path, cameras, photos):
    """Neighbouring photos must show a thing in different parts of the frame, so these cameras look about."""
    cameras = street.misplaced(cameras, degrees=10)
    rays = pixel_rays(cameras[0]) @ cameras[0].rotation.T
    squared_radii = (rays[..., :2] ** 2).sum(-1, keepdims=True) / rays[..., 2:] ** 2
    falloff = 0.8
    street.write_scene(
        tmp_path, cameras, [street.photograph(each) * np.exp(-falloff * squared_radii) for each in cameras]
    )
    street.train(tmp_path, tmp_path / "a.ply")
    assert learned(tmp_path, "falloffs")[0] == pytest.approx(falloff, rel=0.4)


def with_exif(path, **tags):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in tags.items()}
    save(path, picture(path), exif=exif)


def test_exif_gives_the_first_gains(scene):
    paths = sorted((scene / "images").iterdir())
    with_exif(paths[1], ExposureTime=1 / 128, FNumber=16, ISOSpeedRatings=100)  # "sunny 16" is EV 15
    with_exif(paths[2], ExposureTime=1 / 128, FNumber=16, ISOSpeedRatings=400)
    with_exif(paths[3], ExposureTime=0, FNumber=16, ISOSpeedRatings=100)
    with_exif(paths[4], FNumber=16)
    values = [exposure_value(view) for view in load(scene).views[:5]]
    assert values == [None, pytest.approx(15), pytest.approx(13), None, None]

    street.train(scene, scene / "a.ply", num_iters=1)
    stops = np.log2(np.exp(learned(scene, "log_gains")[:5, 0]) ** 2.2)
    np.testing.assert_allclose(stops, [0, -1, 1, 0, 0], atol=1e-5)


def test_the_fitted_score_forgives_colour_and_nothing_else(cameras, photos):
    photo, other = (torch.tensor(each).permute(2, 0, 1).float() for each in photos[:2])
    tinted = photo * torch.tensor([0.7, 0.9, 0.8])[:, None, None] + 0.05
    keep = torch.ones(())
    torch.testing.assert_close(colour_fitted(tinted, photo, keep, cameras[0]), photo, atol=1e-4, rtol=0)
    assert (colour_fitted(other, photo, keep, cameras[0]) - photo).std() > 0.8 * (other - photo).std()
