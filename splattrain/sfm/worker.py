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


def reconstruct(images: Path, work: Path, strength: int, one_camera: bool, threads: int) -> None:
    """Write the largest model to `work/model`, and last the names of its photos to `work/registered.json`.

    Each `strength` above 0 finds more, and takes longer.
    """
    database, count = work / "database.db", sum(path.is_file() for path in images.rglob("*"))
    extraction, matching = pycolmap.FeatureExtractionOptions(), pycolmap.FeatureMatchingOptions()
    mapping = pycolmap.IncrementalPipelineOptions()
    extraction.num_threads = matching.num_threads = mapping.num_threads = threads
    mapping.random_seed, mapping.min_model_size = 0, min(10, max(2, count // 2))
    if strength >= 1:
        extraction.sift.peak_threshold /= 3
        mapping.mapper.abs_pose_min_num_inliers, mapping.mapper.init_min_num_inliers = 15, 50
    if strength >= 2:
        extraction.sift.estimate_affine_shape = extraction.sift.domain_size_pooling = True
        extraction.sift.max_num_features *= 2
        matching.guided_matching, matching.sift.max_ratio = True, 0.9
        mapping.triangulation.ignore_two_view_tracks = False

    mode = pycolmap.CameraMode.SINGLE if one_camera else pycolmap.CameraMode.AUTO
    pycolmap.extract_features(database, images, camera_mode=mode, extraction_options=extraction)
    if count <= _MATCH_ALL_UP_TO or strength >= 1:
        blocks = pycolmap.ExhaustivePairingOptions(block_size=max(4, min(50, count // 4)))
        pycolmap.match_exhaustive(database, matching, blocks)
    else:
        pycolmap.match_sequential(database, matching)
    (work / "models").mkdir()
    models = pycolmap.incremental_mapping(
        database, images, work / "models", mapping,
        initial_image_pair_callback=lambda: print("@started", flush=True),
        next_image_callback=lambda: print("@placed", flush=True),
    )  # fmt: skip
    registered = []
    if best := max(models.values(), key=lambda model: model.num_reg_images(), default=None):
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
    reconstruct(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4] == "1", int(sys.argv[5]))
