"""Ground control points place a splat, as their list is really saved, and a wrong list gets a clear error."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from scipy.spatial.transform import Rotation

import splattrain
from splattrain.geometry.camera import Camera, NamedCamera
from splattrain.geometry.motion import moved
from splattrain.geometry.world import UNKNOWN_WORLD, Georeference
from splattrain.scene.gcp_list import read_control_list
from splattrain.scene.lens_inverse import ray_through
from splattrain.scene.lenses import Lens
from splattrain.scene.orientation import oriented_point
from splattrain.sfm.copy_photos import _copy_photo
from splattrain.sfm.request import Request
from splattrain.storage.open import open_splat
from tests.support import gps, street
from tests.support.house import TILT
from tests.support.in_process import fail, succeed
from tests.support.sites import LOOKING_DOWN, US_FOOT, coordinates_in, metres_from, site
from tests.support.storage import write_splat
from tests.support.surfaces import Rectangle

EARTH = Georeference(gps.LATITUDE, gps.LONGITUDE, gps.ALTITUDE)
UTM = "EPSG:32719"
SIZE = (800, 600)
BARREL = -0.1
# All face one way, which is when a wrong size of the pictures is hardest to tell.
CAMERAS = [
    Camera(*SIZE, 600, 600, 400, 300, LOOKING_DOWN, np.array([east, -100.0, north]))
    for east in (-45, 0, 45)
    for north in (-35, -10, 10, 35)
]
SLOPE = Rectangle((0, 0, 0), (240, 200), tilt=8)
POINTS = SLOPE.rotation.apply([[-50, 0, -40], [50, 0, -38], [48, 0, 40], [-45, 0, 41], [2, 0, 3], [20, 0, -30]])


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A scene and its splat, in coordinates that say nothing of the world."""
    folder = tmp_path_factory.mktemp("control")
    splat = moved(site(CAMERAS, SLOPE.discs(4)), TILT).with_world(UNKNOWN_WORLD)
    cameras = [NamedCamera(street.name_of(index), camera) for index, camera in enumerate(splat.plain_cameras)]
    write_splat(replace(splat, cameras=cameras), folder / "splat.ply")
    street.write_colmap(folder / "scene", splat.plain_cameras, [np.zeros((60, 80, 3))] * len(CAMERAS), [])
    (folder / "scene/sparse/0/cameras.txt").write_text(f"1 SIMPLE_RADIAL 800 600 600 400 300 {BARREL}\n")
    return folder


def marks_of(point):
    """The photos that show it, and where, with the first pixel's corner at zero."""
    for index, camera in enumerate(CAMERAS):
        x, y, z = camera.rotation @ (point - camera.position)
        pixel = 600 * np.array([x, y]) / z * (1 + BARREL * (x * x + y * y) / z**2) + (400, 300)
        if ((pixel > 0) & (pixel < SIZE)).all():
            yield street.name_of(index), pixel


def rows_of(points=POINTS, crs=UTM, unit=1, most=4, on_photo=lambda pixel: pixel):
    coordinates = coordinates_in(crs, EARTH, points) / (1, 1, unit)
    return [
        [*place, *(on_photo(pixel) - 0.5), name, f"P{number}"]
        for number, (point, place) in enumerate(zip(points, coordinates, strict=True), 1)
        for name, pixel in list(marks_of(point))[:most]
    ]


def text_of(rows, header=UTM):
    return "\n".join([header, *(" ".join(map(str, row)) for row in rows)]) + "\n"


def with_change(rows, name, change):
    return [[*np.add(row[:3], change), *row[3:]] if row[6] == name else row for row in rows]


@pytest.fixture
def command(project, tmp_path):
    def arguments(text, *flags, scene=project / "scene"):
        (tmp_path / "gcp_list.txt").write_text(text)
        files = (project / "splat.ply", tmp_path / "site.ply")
        return "edit", *files, "--gcp", tmp_path / "gcp_list.txt", "--scene", scene, *flags

    return arguments


def assert_is_placed(folder, tolerance=0.005):
    splat = open_splat(folder / "site.ply", pytest.fail).splat
    found = coordinates_in(UTM, splat.world.earth, np.array([camera.position for camera in splat.plain_cameras]))
    np.testing.assert_allclose(metres_from(EARTH, UTM, *found.T), [each.position for each in CAMERAS], atol=tolerance)
    np.testing.assert_allclose(splat.gaussians.offset, 0)
    return splat


@pytest.mark.parametrize(
    ("header", "crs", "unit", "kept"),
    [
        ("WGS84 UTM 19S", UTM, 1, UTM),
        ("+proj=utm +zone=19 +south +ellps=WGS84 +datum=WGS84 +units=m +no_defs", UTM, 1, UTM),
        ("EPSG:4326", "EPSG:4326", 1, None),
        ("epsg:24879", "EPSG:24879", 1, "EPSG:24879"),  # on a datum that lies 400 m from WGS 84
        ("+proj=utm +zone=19 +south +datum=WGS84 +units=us-ft", None, US_FOOT, "PROJCRS"),
    ],
)
def test_points_in_any_system_place_the_splat(command, tmp_path, header, crs, unit, kept):
    said = succeed(*command(text_of(rows_of(crs=crs or header, unit=unit), header)))
    assert "by 6 control points" in said and "0.000 m in height" in said and "Warning" not in said
    own = assert_is_placed(tmp_path, 0.01).world.earth.crs
    assert own is None if kept is None else own.startswith(kept)


def test_the_miss_at_each_point_is_reported_and_a_check_point_has_no_say(command, tmp_path):
    rows = with_change(rows_of(), "P6", (-0.3, 0, 0.25))
    said = succeed(*command(text_of(rows).replace("P6", "CHK-6")))
    assert_is_placed(tmp_path)
    misses = {
        name: np.array(numbers.split(), float) for name, numbers in re.findall(r"^(\S+) +4 ([-+ .\d]+)", said, re.M)
    }
    assert list(misses) == ["P1", "P2", "P3", "P4", "P5", "CHK-6"]
    np.testing.assert_allclose(misses.pop("CHK-6"), (0.3, 0, -0.25, 0.39), atol=0.006)
    np.testing.assert_allclose(list(misses.values()), 0, atol=0.001)
    assert "At 1 check point, the miss is 0.300 m across and 0.250 m in height" in said


def test_marks_and_coordinates_as_rough_as_real_ones_are_accepted(command, tmp_path):
    random = np.random.default_rng(0)
    rows = rows_of(on_photo=lambda pixel: pixel + random.normal(0, 0.5, 2))
    for number in range(1, 7):
        rows = with_change(rows, f"P{number}", random.normal(0, 0.03, 3))
    assert "Warning" not in succeed(*command(text_of(rows)))
    assert_is_placed(tmp_path, 0.5)


def test_a_point_in_one_photo_is_found_on_the_surface(command, tmp_path):
    succeed(*command(text_of([row[:6] for row in rows_of(most=1)])))
    assert_is_placed(tmp_path, 100 / 600)  # a pixel on the ground


def test_a_point_without_a_height_counts_across(command, tmp_path):
    rows = with_change(with_change(rows_of(), "P1", (0, 0, np.nan)), "P5", (0, 0, np.nan))
    assert re.search(r"^P5 .* - +0.00\d$", succeed(*command(text_of(rows))), re.M)
    assert_is_placed(tmp_path)


def test_points_along_a_road_leave_the_tilt_across_it_to_the_scene(command, tmp_path):
    road = SLOPE.rotation.apply([[along, 0, 0.3 * (-1) ** step] for step, along in enumerate(range(-60, 61, 30))])
    rows = with_change(rows_of(road), "P3", (0, 0, 0.05))
    up = ",".join(map(str, TILT.rotation.apply(Rotation.from_euler("z", 3, degrees=True).apply((0, -1, 0)))))
    assert "lie along a line" in succeed(*command(text_of(rows), "--up", up))
    assert_is_placed(tmp_path, 0.03)


def test_a_wrong_mark_and_an_unknown_photo_are_left_out_with_a_warning(command, tmp_path):
    rows = rows_of()
    rows[1][3] += 150
    rows[6][5] = "lost.jpg"
    said = succeed(*command(text_of(rows)))
    assert "Left out line 3 of" in said and "marks of P1" in said and "lost.jpg" in said
    assert_is_placed(tmp_path)


def test_a_wrong_zone_is_told_by_the_photos_gps(project, command, tmp_path):
    scene = shutil.copytree(project / "scene", tmp_path / "scene")
    gps.tag_photos(scene / "images", [camera.position for camera in CAMERAS])
    assert "Warning" not in succeed(*command(text_of(rows_of()), scene=scene))
    assert "km from the photos' GPS" in succeed(*command(text_of(rows_of(), "WGS84 UTM 18S"), scene=scene))


@pytest.mark.parametrize("is_as_shown", [False, True])
def test_marks_on_the_originals_suit_the_small_upright_copies_of_prepare(project, command, tmp_path, is_as_shown):
    scene = shutil.copytree(project / "scene", tmp_path / "scene")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("L", (750, 1000)).save(tmp_path / "original.jpg", exif=exif)
    request = Request(sources=[], max_size=80)
    (copy,) = _copy_photo(tmp_path / "original.jpg", tmp_path / "copies", "", Path("a.jpg"), request)
    for photo in (scene / "images").iterdir():
        shutil.copyfile(tmp_path / "copies" / copy.name, photo)

    def on_original(pixel):
        return 1.25 * (pixel if is_as_shown else np.array([pixel[1], 800 - pixel[0]]))

    succeed(*command(text_of(rows_of(on_photo=on_original)), scene=scene))
    assert_is_placed(tmp_path)


@pytest.mark.parametrize("size", [(80, 60), (1600, 1200)], ids=["the files'", "the size in their tags"])
def test_marks_on_pictures_of_another_size_than_the_models(project, command, tmp_path, size):
    scene = shutil.copytree(project / "scene", tmp_path / "scene")
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ExifImageWidth: 1600, ExifTags.Base.ExifImageHeight: 1200}
    for photo in (scene / "images").iterdir():
        Image.new("L", (80, 60)).save(photo, exif=exif)
    succeed(*command(text_of(rows_of(on_photo=lambda pixel: pixel * size[0] / 800)), scene=scene))
    assert_is_placed(tmp_path)


def swapped(rows):
    return [[y, x, *rest] for x, y, *rest in rows]


def scrambled(rows):
    for name, change in zip(("P1", "P2", "P3", "P4"), 9 * np.vstack([np.eye(3), -np.ones(3)]), strict=True):
        rows = with_change(rows, name, change)
    return rows


def with_bad_mark(rows):
    rows[0][3] += 150
    return rows


FAULTS = {
    "a wrong digit": (lambda: with_change(rows_of(), "P2", (0, 1, 0)), ["disagree", "5 of them", "miss P2 by 1.00 m"]),
    "a wrong height": (lambda: with_change(rows_of(), "P4", (0, 0, 2)), ["miss P4 by 2.00 m"]),
    "a lost digit": (lambda: with_change(rows_of(), "P3", (0, -5e6, 0)), ["miss P3 by"]),
    "two wrong": (lambda: with_change(with_change(rows_of(), "P1", (3, 0, 0)), "P5", (0, 7, 0)), ["P1, P5"]),
    "one wrong of four": (lambda: with_change(rows_of(POINTS[:4]), "P1", (0, 0, 3)), ["too few agree"]),
    "most wrong": (lambda: scrambled(rows_of()), ["too few agree"]),
    "northing first": (lambda: swapped(rows_of()), ["wrong way round"]),
    "heights in feet": (lambda: rows_of(np.vstack([POINTS[:5], (9, -6, 9)]), unit=0.3048), ["heights in feet"]),
    "two points": (lambda: rows_of(POINTS[:2]), ["2 control points", "at least 3"]),
    "all together": (lambda: rows_of(POINTS / 50), ["too close together"]),
    "two marks that differ": (lambda: with_bad_mark(rows_of(most=2)), ["P1", "lines 2, 3", "not all of one spot"]),
    "larger photos": (lambda: rows_of(on_photo=lambda pixel: 5 * pixel), ["outside their photos", "--images"]),
    "smaller photos": (lambda: rows_of(on_photo=lambda pixel: pixel / 2), ["do not meet on the splat's surface"]),
    "other photos": (lambda: [[*row[:5], "b.jpg"] for row in rows_of()], ["none of its photos", "b.jpg"]),
    "no points": (list, ["lists no points"]),
    "no pixels": (lambda: [["P1", 1, 2, 3]], ["line 2", "the photo's name"]),
    "no number": (lambda: [["inf", 2, 3, 4, 5, "a.jpg"]], ["line 2"]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_list_gets_an_error_that_names_the_cause(command, tmp_path, fault):
    rows, words = FAULTS[fault]
    fail(*command(text_of(rows())), says=["gcp_list.txt", *words])
    assert not (tmp_path / "site.ply").exists()


@pytest.mark.parametrize(
    ("header", "words"), [("", "no known"), ("UTM 19", "no known"), ("EPSG:4326", "no place on earth")]
)
def test_a_wrong_first_line_is_named(command, header, words):
    fail(*command(text_of(rows_of(), header)), says=["gcp_list.txt", words, "first line"])


def test_latitude_first_is_not_taken_for_level_ground_seen_from_below(command):
    rows = swapped(rows_of(crs="EPSG:4326"))
    fail(*command(text_of(rows, "EPSG:4326")), says=["wrong way round"])


def test_the_scene_is_needed_and_gps_is_not(project, command):
    arguments = command(text_of(rows_of()))
    fail(*arguments[:5], says=["gcp_list.txt", "--scene"])
    fail(*arguments, "--gps", project / "scene", says=["Give only --gcp"])


def test_python_places_a_splat_too(project, tmp_path):
    (tmp_path / "gcp_list.txt").write_text(text_of(rows_of()))
    scene = splattrain.load_scene(project / "scene")
    _, cameras = splattrain.edit(
        splattrain.load_splat(project / "splat.ply"), scene=scene, gcp=tmp_path / "gcp_list.txt"
    )
    np.testing.assert_allclose(cameras[-1].position - cameras[0].position, (90, 0, 70), atol=0.01)


CLEAN = "EPSG:32719\n1.5 2.25 NaN 10.5 20 a b.JPG P1\n1.5 2.25 NaN 30 40 c.jpg P1\n7 8 -9 1 2 c.jpg P2\n"
SAVED = {
    "Notepad": "\ufeff" + CLEAN.replace("\n", " \r\n"),
    "GCP Editor Pro": CLEAN.replace(" ", "\t").replace("a\tb", "a b").replace("\n", "\t0.02\n").replace("9\t0.02", "9"),
    "a spreadsheet's CSV": CLEAN.replace(" ", ",").replace("a,b.JPG", '"a b.JPG"').replace("19\n", "19,,,,,,\n"),
    "a German spreadsheet": re.sub(r"(\d)\.(\d)", r"\1,\2", CLEAN.replace(" ", ";").replace("a;b", "a b")),
    "comments and titles": "# June\n\n" + CLEAN.replace("19\n", "19\ngeo_x geo_y geo_z im_x im_y image_name\n#1 2\n"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("program", SAVED)
def test_a_list_as_programs_save_it_reads_as_a_clean_one(tmp_path, program, encoding):
    text = SAVED[program]
    (tmp_path / "a.txt").write_bytes((text.lstrip("\ufeff") if encoding == "utf-16" else text).encode(encoding))
    _, system, points = read_control_list(tmp_path / "a.txt")
    assert system.definition == UTM and [point.name for point in points] == ["P1", "P2"]
    np.testing.assert_array_equal([point.coordinates for point in points], [(1.5, 2.25, np.nan), (7, 8, -9)])
    assert [mark[1:] for mark in points[0].marks] == [("a b.JPG", (10.5, 20)), ("c.jpg", (30, 40))]


def test_photos_are_found_under_other_spellings(command, tmp_path):
    rows = rows_of()
    for row, spelling in zip(rows, ("0{}.PNG", "C:\\flight\\0{}.png", "0{}", "0{}.tif", "%30{}.png"), strict=False):
        row[5] = spelling.format(row[5][1:3])
    assert "Warning" not in succeed(*command(text_of(rows)))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_point_turns_as_pillow_turns_its_picture(orientation):
    picture = Image.new("L", (5, 4))
    picture.putpixel((1, 0), 255)
    picture.getexif()[ExifTags.Base.Orientation] = orientation
    turned = ImageOps.exif_transpose(picture)
    found = np.multiply(oriented_point((1.5 / 5, 0.5 / 4), orientation), turned.size)
    np.testing.assert_allclose(found, np.add(turned.getbbox()[:2], 0.5))


@pytest.mark.parametrize(
    ("model", "values"),
    [
        ("SIMPLE_PINHOLE", (9000, 400, 300)),
        ("OPENCV", (600, 610, 390, 310, -0.2, 0.05, 0.002, -0.001)),
        ("OPENCV_FISHEYE", (330, 330, 400, 300, 0.02, 0, 0, 0)),
        ("EQUIRECTANGULAR", (800, 600)),
    ],
)
def test_a_pixels_ray_leads_back_to_it(model, values):
    lens = Lens.of(model, *SIZE, values)
    for pixel in [(1, 1), (799, 599), (400, 300), *np.random.default_rng(0).uniform(0, SIZE, (8, 2))]:
        np.testing.assert_allclose(lens.project(*ray_through(lens, *pixel)), pixel, atol=0.01)
