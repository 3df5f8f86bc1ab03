"""A scene knows every file that it is read from, so that no command writes over one."""

import shutil
from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyElement

from tests.support.scenes import HEIGHT, NAMES, WIDTH, load, save, transforms_document, write_transforms

FIXTURES = Path(__file__).parents[1] / "fixtures"


def files_in(folder):
    """Apart from the demo's marker, which has no ending."""
    return {path.resolve() for path in folder.rglob("*.*")}


def test_a_colmap_scene_with_masks_depth_maps_and_a_world(scene):
    save(scene / "masks" / NAMES[0], np.full((HEIGHT, WIDTH), 255, np.uint8))
    save(scene / "depths" / NAMES[1], np.ones((HEIGHT, WIDTH), np.uint16))
    shutil.copy(FIXTURES / "world-v1/world.json", scene / "sparse/0")
    inputs = files_in(scene)
    (scene / "splat.ply").write_text("not an input")
    assert load(scene).input_files() == inputs


def test_a_transforms_file_and_the_point_cloud_that_it_names(scene):
    shutil.rmtree(scene / "sparse")
    vertices = np.zeros(3, [(axis, "f4") for axis in "xyz"])
    PlyData([PlyElement.describe(vertices, "vertex")]).write(scene / "cloud.ply")
    write_transforms(scene, transforms_document() | {"ply_file_path": "cloud.ply"})
    assert load(scene).input_files() == files_in(scene)


def test_a_zip_is_the_only_input_of_its_scene(tiny, tmp_path):
    archive = Path(shutil.make_archive(tmp_path / "scene", "zip", tiny))
    assert load(archive).input_files() == {archive.resolve()}
