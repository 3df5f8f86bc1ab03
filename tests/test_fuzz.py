"""Each reader, given a mangled file, either loads it or raises our error."""

import contextlib
import json
import shutil
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splattrain import Config, SplatTrainError, load_splat
from splattrain.formats.point_cloud import read_point_cloud
from splattrain.storage.record import read_record
from splattrain.training.output import checkpoint
from tests.support.scenes import edit, load, photo, to_binary, transforms_document, write_transforms

FIXTURES = Path(__file__).parent / "fixtures"
WORDS = [b"nan", b"-1", b"1e999", b"9" * 30, b"\n", b" ", b"\0", b"\xff" * 8, b"0", b"list uchar ", b"[", b"="]
EDITS = st.lists(
    st.tuples(
        st.floats(0, 1),
        st.sampled_from([0, 1, 4, 8, 10**9]),
        st.binary(max_size=8) | st.sampled_from(WORDS),
        st.booleans(),
    ),
    min_size=1,
    max_size=3,
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.just(10**400),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=6,
)


def mangled(data, edits):
    for place, removed, inserted, in_place in edits:
        at = int(place**2 * len(data))  # headers are at the front
        data = data[:at] + inserted + data[at + (len(inserted) if in_place else removed) :]
    return data


def fuzz(path, read):
    original = path.read_bytes()
    read()

    @settings(max_examples=150)
    @given(EDITS)
    def attempt(edits):
        path.write_bytes(mangled(original, edits))
        try:
            read()
        except SplatTrainError as error:
            assert str(path.parent) in str(error) or "scene" in str(error)

    attempt()


@pytest.mark.parametrize("ending", ["bin", "txt"])
@pytest.mark.parametrize("stem", ["cameras", "images", "points3D"])
def test_colmap(scene, stem, ending):
    edit(scene, "points3D", lambda text: "\n".join(text.split("\n")[:9]))
    edit(scene, "cameras", lambda _: "1 OPENCV_FISHEYE 48 36 50 50 24 18 0.1 0 0 0")
    if ending == "bin":
        to_binary(scene)
    fuzz(scene / "sparse/0" / f"{stem}.{ending}", lambda: photo(load(scene)))


def test_json_text(scene):
    fuzz(write_transforms(scene, transforms_document()) / "transforms.json", lambda: load(scene))


def test_json_values(scene):
    keys = ["frames", "file_path", "mask_path", "transform_matrix", "fl_x", "fl_y", "cx", "w", "h", "k1", "k3", "x_fov"]
    keys += [
        "camera_angle_y",
        "camera_model",
        "ply_file_path",
        "applied_transform",
        "test_filenames",
        "distortion_params",
    ]

    @settings(max_examples=300)
    @given(st.sampled_from(keys), JSON, st.booleans())
    def attempt(key, value, in_frame):
        document = transforms_document()
        (document["frames"][0] if in_frame else document)[key] = value
        with contextlib.suppress(SplatTrainError):
            assert len(load(write_transforms(scene, document)).views) >= 2

    attempt()


@pytest.mark.parametrize("read", [load_splat, read_point_cloud])
def test_binary_ply(tmp_path, read):
    path = Path(shutil.copy(FIXTURES / "splat-v1.ply", tmp_path))
    fuzz(path, lambda: read(path))


def test_ascii_ply(tmp_path):
    header = "ply\nformat ascii 1.0\nelement vertex 2\nproperty float x\nproperty float y\nproperty float z\n"
    header += "".join(f"property uchar {name}\n" for name in ("red", "green", "blue"))
    (path := tmp_path / "a.ply").write_text(
        header + "element face 1\nproperty list uchar int i\nend_header\n1 2 3 4 5 6\n1 2 3 4 5 6\n2 0 1\n"
    )
    fuzz(path, lambda: read_point_cloud(path))


def read_checkpoint(path):
    return list(checkpoint.read_tables(path, checkpoint.read_header(path)))


def test_checkpoint_bytes(tmp_path):
    path = Path(shutil.copy(FIXTURES / "checkpoint-v1.ckpt", tmp_path))
    fuzz(path, lambda: read_checkpoint(path))


def test_checkpoint_values(tmp_path):
    with zipfile.ZipFile(FIXTURES / "checkpoint-v1.ckpt") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    run = json.loads(members["run.json"])

    @settings(max_examples=300)
    @given(st.sampled_from([*run, *run["config"]]), JSON)
    def attempt(key, value):
        changed = run | ({key: value} if key in run else {"config": run["config"] | {key: value}})
        with zipfile.ZipFile(tmp_path / "a.ckpt", "w") as archive:
            for name, data in (members | {"run.json": json.dumps(changed)}).items():
                archive.writestr(name, data)
        with contextlib.suppress(SplatTrainError):
            assert len(read_checkpoint(tmp_path / "a.ckpt")) == 5

    attempt()


def test_record(tmp_path):
    path = Path(shutil.copy(FIXTURES / "record-v1/splat.ply.json", tmp_path))
    fuzz(path, lambda: read_record(path))


def test_config(tmp_path):
    path = Path(shutil.copy(FIXTURES / "config-v1.toml", tmp_path))
    fuzz(path, lambda: Config.load(path))
