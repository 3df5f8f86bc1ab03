"""Rough poses are refined, the splat stays in the scene's frame, and the refined cameras are written."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from splattrain.events import mean_score
from splattrain.geometry.camera import project
from splattrain.rendering.alignment import aligned
from splattrain.rendering.renderer import Renderer
from tests.support import house, street
from tests.support.runs import messages_in, psnr, succeed, train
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


def test_drift_that_neighbours_share_is_corrected_only_on_request(tmp_path, cameras, photos):
    """The held-out cameras have drifted with their neighbours, so correcting it moves the splat against them."""
    nods = [Rotation.from_euler("x", np.sin(4 * np.pi * index / len(cameras) + 1), True) for index in range(32)]
    stated = [replace(each, rotation=nod.as_matrix() @ each.rotation) for each, nod in zip(cameras, nods, strict=True)]
    street.write_scene(tmp_path, cameras, photos, stated)
    unrefined = street.train(tmp_path)[0]
    refined = street.train(tmp_path, refine_poses=True)[0]
    corrected = street.train(tmp_path, refine_poses=True, recipe={"correct_drift": True})[0]
    assert psnr(unrefined) - psnr(refined) < (psnr(unrefined) - psnr(corrected)) / 3
    assert mean_score(corrected.scores).aligned_psnr > mean_score(refined.scores).aligned_psnr
    assert mean_score(unrefined.scores).aligned_psnr is None


def test_aligning_finds_the_camera_that_drew_a_picture():
    splat = house.house(width=160)
    camera = splat.plain_cameras[3]
    drawable = Renderer(splat.gaussians, "cpu", pytest.fail)._drawable
    photo = 0.8 * drawable.draw(camera, (0, 0, 0)).clamp(0, 1)
    turn = Rotation.from_rotvec([0.8, -1, 0.5], degrees=True).as_matrix()
    wrong = replace(camera, rotation=turn @ camera.rotation, position=np.add(camera.position, (0.05, -0.03, 0.1)))
    found = aligned(wrong, lambda each: drawable.frame(each, (0, 0, 0), with_depth=True), photo, torch.ones(()))
    before, after = reprojection_errors([wrong, found], [camera] * 2, splat.gaussians.means)
    assert before > 2 and after < 0.1


def test_eval_says_which_score_is_from_aligned_cameras(tiny, tmp_path):
    train(tiny, tmp_path / "a.ply", eval=True, refine_poses=True)
    log = succeed("eval", tiny, "a.ply", cwd=tmp_path)
    scores = json.loads((tmp_path / "eval/scores.json").read_text())
    assert f"With each camera aligned to its photo: {scores['aligned_psnr']:.2f} dB" in log
    assert scores["aligned_psnr"] > scores["psnr"]

    (tmp_path / "a.ply.json").unlink()
    assert "aligned" not in succeed("eval", tiny, "a.ply", cwd=tmp_path)
    assert "aligned" in succeed("eval", tiny, "a.ply", "--align", cwd=tmp_path)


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
