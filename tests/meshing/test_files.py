"""Other programs find a mesh's size, axes and colours in each format."""

import io
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image

from splattrain import Mesh, SplatTrainError, save_mesh, save_splat
from splattrain.geometry.world import World
from tests.support.in_process import fail, succeed
from tests.support.npm_readers import needs_npm_readers, run_reader
from tests.support.solids import discs_on, ring_of_cameras

ENDINGS = [".glb", ".obj", ".usdz", ".ply", ".stl"]
RED, BLUE = (250, 20, 20), (20, 20, 250)


@pytest.fixture
def spire():
    """A cone of 1 by 1 by 3 metres, in units of half a metre. It points along x, which is up, and its tip is red."""
    cone = trimesh.creation.cone(1, 6, sections=4)
    vertices = cone.vertices[:, [2, 0, 1]] + (5, 6, 7)
    heights = cone.vertices[:, 2] / 6
    uvs = np.stack([np.full(len(heights), 0.5), 0.9 - 0.8 * heights], 1)[cone.faces]
    texture = np.repeat(np.uint8([[RED] * 32, [BLUE] * 32]), 16, axis=0)
    colours = np.where(heights[:, None] > 0.5, RED, BLUE).astype(np.uint8)
    return Mesh(vertices, np.array(cone.faces), colours, texture, uvs, World(up=(1, 0, 0), metres_per_unit=0.5))


def read_usdz(path):
    usd = pytest.importorskip("pxr.Usd")
    from pxr import UsdGeom, UsdShade

    stage = usd.Stage.Open(str(path))
    assert UsdGeom.GetStageUpAxis(stage) == "Y"
    (prim,) = [each for each in stage.Traverse() if each.IsA(UsdGeom.Mesh)]
    surface = UsdGeom.Mesh(prim)
    material, _ = UsdShade.MaterialBindingAPI(prim).ComputeBoundMaterial()
    sampler = material.ComputeSurfaceSource()[0].GetInput("diffuseColor").GetConnectedSource()[0]
    texture = Image.open(io.BytesIO(zipfile.ZipFile(path).read(sampler.GetInput("file").Get().path)))
    uvs = np.array(UsdGeom.PrimvarsAPI(prim).GetPrimvar("st").ComputeFlattened())
    corners = np.array(surface.GetPointsAttr().Get(), float)[np.array(surface.GetFaceVertexIndicesAttr().Get())]
    corners += surface.ComputeLocalToWorldTransform(0).ExtractTranslation()
    visual = trimesh.visual.TextureVisuals(uvs, image=texture)
    return trimesh.Trimesh(corners, np.arange(len(corners)).reshape(-1, 3), visual=visual, process=False)


def read(path):
    return read_usdz(path) if path.suffix == ".usdz" else trimesh.load(path, force="mesh")


@pytest.mark.parametrize(
    ("ending", "up", "metre"), [(".glb", 1, 1), (".obj", 1, 1), (".usdz", 1, 1), (".ply", 2, 1), (".stl", 2, 1000)]
)
def test_it_stands_on_the_origin_in_the_formats_axes_and_units(tmp_path, spire, ending, up, metre):
    path = save_mesh(spire, tmp_path / f"my #1 spire{ending}")[0]
    found = read(path)
    tip = found.vertices[:, up].argmax()
    np.testing.assert_allclose(found.vertices[tip] / metre, 3 * np.eye(3)[up], atol=1e-5)
    assert found.bounds[0, up] == pytest.approx(0, abs=1e-5)
    assert found.volume / metre**3 == pytest.approx(0.5)
    if ending != ".stl":
        colours = (found.visual if ending == ".ply" else found.visual.to_color()).vertex_colors[:, :3]
        np.testing.assert_allclose(colours, np.where(found.vertices[:, up, None] > 1, RED, BLUE), atol=6)


@pytest.mark.parametrize("ending", ENDINGS[:-1])
def test_its_frame_can_be_kept_even_on_a_map(tmp_path, spire, ending):
    on_map = replace(spire, vertices=np.add(spire.vertices, (500_000.123, 0, 4_000_000.456)))
    found = read(save_mesh(on_map, tmp_path / f"a{ending}", keep_frame=True)[0])
    np.testing.assert_allclose(found.triangles, on_map.vertices[on_map.faces], rtol=0, atol=1e-3)
    with pytest.raises(SplatTrainError, match="map's coordinates"):
        save_mesh(on_map, tmp_path / "a.stl", keep_frame=True)


def test_a_print_of_unknown_size_is_ten_centimetres_unless_it_is_given_one(tmp_path, spire):
    unmeasured = replace(spire, world=World(up=(1, 0, 0)))
    assert read(save_mesh(unmeasured, tmp_path / "a.stl")[0]).extents.max() == pytest.approx(100)
    assert read(save_mesh(spire, tmp_path / "a.stl", size=0.25)[0]).extents.max() == pytest.approx(250)


@needs_npm_readers
def test_khronos_validator_finds_no_fault(tmp_path, spire):
    assert run_reader("gltf-validator", save_mesh(spire, tmp_path / "a.glb")[0])["messages"] == []


def test_its_own_files_are_replaced_and_others_are_kept(tmp_path, spire):
    for ending in (".glb", ".obj", ".ply", ".stl"):
        save_mesh(spire, tmp_path / f"a{ending}")
        save_mesh(replace(spire, texture=255 - spire.texture), tmp_path / f"a{ending}", size=2)
    assert not (tmp_path / "earlier-runs").exists()

    (tmp_path / "a.mtl").write_text("newmtl mine")
    save_splat(discs_on(trimesh.creation.box(), 1), tmp_path / "b.ply")
    with pytest.warns(UserWarning, match="Moved the earlier"):
        save_mesh(spire, tmp_path / "a.obj")
        save_mesh(spire, tmp_path / "b.ply")
    assert {path.name for path in tmp_path.glob("earlier-runs/*/*")} == {"a.mtl", "b.ply", "b.ply.json"}


@pytest.fixture
def splat(tmp_path):
    return save_splat(
        discs_on(trimesh.creation.icosphere(2, 0.7), 0.1), tmp_path / "ball.ply", cameras=ring_of_cameras()
    )[0]


def test_the_command_makes_a_print(splat):
    printed = succeed("mesh", splat, splat.with_suffix(".stl"), "--size", 0.08, "--max-faces", 400)
    ball = read(splat.with_suffix(".stl"))
    assert ball.is_volume and len(ball.faces) <= 400 and f"{len(ball.faces)} faces" in printed
    np.testing.assert_allclose(ball.extents, 80, rtol=0.1)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["a.fbx"], ["a.fbx", ".glb"]),
        (["ball.ply"], ["ball.ply", "input"]),
        (["a.glb", "--max-faces", 0], ["--max-faces", "100"]),
        (["a.glb", "--texture-size", 100_000], ["--texture-size", "8192"]),
        (["a.stl", "--size", "nan"], ["--size", "metres"]),
        (["a.stl", "--size", 1, "--keep-frame"], ["contradicts"]),
    ],
)
def test_bad_arguments_are_refused(splat, arguments, says):
    fail("mesh", splat, *arguments, says=says, cwd=splat.parent)


def test_without_the_extra_it_says_how_to_install_it(splat, monkeypatch):
    monkeypatch.setitem(sys.modules, "skimage.measure", None)
    fail("mesh", splat, splat.with_suffix(".glb"), says=["[mesh]"])
