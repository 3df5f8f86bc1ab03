"""Finding up in scenes that are built to mislead. They are level, with y down, until the test turns them."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

from splattrain import Config, Scene, SplatTrainError, edit, load_scene, load_splat, save_splat
from splattrain.geometry.camera import Camera, look_at, project, rolled
from splattrain.geometry.vertical import true_up
from splattrain.geometry.world import Georeference, World
from splattrain.rendering.map import MapSize, plan_map
from splattrain.rendering.orbit import orbit
from splattrain.storage.open import open_splat
from tests.support import street
from tests.support.house import blobs
from tests.support.in_process import fail, succeed

UP = np.array([0.0, -1, 0])
LENS = Camera(64, 48, 60, 62, 30, 25)
TURN = Rotation.from_euler("xyz", [25, 70, -40], degrees=True).as_matrix()


def sheet(low, high, count=600, roughness=0.002):
    random = np.random.default_rng(count)
    return random.uniform(low, high, (count, 3)) + random.normal(0, roughness, (count, 3))


def ground(slope=0, reach=6, **kind):
    return Rotation.from_euler("x", slope, degrees=True).apply(sheet((-reach, 0, -reach), (reach, 0, reach), **kind))


def camera(position, heading, dip, roll=0.0):
    heading, dip = np.radians([heading, dip])
    forward = np.array([np.sin(heading) * np.cos(dip), np.sin(dip), np.cos(heading) * np.cos(dip)])
    position = np.array(position, float)
    rotation = Rotation.from_euler("z", roll, degrees=True).as_matrix() @ look_at(position, position + forward, UP)
    return replace(LENS, rotation=rotation, position=position)


def ring(height, dip, arc=360, radius=3, roll=0):
    """With a negative radius they face outward."""
    rolls = np.random.default_rng(0).normal(roll, 0.7, 16)
    headings = np.linspace(0, arc, 16, endpoint=False)
    places = -radius * np.sin(np.radians(headings)), np.full(16, -height), -radius * np.cos(np.radians(headings))
    return [camera(*each, dip, own) for *each, own in zip(np.transpose(places), headings, rolls, strict=True)]


def grid(dip, turns_back=False):
    return [camera((x, -6, z), 180 * (turns_back and z % 4), dip) for x in range(-4, 5, 2) for z in range(-4, 5, 2)]


def line(heading, dip):
    return [camera((x, -1.5, 0), heading, dip) for x in np.linspace(-3, 3, 12)]


BALL = 0.5 * Rotation.random(200, random_state=0).apply([0, 0, 1]) + 0.5 * UP
CUP = np.vstack([ground(), BALL])
WALL = sheet((-8, -5, 3), (8, 0, 3))
CEILING = ground() + 3 * UP
WALLS = np.vstack([sheet((-5, -3, z), (5, 0, z), 200) for z in (-5, 5)] + [sheet((5, -3, -5), (5, 0, 5), 200)])
BEFORE_A_WALL = [
    camera((-3 * np.sin(np.radians(heading)), -2 - dip / 20, 0), heading, dip)
    for heading in (-40, -20, 0, 20, 40)
    for dip in (-30, 0, 30)
]

# Those whose up can be told, however the photos are stored.
TELLING = {
    "an object on a table": (ring(2, 30), CUP),
    "half a circle, by a hand that rolls": (ring(2, 40, arc=180, roll=2), CUP),
    "the same on a rough floor": (ring(2, 40, arc=180, roll=2), ground(count=5000, roughness=0.07)),
    "a drone that looks down": (grid(89), ground()),
    "a drone over a hillside": (grid(89), ground(slope=10)),
}
SIDEWAYS = {
    "a house, from level cameras": (ring(1.5, 0), CUP),
    "a room": (ring(1.5, 5, radius=-1), np.vstack([ground(), CEILING, WALLS])),
    "an object with no points": (ring(2, 30), np.zeros((0, 3))),
    "an object on a slope": (ring(2, 30), np.vstack([ground(slope=8), BALL])),
}
AS_STORED = {
    "a wall, head-on": (line(0, 0), WALL),
    "a wall, from the side": (line(45, 0), WALL),
    "a wall, from below": (line(0, -25), WALL),
    "a trophy on a wall": (BEFORE_A_WALL, WALL),
    "a tilt up a tower": ([camera((0, -1, 0), 0, dip) for dip in range(-50, 20, 5)], WALL),
    "a room with points only on its ceiling": (ring(1.5, 0), CEILING),
    "a vault": (ring(1.5, -50, radius=-1), CEILING),
    "a walk that looks down at the floor": (line(0, 45), ground()),
    "a drone with one heading": (grid(60), ground()),
    "a drone that turns back": (grid(80, turns_back=True), ground()),
}
SCENES = TELLING | SIDEWAYS | AS_STORED


def degrees_off(cameras, points):
    turned = [replace(each, rotation=each.rotation @ TURN.T, position=TURN @ each.position) for each in cameras]
    return np.degrees(np.arccos(min(1, true_up(turned, points @ TURN.T) @ TURN @ UP)))


def stored(camera, degrees):
    return replace(camera, rotation=Rotation.from_euler("z", degrees, degrees=True).as_matrix() @ camera.rotation)


@pytest.mark.parametrize(
    ("scene", "roll"),
    [(name, 0) for name in SCENES]
    + [(name, -90) for name in TELLING | SIDEWAYS]
    + [(name, roll) for name in TELLING for roll in (90, 180)],
)
def test_up_is_found(scene, roll):
    cameras, points = SCENES[scene]
    assert degrees_off([stored(each, roll) for each in cameras], points) < 1


@pytest.mark.parametrize("first", [0, 1])
def test_half_of_the_photos_may_be_sideways(first):
    assert degrees_off([stored(each, 90 * ((first + i) % 2)) for i, each in enumerate(ring(2, 30))], CUP) < 1


def test_a_rolled_camera_sees_the_picture_as_numpy_turns_it():
    def picture(camera):
        seen = project(camera, np.array([[0.21, -0.13, 1]]))
        pixels = np.zeros((camera.height, camera.width))
        pixels[int(seen.v[0]), int(seen.u[0])] = 1
        return pixels

    for turns in range(4):
        np.testing.assert_array_equal(picture(rolled(LENS, turns)), np.rot90(picture(LENS), -turns))


def tagged_photos(folder, count, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    paths = [folder / street.name_of(index) for index in range(count)]
    for path in paths:
        Image.new("RGB", (LENS.width, LENS.height)).save(path, exif=exif)
    return paths


@pytest.mark.parametrize(("orientation", "roll"), [(6, -90), (3, 180), (8, 90)])
def test_exif_tells_up_where_nothing_else_does(tmp_path, orientation, roll):
    cameras = [stored(each, roll) for each in line(0, 0)]
    street.write_scene(tmp_path, cameras, photos=[np.zeros((48, 64, 3))] * len(cameras), points=0)
    paths = tagged_photos(tmp_path / "images", len(cameras), orientation)
    np.testing.assert_allclose(load_scene(tmp_path).world.up, UP, atol=1e-3)
    np.testing.assert_allclose(Scene.from_cameras(cameras, paths).world.up, UP, atol=1e-3)
    assert load_scene(tmp_path, Config(exif="ignore")).world.up is None


def test_the_table_overrules_a_stale_exif_tag(tmp_path):
    cameras = ring(2, 30)
    scene = Scene.from_cameras(cameras, tagged_photos(tmp_path, len(cameras), 6), CUP)
    assert scene.world.up @ UP > np.cos(np.radians(1))


def cup(world):
    return replace(blobs(CUP, np.ones_like(CUP), np.full(len(CUP), 0.1)), world=world)


@pytest.mark.parametrize("earth", [None, Georeference(48.5, 9.25, 100)], ids=["anywhere", "on earth"])
@pytest.mark.parametrize(("text", "up"), [("-x", (-1, 0, 0)), ("Z", (0, 0, 1)), ("0,3,-4", (0, 0.6, -0.8))])
def test_the_orbit_the_page_and_the_map_follow_an_up_that_is_set_by_hand(tmp_path, text, up, earth):
    save_splat(cup(World((0, -1, 0), earth)), tmp_path / "a.ply", cameras=ring(2, 30))
    assert "--level turns" in succeed("edit", "a.ply", "b.ply", "--up", text, cwd=tmp_path)
    splat = open_splat(tmp_path / "b.ply", pytest.fail).splat
    np.testing.assert_array_equal(splat.gaussians.table, load_splat(tmp_path / "a.ply").table)
    for each in orbit(splat, 3):
        assert abs(each.rotation[0] @ up) < 1e-6 and each.rotation[1] @ up < 0
    np.testing.assert_allclose(plan_map(splat, MapSize(50)).splat.world.from_scene.rotation.apply(up), UP, atol=1e-6)
    np.testing.assert_allclose(edit(splat.gaussians, up=up, level=True)[0].means[:, 1], -CUP @ up, atol=1e-4)


@pytest.mark.parametrize("text", ["w", "", "0,0,0", "1,2", "nan,0,1", "inf,0,0", "x,y,z"])
def test_an_up_that_is_no_direction_is_refused(text):
    fail("edit", "a.ply", "b.ply", "--up", text, says=["as up", "-y or z"])


@pytest.mark.parametrize("up", [1, [[0, 1, 0]], ("a", "b", "c"), {}])
def test_the_api_refuses_an_up_that_is_no_direction(up):
    with pytest.raises(SplatTrainError, match="as up"):
        edit(cup(World()), up=up)


def test_the_videos_of_sideways_photos_are_upright(tmp_path):
    save_splat(cup(World()), tmp_path / "a.ply", cameras=[stored(each, -90) for each in ring(2, 30)])
    for name, flags in (("walk.gif", []), ("orbit.gif", ["--orbit"])):
        succeed("render", "a.ply", "-o", name, "--seconds", "0.2", "--fps", "10", *flags, cwd=tmp_path)
        with Image.open(tmp_path / name) as video:
            assert video.size == (LENS.height, LENS.width)


@pytest.mark.parametrize(
    "world", [World(metres_per_unit=1), World(earth=Georeference(48.5, 9.25, 100))], ids=["a phone's", "GPS's"]
)
def test_metres_are_kept_through_edits_and_an_export(tmp_path, world):
    save_splat(cup(world), tmp_path / "a.ply")
    assert "Units: metres" in succeed("inspect", "a.ply", cwd=tmp_path)
    succeed("edit", "a.ply", "b.ply", "--scale", "100", cwd=tmp_path)
    succeed("export", "b.ply", "c.ply", cwd=tmp_path)
    assert "Units: 0.01 m" in succeed("inspect", "c.ply", cwd=tmp_path)
    said = succeed("render", "c.ply", "--map", "--width", "50", "-o", "map.png", cwd=tmp_path)
    pixel, unit = said.split("A pixel is ")[1].split()[:2]
    assert 50 * float(pixel) == pytest.approx(12, rel=0.1) and unit.rstrip(".,") == "m"
