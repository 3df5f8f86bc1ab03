"""Standing a splat upright, and placing it on the earth."""

from dataclasses import replace

import msgspec
import numpy as np

from splattrain.geometry.bounds import surface_points, up_of
from splattrain.geometry.camera import NamedCamera
from splattrain.geometry.gaussians import moved_to
from splattrain.geometry.motion import as_trained, moved, moved_camera, moved_in_place
from splattrain.geometry.splat import Splat, shifted
from splattrain.geometry.world import IDENTITY, LEVEL_UP, UNKNOWN_WORLD, Similarity, levelling
from splattrain.scene.gps import GpsFit, UntrustedGpsError, fit_gps, read_fix
from splattrain.scene.scene import Scene
from splattrain.support.errors import SplatTrainError


def levelled(splat: Splat) -> Splat:
    level = moved_in_place(splat, levelling(up_of(splat)))
    return replace(level, world=msgspec.structs.replace(level.world, up=LEVEL_UP))


def in_scene(splat: Splat, scene: Scene) -> Splat:
    """In the coordinates of the scene that it was trained on, relative to that scene's offset."""
    splat = as_trained(splat)
    cameras = shifted(splat.cameras, splat.gaussians.offset - scene.offset)
    return Splat(moved_to(splat.gaussians, scene.offset), cameras, splat.world)


def with_cameras_of(splat: Splat, scene: Scene) -> Splat:
    """With the scene's cameras, moved as the splat has been since it was trained."""
    motion = splat.world.from_scene
    if motion == IDENTITY:
        world = scene.world if splat.world == UNKNOWN_WORLD else splat.world
        return Splat(moved_to(splat.gaussians, scene.offset), scene.named_cameras(), world)
    motion = (
        Similarity.of(translation=scene.offset).then(motion).then(Similarity.of(translation=-splat.gaussians.offset))
    )
    cameras = [NamedCamera(name, moved_camera(camera, motion)) for name, camera in scene.named_cameras()]
    return replace(splat, cameras=cameras)


def georeferenced(splat: Splat, scene: Scene) -> tuple[Splat, GpsFit]:
    """In metres east, down and north of an origin among the photos."""
    splat = in_scene(splat, scene)
    views = list({view.name: view for view in reversed(scene.views)}.values())
    paths = scene.photo_paths()
    points = scene.points.positions if len(scene.points.positions) else surface_points(splat)
    try:
        fit = fit_gps([view.camera for view in views], [read_fix(paths[view.name]) for view in views], points)
    except UntrustedGpsError as error:
        raise SplatTrainError(
            f"Cannot place {scene.label} by GPS: {error}. Use --level, and --scale with a distance that you know."
        ) from error
    splat = replace(splat, cameras=splat.cameras or scene.named_cameras())
    placed = moved(splat, Similarity.of(translation=-scene.offset).then(fit.to_metres), offset=np.zeros(3))
    return replace(placed, world=msgspec.structs.replace(placed.world, up=LEVEL_UP, earth=fit.origin)), fit
