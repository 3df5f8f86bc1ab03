"""The dense cloud of `export`. LASzip, the reference library, reads its LAS and LAZ."""

import struct

import laszip
import numpy as np
import pytest
from plyfile import PlyData
from rasterio.crs import CRS
from scipy.spatial import KDTree

from splattrain.geometry.camera import Camera, look_at
from splattrain.geometry.motion import moved
from splattrain.geometry.world import LEVEL_UP, Georeference
from tests.support.house import TILT
from tests.support.in_process import fail, succeed
from tests.support.sites import FLIGHT, GROUND, US_FOOT, metres_from, painted, site, within
from tests.support.storage import write_splat
from tests.support.surfaces import Rectangle

SANTIAGO = Georeference(-33.45, -71.99, 520)  # at the edge of its zone
GREEN, RED = (0.2, 0.6, 0.2), (0.8, 0.2, 0.0)
PIXEL = 0.25  # of the photos, on the ground
ROOF = Rectangle((5, -4, 3), (4, 4))


def lawn_and_roof(earth=SANTIAGO, cameras=FLIGHT):
    return site(cameras, painted(GROUND.discs(0.5), GREEN), painted(ROOF.discs(0.25), RED), earth=earth)


def read_las(path):
    """The stated system, the coordinates and the colours."""
    reader = laszip.LasZipDll()
    reader.open_reader(str(path))
    header = reader.header()
    point = reader.point()
    rows = []
    for _ in range(header.extended_number_of_point_records):
        reader.read_point()
        assert point.extended_return_number == point.extended_number_of_returns == 1
        rows.append([point.X, point.Y, point.Z, *point.rgb[:3]])
    rows = np.array(rows, float)
    scales = (header.x_scale_factor, header.y_scale_factor, header.z_scale_factor)
    coordinates = rows[:, :3] * scales + (header.x_offset, header.y_offset, header.z_offset)
    np.testing.assert_allclose(coordinates.min(0), (header.min_x, header.min_y, header.min_z), rtol=0, atol=1e-6)
    assert (header.version_minor, header.point_data_format, header.global_encoding) == (4, 7, 16)
    _, is_stated, record = path.read_bytes().partition(b"LASF_Projection\0" + struct.pack("<H", 2112))
    wkt = record[34 : 34 + struct.unpack_from("<H", record)[0]].rstrip(b"\0").decode() if is_stated else None
    return wkt and CRS.from_wkt(wkt), coordinates, rows[:, 3:] / 65535


def read_ply(path):
    ply = PlyData.read(path)
    columns = np.column_stack([ply["vertex"][name] for name in ("x", "y", "z", "red", "green", "blue")]).astype(float)
    return ply.comments, columns[:, :3], columns[:, 3:] / 255


def assert_is_lawn_and_roof(metres, colours):
    east, down, north = metres.T
    is_roof = down < -2
    errors = down + 4 * is_roof
    assert np.abs(errors).max() < 2 * PIXEL and abs(np.median(errors)) < PIXEL / 5
    for along, edges in ((east, (3, 7)), (north, (1, 5))):
        assert along[is_roof].mean() == pytest.approx(np.mean(edges), abs=PIXEL / 2)
        np.testing.assert_allclose([along[is_roof].min(), along[is_roof].max()], edges, atol=2 * PIXEL)
    np.testing.assert_allclose(np.median(colours[is_roof], 0), RED, atol=0.02)
    np.testing.assert_allclose(np.median(colours[~is_roof], 0), GREEN, atol=0.02)


@pytest.mark.parametrize(
    ("name", "earth", "flags", "code", "unit"),
    [
        ("a.las", SANTIAGO, [], 32719, 1),
        ("a.LAZ", SANTIAGO, ["--crs", "EPSG:32718"], 32718, 1),
        ("a.laz", Georeference(30.17, -98.09, 330, crs="EPSG:2277"), [], 2277, US_FOOT),
    ],
)
def test_a_cloud_lies_where_its_surfaces_are_on_earth(tmp_path, name, earth, flags, code, unit):
    write_splat(moved(lawn_and_roof(earth), TILT), tmp_path / "a.ply")
    assert "tells the place on earth" in succeed("export", "a.ply", name, *flags, cwd=tmp_path)
    crs, coordinates, colours = read_las(tmp_path / name)
    assert crs.to_epsg() == code
    assert_is_lawn_and_roof(metres_from(earth, crs, *coordinates.T[:2], unit * coordinates[:, 2]), colours)
    assert ((tmp_path / name).stat().st_size < 18 * len(colours)) == name.lower().endswith(".laz")


def test_a_ply_tells_its_place_only_if_asked_to(tmp_path):
    write_splat(lawn_and_roof(), tmp_path / "a.ply")
    assert "left out" in succeed("export", "a.ply", "local.ply", "--points", cwd=tmp_path)
    comments, local, colours = read_ply(tmp_path / "local.ply")
    assert len(comments) == 1 and not list(tmp_path.glob("local.ply.*"))
    assert_is_lawn_and_roof(local[:, [0, 2, 1]] * (1, -1, 1), colours)
    succeed("export", "a.ply", "placed.ply", "--points", "--keep-location", cwd=tmp_path)
    comments, placed, colours = read_ply(tmp_path / "placed.ply")
    assert comments[1] == "crs EPSG:32719"
    assert_is_lawn_and_roof(metres_from(SANTIAGO, "EPSG:32719", *placed.T), colours)


@pytest.mark.parametrize(("flags", "spacing"), [([], 0.3), (["--spacing", 0.1], 0.1), (["--spacing", 1], 1)])
def test_the_points_cover_what_two_photos_show_once_and_evenly(tmp_path, flags, spacing):
    write_splat(site(FLIGHT, GROUND.discs(0.5)), tmp_path / "a.ply")
    assert f"about {spacing} units apart" in succeed("export", "a.ply", "b.ply", "--points", *flags, cwd=tmp_path)
    east, north, _ = read_ply(tmp_path / "b.ply")[1].T
    assert within(14.5, east, north).all() and not (np.minimum(np.abs(east), np.abs(north)) > 10.5).any()
    assert np.count_nonzero(within(10, east, north)) == pytest.approx((20 / spacing) ** 2, rel=0.15)
    probes = np.random.default_rng(0).uniform(-10, 10, (5000, 2))
    assert KDTree(np.column_stack([east, north])).query(probes)[0].max() < 1.5 * spacing


def test_a_wall_gets_its_points_from_the_cameras_that_face_it(tmp_path):
    wall = Rectangle((0, -3, 0), (6, 8), tilt=90).discs(0.25)
    positions = [np.array([-25.0, -6, north]) for north in (-4, 4)]
    up = np.array(LEVEL_UP)
    tilted = [Camera(100, 100, 100, 100, 50, 50, look_at(each, 3 * up, up), each) for each in positions]
    write_splat(site([FLIGHT[3], FLIGHT[5], *tilted], GROUND.discs(0.5), wall), tmp_path / "a.ply")
    succeed("export", "a.ply", "b.ply", "--points", "--spacing", 0.25, cwd=tmp_path)
    probes = np.random.default_rng(0).uniform((0, -3.5, 0.5), (0, 3.5, 5.5), (500, 3))
    assert KDTree(read_ply(tmp_path / "b.ply")[1]).query(probes)[0].max() < 0.4


def test_a_splat_without_cameras_is_seen_from_around(tmp_path):
    write_splat(lawn_and_roof(None, []), tmp_path / "a.ply")
    assert "--scene gives cameras" in succeed("export", "a.ply", "a.las", "--spacing", 0.5, cwd=tmp_path)
    crs, coordinates, _ = read_las(tmp_path / "a.las")
    probes = np.vstack([np.random.default_rng(0).uniform((-19, -19, 0), (19, -5, 0), (500, 3)), (5, 3, 4)])
    assert crs is None and KDTree(coordinates).query(probes)[0].max() < 2 * 0.5


def test_an_earlier_cloud_is_replaced_and_another_file_is_kept(tmp_path):
    write_splat(site(FLIGHT[:2], GROUND.discs(2)), tmp_path / "a.ply")
    (tmp_path / "a.laz").write_text("a laser scan")
    for spacing in (1, 2):
        succeed("export", "a.ply", "a.laz", "--spacing", spacing, cwd=tmp_path)
        succeed("export", "a.ply", "b.ply", "--points", "--spacing", spacing, cwd=tmp_path)
    assert [path.read_text() for path in tmp_path.glob("earlier-runs/*/*")] == ["a laser scan"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("a.ply b.spz --points", ["b.spz", ".laz"]),
        ("a.ply b.ply --spacing 1", ["--spacing", "--points"]),
        ("a.ply b.las --y-up", ["--y-up"]),
        ("a.ply a.ply --points", ["is an input"]),
        ("a.ply b.las --spacing -1", ["above zero"]),
        ("a.ply b.las --spacing 1e-6", ["a.ply", "spacing above 0.001"]),
        ("a.ply b.las --crs 32632", ["a.ply", "no place on earth"]),
        ("haze.ply b.las", ["haze.ply", "no solid surface"]),
    ],
)
def test_what_cannot_be_done_is_refused(tmp_path, line, words):
    name = line.split()[0]
    write_splat(site(FLIGHT[:2], GROUND.discs(2, opacity=0.9 if name == "a.ply" else 0.05)), tmp_path / name)
    fail("export", *line.split(), says=words, cwd=tmp_path)
    assert not list(tmp_path.glob("b.*"))
