"""Metashape's and Meshroom's rigs, and the lenses that COLMAP has no model for."""

import json
import re

import numpy as np
import pytest

from splattrain.scene.warp import source_pixels
from tests.support import exports
from tests.support.exports import text
from tests.support.scenes import CAMERAS, HEIGHT, NAMES, WIDTH, assert_same_cameras, load


def to_world(camera):
    return np.vstack([np.column_stack([camera.rotation.T, camera.position]), [0, 0, 0, 1]])


def test_a_metashape_rig_in_a_chunk_that_is_only_scaled(folder):
    """The first camera is the master of all the others, each of which has its own sensor."""
    in_chunk = [to_world(camera) / [[1, 1, 1, 4]] for camera in CAMERAS]
    for matrix in in_chunk:
        matrix[3, 3] = 1
    lens = f'<resolution width="{WIDTH}" height="{HEIGHT}"/><calibration><f>{CAMERAS[0].fx}</f></calibration>'
    sensors = f'<sensor id="0">{lens}</sensor>'
    cameras = f'<camera id="0" sensor_id="0" label="0001"><transform>{text(in_chunk[0])}</transform></camera>'
    for index in range(1, len(CAMERAS)):
        offset = np.linalg.solve(in_chunk[0], in_chunk[index])
        place = f"<rotation>{text(offset[:3, :3])}</rotation><location>{text(offset[:3, 3])}</location>"
        sensors += f'<sensor id="{index}" master_id="0">{lens}{place}</sensor>'
        cameras += f'<camera id="{index}" sensor_id="{index}" master_id="0" label="{NAMES[index]}"/>'
    (folder / "cameras.xml").write_text(
        f"<document><chunk><sensors>{sensors}</sensors><cameras>{cameras}</cameras>"
        "<transform><scale>4</scale></transform></chunk></document>"
    )
    assert_same_cameras(scene := load(folder))
    assert not scene.warnings


def test_a_meshroom_rig(folder):
    document = json.loads((file := exports.meshroom(folder)).read_text())
    sub_poses = []
    for index, view in enumerate(document["views"]):
        view |= {"poseId": "2", "rigId": "9", "subPoseId": str(index), "isPoseIndependant": "false"}
        to_rig = np.linalg.solve(to_world(CAMERAS[2]), to_world(CAMERAS[index]))
        pose = {"rotation": to_rig[:3, :3].ravel().tolist(), "center": to_rig[:3, 3].tolist()}
        sub_poses.append({"status": "estimated" if index else "uninitialized", "pose": pose})
    file.write_text(json.dumps(document | {"rigs": [{"rigId": "9", "subPoses": sub_poses}]}))
    assert_same_cameras(load(folder), CAMERAS[1:])


@pytest.mark.parametrize(
    ("version", "focals"), [("3", (70, 56)), ("10", (70, 87.5)), ("11", (56, 70)), ("13", (56, 70))]
)
def test_meshrooms_pixel_ratio_in_each_version(folder, version, focals):
    document = json.loads((file := exports.meshroom(folder, exports.Intrinsics(f=70))).read_text())
    document["intrinsics"][0]["pixelRatio"] = "1.25"
    file.write_text(json.dumps(document | {"version": ["1", "2", version]}))
    camera = load(folder).views[0].camera
    assert (camera.fx, camera.fy) == pytest.approx(focals)


RADII = {
    "frame": np.tan,
    "fisheye": lambda angle: angle,
    "equisolid_fisheye": lambda angle: 2 * np.sin(angle / 2),
}


@pytest.mark.parametrize("kind", RADII)
@pytest.mark.parametrize(
    "others", [{}, {"b1": 2, "k1": 0.1, "k4": 0.01, "p1": 0.01, "p2": -0.02, "p3": 0.3, "p4": 0.1}]
)
def test_metashapes_lenses_are_as_its_manual_projects(folder, kind, others):
    terms = dict.fromkeys(("b1", "k1", "k4", "p1", "p2", "p3", "p4"), 0) | {"f": 40, "b2": 3} | others
    xml = (file := exports.metashape(folder)).read_text().replace('type="frame"', f'type="{kind}"')
    calibration = "".join(f"<{name}>{value}</{name}>" for name, value in terms.items())
    file.write_text(re.sub(r'(?s)(class="adjusted">).*?(</calibration>)', rf"\1{calibration}\2", xml))

    warp = load(folder, downscale_factor=2).views[0].warp
    rows, columns = np.indices((warp.height, warp.width)) + 0.5
    rays = (columns - warp.cx) / warp.fx + 1j * (rows - warp.cy) / warp.fy
    place = RADII[kind](np.arctan(abs(rays))) * np.exp(1j * np.angle(rays))
    x, y, r2 = place.real, place.imag, abs(place) ** 2
    radial = 1 + terms["k1"] * r2 + terms["k4"] * r2**4
    tangential = 1 + terms["p3"] * r2 + terms["p4"] * r2**2
    bent_x = x * radial + (terms["p1"] * (r2 + 2 * x * x) + 2 * terms["p2"] * x * y) * tangential
    bent_y = y * radial + (terms["p2"] * (r2 + 2 * y * y) + 2 * terms["p1"] * x * y) * tangential
    u = WIDTH / 2 + bent_x * (terms["f"] + terms["b1"]) + bent_y * terms["b2"]
    v = HEIGHT / 2 + bent_y * terms["f"]
    np.testing.assert_allclose(source_pixels(warp)[:2], [u / 2, v / 2], atol=1e-9)
