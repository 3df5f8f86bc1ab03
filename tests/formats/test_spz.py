"""Our SPZ in other programs' readers, and theirs in ours."""

import gzip
import struct
from dataclasses import replace

import numpy as np
import pymap3d
import pytest
import zstandard
from scipy.spatial.transform import Rotation
from scipy.special import expit

from splattrain import Gaussians, SplatTrainError, load_splat, save_splat
from splattrain.storage.open import open_splat
from tests.support.house import house, pictures, psnr, tilted_house
from tests.support.in_process import succeed
from tests.support.npm_readers import assert_same_gaussians, assert_three_shows, needs_npm_readers, run_reader
from tests.support.storage import write_splat

SPLAT = Gaussians(np.random.default_rng(0).uniform(-0.9, 0.9, size=(300, 59)).astype(np.float32))
ROUNDING = 0.02
FLAGS_OFFSET = 14


def from_cloud(cloud):
    def columns(name):
        return np.reshape(cloud[name], (len(SPLAT), -1))

    quaternions = columns("rotations")[:, [3, 0, 1, 2]]
    parts = [columns("positions"), columns("scales"), quaternions, columns("alphas"), columns("colors"), columns("sh")]
    return Gaussians(np.hstack(parts))


def exported(folder, *flags):
    save_splat(SPLAT, folder / "a.ply")
    succeed("export", "a.ply", "out/a.spz", "--no-record", *flags, cwd=folder)
    return folder / "out/a.spz"


def plain_bytes(folder, splat=SPLAT):
    """With a PLY's axes, and without gzip."""
    save_splat(splat, folder / "plain.spz", y_up=False)
    return gzip.decompress((folder / "plain.spz").read_bytes())


def with_flags(plain, flags):
    return plain[:FLAGS_OFFSET] + bytes([flags]) + plain[FLAGS_OFFSET + 1 :]


def test_the_usual_file_is_version_2_with_nothing_after_its_blocks(tmp_path):
    plain = gzip.decompress(exported(tmp_path).read_bytes())
    assert struct.unpack_from("<4sIIBBBB", plain) == (b"NGSP", 2, len(SPLAT), 3, 12, 0, 0)
    assert len(plain) == 16 + len(SPLAT) * (9 + 1 + 3 + 3 + 3 + 45)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(("flags", "y_sign"), [([], -1), (["--y-up"], -1), (["--y-down"], 1)])
def test_either_way_up_comes_back_as_it_was_without_a_record(tmp_path, flags, y_sign, version):
    path = exported(tmp_path, *flags, "--spz-version", version).rename(tmp_path / "out/renamed.spz")
    plain = gzip.decompress(path.read_bytes())
    first_y = int.from_bytes(plain[19:22], "little", signed=True) / 2 ** plain[13]
    assert plain[4] == version and first_y == pytest.approx(y_sign * SPLAT.means[0, 1], abs=1e-3)
    assert_same_gaussians(load_splat(path), SPLAT, ROUNDING)


def test_version_2_keeps_the_direction_of_a_needle_whose_w_is_near_zero(tmp_path):
    needles = Gaussians(SPLAT.table.copy())
    needles.log_scales[:] = (0, -6, -6)
    needles.quaternions[:, 0] = np.linspace(0, 0.1, len(needles))
    save_splat(needles, tmp_path / "a.spz", y_up=False)
    found, right = (
        Rotation.from_quat(each.quaternions[:, [1, 2, 3, 0]]).apply([1, 0, 0])
        for each in (load_splat(tmp_path / "a.spz"), needles)
    )
    assert np.degrees(np.linalg.norm(np.cross(found, right), axis=1)).max() < 1.2  # plain rounding gives over 10


@needs_npm_readers
@pytest.mark.parametrize("version", [2, 3])
def test_three_js_shows_it_upright(tmp_path, version):
    found = run_reader("three spz", exported(tmp_path, "--spz-version", version))
    assert_three_shows(found, SPLAT, np.array([1, -1, -1]), ROUNDING)


@needs_npm_readers
@pytest.mark.parametrize(("reader", "flags"), [("niantic in a PLY's axes", []), ("spz-js", ["--y-down"])])
def test_other_libraries_get_the_ply_back(tmp_path, reader, flags):
    assert_same_gaussians(from_cloud(run_reader(reader, exported(tmp_path, *flags))), SPLAT, ROUNDING)


def test_an_export_says_what_other_programs_will_show(tmp_path):
    write_splat(house(), tmp_path / "level.ply")
    write_splat(tilted_house(), tmp_path / "tilted.ply")
    log = succeed("export", "level.ply", "a.spz", cwd=tmp_path)
    assert "--y-down" in log and "from level" not in log
    assert "edit --level" in succeed("export", "tilted.ply", "a.glb", cwd=tmp_path)
    assert "from level" not in succeed("edit", "tilted.ply", "b.glb", "--level", cwd=tmp_path)
    assert "no effect" in succeed("export", "level.ply", "a.ply", "--spz-version", 3, cwd=tmp_path)


def test_a_file_without_gzip(tmp_path):
    (path := tmp_path / "raw.spz").write_bytes(plain := plain_bytes(tmp_path))
    np.testing.assert_array_equal(load_splat(path).table, load_splat(tmp_path / "plain.spz").table)
    path.write_bytes(plain[:-1])
    with pytest.raises(SplatTrainError, match=r"raw\.spz announces 300"):
        load_splat(path)


def tree_blocks(child_counts):
    """Of Spark's levels of detail, in version 3. Node i lies at x = i, and has the opacity byte 102."""
    count = len(child_counts)
    positions = b"".join((index << 12).to_bytes(3, "little") + bytes(6) for index in range(count))
    attributes = [bytes([102]) * count, bytes([128]) * 3 * count, bytes([128]) * 3 * count, bytes(4) * count]
    first_children = 1 + np.cumsum([0, *child_counts[:-1]])
    return [positions, *attributes, np.array(child_counts, "<u2").tobytes(), first_children.astype("<u4").tobytes()]


@pytest.mark.parametrize("wrapping", ["gzip", "none", "zstandard"])
def test_of_sparks_levels_of_detail_only_the_leaves_are_read(tmp_path, monkeypatch, wrapping):
    monkeypatch.setattr("splattrain.formats.rows.CHUNK", 100)
    child_counts = [3, 0, 256, 0, *[0] * 256]
    blocks = tree_blocks(child_counts)
    if wrapping == "zstandard":
        streams = [zstandard.compress(block) for block in blocks]
        header = struct.pack("<4sIIBBBBI12x", b"NGSP", 4, len(child_counts), 0, 12, 0x80, len(streams), 32)
        table = [struct.pack("<QQ", len(stream), len(block)) for stream, block in zip(streams, blocks, strict=True)]
        data = b"".join([header, *table, *streams])
    else:
        data = b"".join([struct.pack("<4sIIBBBB", b"NGSP", 3, len(child_counts), 0, 12, 0x80, 0), *blocks])
    (tmp_path / "a.spz").write_bytes(gzip.compress(data) if wrapping == "gzip" else data)
    notes = []
    leaves = open_splat(tmp_path / "a.spz", notes.append).splat.gaussians
    assert leaves.means[:, 0].tolist() == [1, *range(3, 260)] and "258 of 260" in notes[0]
    np.testing.assert_allclose(expit(leaves.logit_opacities), 0.8, atol=1e-6)


def test_a_flag_or_an_extension_that_is_not_known_is_named(tmp_path):
    extension = struct.pack("<II", 0x12340001, 0)
    (tmp_path / "a.spz").write_bytes(with_flags(plain_bytes(tmp_path), 0x42) + extension)
    notes = []
    open_splat(tmp_path / "a.spz", notes.append)
    assert "0x40" in notes[0] and "0x12340001" in notes[1]


@pytest.mark.parametrize(
    ("code", "directions"),  # where the file's x, y and z point, in a PLY's axes
    [
        (6, [[1, 0, 0], [0, 1, 0], [0, 0, 1]]),
        (4, [[1, 0, 0], [0, -1, 0], [0, 0, -1]]),
        (7, [[-1, 0, 0], [0, -1, 0], [0, 0, 1]]),
        (1, [[-1, 0, 0], [0, 1, 0], [0, 0, -1]]),
        (8, [[1, 0, 0], [0, -1, 0], [0, 0, 1]]),
        (12, [[1, 0, 0], [0, 0, 1], [0, -1, 0]]),
        (15, [[-1, 0, 0], [0, 0, -1], [0, -1, 0]]),
        (16, [[1, 0, 0], [0, 0, -1], [0, -1, 0]]),
    ],
    ids=["RDF", "RUB", "LUF", "LDB", "RUF", "RFU", "LBU", "RBU"],
)
def test_the_axes_that_a_file_states_are_honoured(tmp_path, code, directions):
    plain = plain_bytes(tmp_path, house().gaussians)
    cameras = house().plain_cameras[::6]
    before = pictures(load_splat(tmp_path / "plain.spz"), cameras)
    (tmp_path / "a.spz").write_bytes(gzip.compress(with_flags(plain, 2) + struct.pack("<III", 0xADBE0003, 4, code)))
    cameras = [
        replace(each, rotation=each.rotation @ directions, position=each.position @ directions) for each in cameras
    ]
    if np.linalg.det(directions) < 0:  # a camera cannot be mirrored, but its picture can
        cameras = [replace(each, rotation=each.rotation * [[-1], [1], [1]]) for each in cameras]
        before = before[:, :, ::-1]
    assert psnr(pictures(load_splat(tmp_path / "a.spz"), cameras), before) > 50


ORIGIN = np.array(pymap3d.geodetic2ecef(-33.87, 151.2, 40))
ROTATION = Rotation.from_euler("xyz", [20, 50, -70], degrees=True)


def placed(folder, system=b"EPSG:4978"):
    """With SPZ's own axes, and the extension SPZ_NIANTIC_georeference."""
    payload = struct.pack("<BBH9d", 1, 0, len(system), *ORIGIN, *ROTATION.as_quat(), 2.5, np.nan) + system
    plain = with_flags(gzip.decompress(exported(folder).read_bytes()), 2)
    (folder / "placed.spz").write_bytes(gzip.compress(plain + struct.pack("<II", 0x4E530001, len(payload)) + payload))
    return folder / "placed.spz"


@needs_npm_readers
def test_niantics_library_reads_the_place_as_these_tests_write_it(tmp_path):
    place = run_reader("niantic's place", placed(tmp_path))
    assert (place["crs"], place["origin"], place["scale"]) == ("EPSG:4978", ORIGIN.tolist(), 2.5)
    np.testing.assert_allclose(place["rotation"], ROTATION.as_quat())


def test_a_place_on_earth_is_kept_or_warned_of(tmp_path):
    path = placed(tmp_path)
    splat = load_splat(path)
    assert_same_gaussians(splat, SPLAT, ROUNDING)
    earth = splat.world.earth
    east, down, north = earth.to_metres.apply(splat.means).T
    found = pymap3d.enu2ecef(east, north, -down, earth.latitude, earth.longitude, earth.altitude)
    right = ORIGIN + 2.5 * ROTATION.apply(SPLAT.means * [1, -1, -1])
    np.testing.assert_allclose(np.transpose(found), right, atol=1e-3, rtol=0)
    np.testing.assert_allclose(earth.to_metres.rotation.apply(splat.world.up), [0, -1, 0], atol=1e-9)

    path = placed(tmp_path, b"IAU_2015:49900")
    notes = []
    assert open_splat(path, notes.append).splat.world.earth is None and "place on earth" in notes[0]
