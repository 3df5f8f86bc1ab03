"""Splat files, against plyfile and PlayCanvas's splat-transform."""

import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from plyfile import PlyData, PlyElement
from scipy.cluster.vq import kmeans2

import splattrain
from splattrain import Gaussians, SplatTrainError, load_splat, save_splat
from splattrain.formats import sog
from splattrain.formats.palette import build_codebook, build_palette
from splattrain.geometry.gaussians import column_count
from tests.support.runs import train
from tests.support.scenes import load

COMPRESSED = ["spz", "sog", "compressed.ply", "splat", "glb"]


def random_splat(count=5, degree=3):
    return Gaussians(np.random.default_rng(0).normal(size=(count, column_count(degree))).astype(np.float32))


def rewrite(path, change, **options):
    PlyData([PlyElement.describe(change(PlyData.read(path, mmap=False)["vertex"].data), "vertex")], **options).write(
        path
    )


def test_the_standard_layout(tmp_path):
    save_splat(splat := random_splat(), tmp_path / "a.ply")
    ply = PlyData.read(tmp_path / "a.ply")
    vertex, rest = ply["vertex"].data, [f"f_rest_{i}" for i in range(45)]
    assert vertex.dtype.names == (
        "x",
        "y",
        "z",
        "nx",
        "ny",
        "nz",
        "f_dc_0",
        "f_dc_1",
        "f_dc_2",
        *rest,
        "opacity",
        "scale_0",
        "scale_1",
        "scale_2",
        "rot_0",
        "rot_1",
        "rot_2",
        "rot_3",
    )
    assert (vertex.itemsize, ply.byte_order, ply.text) == (248, "<", False)
    pairs = {
        "z": splat.means[:, 2],
        "f_dc_1": splat.sh[:, 0, 1],
        "f_rest_16": splat.sh[:, 2, 1],
        "opacity": splat.logit_opacities,
        "scale_1": splat.log_scales[:, 1],
        "rot_0": splat.quaternions[:, 0],
        "ny": 0,
    }
    for name, right in pairs.items():
        np.testing.assert_array_equal(vertex[name], right)


def test_the_header_is_the_plainest_and_a_comment_that_is_needed_comes_last(tmp_path):
    def header(splat):
        save_splat(splat, tmp_path / "a.ply", overwrite=True)
        (tmp_path / "a.ply.json").unlink()
        return (tmp_path / "a.ply").read_bytes().partition(b"end_header")[0].decode().splitlines()

    plain = header(random_splat())
    assert plain[:3] == ["ply", "format binary_little_endian 1.0", "element vertex 5"]
    assert all(line.startswith("property float ") for line in plain[3:])
    comments = ["comment splattrain 1", "comment offset 1.0 2.0 5000000.0", "comment SplatRenderMode: mip"]
    assert header(Gaussians(random_splat().table, np.array([1, 2, 5e6]), antialiased=True)) == plain + comments
    back = load_splat(tmp_path / "a.ply")
    assert back.antialiased and back.offset.tolist() == [1, 2, 5e6]


@given(st.data(), st.integers(0, 3), st.integers(1, 9), arrays(np.float64, 3, elements=st.floats(-1e9, 1e9)))
def test_round_trip(tmp_path, data, degree, count, offset):
    table = data.draw(
        arrays(
            np.float32,
            (count, column_count(degree)),
            elements=st.floats(width=32, allow_nan=False, allow_infinity=False),
        )
    )
    table[:, 6] = 1
    save_splat(Gaussians(table, offset), tmp_path / "a.ply")
    back = load_splat(tmp_path / "a.ply")
    assert back.table.tobytes() == table.tobytes() and (back.offset == offset).all()


@pytest.mark.parametrize("options", [{"text": True}, {"byte_order": ">"}, {}])
def test_other_tools_orders_types_and_encodings(tmp_path, options):
    def shuffle(vertex):
        names = [name for name in sorted(vertex.dtype.names) if name[0] != "n"]
        return np.rec.fromarrays(
            [*(vertex[name].astype(np.float64) for name in names), np.zeros(5, "u1")], names=[*names, "red"]
        )

    save_splat(splat := random_splat(), tmp_path / "a.ply")
    rewrite(tmp_path / "a.ply", shuffle, **options)
    np.testing.assert_array_equal(load_splat(tmp_path / "a.ply").table, splat.table)


def test_values_that_are_not_finite_are_never_written(tmp_path):
    splat = random_splat()
    splat.table[1, 20], splat.table[3, 0] = np.nan, np.inf
    save_splat(splat, tmp_path / "a.ply")
    np.testing.assert_array_equal(PlyData.read(tmp_path / "a.ply")["vertex"]["y"], splat.means[[0, 2, 4], 1])


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda data: data[:-9], "damaged"),
        (lambda data: b"", "not a PLY"),
        (lambda data: data.replace(b"vertex 5", b"vertex 99999999999"), "limit"),
        (lambda data: data.replace(b"opacity", b"density"), "lacks the property opacity"),
        (lambda data: data.replace(b"f_rest_44", b"other"), "44 f_rest"),
        (lambda data: data.replace(b"end_header", b"comment splattrain 2\nend_header"), "Upgrade"),
    ],
)
def test_bad_files(tmp_path, damage, says):
    save_splat(random_splat(), path := tmp_path / "a.ply")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(SplatTrainError, match=f"a.ply.*{says}"):
        load_splat(path)


@pytest.fixture(scope="module")
def trained(tiny):
    return train(tiny, num_iters=400, max_gaussians=1500, eval=True)[0].gaussians


def score(tiny, splat):
    return np.mean([each.psnr for each in splattrain.evaluate(load(tiny, eval=True), splat, device="cpu")])


@pytest.mark.parametrize("reader", ["splattrain", "splat-transform"])
@pytest.mark.parametrize("ending", COMPRESSED)
def test_exports_read_back_the_right_way_up(tiny, trained, tmp_path, ending, reader):
    is_spz_for_playcanvas = (ending, reader) == ("spz", "splat-transform")
    save_splat(trained, path := tmp_path / f"a.{ending}", y_up=False if is_spz_for_playcanvas else None)
    if reader == "splat-transform":
        if not shutil.which(reader):
            pytest.skip("needs splat-transform: npm install -g @playcanvas/splat-transform")
        subprocess.run([reader, path, path := tmp_path / "back.ply"], check=True, capture_output=True)
    back = load_splat(path)
    assert len(back) == len(trained)
    kept = Gaussians(trained.table[:, :14]) if ending == "splat" else trained  # .splat has base colours only
    assert score(tiny, back) > score(tiny, kept) - 1


@pytest.mark.parametrize("ending", COMPRESSED)
def test_small_plain_and_damaged_exports(tmp_path, ending):
    save_splat(splat := random_splat(3, 0), path := tmp_path / f"a.{ending}")
    np.testing.assert_allclose(np.sort(load_splat(path).means, 0), np.sort(splat.means, 0), atol=0.01)
    path.write_bytes(path.read_bytes()[:-31])
    with pytest.raises(SplatTrainError, match=f"a.{ending}"):
        load_splat(path)


@pytest.mark.parametrize("degree", [1, 3])
@pytest.mark.parametrize("ending", ["spz", "sog", "compressed.ply"])
def test_each_harmonic_keeps_its_place(tmp_path, ending, degree):
    splat = random_splat(1, degree)
    splat.sh[0, 1:] = np.linspace(-0.9, 0.9, splat.sh[0, 1:].size).reshape(-1, 3)
    save_splat(splat, tmp_path / f"a.{ending}")
    np.testing.assert_allclose(load_splat(tmp_path / f"a.{ending}").sh[0, 1:], splat.sh[0, 1:], atol=0.02)


def test_a_sog_with_a_shared_palette_keeps_its_look(tiny, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(sog, "PALETTE_SIZE", 400)
    save_splat(trained, tmp_path / "a.sog")
    back = load_splat(tmp_path / "a.sog")
    assert 300 < len(np.unique(back.sh[:, 1:], axis=0)) <= 400
    assert score(tiny, back) > score(tiny, trained) - 1


def test_cameras_make_up_for_a_small_palette(tiny, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(sog, "PALETTE_SIZE", 8)
    splat, camera = Gaussians(trained.table.copy()), load(tiny).views[0].camera
    splat.sh[:, 1:] = np.random.default_rng(0).normal(0, 0.1, splat.sh[:, 1:].shape)

    def error(cameras):
        save_splat(splat, tmp_path / "a.sog", cameras=cameras)
        right, found = (
            splattrain.Renderer(each, device="cpu").render(camera) for each in (splat, load_splat(tmp_path / "a.sog"))
        )
        return np.abs(right.astype(int) - found).mean()

    assert error([camera]) < 0.25 * error([])


def test_a_palette_serves_heavy_vectors_best_and_rivals_scipys_k_means():
    vectors = np.random.default_rng(0).normal(size=(4000, 9)).astype(np.float32)
    entries, labels = build_palette(vectors, np.ones(4000), 1000)
    theirs, their_labels = kmeans2(vectors, 1000, minit="points", seed=0)
    assert len(entries) <= 1000
    assert np.square(entries[labels] - vectors).mean() < 1.25 * np.square(theirs[their_labels] - vectors).mean()
    entries, labels = build_palette(vectors, np.where(np.arange(4000) < 500, 1e4, 1), 1000)
    np.testing.assert_allclose(entries[labels[:500]], vectors[:500], atol=0.01)
    entries, labels = build_palette(np.zeros((4000, 9), np.float32), np.ones(4000), 1000)
    assert not entries[labels].any()


def test_an_outlier_does_not_coarsen_a_codebook():
    values = np.append(np.random.default_rng(0).normal(size=9999), 40)
    levels, codes = build_codebook(values)
    assert np.std(levels[codes] - values) < 0.012  # even steps give 0.05


@pytest.mark.parametrize("ending", COMPRESSED)
def test_nothing_to_compress(tmp_path, ending):
    with pytest.raises(SplatTrainError, match="no usable Gaussians"):
        save_splat(random_splat(0), tmp_path / f"a.{ending}")


def test_spz_never_wraps_positions_around(tmp_path):
    splat = random_splat(500)
    splat.means[0] = (1e9, 0, 0)
    save_splat(splat, tmp_path / "a.spz")
    back = load_splat(tmp_path / "a.spz")
    assert back.means[0, 0] > 2000
    np.testing.assert_allclose(back.means[1:], splat.means[1:], atol=2**-12)
    splat.means[1:] *= 5000
    save_splat(splat, tmp_path / "a.spz")
    np.testing.assert_allclose(load_splat(tmp_path / "a.spz").means[1:], splat.means[1:], atol=0.1)


@pytest.mark.parametrize("shape", [(5, 86), (5, 15), (5, 11), (59,), (2, 14, 14), ()])
def test_a_table_of_the_wrong_shape(shape):
    with pytest.raises(SplatTrainError, match="14, 23, 38 or 59 columns"):
        Gaussians(np.zeros(shape, np.float32))


def test_empty_wide_and_borrowed_tables_are_kept_as_they_are():
    for table in (np.zeros((0, 23), np.float32), np.ones((5, 38), np.float64), random_splat().table[::2, :14]):
        assert Gaussians(table).table is table


@pytest.mark.parametrize("comment", ["made by Zoë".encode(), "made by Zoë".encode("latin-1")])
@pytest.mark.parametrize("encoding", ["binary", "text", "compressed"])
def test_a_comment_that_is_not_ascii(tmp_path, encoding, comment):
    save_splat(random_splat(), path := tmp_path / ("a.compressed.ply" if encoding == "compressed" else "a.ply"))
    if encoding == "text":
        rewrite(path, lambda vertex: vertex, text=True)
    expected = load_splat(path).table
    path.write_bytes(path.read_bytes().replace(b"element", b"comment " + comment + b"\nelement", 1))
    np.testing.assert_array_equal(load_splat(path).table, expected)
