"""Metres and north, from the GPS in photos."""

from pathlib import Path

import numpy as np
import pycolmap
import pytest

from splattrain import SplatTrainError, edit
from splattrain.scene.world_file import read_world
from splattrain.sfm.align import align_model
from splattrain.storage.open import open_splat
from tests.support import gps, street
from tests.support.house import house, tilted_house
from tests.support.runs import train
from tests.support.scenes import load, refused

METRES = 10  # in a unit of the level house
PLACES = METRES * np.array([camera.position for camera in house().plain_cameras])


def tagged_scene(folder, places):
    tilted = tilted_house(32)
    street.write_scene(folder, tilted.plain_cameras, photos=[np.zeros((24, 32, 3))] * len(places), points=0)
    points = "".join(f"{i} {x} {y} {z} 9 9 9 0\n" for i, (x, y, z) in enumerate(tilted.gaussians.means[::4], 1))
    (folder / "sparse/0/points3D.txt").write_text(points)
    gps.tag_photos(folder / "images", places)
    return folder


def placed_cameras(scene):
    tilted = tilted_house()
    return np.array([camera.position for camera in edit(tilted.gaussians, tilted.plain_cameras, gps=scene)[1]])


def test_a_splat_comes_out_in_metres_with_north_along_z(tmp_path):
    found = placed_cameras(tagged_scene(tmp_path, PLACES))
    np.testing.assert_allclose(found - found.mean(0), PLACES - PLACES.mean(0), atol=0.3)


def test_noise_drifting_altitudes_and_a_stale_fix_do_little(tmp_path):
    places = PLACES + np.random.default_rng(0).normal(0, 1, PLACES.shape)
    places[:, 1] += np.linspace(-20, 20, len(places))
    places[0] += (30_000, 0, 5000)
    found = placed_cameras(tagged_scene(tmp_path, places))
    np.testing.assert_allclose(found - found.mean(0), PLACES - PLACES.mean(0), atol=1.5)


@pytest.mark.parametrize(
    ("places", "words"),
    [
        (PLACES / 20, "GPS errs by metres"),
        (PLACES * 0, "GPS errs by metres"),
        (np.random.default_rng(0).permutation(PLACES), "miss the cameras"),
    ],
)
def test_gps_that_cannot_be_trusted_is_refused(tmp_path, places, words):
    with pytest.raises(SplatTrainError, match=words):
        placed_cameras(tagged_scene(tmp_path, places))


@pytest.mark.parametrize(("spoiled", "by", "words"), [(13, 12, "miss their GPS"), (4, 30_000, "4 photos do not fit")])
def test_a_poor_fit_is_a_warning(tmp_path, spoiled, by, words):
    places = PLACES.copy()
    places[:spoiled, 0] += by * (-1) ** np.arange(spoiled)
    with pytest.warns(UserWarning, match=words):
        placed_cameras(tagged_scene(tmp_path, places))


@pytest.mark.slow
def test_prepare_warns_of_a_poor_fit(tmp_path):
    scene = tagged_scene(tmp_path, PLACES + np.outer((-1) ** np.arange(len(PLACES)), (12, 0, 0)))
    warnings = []
    align_model(scene / "sparse/0", scene / "sparse/0", scene / "images", lambda _text: None, warnings.append)
    assert len(warnings) == 1 and "The GPS fit is poor" in warnings[0]


def test_photos_without_gps_are_refused(tiny):
    with pytest.raises(SplatTrainError, match="0 of its 10 photos have GPS"):
        edit(house().gaussians, gps=tiny)


@pytest.mark.slow
def test_a_prepared_scene_is_placed_and_its_splat_knows_where(tmp_path):
    scene = tagged_scene(tmp_path / "scene", PLACES)
    said = []
    align_model(scene / "sparse/0", scene / "sparse/0", scene / "images", said.append, pytest.fail)
    assert "In metres and north-aligned" in said[0] and "0.0 m (RMS)" in said[0]
    images = sorted(pycolmap.Reconstruction(scene / "sparse/0").images.values(), key=lambda image: image.name)
    earth = load(scene).world.earth
    np.testing.assert_allclose([image.projection_center() + gps.place_of(earth) for image in images], PLACES, atol=0.3)
    train(scene, tmp_path / "splat.ply", num_iters=2)
    assert open_splat(tmp_path / "splat.ply", pytest.fail).splat.world.earth == earth


def test_a_version_1_world_file_opens_whole():
    world = read_world(Path(__file__).parents[1] / "fixtures/world-v1")
    assert (world.up, world.earth.latitude, world.earth.longitude, world.earth.altitude) == (
        (0, -1, 0),
        10.5,
        -20.25,
        30,
    )


def test_a_damaged_world_file_is_named(scene):
    (scene / "sparse/0/world.json").write_text('{"version": 2}')
    refused(scene, "world.json", "Upgrade splattrain")
