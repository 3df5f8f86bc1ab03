"""Standing a splat upright, bringing it together with its scene, and placing it on the earth."""

from dataclasses import replace

import msgspec
import numpy as np

from splattrain.geometry.bounds import surface_points, up_of
from splattrain.geometry.camera import NamedCamera
from splattrain.geometry.motion import moved, moved_camera, moved_in_place
from splattrain.geometry.scene_poses import as_poses
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import IDENTITY, LEVEL_UP, Georeference, Similarity, World, as_vector, levelling
from splattrain.rendering.scene_match import motion_from
from splattrain.scene.gps import GpsFit, UntrustedGpsError, fit_gps, read_fix
from splattrain.scene.scene import Scene
from splattrain.support.errors import SplatTrainError


def with_up(splat: Splat, direction: np.ndarray) -> Splat:
    """No Gaussian moves. A splat that is placed on the earth is tilted there, so that its map follows too."""
    up = direction / np.linalg.norm(direction)
    earth = splat.world.earth
    if earth is not None:
        to_metres = earth.to_metres.then(levelling(earth.to_metres.rotation.apply(up)))
        earth = msgspec.structs.replace(earth, to_metres=to_metres)
    return splat.with_world(msgspec.structs.replace(splat.world, up=as_vector(up), earth=earth))


def levelled(splat: Splat) -> Splat:
    level = moved_in_place(splat, levelling(up_of(splat)))
    return level.with_world(msgspec.structs.replace(level.world, up=LEVEL_UP))


def _tied_to(scene: Scene, splat: Splat, name: object) -> Splat:
    """With this scene as its own, and with what the scene knows of the world and the splat does not."""
    motion = motion_from(scene, splat, name)
    own = splat.world
    scenes = scene.world.after(motion)
    world = World(
        up=own.up or scenes.up,
        earth=own.earth or scenes.earth,
        from_scene=motion,
        scene_poses=as_poses(scene.pose_fingerprint),
        dome=own.dome,
        metres_per_unit=own.metres_per_unit or scenes.metres_per_unit,
    )
    return splat.with_world(world)


def in_scene(splat: Splat, scene: Scene, name: object) -> Splat:
    """In the coordinates of its scene, relative to that scene's offset. Another scene is refused, with this `name`."""
    splat = _tied_to(scene, splat, name)
    placed = moved(splat, splat.world.from_scene.inverse(), offset=scene.offset)
    return placed.with_world(msgspec.structs.replace(placed.world, from_scene=IDENTITY))


def with_cameras_of(splat: Splat, scene: Scene, name: object) -> Splat:
    """With the scene's cameras, moved as the splat has been since it was trained."""
    if splat.world.from_scene == IDENTITY:
        return replace(in_scene(splat, scene, name), cameras=scene.named_cameras())
    splat = _tied_to(scene, splat, name)
    motion = splat.world.from_scene.between_offsets(scene.offset, splat.gaussians.offset)
    cameras = [NamedCamera(view.name, moved_camera(view.camera, motion)) for view in scene.views]
    return replace(splat, cameras=cameras)


def _fit_gps(splat: Splat, scene: Scene) -> GpsFit:
    views = list({view.name: view for view in reversed(scene.views)}.values())
    paths = scene.photo_paths()
    points = scene.points.positions if len(scene.points.positions) else surface_points(splat)
    up = None if splat.world.up is None else np.array(splat.world.up)
    try:
        return fit_gps([view.camera for view in views], [read_fix(paths[view.name]) for view in views], points, up)
    except UntrustedGpsError as error:
        raise SplatTrainError(
            f"Cannot place {scene.label} by GPS: {error}. Use --level, and --scale with a distance that you know."
        ) from error


def placed_on_earth(splat: Splat, scene: Scene, to_metres: Similarity, origin: Georeference) -> Splat:
    """A splat in its scene's coordinates, which `to_metres` takes to metres east, down and north of the origin."""
    splat = replace(splat, cameras=splat.cameras or scene.named_cameras())
    placed = moved(splat, to_metres, offset=np.zeros(3))
    return placed.with_world(msgspec.structs.replace(placed.world, up=LEVEL_UP, earth=origin, metres_per_unit=1.0))


def georeferenced(splat: Splat, scene: Scene, name: object) -> tuple[Splat, GpsFit | None]:
    """In metres east, down and north of an origin among the photos. A scene that states its place needs no fit."""
    splat = in_scene(splat, scene, name)
    if earth := scene.world.earth:
        return placed_on_earth(splat, scene, earth.to_metres, msgspec.structs.replace(earth, to_metres=IDENTITY)), None
    fit = _fit_gps(splat, scene)
    return placed_on_earth(splat, scene, Similarity.of(translation=-scene.offset).then(fit.to_metres), fit.origin), fit
