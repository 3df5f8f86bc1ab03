"""The place on earth that an app states. The tiny scene's x, y and z are taken as metres east, north and up."""

import json
import re
from dataclasses import replace

import msgspec
import numpy as np
import plyfile
import pyproj
import pytest
from scipy.spatial.transform import Rotation

from splattrain.editing.aligning import georeferenced
from splattrain.geometry.scene_poses import as_poses
from splattrain.geometry.splat import Splat
from splattrain.rendering.map_frame import survey_frame
from splattrain.scene.readers.apps.realityscan_units import are_in_degrees
from splattrain.storage.privacy import without_location
from tests.support import exports
from tests.support.exports import text
from tests.support.house import house
from tests.support.scenes import CAMERAS, NAMES, load

SITE = (8.0, 47.0, 450.0)  # longitude, latitude and altitude
UTM = pyproj.CRS("EPSG:32632")
POSITIONS = np.array([camera.position for camera in CAMERAS])


def topocentric(site):
    longitude, latitude, altitude = site
    return f"+step +inv +proj=topocentric +ellps=WGS84 +lon_0={longitude} +lat_0={latitude} +h_0={altitude}"


def piped(steps, positions):
    return np.transpose(pyproj.Transformer.from_pipeline(f"+proj=pipeline {steps}").transform(*np.transpose(positions)))


def geocentric(positions, site=SITE):
    return piped(topocentric(site), positions)


def in_degrees(positions, site=SITE):
    return piped(f"{topocentric(site)} +step +inv +proj=cart +ellps=WGS84", positions)


def in_utm(positions):
    return piped(f"{topocentric(SITE)} +step +inv +proj=cart +ellps=WGS84 +step +proj=utm +zone=32", positions)


def misses(scene, found, true, site=SITE):
    """In metres, between positions in the scene and true ones about the site."""
    earth = scene.world.earth
    east, down, north = earth.to_metres.apply(found + scene.offset).T
    origin = (earth.longitude, earth.latitude, earth.altitude)
    return np.linalg.norm(geocentric(np.transpose([east, north, -down]), origin) - geocentric(true, site), axis=1)


def camera_misses(scene, true, site=SITE):
    return misses(scene, np.array([view.camera.position for view in scene.views]), true, site)


def write_cloud(path, positions):
    rows = np.array(list(map(tuple, positions)), [(axis, "f8") for axis in "xyz"])
    plyfile.PlyData([plyfile.PlyElement.describe(rows, "vertex")]).write(path)


def metashape_on_earth(folder, crs):
    xml = (file := exports.metashape(folder)).read_text()
    origin, *ends = geocentric(np.vstack([np.zeros(3), 1000 * np.eye(3)]))
    axes = np.transpose(ends - origin) / 1000
    turn, shift = (np.array(re.search(f"<{tag}>(.*?)<", xml)[1].split(), float) for tag in ("rotation", "translation"))
    xml = xml.replace(text(turn), text(axes @ turn.reshape(3, 3))).replace(text(shift), text(origin + axes @ shift))
    file.write_text(xml.replace("</chunk>", f"<reference>{crs}</reference></chunk>"))


@pytest.mark.parametrize("cloud", [geocentric, in_degrees, in_utm])
def test_metashape_with_its_points_in_any_coordinates(folder, cloud):
    metashape_on_earth(folder, UTM.to_wkt("WKT1_GDAL"))
    write_cloud(folder / "points.ply", cloud(exports.POINTS))
    scene = load(folder)
    assert camera_misses(scene, POSITIONS).max() < 1e-3
    assert misses(scene, scene.points.positions, exports.POINTS).max() < 1e-3
    np.testing.assert_allclose(scene.world.up, np.diff(geocentric([[0, 0, 0], [0, 0, 1]]), axis=0)[0], atol=1e-5)


def test_a_splat_in_ecef_is_placed_by_its_scene_and_exported_without_its_place(folder):
    metashape_on_earth(folder, UTM.to_wkt("WKT1_GDAL"))
    scene = load(folder)
    world = msgspec.structs.replace(scene.world, scene_poses=as_poses(scene.pose_fingerprint))
    trained = Splat(replace(house().gaussians, offset=scene.offset, world=world), scene.named_cameras())
    placed, _ = georeferenced(trained, scene, "splat")
    found = np.array([camera.position for camera in placed.plain_cameras])
    np.testing.assert_allclose(found - found[0], (POSITIONS - POSITIONS[0])[:, [0, 2, 1]] * (1, -1, 1), atol=1e-3)
    for splat in (trained, placed):
        exported = without_location(splat).world
        up_in_scene = exported.from_scene.rotation.inv().apply(exported.up)
        assert exported.earth is None and 6.4e6 * np.linalg.norm(up_in_scene - world.up) > 5000
        assert np.dot(exported.up, splat.world.up) > np.cos(np.radians(0.5))


def test_metashape_on_a_national_datum_gives_its_own_coordinates_back(folder):
    """Its ECEF is that of the datum, so the site is some 150 m from where the same numbers are on WGS 84."""
    metashape_on_earth(folder, pyproj.CRS("EPSG:2056+5728").to_wkt("WKT1_GDAL"))
    scene = load(folder)
    frame = survey_frame(Splat(replace(house().gaussians, world=scene.world)), "splat")
    swiss = "+proj=somerc +lat_0=46.95240555555556 +lon_0=7.439583333333333 +x_0=2600000 +y_0=1200000 +ellps=bessel"
    expected = piped(f"+step +inv +proj=cart +ellps=bessel +step {swiss}", geocentric(POSITIONS))
    assert frame.system.definition == "EPSG:2056"
    found = frame.coordinates(np.array([view.camera.position for view in scene.views]) + scene.offset)
    np.testing.assert_allclose(found, expected, rtol=0, atol=0.005)


def test_points_in_unknown_coordinates_are_left_out(folder):
    metashape_on_earth(folder, pyproj.CRS("EPSG:4326").to_wkt("WKT1_GDAL"))
    write_cloud(folder / "points.ply", in_utm(exports.POINTS))
    scene = load(folder)
    assert not len(scene.points.positions) and "points.ply are not used" in scene.warnings[0]


def test_metashape_in_local_coordinates_has_no_place(folder):
    metashape_on_earth(folder, 'LOCAL_CS["Local Coordinates (m)"]')
    assert load(folder).world.earth is None


def opensfm_on_earth(folder, name, positions, gps):
    parts = json.loads((file := exports.opensfm(folder)).read_text())
    file.unlink()
    parts[1]["reference_lla"] = dict(zip(("longitude", "latitude", "altitude"), SITE, strict=True))
    for shot, position, fix in zip(parts[1]["shots"].values(), positions, gps, strict=True):
        shot["translation"] = (-Rotation.from_rotvec(shot["rotation"]).apply(position)).tolist()
        shot["gps_position"] = fix.tolist()
    return file.with_name(name), json.dumps(parts)


@pytest.mark.parametrize(
    ("is_in_utm", "has_coords", "has_copy", "metres"),
    [
        pytest.param(False, False, False, 0.001, id="OpenSfM"),
        pytest.param(False, True, False, 0.001, id="an older ODM"),
        pytest.param(True, True, False, 0.03, id="ODM with its offset"),
        pytest.param(True, False, True, 0.03, id="ODM with its copy"),
        pytest.param(True, False, False, 1, id="ODM with only the GPS"),
    ],
)
def test_opensfm_and_opendronemap(folder, is_in_utm, has_coords, has_copy, metres):
    true = POSITIONS * (80, 80, 5)
    gps = true + np.random.default_rng(0).normal(0, 1, true.shape)
    offset = np.floor(in_utm(true).mean(0)) * (1, 1, 0)
    files = [opensfm_on_earth(folder, "reconstruction.json", in_utm(true) - offset if is_in_utm else true, gps)]
    if has_copy:
        files.append(opensfm_on_earth(folder, "reconstruction.topocentric.json", true, gps))
    if has_coords:
        files.append((folder / "odm_georeferencing/coords.txt", f"WGS84 UTM 32N\n{offset[0]:.0f} {offset[1]:.0f}\n"))
    for path, content in files:
        path.parent.mkdir(exist_ok=True)
        path.write_text(content)
    assert camera_misses(load(folder), true).max() < metres
    assert load(folder).world.earth.crs == "EPSG:32632"


@pytest.mark.parametrize("site", [SITE, (0.001, 0.002, 0), (180, -17, 0), (-70, -33, 3000)])
@pytest.mark.parametrize("stretch", [1, 1000, 20_000])
def test_realityscan_in_degrees_at_any_width_and_place(folder, site, stretch):
    scale = np.array([stretch, stretch, min(stretch, 100)])
    exports.realityscan(folder, place=lambda position: in_degrees([position * scale], site)[0])
    write_cloud(folder / "scan.ply", in_degrees(exports.POINTS, site))
    scene = load(folder)
    assert camera_misses(scene, POSITIONS * scale, site).max() < 1e-3
    assert misses(scene, scene.points.positions, exports.POINTS, site).max() < 1e-3


def test_a_realityscan_camera_looks_down_at_its_own_place(folder):
    rows = [f"{name},{8 + index / 20},47,{900 + 9 * index},0,0,0,36" for index, name in enumerate(NAMES)]
    (folder / "a.csv").write_text(
        "\n".join(["#name,x,y,alt,yaw,pitch,roll,f_35mm", *rows, "b.png,850,47,900,0,0,0,36"])
    )
    scene = load(folder)
    last = scene.views[-1].camera
    below = last.position + scene.offset + 900 * last.rotation[2]
    np.testing.assert_allclose(in_degrees([below], (8, 47, 0))[0, :2], (8.45, 47), atol=1e-7)
    assert scene.report.skipped[0][0] == "b.png"


@pytest.mark.parametrize(
    ("scale", "shift"),
    [
        pytest.param(1, (0, 0, 0), id="about the origin"),
        pytest.param(0.01, (0, 0, 0), id="a small object"),
        pytest.param(0.2, (120, 80, 450), id="an object on a building site"),
        pytest.param((0.2, 0.2, 3), (0, 0, 0), id="a column"),
        pytest.param((3, 3, 0), (100, 50, 1), id="a level rail"),
        pytest.param(1, (400_000, 5_200_000, 450), id="UTM"),
    ],
)
def test_plain_units_are_not_taken_for_degrees(scale, shift):
    assert not are_in_degrees(POSITIONS * scale + shift, lambda _: None)


def test_the_photos_gps_settles_a_doubt():
    positions = POSITIONS * (0.1, 0.1, 0.1) + (8, 47, 100)
    assert not are_in_degrees(positions, lambda _: None)
    assert are_in_degrees(positions, lambda index: positions[index, [1, 0, 2]].tolist())
