"""Files that do not hold what they announce are refused before anything large is allocated."""

import gzip
import json
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from splattrain import Gaussians, SplatTrainError, load_splat, save_splat
from splattrain.formats import rows
from splattrain.storage.open import open_gaussians, open_splat
from splattrain.support import limits
from tests.support.ksplat import encode_ksplat

COUNT = 100
SPZ_COUNT_OFFSET = 8


def write(path):
    save_splat(Gaussians(np.random.default_rng(0).normal(size=(COUNT, 59)).astype(np.float32)), path)
    return path


def with_count(spz, count):
    changed = bytearray(spz)
    struct.pack_into("<I", changed, SPZ_COUNT_OFFSET, count)
    return bytes(changed)


def refused_cheaply(path, says):
    tracemalloc.start()
    try:
        with pytest.raises(SplatTrainError, match=f"{path.name}.*{says}"):
            load_splat(path)
        assert tracemalloc.get_traced_memory()[1] < 2**29
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda plain: with_count(plain, limits.GAUSSIANS + 1), "over the limit"),
        (lambda plain: with_count(plain, COUNT + 1), "more than it holds"),
        (lambda plain: plain + bytes(2**25), "expands far past"),
        (lambda plain: plain[:9], "damaged"),
        (lambda plain: plain[1:], "not an SPZ file"),
        (lambda plain: with_count(plain[:16], 10**8), "more than it holds"),
        (lambda plain: plain[:4] + b"\5" + plain[5:], "version 5"),
    ],
)
def test_a_gzip_spz_must_match_its_header(tmp_path, damage, says):
    path = write(tmp_path / "a.spz")
    path.write_bytes(gzip.compress(damage(gzip.decompress(path.read_bytes()))))
    refused_cheaply(path, says)


@pytest.mark.parametrize(
    ("count", "stream_bytes", "says"),
    [
        (limits.GAUSSIANS + 1, 20, "over the limit"),
        (2, 20, "more than it holds"),
        (10**8, 20 * 10**8, "more than it holds"),
    ],
)
def test_an_spz_of_version_4_must_match_its_header(tmp_path, count, stream_bytes, says):
    header = struct.pack("<4sIIBBBBI12x", b"NGSP", 4, count, 0, 12, 0, 1, 32)
    stream = zstandard.compress(bytes(20))
    (path := tmp_path / "a.spz").write_bytes(header + struct.pack("<QQ", len(stream), stream_bytes) + stream)
    refused_cheaply(path, says)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"version": 4}, "version 4"),
        ({"count": limits.GAUSSIANS + 1}, "over the limit"),
        ({"count": 20_000_000}, "more than it holds"),
        ({"count": -1}, "damaged"),
        ({"means": None}, "damaged"),
        ({"padding": " " * 2**25}, "expands far past"),
    ],
)
def test_a_sog_must_match_its_meta_json(tmp_path, change, says):
    with zipfile.ZipFile(write(path := tmp_path / "a.sog")) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts["meta.json"] = json.dumps(json.loads(parts["meta.json"]) | change)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    refused_cheaply(path, says)


def test_a_splat_that_memory_cannot_hold(tmp_path, monkeypatch):
    write(tmp_path / "a.spz")
    monkeypatch.setattr(rows, "available_memory", lambda: 1000)
    with pytest.raises(SplatTrainError, match=r"a\.spz.*more memory than is free"):
        open_splat(tmp_path / "a.spz", print)


@pytest.fixture(scope="module")
def whole_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    endings = ("spz", "sog", "compressed.ply", "splat", "glb")
    files = {ending: write(folder / f"a.{ending}").read_bytes() for ending in endings}
    return files | {"spz": gzip.decompress(files["spz"]), "ksplat": encode_ksplat(load_splat(folder / "a.spz"), 2)}


@pytest.mark.parametrize("ending", ["spz", "sog", "compressed.ply", "splat", "ksplat", "glb"])
@pytest.mark.filterwarnings("error")
@given(
    place=st.integers(0, 44) | st.integers(4096, 4140) | st.integers(0, 10**5), junk=st.binary(min_size=1, max_size=4)
)
def test_changed_bytes_give_a_usable_splat_or_our_own_error(tmp_path, whole_files, ending, place, junk):
    data = bytearray(whole_files[ending])
    place %= len(data)
    data[place : place + len(junk)] = junk
    (path := tmp_path / f"a.{ending}").write_bytes(gzip.compress(data) if ending == "spz" else data)
    try:
        assert np.isfinite(open_gaussians(path, print).table).all()
    except SplatTrainError as error:
        assert path.name in str(error)
