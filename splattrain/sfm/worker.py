"""One attempt at structure from motion, as a program.

It runs apart from splattrain because importing pycolmap replaces the SIGTERM handler, and its
OpenMP can clash with torch's. It imports nothing of splattrain. It reports progress on standard
output, in lines that start with "@", and ends when its standard input closes.
"""

import json
import os
import sys
import threading
from pathlib import Path

import pycolmap

_MATCH_ALL_UP_TO = 80  # photos; beyond that the first attempt matches only neighbours in name order


def _extraction_options(strength: int, threads: int) -> pycolmap.FeatureExtractionOptions:
    options = pycolmap.FeatureExtractionOptions()
    options.num_threads = threads
    if strength >= 1:
        options.sift.peak_threshold /= 3
    if strength >= 2:
        options.sift.estimate_affine_shape = True
        options.sift.domain_size_pooling = True
        options.sift.max_num_features *= 2
    return options


def _matching_options(strength: int, threads: int) -> pycolmap.FeatureMatchingOptions:
    options = pycolmap.FeatureMatchingOptions()
    options.num_threads = threads
    if strength >= 2:
        options.guided_matching = True
        options.sift.max_ratio = 0.9
    return options


def _mapping_options(strength: int, threads: int, photo_count: int) -> pycolmap.IncrementalPipelineOptions:
    options = pycolmap.IncrementalPipelineOptions()
    options.num_threads = threads
    options.random_seed = 0
    options.min_model_size = min(10, max(2, photo_count // 2))
    if strength >= 1:
        options.mapper.abs_pose_min_num_inliers = 15
        options.mapper.init_min_num_inliers = 50
    if strength >= 2:
        options.triangulation.ignore_two_view_tracks = False
    return options


def reconstruct(images: Path, work: Path, strength: int, one_camera: bool, threads: int) -> None:
    """Write the largest model to `work/model`, and last the names of its photos to `work/registered.json`.

    Each `strength` above 0 finds more, and takes longer.
    """
    database = work / "database.db"
    photo_count = sum(path.is_file() for path in images.rglob("*"))

    mode = pycolmap.CameraMode.SINGLE if one_camera else pycolmap.CameraMode.AUTO
    extraction = _extraction_options(strength, threads)
    pycolmap.extract_features(database, images, camera_mode=mode, extraction_options=extraction)

    matching = _matching_options(strength, threads)
    if photo_count <= _MATCH_ALL_UP_TO or strength >= 1:
        block_size = max(4, min(50, photo_count // 4))  # the log has a line for each block, which gives the progress
        pycolmap.match_exhaustive(database, matching, pycolmap.ExhaustivePairingOptions(block_size=block_size))
    else:
        pycolmap.match_sequential(database, matching)

    (work / "models").mkdir()
    models = pycolmap.incremental_mapping(
        database,
        images,
        work / "models",
        _mapping_options(strength, threads, photo_count),
        initial_image_pair_callback=lambda: print("@started", flush=True),
        next_image_callback=lambda: print("@placed", flush=True),
    )
    registered = []
    if models:
        best = max(models.values(), key=lambda model: model.num_reg_images())
        (work / "model").mkdir()
        best.write(work / "model")
        registered = [best.image(image_id).name for image_id in best.reg_image_ids()]
    (work / "registered.json").write_text(json.dumps(registered))


def exit_with_parent() -> None:
    """The parent holds the other end of standard input, and the system closes that however the parent ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=exit_with_parent, daemon=True).start()
    images, work, strength, one_camera, threads = sys.argv[1:]
    reconstruct(Path(images), Path(work), int(strength), one_camera == "1", int(threads))
