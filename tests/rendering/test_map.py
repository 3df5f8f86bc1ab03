"""A map's heights, the parts of it that have no data, and its place on earth."""

import re

import numpy as np
import pymap3d
import pytest
from PIL import Image

from splattrain.formats import world_files
from splattrain.geometry.camera import Camera, look_at
from splattrain.geometry.world import LEVEL_UP, Georeference
from splattrain.rendering.map import MapSize, plan_map
from tests.support.in_process import succeed
from tests.support.sites import FLIGHT, GROUND, site, within
from tests.support.storage import write_splat
from tests.support.surfaces import Rectangle

GDAL_NO_DATA = 42113


def walker(bearing):
    position = np.array([15 * np.sin(bearing), -1.5, 15 * np.cos(bearing)])
    return Camera(80, 60, 60, 60, 40, 30, look_at(position, np.array([0, -1.5, 0]), np.array(LEVEL_UP)), position)


def survey(splat, width=120):
    """The heights, and how far east and north each pixel is."""
    plan = plan_map(splat, MapSize(width))
    heights = plan.heights()
    rows, columns = np.indices(heights.shape) * plan.pixel_size
    return heights, plan.placement.left + columns, plan.placement.top - rows


@pytest.mark.parametrize("width", [100, 400])
def test_heights_do_not_fall_through_gaps_that_are_finer_than_the_photos(width):
    specks = GROUND._replace(sides=(30, 30)).discs(0.4, radius=0.05)
    backing = GROUND._replace(centre=(0, 6, 0)).discs(2)
    heights, east, north = survey(site(FLIGHT, specks, backing), width)
    assert np.abs(heights[within(10, east, north)]).max() < 0.01


def test_heights_do_not_fall_between_specks_but_do_into_a_trench_of_a_few_pixels():
    specks = GROUND._replace(sides=(30, 30)).discs(0.9, radius=0.05, opacity=0.6)
    backing = GROUND._replace(centre=(0, 6, 0)).discs(2)
    heights, east, north = survey(site(FLIGHT, specks[np.abs(specks[:, 0]) > 1], backing), 200)
    assert np.abs(heights[within(10, east, north) & (np.abs(east) > 2)]).max() < 0.01
    assert heights[within(10, east, north) & (np.abs(east) < 0.4)] == pytest.approx(-6, abs=0.01)


def test_a_roof_keeps_its_outline_and_a_real_pit_its_depth():
    ground = GROUND.discs(0.25)
    around_pit = ground[~within(2, ground[:, 0] + 5, ground[:, 2])]
    floor = Rectangle((-5, 3, 0), (6, 6)).discs(0.25)
    roof = Rectangle((5, -4, 0), (4, 4)).discs(0.25)
    heights, east, north = survey(site(FLIGHT, around_pit, floor, roof))
    assert heights[within(2, east - 5, north)] == pytest.approx(4, abs=0.01)
    assert heights[within(1.4, east + 5, north)] == pytest.approx(-3, abs=0.01)
    is_lawn = within(9, east, north) & ~within(2.6, east - 5, north) & ~within(2, east + 5, north)
    assert heights[is_lawn] == pytest.approx(0, abs=0.01)


def test_a_site_of_two_kilometres_keeps_its_centimetres():
    west_field = Rectangle((-500, 0, 0), (1000, 1000)).discs(50)
    east_field = Rectangle((500, -0.01, 0), (1000, 1000)).discs(50)
    heights, east, north = survey(site([], west_field, east_field))
    assert heights[within(400, east + 500, north)] == pytest.approx(0, abs=0.001)
    assert heights[within(400, east - 500, north)] == pytest.approx(0.01, abs=0.001)


def test_a_veil_above_the_flight_is_left_out_and_a_platform_that_photos_show_is_not():
    veil = Rectangle((0, -30, 0), (20, 20)).discs(20)
    platform = Rectangle((6, -25, 6), (2, 2)).discs(0.25)
    higher = [Camera(80, 80, 80, 80, 40, 40, each.rotation, np.array([6, -28.0, 6])) for each in FLIGHT[:2]]
    heights, east, north = survey(site(FLIGHT + higher, GROUND.discs(1), veil, platform))
    assert heights[within(4, east, north)] == pytest.approx(0, abs=0.01)
    assert heights[within(0.7, east - 6, north - 6)] == pytest.approx(25, abs=0.01)


def test_a_walk_shows_rough_ground_but_not_the_roof():
    ground = GROUND.discs(0.4)
    ground[:, 4] = ground[:, 3]  # round, so that a low camera sees each in front of the next
    walls = [Rectangle((east, -3, 0), (6, 8), tilt=90).discs(0.4) for east in (-4, 4)]
    roof = Rectangle((0, -6, 0), (8, 8)).discs(0.4)
    cameras = [walker(bearing) for bearing in np.arange(16) * np.pi / 8]
    heights, east, north = survey(site(cameras, ground, *walls, roof))
    assert np.isnan(heights[within(2, east, north)]).all()
    assert np.abs(heights[within(10, east, north) & ~within(6, east, north)]).max() < 0.05


def test_what_no_photo_shows_is_no_data_unless_the_splat_has_no_cameras(tmp_path):
    write_splat(site(FLIGHT, GROUND.discs(1)), tmp_path / "a.ply")
    write_splat(site([], GROUND.discs(1)), tmp_path / "b.ply")
    flags = ("--map", "--depth", "--alpha", "--width", 120)
    assert "is left blank" in succeed("render", "a.ply", *flags, "-o", "a.png", cwd=tmp_path)
    assert "is left blank" not in succeed("render", "b.ply", *flags, "-o", "b.png", cwd=tmp_path)
    succeed("render", "a.ply", "--map", "--width", 120, "-w", "-o", "white.jpg", cwd=tmp_path)

    def read(name):
        with Image.open(tmp_path / name) as picture:
            assert picture.format != "TIFF" or picture.tag_v2[GDAL_NO_DATA] == "nan"
            return np.array(picture)

    step, _, _, _, left, top = np.loadtxt(tmp_path / "a.pgw")
    rows, columns = np.indices((120, 120)) * step
    east, north = left + columns, top - rows
    is_seen = within(10, east, north)
    is_rim = within(19, east, north) & ~within(15, east, north)
    for has_data in (np.isfinite(read("a.height.tif")), read("a.png")[..., 3] > 0, read("a.alpha.png") > 0):
        assert has_data[is_seen].all() and not has_data[is_rim].any()
    assert read("white.jpg")[is_rim].min() > 245 and read("white.jpg")[is_seen].max() < 160
    assert np.isfinite(read("b.height.tif"))[is_rim].all() and read("b.png")[is_rim, 3].min() > 200


@pytest.mark.parametrize("origin_altitude", [4000, 0])
def test_the_projection_has_the_scale_of_the_grounds_altitude(tmp_path, origin_altitude):
    ground = GROUND._replace(centre=(0, origin_altitude - 4000, 0)).discs(4)
    plan = plan_map(site([], ground, earth=Georeference(-16, -68, origin_altitude)), MapSize(8))
    text = plan.placement.texts(tmp_path / "map.png")[tmp_path / "map.prj"]
    scale_factor = float(re.search(r'"scale_factor",(.*?)]', text)[1])
    latitude, longitude, _ = pymap3d.enu2geodetic(400, 0, 0, -16, -68, 4000)
    on_ellipsoid, _, _ = pymap3d.geodetic2enu(latitude, longitude, 0, -16, -68, 0)
    assert scale_factor * on_ellipsoid == pytest.approx(400, abs=0.001)


def test_the_projection_files_of_an_earlier_release_are_still_known(tmp_path):
    projection = (
        'PROJCS["splattrain",GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
        'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433]],PROJECTION["Transverse_Mercator"],'
        'PARAMETER["latitude_of_origin",-16.0],PARAMETER["central_meridian",-68.0],'
        'PARAMETER["scale_factor",1],PARAMETER["false_easting",0],PARAMETER["false_northing",0],UNIT["metre",1]]'
    )
    (tmp_path / "a.prj").write_text(projection)
    (tmp_path / "a.png.aux.xml").write_bytes(f"<PAMDataset><SRS>{projection}</SRS></PAMDataset>\n".encode())
    assert world_files.is_own(tmp_path / "a.prj") and world_files.is_own(tmp_path / "a.png.aux.xml")
