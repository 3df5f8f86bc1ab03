"""What is peculiar to a photo's exposure is taken out, and each part of the splat looks as it does in its photos."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from splattrain import Config
from splattrain.geometry.camera import pixel_rays
from splattrain.rendering.scores import colour_fitted
from splattrain.training.terms.exposure import Exposure
from tests.support import street, terms, traps
from tests.support.runs import psnr, warnings_in
from tests.support.scenes import picture, save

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


def write_with_dark_corners(folder, cameras, falloff):
    rays = pixel_rays(cameras[0]) @ cameras[0].rotation.T
    squared_radii = (rays[..., :2] ** 2).sum(-1, keepdims=True) / rays[..., 2:] ** 2
    street.write_scene(
        folder, cameras, [street.photograph(each) * np.exp(-falloff * squared_radii) for each in cameras]
    )


def test_vignetting_is_found(tmp_path, cameras):
    """Neighbouring photos must show a thing in different parts of the frame, so these cameras look about."""
    write_with_dark_corners(tmp_path, street.misplaced(cameras, degrees=10), falloff=0.8)
    street.train(tmp_path, tmp_path / "a.ply", vignetting=True)
    assert learned(tmp_path, "falloffs")[0] == pytest.approx(0.8, rel=0.4)


@pytest.mark.parametrize(
    ("keeps_it_out", "progress", "is_applied"), [(False, 0.5, True), (False, 0.7, False), (True, 0.7, True)]
)
def test_late_in_a_run_vignetting_is_left_to_the_splat(clean, keeps_it_out, progress, is_applied):
    with terms.context(clean, Config(vignetting=keeps_it_out)) as context:
        exposure = Exposure.create(context)
        sample = terms.sample(context)
    exposure.state()["falloffs"].fill_(1)
    grey = torch.full(sample.photo.pixels.shape, 0.5)
    corrected = exposure.correct(grey, replace(sample, progress=progress))
    assert bool(corrected[0, 0, 0] < 0.9 * corrected[0].max()) == is_applied


def brightness_over_photos(trap, splat):
    """For each held-out photo."""
    indices = range(0, len(trap.cameras), 8)
    return [street.render(splat, trap.cameras[index]).mean() / trap.photograph(index).mean() for index in indices]


def test_each_part_is_as_bright_as_in_its_photos_after_a_walk_into_daylight(tmp_path):
    trap = traps.UNEVENLY_EXPOSED["into daylight"]
    trap.write(tmp_path)
    for index, path in enumerate(sorted((tmp_path / "images").iterdir())):
        exif = Image.Exif()
        tags = {"ExposureTime": 2 ** (-index / 8), "FNumber": 4, "ISOSpeedRatings": 100}
        exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in tags.items()}
        save(path, picture(path), exif=exif)
    result, events = street.train(tmp_path, num_iters=600)
    assert brightness_over_photos(trap, result.gaussians) == pytest.approx([1] * 4, abs=0.03)
    assert not warnings_in(events)


def test_bad_photos_are_named_and_change_nothing(tmp_path):
    trap = replace(traps.ROOM, develop=lambda index, photo: photo * {3: 0.03, 10: 0, 13: 100, 19: 1.4}.get(index, 1))
    scene = trap.write(tmp_path)
    result, events = street.train(scene)
    with_another_seed, _ = street.train(scene, seed=1)
    brightness = np.mean([brightness_over_photos(trap, each.gaussians) for each in (result, with_another_seed)], 0)
    assert brightness == pytest.approx([1] * 3, abs=0.01)
    assert re.fullmatch(r"Far darker[^:]*: 003.png, 010.png Far brighter[^:]*: 013.png", warnings_in(events))


def test_steadily_exposed_photos_are_left_alone(tmp_path):
    _, events = street.train(traps.ROOM.write(tmp_path), tmp_path / "a.ply", num_iters=200, eval=False)
    assert not learned(tmp_path, "strengths").any()
    assert not warnings_in(events)


def test_the_fitted_score_forgives_colour_and_nothing_else(cameras, photos):
    photo, other = (torch.tensor(each).permute(2, 0, 1).float() for each in photos[:2])
    tinted = photo * torch.tensor([0.7, 0.9, 0.8])[:, None, None] + 0.05
    keep = torch.ones(())
    torch.testing.assert_close(colour_fitted(tinted, photo, keep, cameras[0]), photo, atol=1e-4, rtol=0)
    assert (colour_fitted(other, photo, keep, cameras[0]) - photo).std() > 0.8 * (other - photo).std()
