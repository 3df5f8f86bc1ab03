"""Cleaning, on a house whose photos show things that look like floaters and are real."""

import re
import shutil

import numpy as np
import pytest

from splattrain import Config, Gaussians, Scene, edit, load_splat
from splattrain.export.write import write_output
from splattrain.geometry.splat import Splat
from splattrain.settings.config import to_table
from splattrain.settings.migrate import SETTINGS_VERSION
from splattrain.storage.open import open_splat
from splattrain.storage.overwrite import OverwritePolicy
from splattrain.storage.run import Run, Sizes, name_digests
from splattrain.storage.save import SaveOptions
from splattrain.storage.splat_file import SplatFile
from splattrain.viewer.edit_history import EditHistory
from tests.support import street
from tests.support.house import blobs, house, pictures, psnr
from tests.support.in_process import succeed

HOUSE, CAMERAS = house().gaussians, house().plain_cameras


def clump(centre, count, spread, colour=(1, 0, 1), size=0.06, logit_opacity=2):
    means = np.random.default_rng(count).normal(centre, spread, (count, 3))
    gaussians = blobs(means, np.tile(colour, (count, 1)), np.full(count, size), seed=count)
    gaussians.logit_opacities[:] = logit_opacity
    return gaussians


def joined(*parts):
    return Gaussians(np.concatenate([part.table for part in parts]))


def share_kept(part, cleaned):
    return np.isin(part.means[:, 0], cleaned.means[:, 0]).mean()


def before(camera, distance):
    return camera.position + distance * camera.rotation[2]


REAL = {
    "a lamp with no post": clump((2.5, -3.5, -1), 6, 0.05, colour=(0.1, 0.1, 0)),
    "a twig at a camera": clump(before(CAMERAS[3], 0.4), 3, 0.01, colour=(0, 0.4, 0), size=0.01),
}
SEEN = {
    "an island": clump((0, -4.5, 1), 7, 0.05),
    "a clump too large for an island": clump((-2, -3.5, -1), 60, 0.08),
    "a blot just off the wall": clump((-0.5, -1.2, -1.3), 2, 0.02, size=0.1),
    "smoke, as dark as the photos": clump((1.5, -4.5, 0), 1, 0.01, colour=(-1, -1, -1), size=0.3, logit_opacity=-0.7),
}
UNSEEN = {
    "an island overhead": clump((0, -12, -6), 5, 0.05),
    "haze overhead": clump((0, -14, 0), 300, 0.4, size=0.2, logit_opacity=-3),
}
TRUE = joined(HOUSE, *REAL.values())
SPOILED = joined(TRUE, *SEEN.values(), *UNSEEN.values())


@pytest.fixture(scope="module")
def photos():
    """With noise, and with exposures of their own that are darker on the whole than the splat."""
    random = np.random.default_rng(0)
    true = pictures(TRUE, CAMERAS) / 255
    gains = 0.7 * street.exposure_gains(len(CAMERAS))[:, None, None]
    return true * gains + random.normal(0, 0.01, true.shape)


def scene_of(photos):
    return Scene.from_cameras(CAMERAS, [street.to_bytes(photo) for photo in photos])


def assert_is_clean(cleaned):
    assert {name: share_kept(part, cleaned) for name, part in REAL.items()} == dict.fromkeys(REAL, 1)
    assert [name for name, part in (SEEN | UNSEEN).items() if share_kept(part, cleaned) > 0.1] == []
    assert psnr(pictures(cleaned, CAMERAS), pictures(TRUE, CAMERAS)) > 45


def test_the_photos_tell_floaters_from_real_things_although_one_is_black(photos):
    spoiled_photos = photos.copy()
    spoiled_photos[5] = 0
    cleaned, _ = edit(SPOILED, scene=scene_of(spoiled_photos), clean=True, device="cpu")
    assert_is_clean(cleaned)


def test_without_photos_only_what_does_not_show_goes():
    cleaned, _ = edit(SPOILED, CAMERAS, clean=True, device="cpu")
    assert all(share_kept(part, cleaned) < 0.1 for part in UNSEEN.values())
    assert psnr(pictures(cleaned, CAMERAS), pictures(SPOILED, CAMERAS)) > 54


def test_without_cameras_made_up_views_protect_what_shows():
    speck = clump((0, -7, 0), 1, 0.01, size=0.003, logit_opacity=-3)
    cleaned, _ = edit(joined(TRUE, speck), clean=True, device="cpu")
    assert share_kept(speck, cleaned) == 0
    assert share_kept(REAL["a lamp with no post"], cleaned) == 1


def test_photos_of_something_else_are_not_believed(photos):
    noise = np.random.default_rng(0).random(photos.shape)
    with pytest.warns(UserWarning, match="do not look like the splat"):
        cleaned, _ = edit(TRUE, CAMERAS, scene=scene_of(noise), clean=True, device="cpu")
    assert psnr(pictures(cleaned, CAMERAS), pictures(TRUE, CAMERAS)) > 54


def write_run(folder, photos):
    """As if training had refined the scene's poses. The held-out photos show the floaters, and would vouch for them."""
    photos = [
        pictures(SPOILED, [camera])[0] / 255 if street.is_held_out(index) else photos[index]
        for index, camera in enumerate(CAMERAS)
    ]
    scene = street.write_scene(folder / "scene", CAMERAS, photos, street.misplaced(CAMERAS, 2), points=100)
    names = [name for index, (name, _) in enumerate(house().cameras) if not street.is_held_out(index)]
    config = Config(eval=True)
    run = Run(
        id="0",
        scene=str(scene),
        step=1,
        finished=True,
        settings_version=SETTINGS_VERSION,
        settings=to_table(config),
        sizes=Sizes(CAMERAS[0].width, CAMERAS[0].height, len(names), 2, len(SPOILED), len(SPOILED)),
        loss=[],
        held_out=[],
        scores=[],
        trained_on=name_digests(names),
    )
    trained = SplatFile(Splat(SPOILED, house().cameras), run, config)
    write_output(trained, OverwritePolicy(folder / "a.ply", pytest.fail), SaveOptions(kind="edit"))


def test_the_command_and_the_viewer_find_the_training_photos_and_say_the_change(tmp_path, photos):
    write_run(tmp_path, photos)
    log = succeed("edit", "a.ply", "b.ply", "--clean", "--device", "cpu", cwd=tmp_path)
    assert float(re.search(r"Against 11 training photos, .* changed by (\S+) dB", log)[1]) > 1
    cleaned = load_splat(tmp_path / "b.ply")
    assert_is_clean(cleaned)

    history = EditHistory(open_splat(tmp_path / "a.ply", pytest.fail), None, tmp_path, lambda _: None, pytest.fail)
    assert "Against 11 training photos" in history.clean()
    assert_is_clean(history.splat.gaussians)

    shutil.move(tmp_path / "scene", tmp_path / "moved")
    assert "With no photos" in succeed("edit", "a.ply", "c.ply", "--clean", cwd=tmp_path)
    log = succeed("edit", "a.ply", "d.ply", "--clean", "--level", "--scene", "moved", cwd=tmp_path)
    assert "Against 11 training photos" in log
    assert len(load_splat(tmp_path / "d.ply")) == pytest.approx(len(cleaned), abs=10)


def test_a_wall_does_not_go_with_the_floater_in_front_of_it():
    x, y = np.mgrid[-3:3:30j, -4:1:30j].reshape(2, -1)
    colours = np.random.default_rng(0).uniform(0, 0.5, (len(x), 3))
    wall = blobs(np.stack([x, y, np.zeros_like(x)], 1), colours, np.full(len(x), 0.15))
    cameras = CAMERAS[:3]
    scene = Scene.from_cameras(cameras, list(pictures(wall, cameras).astype(np.uint8)))
    floater = clump((0, -2, -2), 1, 0.01)
    cleaned, _ = edit(joined(wall, floater), scene=scene, clean=True, device="cpu")
    np.testing.assert_array_equal(cleaned.table, wall.table)
