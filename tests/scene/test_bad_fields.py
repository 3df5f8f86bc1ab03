"""One bad or missing field costs at most its own photo, in every reader, and that photo is named."""

import json
import math
import re

import numpy as np
import pytest

from tests.support import exports
from tests.support.exports import WRITERS
from tests.support.scenes import CAMERAS, NAMES, assert_same_cameras, edit, load, refused, set_field

ALL_BUT_FOURTH = [*CAMERAS[:3], *CAMERAS[4:]]
GONE = object()


def assert_fourth_is_skipped(folder, name="0004", says=""):
    assert_same_cameras(scene := load(folder), ALL_BUT_FOURTH)
    (warning,) = scene.warnings
    assert warning.startswith("Skipped 1 of 10 photos") and name in warning and says in warning


def set_in_json(file, keys, value):
    document = entry = json.loads(file.read_text())
    for key in keys[:-1]:
        entry = entry[key]
    if value is GONE:
        del entry[keys[-1]]
    else:
        entry[keys[-1]] = value
    file.write_text(json.dumps(document))


@pytest.mark.parametrize(
    ("camera", "says"),
    [
        ("PINHOLE 48 36 -nan(ind) -nan(ind) 24 18", "not a finite"),
        ("PINHOLE 48 36 1.#QNAN0 -1.#IND00 24 18", "not a finite"),
        ("PINHOLE 48 50 50 24 18", "takes 4 parameters"),
        ("PINHOLE 0 0 50 50 24 18", "its size is 0x0"),
        ("PINHOLE 480 36 50 50 24 18", "its camera is 480x36"),
        ("PINHOLE wide 36 50 50 24 18", "line 2"),
        ("LENS 48 36 50", "unknown model"),
    ],
)
def test_a_bad_colmap_camera(scene, camera, says):
    edit(scene, "cameras", lambda text: f"{text}2 {camera}\n")
    set_field(scene, "images", 8, "2", line=6)
    assert_fourth_is_skipped(scene, says=says)


@pytest.mark.parametrize(("field", "value"), [(8, "7"), (6, "nan"), (6, "-nan(ind)"), (2, "1,5"), (2, ""), (0, "x")])
def test_a_bad_colmap_image(scene, field, value):
    set_field(scene, "images", field, value, line=6)
    assert_fourth_is_skipped(scene, says="line 7")


def test_bad_colmap_points_and_observations_cost_no_photo(scene, tiny):
    edit(scene, "images", lambda text: text.replace("png\n\n", "png\n1.5 -nan(ind) -1 3.5 4.5\n", 3))
    set_field(scene, "points3D", 2, "-nan(ind)", line=40)
    assert_same_cameras(loaded := load(scene))
    np.testing.assert_array_equal(loaded.points.positions, np.delete(load(tiny).points.positions, 40, 0))
    assert "Dropped 1 point" in loaded.warnings[0] and "line 41" in loaded.warnings[0]
    edit(scene, "points3D", lambda text: text.replace(".", ","))
    refused(scene, "points3D.txt", "line 1")


def test_neither_of_two_poses_for_one_name_is_trusted(scene):
    set_field(scene, "images", 9, NAMES[0], line=2)
    assert_same_cameras(loaded := load(scene), CAMERAS[2:])
    assert "2 cameras have this name" in loaded.warnings[0]


@pytest.mark.parametrize("value", [math.nan, None, "-nan(ind)", GONE], ids=["NaN", "null", "text", "gone"])
@pytest.mark.parametrize(
    ("app", "keys", "name"),
    [
        ("OpenSfM", (1, "shots", NAMES[3], "translation", 0), "0004"),
        ("OpenSfM", (1, "shots", NAMES[3], "rotation", 0), "0004"),
        ("OpenMVG", ("extrinsics", 3, "value", "center", 0), "0004"),
        ("OpenMVG", ("views", 3, "value", "ptr_wrapper", "data", "id_intrinsic"), "0004"),
        ("Meshroom", ("poses", 3, "pose", "transform", "rotation", 0), "0004"),
        ("Meshroom", ("views", 3, "intrinsicId"), "0004"),
        ("Record3D", ("poses", 3, 0), "3.jpg"),
    ],
)
def test_a_bad_field_in_json(folder, app, keys, name, value):
    set_in_json(WRITERS[app](folder), keys, value)
    assert_fourth_is_skipped(folder, name)


def test_a_bad_point_in_json_costs_only_itself(folder):
    set_in_json(exports.meshroom(folder), ("structure", 0, "X"), GONE)
    assert_same_cameras(scene := load(folder))
    assert scene.points.positions.tolist() == exports.POINTS[1:]


@pytest.mark.parametrize(
    ("old", "new"),
    [(r"(0004\"><transform>)\S+", r"\1nan"), (r"(0004\"><transform>)\S+", r"\1"), (r'"0"( \S+ label="0004)', r'"5"\1')],
)
def test_a_bad_metashape_camera(folder, old, new):
    file = exports.metashape(folder)
    file.write_text(re.sub(old, new, file.read_text()))
    assert_fourth_is_skipped(folder)


def test_a_bad_llff_row(folder):
    rows = np.load(file := exports.llff(folder))
    rows[3] = np.nan
    np.save(file, rows)
    assert_fourth_is_skipped(folder)


@pytest.mark.parametrize("app", ["OpenSfM", "OpenMVG", "Meshroom", "Metashape", "Record3D", "Polycam"])
def test_a_missing_size_is_the_photos(folder, app):
    first = WRITERS[app](folder)
    for file in first.parent.glob(f"*{first.suffix}"):
        text, count = re.subn(r'"(width|height|w|h)": "?\d+"?,|<resolution[^>]*>', "", file.read_text())
        assert count
        file.write_text(text)
    assert_same_cameras(scene := load(folder))
    assert not scene.warnings


def each_line(change):
    return lambda text: "\n".join(map(change, text.split("\n")))


CSV_FORMS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ",").replace(",png", ".png"),
    "tabs": lambda text: text.replace(",", "\t"),
    "quotes": each_line(lambda line: ",".join(f'"{cell}"' for cell in line.split(","))),
    "spaces": lambda text: text.replace(",", ", "),
    "capitals": lambda text: text.split("\n")[0].upper() + text[text.index("\n") :],
    "a text column": each_line(lambda line: line.replace(",", ',"a, b",', 1)),
    "a column without a name": lambda text: text.replace(",0,0\n", ",0,0,good\n"),
    "commas at the end": each_line(lambda line: line + ","),
    "empty rows, and lines above the header": lambda text: f"sep=,\n\n{text}\n,,,,\n\n",
}


@pytest.mark.parametrize("form", CSV_FORMS)
def test_a_csv_as_people_save_it(folder, form):
    file = exports.realityscan(folder)
    file.write_text(CSV_FORMS[form](file.read_text()))
    assert_same_cameras(scene := load(folder))
    assert not scene.warnings


@pytest.mark.parametrize("cell", ["", "nan", "n/a", '"1'])
@pytest.mark.parametrize("column", [1, 5, 7, 10])
def test_a_bad_cell(folder, column, cell):
    file = exports.realityscan(folder)
    rows = [line.split(",") for line in file.read_text().split("\n")]
    rows[4][column] = cell
    file.write_text("\n".join(map(",".join, rows)))
    assert_fourth_is_skipped(folder)


def test_a_csv_that_is_not_read_is_named(folder):
    text = (file := exports.realityscan(folder)).read_text()
    file.write_text(text.replace(",f,", ",zoom,"))
    refused(folder, "scan.csv", "no column f")
    file.write_text(text.replace("heading,pitch,roll", "omega,phi,kappa"))
    refused(folder, "scan.csv")
