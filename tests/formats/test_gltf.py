"""glTF with KHR_gaussian_splatting: ours in other programs' readers, and the many ways of writing it in ours."""

import base64
import json
import struct
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.special import expit

from splattrain import Gaussians, SplatTrainError, load_splat, save_splat
from splattrain.formats import gltf
from splattrain.geometry.world import World
from splattrain.storage.open import open_splat
from tests.support.house import house, pictures, psnr
from tests.support.in_process import fail, succeed
from tests.support.npm_readers import (
    assert_same_covariances,
    assert_same_gaussians,
    assert_three_shows,
    covariances,
    needs_npm_readers,
    run_reader,
)

SPLAT = Gaussians(np.random.default_rng(0).normal(size=(300, 59)).astype(np.float32))
HALF_TURN = np.array([-1, -1, 1])
NAME = "KHR_gaussian_splatting"


class Glb:
    """One of our files, to be changed into what another program might write."""

    def __init__(self, folder, splat=SPLAT):
        self.path = folder / "other.glb"
        save_splat(splat, ours := folder / "ours/a.glb")
        data = ours.read_bytes()
        (length,) = struct.unpack_from("<I", data, 12)
        self.document = json.loads(data[20 : 20 + length])
        self.binary = data[28 + length :]
        self.primitive = self.document["meshes"][0]["primitives"][0]

    def values(self, name, kind="<f4"):
        accessor = self.document["accessors"][self.primitive["attributes"][name]]
        view = self.document["bufferViews"][accessor["bufferView"]]
        data = self.binary[view["byteOffset"] :][: view["byteLength"]]
        return np.frombuffer(data, kind).reshape(accessor["count"], -1)

    def add_view(self, data, **keys):
        self.document["bufferViews"].append(
            {"buffer": 0, "byteOffset": len(self.binary), "byteLength": len(data)} | keys
        )
        self.binary += data + bytes(-len(data) % 4)
        return len(self.document["bufferViews"]) - 1

    def add_accessor(self, values, **keys):
        """With four spare bytes before each row, as if it were interleaved."""
        rows = np.ascontiguousarray(values).view("u1")
        rows = np.pad(rows, ((0, 0), (4, -rows.shape[1] % 4)), constant_values=255)
        accessor = {
            "bufferView": self.add_view(rows.tobytes(), byteStride=rows.shape[1]),
            "byteOffset": 4,
            "componentType": {"b": 5120, "B": 5121, "h": 5122, "H": 5123, "f": 5126}[values.dtype.char],
            "type": {1: "SCALAR", 3: "VEC3", 4: "VEC4"}[values.shape[1]],
            "count": len(values),
        }
        self.document["accessors"].append(accessor | keys)
        return len(self.document["accessors"]) - 1

    def set_values(self, name, values, **keys):
        self.primitive["attributes"][name] = self.add_accessor(values, **keys)

    def write(self):
        text = json.dumps(self.document).encode()
        text += b" " * (-len(text) % 4)
        chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(self.binary), b"BIN\0")
        self.path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks + self.binary)) + chunks + self.binary)
        return self.path

    def read(self, warn=pytest.fail):
        return open_splat(self.write(), warn).splat.gaussians


@pytest.mark.parametrize("columns", [14, 23, 38, 59])
def test_it_comes_back_as_it_was_without_a_record(tmp_path, monkeypatch, columns):
    monkeypatch.setattr("splattrain.formats.rows.CHUNK", 128)
    splat = Gaussians(SPLAT.table[:, :columns], antialiased=columns == 23)
    back = Glb(tmp_path, splat).read()
    assert_same_gaussians(back, splat, 1e-6)
    assert back.antialiased == splat.antialiased


@needs_npm_readers
def test_khronoss_validator_finds_nothing_but_the_names_that_it_does_not_know(tmp_path):
    save_splat(replace(SPLAT, antialiased=True), tmp_path / "a.glb")
    messages = run_reader("gltf-validator", tmp_path / "a.glb")["messages"]
    complaints = [(each["code"], NAME in each["pointer"]) for each in messages if each["severity"] < 2]
    assert complaints == [("MESH_PRIMITIVE_INVALID_ATTRIBUTE", True)] * (3 + 16)


@needs_npm_readers
def test_three_js_shows_it_upright(tmp_path):
    save_splat(SPLAT, tmp_path / "a.glb")
    assert_three_shows(run_reader("three glb", tmp_path / "a.glb"), SPLAT, HALF_TURN, 1e-5)


def test_rotations_are_units_and_the_colours_for_plain_viewers_are_linear(tmp_path):
    grey = Gaussians(SPLAT.table.copy())
    grey.sh[:] = 0
    file = Glb(tmp_path, grey)
    np.testing.assert_allclose(np.linalg.norm(file.values(f"{NAME}:ROTATION"), axis=1), 1, atol=1e-6)
    colours = file.values("COLOR_0", "<u2") / 65535
    np.testing.assert_allclose(colours[:, :3], 0.21404, atol=1e-4)
    np.testing.assert_allclose(colours[:, 3], expit(grey.logit_opacities), atol=1e-4)


def test_what_it_cannot_hold_is_refused_and_other_units_are_pointed_out(tmp_path, monkeypatch):
    save_splat(replace(SPLAT, world=World(metres_per_unit=0.25)), tmp_path / "a.ply")
    assert "--scale 0.25" in succeed("export", "a.ply", "b.glb", cwd=tmp_path)
    fail("export", "a.ply", "a.glb", "--y-down", says=["a.glb", "y down"], cwd=tmp_path)
    monkeypatch.setattr(gltf, "_MOST_BINARY_BYTES", 244 * 299)
    fail("export", "a.ply", "a.glb", says=["a.glb", "299 of these 300"], cwd=tmp_path)
    assert not list(tmp_path.glob("*a.glb*"))


def test_nested_nodes_place_the_splat(tmp_path):
    file = Glb(tmp_path, house().gaussians)
    inner, outer = Rotation.random(2, random_state=0)
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([outer.as_matrix(), [4, 5, 6]])
    file.document["nodes"] = [
        {"matrix": matrix.T.ravel().tolist(), "children": [1]},
        {"mesh": 0, "rotation": inner.as_quat().tolist(), "scale": [2, 2, 2], "translation": [1, 2, 3]},
        {"mesh": 0},  # in no scene
    ]

    def placed(points):
        return HALF_TURN * (
            outer.apply(inner.apply(2 * HALF_TURN * points) + np.array([1, 2, 3])) + np.array([4, 5, 6])
        )

    cameras = house().plain_cameras[::6]
    turn = (placed(np.eye(3)) - placed(np.zeros(3))) / 2
    moved = [replace(each, rotation=each.rotation @ turn, position=placed(each.position)) for each in cameras]
    assert psnr(pictures(file.read(), moved), pictures(house().gaussians, cameras)) > 50


@pytest.mark.parametrize("scale", [(1, 3, 0.5), (-2, 2, 2), (1, -3, 0.5)])
def test_a_node_may_stretch_or_mirror(tmp_path, scale):
    file = Glb(tmp_path)
    rotation = Rotation.random(random_state=0)
    file.document["nodes"][0] |= {"scale": scale, "rotation": rotation.as_quat().tolist()}
    matrix = np.diag(HALF_TURN) @ rotation.as_matrix() @ np.diag(HALF_TURN * scale)
    found = file.read()
    np.testing.assert_allclose(found.means, SPLAT.means @ matrix.T, atol=1e-5)
    assert_same_covariances(covariances(found), matrix @ covariances(SPLAT) @ matrix.T, 1e-5)


def test_a_node_on_a_map_keeps_its_detail(tmp_path):
    file = Glb(tmp_path)
    file.document["nodes"][0]["translation"] = [5e5, 100, 4.5e6]
    found = file.read()
    np.testing.assert_allclose(
        found.means + found.offset, SPLAT.means + np.array([-5e5, -100, 4.5e6]), atol=1e-5, rtol=0
    )


def test_several_primitives_are_joined_and_what_is_left_out_is_said(tmp_path):
    file = Glb(tmp_path)
    attributes = {name: index for name, index in file.primitive["attributes"].items() if "DEGREE_3" not in name}
    some = file.primitive | {"attributes": attributes, "indices": file.add_accessor(np.array([[7], [2]], "<u2"))}
    file.document["meshes"].append({"primitives": [some, {"attributes": {"POSITION": 0}}]})
    file.document["nodes"].append({"mesh": 1, "translation": [0, 0, 10]})
    file.document |= {"scenes": [{"nodes": [0]}, {"nodes": [0, 1]}], "scene": 1}
    right = Gaussians(SPLAT.table[[*range(len(SPLAT)), 7, 2]])
    right.means[-2:, 2] += 10
    right.sh[-2:, 9:] = 0
    notes = []
    assert_same_gaussians(file.read(notes.append), right)
    assert "meshes" in notes[0] and "2 scenes" in notes[1]


def test_interleaved_whole_numbers(tmp_path):
    file = Glb(tmp_path)
    for name, kind in [(f"{NAME}:ROTATION", np.int16), (f"{NAME}:OPACITY", np.uint8)]:
        file.set_values(name, np.rint(file.values(name) * np.iinfo(kind).max).astype(kind), normalized=True)
    assert_same_gaussians(file.read(), SPLAT, 0.002)


def test_scales_that_are_logarithms_are_known_but_one_bad_scale_changes_no_other(tmp_path):
    file = Glb(tmp_path)
    scales = file.values(f"{NAME}:SCALE").copy()
    file.set_values(f"{NAME}:SCALE", np.log(scales))
    notes = []
    assert_same_gaussians(file.read(notes.append), SPLAT)
    assert "logarithms" in notes[0]
    scales[0] = -1
    file.set_values(f"{NAME}:SCALE", scales)
    np.testing.assert_allclose(file.read().log_scales[1:], SPLAT.log_scales[1:], atol=1e-5)


def test_linear_colours_become_srgb(tmp_path):
    linear = Gaussians(SPLAT.table.copy())
    linear.sh[:, 0] = (0.21404 - 0.5) / 0.2820948
    file = Glb(tmp_path, linear)
    file.primitive["extensions"][NAME]["colorSpace"] = "lin_rec709_display"
    notes = []
    found = file.read(notes.append)
    np.testing.assert_allclose(found.sh[:, 0], 0, atol=1e-4)
    np.testing.assert_allclose(found.sh[:, 1:], 1.08 * linear.sh[:, 1:], rtol=0.02)  # the curve's slope at mid grey
    assert "linear" in notes[0]


@pytest.mark.parametrize("is_early", [False, True])
def test_cesiums_spz_inside_gltf(tmp_path, is_early):
    save_splat(SPLAT, spz := tmp_path / "spz/a.spz", y_up=False)
    file = Glb(tmp_path)
    place = {"bufferView": file.add_view(spz.read_bytes())}
    for accessor in file.document["accessors"]:
        del accessor["bufferView"]
    file.primitive["extensions"] = (
        {"KHR_spz_gaussian_splats_compression": place}
        if is_early
        else {NAME: {"extensions": {f"{NAME}_compression_spz_2": place}}}
    )
    file.document["nodes"][0]["rotation"] = [0, 0, 1, 0]  # what stands a PLY's axes upright
    assert_same_gaussians(file.read(), load_splat(spz))


@pytest.mark.parametrize("uri", ["my%20data/a.bin", "data"])
def test_json_with_its_buffer_beside_it_or_inside(tmp_path, uri):
    file = Glb(tmp_path)
    (tmp_path / "my data").mkdir()
    (tmp_path / "my data/a.bin").write_bytes(file.binary)
    if uri == "data":
        uri = f"data:application/octet-stream;base64,{base64.b64encode(file.binary).decode()}"
    file.document["buffers"][0]["uri"] = uri
    (tmp_path / "a.gltf").write_text(json.dumps(file.document), encoding="utf-8-sig")
    assert_same_gaussians(load_splat(tmp_path / "a.gltf"), SPLAT)


@pytest.mark.parametrize("uri", ["missing.bin", "../a.bin"])
def test_a_buffer_must_be_in_the_files_folder(tmp_path, uri):
    file = Glb(tmp_path)
    (tmp_path / "a.bin").write_bytes(file.binary)
    file.document["buffers"][0]["uri"] = uri
    (tmp_path / "ours/a.gltf").write_text(json.dumps(file.document))
    with pytest.raises(SplatTrainError, match=f"a.gltf keeps its data in '{uri}'"):
        load_splat(tmp_path / "ours/a.gltf")


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda file: file.primitive.pop("extensions"), "not a Gaussian splat"),
        (lambda file: file.primitive["attributes"].pop(f"{NAME}:SCALE"), "SCALE.*early draft"),
        (lambda file: file.primitive["attributes"].pop(f"{NAME}:SH_DEGREE_2_COEF_0"), "SH_DEGREE_2_COEF_0"),
        (lambda file: file.primitive["extensions"][NAME].update(kernel="triangle"), "triangle"),
        (lambda file: file.document.update(extensionsRequired=["EXT_meshopt_compression"]), "EXT_meshopt"),
        (lambda file: file.document["accessors"][1].update(sparse={}), "sparse"),
        (lambda file: file.document["accessors"][0].update(count=10**12), "more than it holds"),
        (lambda file: file.document["accessors"][2].update(count=299), "SCALE does not fit"),
        (lambda file: file.document["nodes"][0].update(children=[0]), "not form a tree"),
        (lambda file: file.document["nodes"][0].update(mesh=5), "damaged"),
    ],
)
def test_files_that_cannot_be_read(tmp_path, change, says):
    change(file := Glb(tmp_path))
    with pytest.raises(SplatTrainError, match=f"other.glb.*{says}"):
        file.read()
