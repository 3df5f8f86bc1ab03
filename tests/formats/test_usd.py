"""OpenUSD: our files as Pixar's library sees them, and stages that the library built in our reader."""

import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit

from splattrain import Gaussians, SplatTrainError, load_splat, save_splat
from splattrain.geometry.world import World
from splattrain.storage.open import open_splat
from tests.support.house import house, pictures, psnr
from tests.support.in_process import fail, succeed
from tests.support.npm_readers import assert_same_gaussians

pytest.importorskip("pxr")
from pxr import Gf, Usd, UsdGeom, UsdValidation, UsdVol, Vt

ENDINGS = ["usda", "usdc", "usd", "usdz"]
SPLAT = Gaussians(np.random.default_rng(0).normal(size=(300, 59)).astype(np.float32))


def as_pixar_reads(field):
    """By the schema's own accessors, in the stage's axes."""
    quaternions = [[each.real, *each.imaginary] for each in field.GetOrientationsAttr().Get()]
    harmonics = np.reshape(field.GetRadianceSphericalHarmonicsCoefficientsAttr().Get(), (len(quaternions), -1))
    opacities = np.array(field.GetOpacitiesAttr().Get())[:, None]
    parts = [field.GetPositionsAttr().Get(), np.log(field.GetScalesAttr().Get()), quaternions, logit(opacities)]
    return Gaussians(np.hstack([*parts, harmonics]).astype(np.float32))


def define(stage, name, splat):
    """With the splat's numbers as they are."""
    field = UsdVol.ParticleField3DGaussianSplat.Define(stage, name)
    field.CreatePositionsAttr(splat.means.copy())
    field.CreateOrientationsAttr([Gf.Quatf(*each).GetNormalized() for each in splat.quaternions.tolist()])
    field.CreateScalesAttr(np.exp(splat.log_scales))
    field.CreateOpacitiesAttr(expit(splat.logit_opacities))
    field.CreateRadianceSphericalHarmonicsDegreeAttr(splat.sh_degree)
    field.CreateRadianceSphericalHarmonicsCoefficientsAttr(splat.sh.reshape(-1, 3))
    return field


def read(stage, folder, warn=pytest.fail):
    stage.GetRootLayer().Export(str(folder / "other.usdc"))
    return open_splat(folder / "other.usdc", warn).splat.gaussians


@pytest.mark.parametrize("ending", ENDINGS)
def test_pixars_library_finds_a_valid_stage_that_looks_the_same_with_y_up(tmp_path, monkeypatch, ending):
    monkeypatch.setattr("splattrain.formats.rows.CHUNK", 1000)
    splat = replace(house().gaussians, world=World(metres_per_unit=0.25))
    save_splat(splat, path := tmp_path / f"a.{ending}")
    stage = Usd.Stage.Open(str(path))
    validators = UsdValidation.ValidationRegistry().GetOrLoadAllValidators()
    assert len(validators) > 5
    assert [each.GetMessage() for each in UsdValidation.ValidationContext(validators).Validate(stage)] == []
    assert (UsdGeom.GetStageUpAxis(stage), UsdGeom.GetStageMetersPerUnit(stage)) == ("Y", 0.25)

    field = UsdVol.ParticleField3DGaussianSplat(stage.GetDefaultPrim())
    schema = field.GetPrim().GetPrimDefinition()
    for authored in stage.GetRootLayer().GetPrimAtPath(field.GetPath()).attributes:
        defined = schema.GetAttributeDefinition(authored.name)
        assert (authored.typeName, authored.variability) == (defined.GetTypeName(), defined.GetVariability())
    harmonics = field.GetRadianceSphericalHarmonicsCoefficientsAttr()
    assert (harmonics.GetMetadata("elementSize"), harmonics.GetMetadata("interpolation")) == (16, "vertex")
    assert field.GetRadianceSphericalHarmonicsDegreeAttr().Get() == 3

    found = as_pixar_reads(field)
    np.testing.assert_array_equal(field.GetExtentAttr().Get(), [found.means.min(0), found.means.max(0)])
    np.testing.assert_allclose(np.linalg.norm(found.quaternions, axis=1), 1, atol=1e-6)
    signs = np.array([-1, -1, 1])
    cameras = house().plain_cameras[::6]
    turned = [replace(each, rotation=each.rotation * signs, position=each.position * signs) for each in cameras]
    assert psnr(pictures(found, turned), pictures(splat, cameras)) > 60


@pytest.mark.parametrize("name", ["a.usda", "a.usdc", "A [1] é.USDZ", "a.usd"])
@pytest.mark.parametrize("columns", [14, 59])
def test_it_comes_back_as_it_was_without_a_record(tmp_path, name, columns):
    splat = Gaussians(SPLAT.table[:, :columns], antialiased=columns == 14, world=World(metres_per_unit=1e-5))
    save_splat(splat, tmp_path / name)
    (tmp_path / f"{name}.json").unlink()
    back = load_splat(tmp_path / name)
    assert_same_gaussians(back, splat, 1e-6)
    assert (back.antialiased, back.world) == (splat.antialiased, splat.world)


def test_a_package_holds_one_stored_crate_that_starts_at_a_multiple_of_64(tmp_path):
    save_splat(SPLAT, path := tmp_path / "a.usdz")
    with zipfile.ZipFile(path) as package:
        assert [(each.filename, each.compress_type) for each in package.infolist()] == [("splat.usdc", 0)]
    assert path.read_bytes().index(b"PXR-USDC") % 64 == 0


def test_a_stage_with_z_up_and_transforms(tmp_path):
    """The transforms stand a PLY's axes upright, and move the splat 1 to the right, 2 forward and 3 up."""
    stage = Usd.Stage.CreateInMemory()
    UsdGeom.SetStageUpAxis(stage, "Z")
    UsdGeom.Xform.Define(stage, "/World").AddTranslateOp().Set((1, 2, 3))
    define(stage, "/World/Scan", SPLAT).AddRotateXOp().Set(-90)
    right = Gaussians(SPLAT.table.copy())
    right.means[:] += (1, -3, 2)
    found = read(stage, tmp_path)
    assert_same_gaussians(found, right)
    assert found.world.unit_in_metres is None


def test_several_fields_half_floats_and_what_is_left_out(tmp_path):
    stage = Usd.Stage.CreateInMemory()
    define(stage, "/First", SPLAT).AddRotateZOp().Set(180)
    define(stage, "/Hidden", SPLAT).MakeInvisible()
    UsdGeom.Cube.Define(stage, "/Collider")
    halves = UsdVol.ParticleField3DGaussianSplat.Define(stage, "/Halves")
    halves.CreatePositionshAttr(Vt.Vec3hArray([(1, 2, 3)]))
    halves.CreateOpacitieshAttr(Vt.HalfArray([0.25]))
    halves.CreateOrientationshAttr(Vt.QuathArray([Gf.Quath(1, 0, 0, 0)]))
    halves.CreateScaleshAttr(Vt.Vec3hArray([(1, 2, 4)]))
    last = [-1, -2, 3, *np.log([1, 2, 4]), 1, 0, 0, 0, logit(0.25), *[0] * 48]
    notes = []
    assert_same_gaussians(read(stage, tmp_path, notes.append), Gaussians(np.vstack([SPLAT.table, last])))
    assert len(notes) == 1 and "meshes" in notes[0]


def test_stages_that_cannot_be_read(tmp_path):
    stage = Usd.Stage.CreateInMemory()
    UsdGeom.Cube.Define(stage, "/Cube")
    with pytest.raises(SplatTrainError, match=r"other\.usdc is not a Gaussian splat"):
        read(stage, tmp_path)
    define(stage, "/Scan", SPLAT).CreateOpacitiesAttr([0.5])
    with pytest.raises(SplatTrainError, match=r"other\.usdc.*too few opacities"):
        read(stage, tmp_path)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_file_that_is_cut_short(tmp_path, ending):
    save_splat(SPLAT, path := tmp_path / f"a.{ending}")
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(SplatTrainError, match=f"a.{ending} is damaged"):
        load_splat(path)


def test_without_the_library_text_is_written_and_the_rest_is_refused_before_any_work(tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "pxr"]:
        monkeypatch.setitem(sys.modules, name, None)
    save_splat(SPLAT, tmp_path / "a.ply")
    succeed("export", "a.ply", "a.usda", cwd=tmp_path)
    fail("export", "missing.ply", "a.usdz", says=["a.usdz", "'.[usd]'"], cwd=tmp_path)
    fail("inspect", "a.usda", says=["a.usda", "'.[usd]'"], cwd=tmp_path)
