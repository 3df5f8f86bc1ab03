"""Turning a new model level and, where its photos have GPS, into metres with north along z."""

from collections.abc import Callable
from pathlib import Path

from splattrain.geometry.camera import Camera
from splattrain.geometry.vertical import true_up
from splattrain.geometry.world import LEVEL_UP, World, levelling
from splattrain.scene.gps import UntrustedGpsError, fit_gps, read_fix
from splattrain.scene.model import Report
from splattrain.scene.readers import colmap
from splattrain.scene.world_file import write_world
from splattrain.sfm.child import run_step


def align_model(
    model: Path, target: Path, images: Path, say: Callable[[str], None], warn: Callable[[str], None]
) -> None:
    """Write the aligned model to the folder `target`."""
    reconstruction = colmap.read_colmap(colmap.model_files(model) or {}, Report())
    points = reconstruction.points.positions
    # Only the poses matter here.
    cameras = [Camera(1, 1, 1, 1, 0, 0, photo.rotation, photo.position) for photo in reconstruction.photos]
    fixes = [read_fix(images / photo.name) for photo in reconstruction.photos]
    try:
        fit = fit_gps(cameras, fixes, points)
    except UntrustedGpsError as error:
        motion, earth = levelling(true_up(cameras, points)), None
        say(f"Levelled the scene. It is not in metres: {error}" if any(fixes) else "Levelled the scene")
    else:
        motion, earth = fit.to_metres, fit.origin
        say(f"Levelled the scene. {fit}")
        if fit.warning:
            warn(fit.warning)
    run_step(
        "move",
        model.parent,
        model=model,
        target=target,
        scale=motion.scale,
        turn=motion.rotation_vector,
        shift=motion.translation,
    )
    write_world(target, World(LEVEL_UP, earth))
