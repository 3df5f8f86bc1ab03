"""Rough poses are refined, the splat stays in the scene's frame, and the refined cameras are written."""

import json
from dataclasses import replace

import numpy as np
import pytest

from splattrain.geometry.camera import project
from tests.support import street
from tests.support.runs import messages_in, psnr, train
from tests.support.scenes import CAMERAS, edit, load, transforms_document, write_transforms

pytestmark = pytest.mark.slow


def reprojection_errors(found, cameras, points):
    """For each camera: how far, in pixels, the points in its view are from their true places."""
    errors = []
    for camera, true_camera in zip(found, cameras, strict=True):
        seen, truth = project(camera, points), project(true_camera, points)
        errors.append(np.median(np.hypot(seen.u - truth.u, seen.v - truth.v)[truth.in_view]))
    return np.array(errors)


def test_refining_brings_the_cameras_back(tmp_path, cameras, photos):
    stated = street.misplaced(cameras, degrees=1)
    street.write_scene(tmp_path, cameras, photos, stated)
    result, _ = street.train(tmp_path, tmp_path / "out/a.ply", refine_poses=True)
    assert psnr(result) > psnr(street.train(tmp_path)[0]) + 1  # the held-out cameras stay in the true frame

    entries = json.loads((tmp_path / "out/cameras.json").read_text())
    written = [
        replace(camera, rotation=np.transpose(entry["rotation"]), position=np.array(entry["position"]))
        for camera, entry in zip(cameras, entries, strict=True)
    ]
    points = load(tmp_path).points.positions
    errors = reprojection_errors(written, cameras, points)
    assert errors.mean() < 0.6 * reprojection_errors(stated, cameras, points).mean()
    assert errors[::8].max() < 1e-4


@pytest.mark.parametrize(
    ("first_frame", "top", "is_rough"),
    [
        ({}, {}, False),
        ({"depth_file_path": "depth/1.png"}, {}, True),
        ({"camera_linear_velocity": [0, 0, 0]}, {}, True),
        ({"depth_file_path": "depth/1.png", "colmap_im_id": 1}, {}, False),
        ({"depth_file_path": "depth/1.png"}, {"applied_transform": np.eye(4)[:3].tolist()}, False),
    ],
)
def test_a_phones_transforms_json_is_known(scene, first_frame, top, is_rough):
    document = transforms_document() | top
    document["frames"][0] |= first_frame
    assert load(write_transforms(scene, document)).has_rough_poses == is_rough


def test_a_networks_colmap_model_is_refined_unless_told_not_to(scene):
    """It has a lens for each photo, and its points have no tracks."""
    assert not load(scene).has_rough_poses
    lenses = [f"{index} PINHOLE 48 36 {CAMERAS[0].fx + index / 100} {CAMERAS[0].fy} 24 18" for index in range(1, 11)]
    edit(scene, "cameras", lambda _: "\n".join(lenses))

    def with_own_lenses(text):
        rows = [line.split() for line in text.splitlines() if line]
        return "\n\n".join(" ".join([*row[:8], row[0], row[9]]) for row in rows)

    edit(scene, "images", with_own_lenses)
    assert "Refining the poses" in messages_in(train(scene, num_iters=1)[1])
    assert "Refining the poses" not in messages_in(train(scene, num_iters=1, refine_poses=False)[1])

    edit(scene, "points3D", lambda text: "\n".join(f"{line} 1 0 2 0" for line in text.splitlines()))
    assert not load(scene).has_rough_poses
