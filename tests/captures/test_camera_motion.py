"""A rolling shutter and motion blur are undone, and sharp photos are left alone."""

import json
import re

import numpy as np
import pytest
from PIL import ExifTags, Image

from splattrain import Config
from splattrain.backends.motion import COLUMNS, RESIDUAL
from splattrain.geometry.camera import rolled
from splattrain.scene.video_frames import note_video_frame
from splattrain.training.output.block_checkpoint import read_any_header
from splattrain.training.terms.motion.readouts import TRAVEL, WAYS, Readouts
from splattrain.training.terms.motion.start import start_of
from splattrain.training.terms.motion.term import CameraMotion
from tests.support import shaky, street, terms, traps
from tests.support.runs import messages_in, psnr, train
from tests.support.scenes import load, transforms_document, write_transforms

ACROSS, DOWN = range(2)


def stored(folder, name):
    return np.load(folder / "a.ckpt")[f"terms/motion/{name}"]


@pytest.mark.slow
def test_sharp_photos_give_the_very_same_splat(clean, clean_run):
    result, events = street.train(clean, camera_motion=True)
    np.testing.assert_array_equal(result.gaussians.table, clean_run[0].gaussians.table)
    assert "found too little to correct" in messages_in(events)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["white wall", "into daylight"])
def test_one_long_edge_or_a_jagged_texture_is_not_taken_for_motion(tmp_path, name):
    _, events = train(traps.TRAPS[name].write(tmp_path), num_iters=600, max_gaussians=None, camera_motion=True)
    assert "found too little to correct" in messages_in(events)


@pytest.mark.slow
def test_both_faults_are_undone(tmp_path, cameras, clean_run):
    shaky.write_scene(tmp_path, cameras, readout_degrees=2, exposure_degrees=2)
    result, events = street.train(tmp_path, tmp_path / "a.ply", camera_motion=True)
    lost_without = psnr(clean_run[0]) - psnr(street.train(tmp_path)[0])
    assert lost_without > 2 and psnr(clean_run[0]) - psnr(result) < lost_without - 1

    true_turns = shaky.tremor(len(cameras), 2)[:, :2]
    readouts = stored(tmp_path, "readouts")
    assert not readouts[:, ACROSS].any()
    assert np.linalg.norm(readouts[:, DOWN, :2] - true_turns) < 0.3 * np.linalg.norm(true_turns)
    blurs = stored(tmp_path, "blurs")[:, :2]
    blurs *= np.sign((blurs * true_turns).sum(1, keepdims=True))
    assert np.linalg.norm(blurs - true_turns) < 0.4 * np.linalg.norm(true_turns)
    pixels = float(re.search(r"undid [\d.]+ pixels of blur and ([\d.]+)", messages_in(events))[1])
    assert pixels == pytest.approx(np.linalg.norm(true_turns, axis=1).mean() * cameras[0].fx, rel=0.3)


@pytest.mark.slow
def test_refined_poses_leave_the_skew_to_the_readouts(tmp_path, cameras):
    shaky.write_scene(tmp_path, cameras, readout_degrees=2)
    street.train(tmp_path, tmp_path / "a.ply", camera_motion=True, refine_poses=True)
    true_turns = shaky.tremor(len(cameras), 2)[:, :2]
    assert np.linalg.norm(stored(tmp_path, "readouts")[:, DOWN, :2] - true_turns) < 0.4 * np.linalg.norm(true_turns)


@pytest.mark.slow
@pytest.mark.parametrize("way", [ACROSS, DOWN])
def test_the_way_that_portrait_frames_were_read_is_found(tmp_path, cameras, way):
    shaky.write_scene(tmp_path, [rolled(each, 1) for each in cameras], readout_degrees=2, across=way == ACROSS)
    street.train(tmp_path, tmp_path / "a.ply", num_iters=200, camera_motion=True)
    readouts = stored(tmp_path, "readouts")
    assert readouts[:, way].any() and not readouts[:, 1 - way].any()


@pytest.mark.slow
def test_blocks_go_on_from_the_coarse_runs_motion(tmp_path, monkeypatch):
    first_blurs = []
    plain = CameraMotion.adjust_start

    def adjust_start(term, *arguments):
        first_blurs.append(term.state()["blurs"].flatten().tolist())
        return plain(term, *arguments)

    monkeypatch.setattr(CameraMotion, "adjust_start", adjust_start)
    scene = shaky.write_with_velocities(tmp_path, street.walk_around(count=10, width=64), degrees=3)
    train(scene, tmp_path / "a.ply", num_iters=10, blocks=2)
    settled = read_any_header(tmp_path / "a.ckpt").document.coarse.motion["blurs"]
    given, *of_blocks = first_blurs
    assert settled != given and of_blocks == [settled] * 2


def test_the_speed_that_all_photos_share_is_found_from_weak_fits():
    random = np.random.default_rng(0)
    readouts = Readouts(np.zeros((60, 4)), np.tile([False, True], (60, 1)))
    right = np.column_stack([random.normal(0, 0.005, (60, 3)), np.full(60, -0.004)])
    noise = np.array([5e-4, 5e-4, 1e-3, 6e-3])  # a photo's own travel is lost in it
    for _ in range(2):
        for photo_id, motion in enumerate(right):
            matrix = np.zeros((COLUMNS, COLUMNS))
            matrix[WAYS[DOWN], WAYS[DOWN]] = np.diag(noise**-2)
            matrix[WAYS[DOWN], RESIDUAL] = (random.normal(motion, noise) - readouts.values[photo_id, DOWN]) / noise**2
            readouts.step(photo_id, matrix)
        readouts.review(fewest=8)
    errors = np.sqrt(np.square(readouts.values[:, DOWN] - right).mean(0))
    assert errors[TRAVEL] < noise[TRAVEL] / 4 and (errors[:TRAVEL] < 1.3 * noise[:TRAVEL]).all()


@pytest.mark.parametrize("value", [0, 255])
def test_blank_photos_break_no_fit(scene, value):
    for path in (scene / "images").iterdir():
        Image.new("RGB", (48, 36), (value,) * 3).save(path)
    result, _ = train(scene, scene / "a.ply", camera_motion=True)
    assert result.finished
    assert all(np.isfinite(stored(scene, name)).all() for name in ("readouts", "blurs"))


@pytest.mark.slow
def test_given_velocities_apply_from_the_first_step(tmp_path):
    cameras = street.walk_around(count=6, width=48)
    with terms.context(shaky.write_with_velocities(tmp_path, cameras, degrees=2), Config()) as context:
        term = CameraMotion.create(context)
    turns = shaky.tremor(len(cameras), 2)
    np.testing.assert_allclose(term.state()["readouts"][:, DOWN, :3], turns, atol=1e-7)
    np.testing.assert_allclose(term.state()["blurs"], turns, atol=1e-7)


def test_a_given_move_is_kept_whole(scene):
    document = transforms_document() | {"rolling_shutter_time": 0.01}
    document["frames"][0] |= {"camera_angular_velocity": [1, 2, 3], "camera_linear_velocity": [4, 5, 6]}
    start = start_of(load(write_transforms(scene, document)))
    motion = np.append(start.readouts[0, :3], [0, 0, 0]) + start.readouts[0, TRAVEL] * start.travels[0]
    np.testing.assert_allclose(motion, [0.01, -0.02, -0.03, 0.04, -0.05, -0.06], rtol=1e-5)
    assert not start.blurs.any()


@pytest.mark.parametrize(
    "velocity", ["fast", [1, 2], [1, None, 3], [1e400, 0, 0], [900, 0, 0], {"x": 1}, [10**400] * 3]
)
def test_a_velocity_that_makes_no_sense_is_left_out(scene, velocity):
    document = transforms_document() | {"exposure_time": 0.01}
    document["frames"][0] |= {"camera_angular_velocity": velocity, "camera_linear_velocity": [0, 0, 0]}
    loaded = load(write_transforms(scene, document))
    assert len(loaded.views) == len(document["frames"]) and not loaded.is_video


@pytest.mark.parametrize(
    ("size", "turn", "model", "is_video", "possible_ways"),
    [
        ((64, 48), None, None, False, [False, True]),
        ((64, 36), None, None, True, [False, True]),
        ((36, 64), None, None, True, [True, True]),
        ((64, 36), None, "FC6310", False, [False, True]),  # a drone's stills
        ((64, 48), 180, None, True, [False, True]),
        ((48, 64), -90, None, True, [True, False]),
        ((48, 64), 0, None, True, [True, True]),  # a messenger has turned the pixels themselves
    ],
)
def test_frames_are_told_from_stills(tmp_path, size, turn, model, is_video, possible_ways):
    exif = Image.Exif()
    if turn is not None:
        note_video_frame(exif, turn)
    if model:
        exif[ExifTags.Base.Model] = model
    document = transforms_document(folder="") | {"w": size[0], "h": size[1]}
    for frame in document["frames"]:
        Image.new("RGB", size).save(tmp_path / frame["file_path"], exif=exif)
    (tmp_path / "transforms.json").write_text(json.dumps(document))
    with terms.context(tmp_path, Config()) as context:
        assert (CameraMotion.create(context) is not None) == is_video
        assert start_of(context.scene).possible_ways[0].tolist() == possible_ways
    with terms.context(tmp_path, Config(camera_motion=not is_video)) as context:
        assert (CameraMotion.create(context) is None) == is_video
