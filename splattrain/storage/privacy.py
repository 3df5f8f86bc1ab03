"""Leaving out what an export should not tell: the place on earth, paths, and the photos' names."""

from dataclasses import replace

import msgspec
import numpy as np

from splattrain.geometry.camera import NamedCamera
from splattrain.geometry.scene_poses import as_poses, moved_poses
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import FAR, IDENTITY, Similarity, World, as_vector
from splattrain.settings.config import PATH_SETTINGS, Config, to_table
from splattrain.settings.migrate import SETTINGS_VERSION
from splattrain.storage.run import Run
from splattrain.storage.splat_file import SplatFile

ANONYMOUS_CAMERA = "view"
_EARTH_RADII = (6.3e6, 6.5e6)  # metres
_PARALLEL = 0.999  # a cosine
_ROUGH_DECIMALS = 2  # of a direction: about half a degree, which the look of a splat tells anyway


def _origin_in_scene(splat: Splat) -> np.ndarray:
    return splat.world.from_scene.inverse().apply(splat.gaussians.offset)


def _has_map_coordinates(splat: Splat) -> bool:
    """Such as UTM or ECEF, its own or its scene's. They tell a place as well as a latitude and longitude do."""
    positions = np.vstack([_origin_in_scene(splat), *(pose[:3] for pose in splat.world.scene_poses)])
    return bool(splat.gaussians.offset.any() or np.abs(positions).max() > FAR)


def _is_geocentric(splat: Splat) -> bool:
    """Whether its scene is in ECEF, where up points away from the origin."""
    world = splat.world
    if world.up is None or not world.scene_poses:
        return False
    position = np.array(world.scene_poses[0][:3])
    radius = np.linalg.norm(position)
    up_in_scene = world.from_scene.rotation.inv().apply(world.up)
    return bool(_EARTH_RADII[0] < radius < _EARTH_RADII[1] and up_in_scene @ position > _PARALLEL * radius)


def _without_exact_up(world: World) -> World:
    """In ECEF, up is a latitude and a longitude. So is the turn by which a splat was levelled from there."""
    up = np.round(np.array(world.up), _ROUGH_DECIMALS)
    world = msgspec.structs.replace(world, up=as_vector(up / np.linalg.norm(up)))
    if any(world.from_scene.rotation_vector):
        return msgspec.structs.replace(world, from_scene=IDENTITY, scene_poses=())
    return world


def has_location(splat: Splat) -> bool:
    return splat.world.earth is not None or _has_map_coordinates(splat)


def without_location(splat: Splat) -> Splat:
    """Map coordinates become relative to the splat's own origin. Given the scene, its cameras tell where that was."""
    world = splat.world
    if not _has_map_coordinates(splat):
        return splat.with_world(msgspec.structs.replace(world, earth=None, metres_per_unit=world.unit_in_metres))
    poses = moved_poses(np.reshape(world.scene_poses, (-1, 6)), Similarity.of(translation=-_origin_in_scene(splat)))
    from_scene = Similarity(world.from_scene.scale, world.from_scene.rotation_vector)
    local = World(
        up=world.up,
        from_scene=from_scene,
        scene_poses=as_poses(poses),
        dome=None if world.dome is None else world.dome.after(Similarity.of(translation=-splat.gaussians.offset)),
        metres_per_unit=world.unit_in_metres,
    )
    if _is_geocentric(splat):
        local = _without_exact_up(local)
    return replace(splat, gaussians=replace(splat.gaussians, offset=np.zeros(3), world=local))


def _anonymous_config(config: Config, run: Run) -> Config:
    if config.images is not None:  # the size was relative to that folder's photos
        config = config.replace(**run.sizes.as_settings())
    return config.replace(val_image=None, **dict.fromkeys(PATH_SETTINGS))


def anonymous(opened: SplatFile) -> SplatFile:
    """Only what is listed here is kept, so that a field which is added to the record does not leak."""
    cameras = [NamedCamera(ANONYMOUS_CAMERA, camera) for _, camera in opened.splat.cameras]
    splat = replace(opened.splat, cameras=cameras)
    run = opened.run
    if run is None or opened.config is None:
        return SplatFile(splat)
    config = _anonymous_config(opened.config, run)
    anonymous_run = Run(
        id=run.id,
        step=run.step,
        finished=run.finished,
        settings_version=SETTINGS_VERSION,
        settings=to_table(config),
        sizes=run.sizes,
        loss=run.loss,
        held_out=run.held_out,
        scores=[replace(score, name=ANONYMOUS_CAMERA) for score in run.scores],
    )
    return SplatFile(splat, anonymous_run, config)


def describe_record(opened: SplatFile) -> str:
    """What its record tells, in words for the user."""
    contents = []
    if has_location(opened.splat):
        contents.append("the place on earth")
    if any(name != ANONYMOUS_CAMERA for name, _ in opened.splat.cameras):
        contents.append("the photos' names")
    if opened.run is not None and opened.run.scene is not None:
        contents.append("the path to the scene")
    if not contents:
        return "its record, for splattrain. It holds no place on earth, path or name of a photo"
    return f"its record, for splattrain. It holds what you may not want to hand on: {', '.join(contents)}"
