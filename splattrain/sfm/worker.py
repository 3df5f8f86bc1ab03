"""One step of structure from motion, as a program.

It runs apart from splattrain because importing pycolmap replaces the SIGTERM handler, and its OpenMP can clash with
torch's. It imports nothing of splattrain. A line of JSON on standard input names the step and its arguments. The result
goes to standard output as JSON, in a line that starts with "@". It ends when its standard input closes.
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

_SEED = 0
_PAIRS_A_LOG_LINE = 50
_FEWEST_POINTS = 15  # in a photo that the global mapper placed
_FEWEST_RIG_POINTS = 50  # that both lenses of a rig have seen, for their offset to be refined
_TRACKS_A_PHOTO = 200  # that the global mapper places the cameras by; it triangulates the rest afterwards
# COLMAP's settings, as the retries change them.
_PEAK_THRESHOLD_DIVISOR = 3
_FEATURE_COUNT_FACTOR = 2
_LOOSE_RATIO_TEST = 0.9
_FEWEST_POSE_INLIERS = 15
_FEWEST_FIRST_PAIR_INLIERS = 50


def _extraction_options(strength: int, threads: int) -> pycolmap.FeatureExtractionOptions:
    options = pycolmap.FeatureExtractionOptions()
    options.num_threads = threads
    if strength >= 1:
        options.sift.peak_threshold /= _PEAK_THRESHOLD_DIVISOR
    if strength >= 2:
        options.sift.estimate_affine_shape = True
        options.sift.domain_size_pooling = True
        options.sift.max_num_features *= _FEATURE_COUNT_FACTOR
    return options


def extract(database: str, images: str, masks: str, cameras: list[dict[str, Any]], strength: int, threads: int) -> None:
    """Each of `cameras` has its photos' names, a model and its first parameters. Each `strength` finds more."""
    for camera in cameras:
        reader = pycolmap.ImageReaderOptions(camera_model=camera["model"], camera_params=camera["parameters"])
        if os.path.isdir(masks):
            reader.mask_path = masks
        pycolmap.extract_features(
            database,
            images,
            image_names=camera["names"],
            camera_mode=pycolmap.CameraMode.SINGLE,
            reader_options=reader,
            extraction_options=_extraction_options(strength, threads),
        )


def _add_rig(database: pycolmap.Database, moments: list[list[pycolmap.Image]], roll: float) -> None:
    first, second = (image.data_id.sensor_id for image in moments[0])
    half_turn = pycolmap.Rotation3d(np.array([0, np.pi, 0]))
    rig = pycolmap.Rig()
    rig.add_ref_sensor(first)
    rig.add_sensor(second, pycolmap.Rigid3d(pycolmap.Rotation3d(np.array([0, 0, roll])) * half_turn, np.zeros(3)))
    rig_id = database.write_rig(rig)
    for images in moments:
        frame = pycolmap.Frame(rig_id=rig_id)
        for image in images:
            frame.add_data_id(image.data_id)
        database.write_frame(frame)


def _add_rigs(database: pycolmap.Database, images: dict[str, pycolmap.Image], rigs: list[Any]) -> None:
    """Each photo has been given a frame of its own, and each camera a rig. Those of the pairs make way."""
    paired = {images[name].camera_id for moments, _ in rigs for name in moments[0]}
    other_rigs = [rig for rig in database.read_all_rigs() if rig.ref_sensor_id.id not in paired]
    other_ids = {rig.rig_id for rig in other_rigs}
    other_frames = [frame for frame in database.read_all_frames() if frame.rig_id in other_ids]
    database.clear_frames()
    database.clear_rigs()
    for rig in other_rigs:
        database.write_rig(rig, use_rig_id=True)
    for frame in other_frames:
        database.write_frame(frame, use_frame_id=True)
    for moments, roll in rigs:
        _add_rig(database, [[images[name] for name in names] for names in moments], roll)


def describe(database: str, corrections: list[tuple[list[str], float]], rigs: list[Any]) -> None:
    """Multiply the focal length of each set of photos by its correction, and tie each rig's lenses together."""
    with pycolmap.Database.open(database) as opened, pycolmap.DatabaseTransaction(opened):
        images = {image.name: image for image in opened.read_all_images()}
        for names, correction in corrections:
            for camera_id in {images[name].camera_id for name in names if name in images}:
                camera = opened.read_camera(camera_id)
                camera.focal_length *= correction
                opened.update_camera(camera)
        if rigs:
            _add_rigs(opened, images, rigs)


@contextlib.contextmanager
def _named_by_id(database: str) -> Iterator[None]:
    """COLMAP's list of pairs goes by name, and cannot hold one with a space."""

    def rename(names: dict[int, str]) -> None:
        with pycolmap.Database.open(database) as opened, pycolmap.DatabaseTransaction(opened):
            for image in opened.read_all_images():
                image.name = names[image.image_id]
                opened.update_image(image)

    with pycolmap.Database.open(database) as opened:
        names = {image.image_id: image.name for image in opened.read_all_images()}
    rename({image_id: str(image_id) for image_id in names})
    yield
    rename(names)


def match(database: str, pairs: list[list[int]], strength: int, threads: int) -> None:
    options = pycolmap.FeatureMatchingOptions()
    options.num_threads = threads
    if strength >= 2:
        options.guided_matching = True
        options.sift.max_ratio = _LOOSE_RATIO_TEST
    verification = pycolmap.TwoViewGeometryOptions()
    verification.ransac.random_seed = _SEED
    with tempfile.TemporaryDirectory(dir=Path(database).parent) as folder, _named_by_id(database):
        listing = Path(folder, "pairs.txt")
        listing.write_text("".join(f"{first} {second}\n" for first, second in pairs))
        pairing = pycolmap.ImportedPairingOptions(match_list_path=listing, block_size=_PAIRS_A_LOG_LINE)
        pycolmap.match_image_pairs(database, options, pairing, verification)


def _refine_rigs(model: pycolmap.Reconstruction, threads: int) -> None:
    """The mappers hold each rig as it was measured. If no point ties its lenses, their offset would drift freely."""
    rigs = {rig_id: rig for rig_id, rig in model.rigs.items() if rig.num_sensors() > 1}
    if not rigs:
        return
    camera_of = {image_id: image.camera_id for image_id, image in model.images.items()}
    seen_by = [{camera_of[each.image_id] for each in point.track.elements} for point in model.points3D.values()]
    config = pycolmap.BundleAdjustmentConfig()
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    for image_id in model.reg_image_ids():
        config.add_image(image_id)
    other_cameras = set(model.cameras)
    for rig in rigs.values():
        cameras = {sensor.id for sensor in rig.sensor_ids()}
        other_cameras -= cameras
        if sum(cameras <= each for each in seen_by) < _FEWEST_RIG_POINTS:
            for sensor in rig.non_ref_sensors:
                config.set_constant_sensor_from_rig_pose(sensor)
    for camera_id in other_cameras:
        config.set_constant_cam_intrinsics(camera_id)
    options = pycolmap.BundleAdjustmentOptions(refine_principal_point=True)  # a circle is seldom quite in the middle
    options.ceres.loss_function_type = pycolmap.LossFunctionType.HUBER
    options.ceres.solver_options.num_threads = threads
    pycolmap.create_default_bundle_adjuster(options, config, model).solve()
    model.update_point_3d_errors()


def _keep_largest(models: dict[int, pycolmap.Reconstruction], folder: str, threads: int) -> list[str]:
    """Write it to `folder`, and give the names of its photos."""
    if not models:
        return []
    model = max(models.values(), key=lambda each: each.num_reg_images())
    for frame_id in list(model.reg_frame_ids()):
        if sum(model.image(data.id).num_points3D for data in model.frame(frame_id).data_ids) < _FEWEST_POINTS:
            model.deregister_frame(frame_id)
    _refine_rigs(model, threads)
    os.makedirs(folder, exist_ok=True)
    model.write(folder)
    return [model.image(image_id).name for image_id in model.reg_image_ids()]


def map_globally(database: str, images: str, model: str, ignored: list[list[int]], threads: int) -> list[str]:
    """Place all cameras at once, without the `ignored` pairs. It changes the database, and so works on a copy."""
    options = pycolmap.GlobalPipelineOptions(num_threads=threads, random_seed=_SEED, multiple_models=False)
    options.mapper.track_required_tracks_per_view = _TRACKS_A_PHOTO
    options.mapper.refine_sensor_from_rig = False
    with tempfile.TemporaryDirectory(dir=Path(database).parent) as folder:
        copy = shutil.copy(database, folder)
        with pycolmap.Database.open(copy) as opened, pycolmap.DatabaseTransaction(opened):
            for first, second in ignored:
                opened.delete_two_view_geometry(first, second)
        pycolmap.calibrate_view_graph(copy, pycolmap.ViewGraphCalibrationOptions(random_seed=_SEED))
        return _keep_largest(pycolmap.global_mapping(copy, images, folder, options), model, threads)


def map_incrementally(database: str, images: str, model: str, start: str, strength: int, threads: int) -> list[str]:
    """Add one camera at a time, to the model in `start` if there is one."""
    options = pycolmap.IncrementalPipelineOptions(num_threads=threads, random_seed=_SEED, min_model_size=2)
    options.multiple_models = not start
    options.fix_existing_frames = bool(start)
    options.ba_refine_sensor_from_rig = False
    if strength >= 1:
        options.mapper.abs_pose_min_num_inliers = _FEWEST_POSE_INLIERS
        options.mapper.init_min_num_inliers = _FEWEST_FIRST_PAIR_INLIERS
    if strength >= 2:
        options.triangulation.ignore_two_view_tracks = False
    with tempfile.TemporaryDirectory(dir=Path(database).parent) as folder:
        return _keep_largest(pycolmap.incremental_mapping(database, images, folder, options, start), model, threads)


def _misfit(database: pycolmap.Database, model: pycolmap.Reconstruction, ids: list[int]) -> float | None:
    if not all(model.exists_image(image_id) and model.image(image_id).has_pose for image_id in ids):
        return None
    first, second = (model.image(image_id) for image_id in ids)
    first_points, second_points = (database.read_keypoints(image_id)[:, :2] for image_id in ids)
    geometry = database.read_two_view_geometry(*ids)
    if not pycolmap.estimate_two_view_geometry_pose(first.camera, first_points, second.camera, second_points, geometry):
        return None
    modelled = second.cam_from_world().rotation * first.cam_from_world().rotation.inverse()
    return float(np.degrees(modelled.angle_to(geometry.cam2_from_cam1.rotation)))


def misfits(database: str, model: str, pairs: list[list[int]]) -> list[float | None]:
    """For each pair, the degrees between the turn that its matches give and the model's, if both are known."""
    reconstruction = pycolmap.Reconstruction(model)
    with pycolmap.Database.open(database) as opened:
        return [_misfit(opened, reconstruction, pair) for pair in pairs]


def move(model: str, target: str, scale: float, turn: list[float], shift: list[float]) -> None:
    reconstruction = pycolmap.Reconstruction(model)
    reconstruction.transform(pycolmap.Sim3d(scale, pycolmap.Rotation3d(np.array(turn)), np.array(shift)))
    os.makedirs(target, exist_ok=True)
    reconstruction.write(target)


_STEPS: dict[str, Callable[..., object]] = {
    "extract": extract,
    "describe": describe,
    "match": match,
    "map_globally": map_globally,
    "map_incrementally": map_incrementally,
    "misfits": misfits,
    "move": move,
}


def exit_with_parent() -> None:
    """The parent holds the other end of standard input, and the system closes that however the parent ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    pycolmap.logging.logtostderr = True  # and not to files in the temporary folder, which nothing would remove
    step, arguments = json.loads(sys.stdin.readline())
    threading.Thread(target=exit_with_parent, daemon=True).start()
    print("\n@" + json.dumps(_STEPS[step](**arguments)), flush=True)
