"""GDAL opens a map's GeoTIFFs, and finds the targets of a site two kilometres wide where they truly are."""

import numpy as np
import pyproj
import pytest
import rasterio
from rasterio.crs import CRS
from rasterio.enums import ColorInterp
from scipy.spatial.transform import Rotation

from splattrain.geometry.crs import CoordinateSystem
from splattrain.geometry.motion import moved
from splattrain.geometry.world import Georeference, Similarity
from splattrain.rendering import map as map_module
from tests.support.house import TILT
from tests.support.in_process import fail, succeed
from tests.support.sites import FLIGHT, GROUND, US_FOOT, coordinates_in, metres_from, painted, site, within
from tests.support.storage import write_splat
from tests.support.surfaces import Rectangle

TARGETS = np.array([[-800.0, -5, 800], [850, -30, 700], [750, -12, -850], [-700, -20, -600]])
ZURICH = Georeference(47.37, 8.54, 410)
WITHOUT_CODE = "+proj=tmerc +lon_0=8 +k=0.9999 +x_0=50000 +ellps=intl +towgs84=-87,-98,-121,0,0,0,0 +units=ft"


def targets_on(earth):
    """White spots above black ground. The splat has been moved since it was placed."""
    ground = painted(Rectangle((0, 0, 0), (2000, 2000)).discs(50), (0, 0, 0))
    spots = [painted(Rectangle(centre, (1, 1)).discs(1, radius=14, opacity=0.95), (1, 1, 1)) for centre in TARGETS]
    return moved(site([], ground, *spots, earth=earth), TILT)


def found_targets(folder, expected):
    """The centre of the light about each expected place, and the height there."""
    with rasterio.open(folder / "a.tif") as ortho, rasterio.open(folder / "a.height.tif") as heights:
        assert heights.transform == ortho.transform and ortho.transform.b == ortho.transform.d == 0
        light = ortho.read(1).astype(float)
        rows, columns = np.indices(light.shape)
        found = []
        for x, y, _ in expected:
            row, column = ortho.index(x, y)
            weights = light * (np.hypot(rows - row, columns - column) < 20)
            place = ortho.xy(np.average(rows, weights=weights), np.average(columns, weights=weights))
            found.append([*place, *next(heights.sample([place]))])
        return ortho.crs, np.array(found)


@pytest.mark.parametrize(
    ("earth", "flags", "crs", "unit"),
    [
        pytest.param(ZURICH, [], "EPSG:32632", 1, id="north"),
        pytest.param(Georeference(-16.5, -68.15, 4000), [], "EPSG:32719", 1, id="south and high"),
        pytest.param(Georeference(64.1, 23.999, 20), [], "EPSG:32634", 1, id="across a zone's edge"),
        pytest.param(Georeference(-0.001, 179.999, 5), [], "EPSG:32760", 1, id="across the equator and the date line"),
        pytest.param(Georeference(-85, 120, 3000), [], "EPSG:5042", 1, id="polar"),
        pytest.param(
            Georeference(30.17, -98.09, 330, crs="EPSG:2277"), [], "EPSG:2277", US_FOOT, id="its own, in feet"
        ),
        pytest.param(Georeference(52, -1, 90), ["--crs", "27700"], "EPSG:27700", 1, id="another datum"),
        pytest.param(Georeference(45, -120, 900), ["--crs", "EPSG:5070"], "EPSG:5070", 1, id="not conformal"),
        pytest.param(ZURICH, ["--crs", "EPSG:3857"], "EPSG:3857", 1, id="web Mercator"),
        pytest.param(ZURICH, ["--crs", WITHOUT_CODE], WITHOUT_CODE, 0.3048, id="without a code"),
    ],
)
def test_targets_lie_where_they_are_on_earth(tmp_path, earth, flags, crs, unit):
    write_splat(targets_on(earth), tmp_path / "a.ply")
    succeed("render", "a.ply", "--map", "--depth", "--width", 400, *flags, "-o", "a.tif", cwd=tmp_path)
    stated, found = found_targets(tmp_path, coordinates_in(crs, earth, TARGETS))
    assert crs == WITHOUT_CODE or stated == CRS.from_user_input(crs)
    misses = metres_from(earth, stated, found[:, 0], found[:, 1], unit * found[:, 2]) - TARGETS
    assert np.abs(misses[:, [0, 2]]).max() < 0.1  # a fiftieth of a pixel
    assert np.abs(misses[:, 1]).max() < 0.005  # the earth curves by 0.1 m
    assert sorted(path.name for path in tmp_path.glob("a.*")) == ["a.height.tif", "a.ply", "a.ply.json", "a.tif"]


def test_the_heights_name_their_system_and_their_unit(tmp_path):
    write_splat(site([], GROUND.discs(4), earth=Georeference(30.17, -98.09, 330)), tmp_path / "a.ply")
    flags = ("--map", "--depth", "--pixel-size", 2, "--crs", "EPSG:2277+5703", "-o", "a.tif")
    assert "A pixel is 2 US survey foot" in succeed("render", "a.ply", *flags, cwd=tmp_path)
    with rasterio.open(tmp_path / "a.height.tif") as heights:
        assert (heights.res, heights.units) == ((2, 2), ("metre",)) and "NAVD88" in heights.crs.to_wkt()
        assert np.nanmedian(heights.read(1)) == pytest.approx(330, abs=0.001)


def test_no_data_is_marked_and_the_pixels_lie_on_round_coordinates(tmp_path):
    write_splat(site(FLIGHT, GROUND.discs(1), earth=ZURICH), tmp_path / "a.ply")
    succeed("render", "a.ply", "--map", "--depth", "--pixel-size", 0.25, "-w", "-o", "a.tif", cwd=tmp_path)
    with rasterio.open(tmp_path / "a.tif") as ortho, rasterio.open(tmp_path / "a.height.tif") as heights:
        assert ortho.colorinterp[3] == ColorInterp.alpha and np.isnan(heights.nodata)
        assert ortho.res == (0.25, 0.25) and not np.any(np.array(ortho.bounds) % 0.25)
        x, y = ortho.xy(*np.indices(ortho.shape).reshape(2, -1))
        east, _, north = metres_from(ZURICH, ortho.crs, x, y, ZURICH.altitude).T
        for mask in (ortho.dataset_mask().ravel(), heights.dataset_mask().ravel()):
            assert (mask[within(10, east, north)] == 255).all() and not mask[~within(15, east, north)].any()
        assert np.abs(ortho.read(2).ravel()[within(10, east, north)] - 127.5).max() < 3  # no background shows through


def test_a_pixel_is_one_of_the_photos_unless_a_size_is_given(tmp_path, monkeypatch):
    monkeypatch.setattr(map_module, "_SURVEY_SIDES", (16, 1024))
    write_splat(site(FLIGHT, GROUND.discs(1), earth=ZURICH), tmp_path / "a.ply")
    assert "A pixel is 0.3 m" in succeed("render", "a.ply", "--map", "-o", "a.tif", cwd=tmp_path)


def test_a_map_that_is_drawn_in_tiles_has_no_seams(tmp_path, monkeypatch):
    write_splat(targets_on(ZURICH), tmp_path / "a.ply")
    drawn = []
    for side in (2048, 37):
        monkeypatch.setattr(map_module, "_TILE_SIDE", side)
        succeed("render", "a.ply", "--map", "--depth", "--width", 100, "-o", "a.tif", cwd=tmp_path)
        with rasterio.open(tmp_path / "a.tif") as ortho, rasterio.open(tmp_path / "a.height.tif") as heights:
            drawn.append((ortho.read(1).astype(int), heights.read(1)))
    assert np.abs(drawn[0][0] - drawn[1][0]).max() <= 2  # both the colour and its alpha are rounded
    np.testing.assert_allclose(drawn[0][1], drawn[1][1], atol=0.001)


def test_a_survey_in_unnamed_coordinates_keeps_them_and_takes_the_name_that_is_given(tmp_path):
    to_utm = Similarity.of(1, Rotation.from_euler("x", -90, degrees=True), np.array([465_000.0, 5_247_000, 410]))
    write_splat(moved(moved(targets_on(None), TILT.inverse()), to_utm), tmp_path / "a.ply")
    flags = ("--map", "--depth", "--width", 400, "-o", "a.tif")
    assert "names no coordinate system" in succeed("render", "a.ply", *flags, cwd=tmp_path)
    assert found_targets(tmp_path, to_utm.apply(TARGETS))[0] is None
    succeed("render", "a.ply", *flags, "--crs", "WGS84 UTM 32N", cwd=tmp_path)
    crs, found = found_targets(tmp_path, to_utm.apply(TARGETS))
    assert crs.to_epsg() == 32632
    np.testing.assert_allclose(found, to_utm.apply(TARGETS), atol=0.1, rtol=0)


def test_nothing_that_was_left_beside_an_earlier_map_misplaces_or_hides_the_new_one(tmp_path):
    write_splat(site([], GROUND.discs(4), earth=ZURICH), tmp_path / "a.ply")
    flags = ("--map", "--depth", "--width", 20)
    succeed("render", "a.ply", *flags, "-o", "a.png", cwd=tmp_path)
    succeed("render", "a.ply", *flags, "-o", "a.tif", cwd=tmp_path)
    assert not (tmp_path / "earlier-runs").exists()
    with rasterio.open(tmp_path / "a.height.tif") as heights:
        assert heights.crs.to_epsg() == 32632 and heights.bounds.left > 400_000
    (tmp_path / "a.tif.ovr").write_text("a GIS's overviews")
    succeed("render", "a.ply", *flags, "-o", "a.tif", cwd=tmp_path)
    assert [path.name for path in tmp_path.glob("earlier-runs/*/*")] == ["a.tif.ovr"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("a.ply --map -o a.png --crs 32632", ["--crs", ".tif"]),
        ("a.ply -o a.png --pixel-size 1", ["--pixel-size", "--map"]),
        ("a.ply --map -o a.tif --pixel-size 1 --width 9", ["only one"]),
        ("a.ply --map -o a.tif --pixel-size 0", ["above zero"]),
        ("a.ply --map -o a.tif --pixel-size nan", ["above zero"]),
        ("a.ply --map -o a.tif --pixel-size 1e-300", ["--pixel-size above 0.002"]),
        ("a.ply --map -o a.tif --crs foo", ["foo", "no known"]),
        ("a.ply --map -o a.tif --crs EPSG:4326", ["in degrees"]),
        ("a.ply --map -o a.tif --crs EPSG:4978", ["neither"]),
        ("a.ply --map -o a.tif --crs EPSG:2065", ["a.ply", "mirrors", "47.3700, 8.5400"]),
        ("plain.ply --map -o a.tif --crs 32632", ["plain.ply", "--gcp"]),
        ("damaged.ply --map -o a.tif", ["damaged.ply", "its own", "--crs"]),
    ],
)
def test_what_cannot_be_done_is_refused(tmp_path, line, words):
    earths = {"a.ply": ZURICH, "plain.ply": None, "damaged.ply": Georeference(47, 8, 0, crs="EPSG:0")}
    name = line.split()[0]
    write_splat(site([], GROUND.discs(4), earth=earths[name]), tmp_path / name)
    fail("render", *line.split(), says=words, cwd=tmp_path)
    assert not list(tmp_path.glob("*.tif"))


def test_no_grid_is_used_even_where_proj_may_fetch_them():
    pyproj.network.set_network_enabled(True)
    transformer = CoordinateSystem("EPSG:27700").to_wgs84_near(52, -1)
    assert not pyproj.network.is_network_enabled() and "helmert" in transformer.definition
