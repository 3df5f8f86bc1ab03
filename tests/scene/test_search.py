"""Photos in subfolders and under repeated names, and the choice among several models."""

import os
import re
import shutil
import zipfile

import numpy as np
import pytest

from splattrain.scene.search import search
from tests.support import exports
from tests.support.exports import WRITERS
from tests.support.links import symlink
from tests.support.scenes import (
    CAMERAS,
    NAMES,
    assert_same_cameras,
    edit,
    load,
    move,
    refused,
    save,
    transforms_document,
    write_transforms,
)

MASK = np.tri(36, 48, dtype=np.uint8) * 255


def notes(scene):
    return "\n".join(scene.report.notes)


def assert_each_has_its_photo(scene, tiny, count=10):
    """Photos and cameras are paired by position, whatever their names."""
    assert len(scene.views) == count
    for view in scene.views:
        index = np.argmin([np.linalg.norm(view.camera.position - camera.position) for camera in CAMERAS])
        assert view.source.path.read_bytes() == (tiny / "images" / NAMES[index]).read_bytes()


def test_the_search_says_what_it_leaves_out(tmp_path):
    top = tmp_path / "top"
    kept = ["2.jpg", "10.jpg", "day_2/1.jpg", "images/1.jpg"]
    others = ["2.dng", "2.jpg.mask.png", "depth/1.png", "images_2/1.jpg", "odm_report/1.png", ".hidden/1.jpg"]
    for name in [*kept, *others, "../card/1.jpg", "day_2/a.MP4"]:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).touch()
    for name, target in {"linked": "../card", "loop": "..", "again": "images"}.items():
        symlink(target, top / name)
    found = search(top)
    assert found.names(found.photos) == [*kept, "linked/1.jpg"] and found.names(found.videos) == ["day_2/a.MP4"]
    assert all(name.split("/")[0] in "".join(found.notes()) for name in others[:-1])


@pytest.mark.parametrize("top", ["images", "."])
@pytest.mark.parametrize("app", ["COLMAP", "OpenSfM", "OpenMVG", "Meshroom", "Metashape", "RealityScan", "JSON"])
def test_photos_are_found_in_subfolders_with_their_masks(scene, tiny, app, top):
    if app == "JSON":
        write_transforms(scene, transforms_document("images/" if top == "images" else ""))
    elif app != "COLMAP":
        shutil.rmtree(scene / "sparse")
        WRITERS[app](scene)
    for index, name in enumerate(NAMES):
        move(scene / "images" / name, scene / top / ("drone" if index < 4 else "ground/day 1") / name)
        save(scene / top / "depth" / name, MASK)
    if top == ".":
        (scene / "images").rmdir()
    save(mask := scene / "masks/drone" / NAMES[0], MASK)
    assert_each_has_its_photo(loaded := load(scene), tiny)
    assert not loaded.warnings and loaded.views[0].source.mask == mask


def test_an_apps_photos_may_be_beside_its_folder_of_photos(folder, tiny):
    exports.realityscan(folder)
    move(folder / "images" / NAMES[0], folder / "extra" / NAMES[0])
    assert_each_has_its_photo(load(folder), tiny)


@pytest.mark.parametrize("app", ["COLMAP", "RealityScan"])
def test_a_copy_or_a_render_never_stands_in_for_a_missing_photo(scene, app):
    if app != "COLMAP":
        shutil.rmtree(scene / "sparse")
        WRITERS[app](scene)
    shutil.copytree(scene / "images", scene / "images/renders")
    (scene / "images" / NAMES[0]).unlink()
    assert load(scene).report.skipped == [(NAMES[0], "missing")]


def test_another_cameras_photo_never_stands_in_for_a_missing_one(scene):
    edit(scene, "images", lambda text: text.replace(NAMES[0], "left/1.png"))
    move(scene / "images" / NAMES[0], scene / "images/right/1.png")
    loaded = load(scene)
    assert loaded.report.skipped == [("left/1.png", "missing")]


def test_a_name_that_fits_two_files_is_not_guessed(scene):
    move(scene / "images" / NAMES[0], scene / "images/a" / NAMES[0])
    shutil.copytree(scene / "images/a", scene / "images/b")
    assert_same_cameras(loaded := load(scene), CAMERAS[1:])
    assert "a/0001.png, b/0001.png" in loaded.warnings[0]


def renumber(folder, file, places):
    """Each photo goes to its place, and the file has only the last name of that."""
    text = file.read_text()
    for name, place in zip(NAMES, places, strict=True):
        move(folder / "images" / name, folder / "images" / f"{place}.png")
        text = re.sub(rf"(?<![\d.]){name[:-4]}(?=\"|\.png)", place.split("/")[-1], text)
    file.write_text(text)


@pytest.mark.parametrize("app", ["Metashape", "RealityScan"])
@pytest.mark.parametrize(
    "batches",
    [
        pytest.param({"9MEDIA": range(5), "10MEDIA": range(5)}, id="in order"),
        pytest.param({"b": range(6), "a": range(4)}, id="the later folder first"),
        pytest.param({"b": range(3, 8), "a": range(5)}, id="overlapping"),
    ],
)
def test_repeated_names_are_paired_with_their_folders(folder, tiny, app, batches):
    renumber(folder, WRITERS[app](folder), [f"{name}/DJI_{each}" for name in batches for each in batches[name]])
    assert_each_has_its_photo(scene := load(folder), tiny)
    assert "inferred" in scene.warnings[0]


def test_metashapes_groups_name_the_folders(folder, tiny):
    renumber(folder, file := exports.metashape(folder), [f"{name}/DJI_{each}" for name in "ba" for each in range(5)])
    lines = file.read_text().replace('<group id="0">', '<group id="0" label="b">').split("\n")
    sixth = [index for index, line in enumerate(lines) if "<camera " in line][5]
    lines[sixth] = f'</group><group id="1" label="A">{lines[sixth]}'
    file.write_text("\n".join(lines))
    assert_each_has_its_photo(scene := load(folder), tiny)
    assert not scene.warnings


def test_repeated_names_in_no_order_are_refused(folder):
    renumber(folder, exports.realityscan(folder), [f"{name}/DJI_{each}" for each in range(5) for name in "ab"])
    refused(folder, "scan.csv", "unique names")


@pytest.mark.parametrize(
    ("word", "code_page"), [("Küche", "cp850"), ("Søndre", "cp850"), ("Кухня", "cp866"), ("台所", "cp932")]
)
def test_a_zip_with_names_in_a_windows_code_page(scene, tmp_path, word, code_page):
    edit(scene, "images", lambda text: re.sub(r"(\d+\.png)", rf"{word}\1", text))
    raw = word.encode(code_page)
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for file in scene.rglob("*.*"):
            name = file.relative_to(scene).as_posix().replace("images/", "images/" + "@" * len(raw))
            archive.writestr(name, file.read_bytes(), zipfile.ZIP_DEFLATED if file.suffix == ".txt" else None)
    path.write_bytes(path.read_bytes().replace(b"images/" + b"@" * len(raw), b"images/" + raw))
    assert_same_cameras(load(path))


def test_names_that_a_spreadsheet_saved_in_its_own_code_page(folder):
    file = exports.realityscan(folder)
    file.write_text(file.read_text().replace(NAMES[0], "0001 Küche.png"), "cp1252")
    move(folder / "images" / NAMES[0], folder / "images/0001 Küche.png")
    assert_same_cameras(load(folder))


@pytest.mark.parametrize("newer", ["1a", "e7"])
def test_the_newest_run_is_used_and_the_other_is_named(folder, tmp_path, newer):
    text = (file := exports.meshroom(folder)).read_text()
    file.unlink()
    for name in ("1a", "e7"):
        (run := folder / f"MeshroomCache/StructureFromMotion/{name}/cameras.sfm").parent.mkdir(parents=True)
        run.write_text(text if name == newer else text.replace('"pixelRatio": "1"', '"pixelRatio": "1.25"'))
        os.utime(run, (1.7e9, 1.7e9 + 3600 * (name == newer)))
    for path in (folder, shutil.make_archive(tmp_path / "packed", "zip", folder)):
        assert_same_cameras(scene := load(path))
        assert all(f"{name}/cameras.sfm" in notes(scene).replace(os.sep, "/") for name in ("1a", "e7"))


def test_models_of_other_kinds_are_named(scene):
    assert "other models" not in notes(load(scene))
    exports.metashape(scene)
    exports.realityscan(scene)
    assert "--model chooses: cameras.xml, scan.csv" in notes(load(scene))
    assert "from RealityScan" in notes(load(scene, model="scan.csv"))


def test_other_chunks_and_components_are_named(folder):
    text = (file := exports.metashape(folder)).read_text().replace('"0" label="0010"', '"1" label="0010"')
    file.write_text(text.replace("</document>", '<chunk label="Roof"/></document>'))
    assert_same_cameras(scene := load(folder), CAMERAS[:-1])
    assert "not Roof (0 photos)" in notes(scene) and "2 components" in notes(scene)


def test_a_folder_of_scenes_names_them(tiny, tmp_path):
    for name in ("garden", "shed"):
        shutil.copytree(tiny, tmp_path / "all" / name)
    refused(tmp_path / "all", "garden, shed", "Give one")


def test_photos_without_a_pose_are_named(folder):
    exports.realityscan(folder)
    save(folder / "images/later/1.png", MASK)
    assert "No pose is given for 1 photo: later/1.png" in notes(load(folder))
