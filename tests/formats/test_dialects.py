"""Other trainers' PLY files, and splats that suit a format badly."""

import numpy as np
import pytest
from numpy.lib.recfunctions import append_fields, drop_fields
from plyfile import PlyData, PlyElement
from scipy.special import expit

from splattrain import Gaussians, SplatTrainError, edit, load_splat, save_splat
from splattrain.export.write import warn_of_losses
from splattrain.geometry.camera import NamedCamera
from splattrain.geometry.splat import Splat
from splattrain.storage.open import open_splat
from splattrain.storage.save import SaveOptions
from splattrain.storage.splat_file import SplatFile
from tests.support.house import house, is_sky, pictures, psnr
from tests.support.storage import write_splat

HOUSE, CAMERAS = house().gaussians, house().plain_cameras[::6]


def dialect(folder, without=(), comments=(), **added):
    save_splat(HOUSE, path := folder / "a.ply")
    vertex = drop_fields(PlyData.read(path, mmap=False)["vertex"].data, without)
    for name, values in added.items():
        vertex = append_fields(vertex, name, values, usemask=False)
    PlyData([PlyElement.describe(vertex, "vertex")], comments=comments).write(path)
    return path


def test_flat_gaussians_become_thin_ones(tmp_path):
    warnings = []
    flat = open_splat(dialect(tmp_path, ["scale_2"]), warnings.append).splat.gaussians
    np.testing.assert_array_equal(flat.log_scales[:, :2], HOUSE.log_scales[:, :2])
    assert (flat.log_scales[:, 2] < HOUSE.log_scales.min(1) - 5).all() and "2DGS" in warnings[0]


def test_a_3d_filter_is_fused(tmp_path):
    widths = np.linspace(0, 0.2, len(HOUSE), dtype=np.float32)
    fused = load_splat(dialect(tmp_path, filter_3D=widths))
    scales = np.exp(HOUSE.log_scales)
    widened = np.hypot(scales, widths[:, None])
    np.testing.assert_allclose(np.exp(fused.log_scales), widened, rtol=1e-5)
    opacities = expit(HOUSE.logit_opacities) * scales.prod(1) / widened.prod(1)
    np.testing.assert_allclose(expit(fused.logit_opacities), opacities, rtol=1e-4)


@pytest.mark.parametrize("white", [np.uint8(255), np.float32(1)])
def test_plain_colours_and_opacities(tmp_path, white):
    full, none = np.full(len(HOUSE), white), np.zeros(len(HOUSE), white.dtype)
    without = ["f_dc_0", "f_dc_1", "f_dc_2", "opacity"]
    splat = load_splat(dialect(tmp_path, without, red=full, green=none, blue=full, opacity_linear=none + 0.25))
    np.testing.assert_allclose(0.5 + 0.2820948 * splat.sh[:, 0], [[1, 0, 1]] * len(HOUSE), atol=1e-6)
    np.testing.assert_allclose(expit(splat.logit_opacities), 0.25, atol=1e-6)


@pytest.mark.parametrize(
    ("comment", "up"),
    [
        ("Vertical Axis: z", (0, 0, 1)),
        ("Vertical axis: x", (1, 0, 0)),
        ("Vertical axis: 0 -0.5 -0.8660254", (0, -0.5, 0.8660254)),
        ("Vertical axis: 1.2 -1.6 -0", (0.6, -0.8, 0)),
        ("Vertical axis: y", None),
        ("Vertical axis: NaN NaN NaN", None),
        ("Vertical axis: 0 0 0", None),
        ("Vertical axis: 0 1", None),
    ],
)
@pytest.mark.parametrize("name", ["a.ply", "a.compressed.ply"])
def test_a_stated_vertical_axis_is_up(tmp_path, name, comment, up):
    save_splat(Gaussians(HOUSE.table[:20]), path := tmp_path / name)
    (tmp_path / f"{name}.json").unlink()
    path.write_bytes(path.read_bytes().replace(b"element", f"comment {comment}\nelement".encode(), 1))
    assert open_splat(path, pytest.fail).splat.world.up == pytest.approx(up)


def test_gaussians_that_change_with_time_are_warned_of(tmp_path):
    warnings = []
    open_splat(dialect(tmp_path, motion_0=np.ones(len(HOUSE))), warnings.append)
    assert "change with time" in warnings[0]


def test_a_format_that_cannot_be_read_names_a_converter(tmp_path):
    with pytest.raises(SplatTrainError, match=r"a\.lcc.*splat-transform"):
        load_splat(tmp_path / "a.lcc")


def export(gaussians, cameras, path):
    """Gives the warnings, and how near the file's pictures are to the splat's."""
    warnings = []
    splat = Splat(gaussians, [NamedCamera("", each) for each in cameras])
    write_splat(splat, path)
    warn_of_losses(SplatFile(splat), path, SaveOptions(kind="edit"), warnings.append)
    return warnings, psnr(pictures(load_splat(path), cameras), pictures(gaussians, cameras))


def test_one_far_gaussian_does_not_spoil_a_compressed_ply(tmp_path):
    splat = Gaussians(HOUSE.table[~is_sky(HOUSE)][:500].copy())
    splat.means[0] = (1e5, 1e5, 1e5)
    warnings, score = export(splat, CAMERAS, tmp_path / "a.compressed.ply")
    assert score > 45 and warnings == []
    assert len(load_splat(tmp_path / "a.compressed.ply")) == len(splat)


@pytest.mark.parametrize(("scale", "suits"), [(2e-3, True), (100, True), (1e-4, False)])
def test_an_spz_of_a_tiny_or_huge_scene_is_right_or_warned_of(tmp_path, scale, suits):
    splat, cameras = edit(HOUSE, CAMERAS, no_sky=True, scale=scale)
    warnings, score = export(splat, cameras, tmp_path / "a.spz")
    assert (score > 40) == suits and bool(warnings) != suits


@pytest.mark.parametrize("most_drawn", [200_000, 1000])
def test_dropping_the_harmonics_is_warned_of(tmp_path, monkeypatch, most_drawn):
    monkeypatch.setattr("splattrain.export.export_loss._MOST_DRAWN", most_drawn)
    assert "no view-dependent colour" in export(HOUSE, CAMERAS, tmp_path / "a.splat")[0][0]
    assert export(Gaussians(HOUSE.table[:, :14]), CAMERAS, tmp_path / "a.splat")[0] == []
