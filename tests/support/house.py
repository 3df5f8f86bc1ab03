"""A splat of the ray-traced street, built without training, so that its true up, subject and sky are known."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from splattrain import Gaussians, Renderer
from splattrain.geometry.camera import NamedCamera, look_at
from splattrain.geometry.gaussians import SH_FACTORS, column_count
from splattrain.geometry.motion import moved
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import UNKNOWN_WORLD, Similarity
from tests.support import street

TILT = Similarity.of(2.5, Rotation.from_euler("xyz", [25, 70, -40], degrees=True), np.array([3.0, -1, 8]))
SKY_DISTANCE = 100


def blobs(means, colours, sizes, seed=0):
    """Nearly opaque, of uneven shapes, and with a colour that depends on the view."""
    random = np.random.default_rng(seed)
    splat = Gaussians(np.zeros((len(means), column_count(3)), np.float32))
    splat.means[:] = means
    splat.log_scales[:] = np.log(sizes).reshape(-1, 1) + random.uniform(-0.5, 0.3, (len(means), 3))
    splat.quaternions[:] = random.normal(size=(len(means), 4))
    splat.logit_opacities[:] = 2
    splat.sh[:, 0] = (np.asarray(colours) - 0.5) / SH_FACTORS[0]
    splat.sh[:, 1:] = random.normal(0, 0.08, (1, 15, 3)) + random.normal(0, 0.02, (len(means), 15, 3))
    return splat


def _surfaces(random):
    eyes = [street.camera_at(bearing, 5, 8).position for bearing in np.arange(8) * np.pi / 4]
    for eye in eyes:
        targets = np.concatenate([random.normal((0, -1, 0), 1, (600, 3)), random.uniform(-8, 8, (400, 3)) * (1, 0, 1)])
        rays = (targets - eye) / np.linalg.norm(targets - eye, axis=1, keepdims=True)
        colours, distances = street.trace(eye, rays)
        hit = np.isfinite(distances)
        yield np.hstack([eye + distances[hit, None] * rays[hit], colours[hit]])


@cache
def house(width=96):
    """Level. The cameras stand on half a circle and look up, so their mean up axis is far from true. Read only."""
    random = np.random.default_rng(0)
    points, colours = np.hsplit(np.concatenate(list(_surfaces(random))), 2)
    ground = blobs(points, colours, np.where(points[:, 1] < -0.01, 0.07, 0.2))
    rays = Rotation.random(300, random_state=0).apply([0, 0, 1])
    sky = blobs(SKY_DISTANCE * rays, street.sky_colour(rays), np.full(len(rays), SKY_DISTANCE / 12))
    cameras = []
    for index, camera in enumerate(street.walk_around(24, width)[:13]):
        rotation = look_at(camera.position, np.array([0, -2.6, 0]), street.UP)
        roll = Rotation.from_euler("z", random.normal(), degrees=True).as_matrix()
        cameras.append(NamedCamera(street.name_of(index), replace(camera, rotation=roll @ rotation)))
    return Splat(Gaussians(np.concatenate([ground.table, sky.table])), cameras)


def walked_round_house():
    cameras = [NamedCamera(street.name_of(index), camera) for index, camera in enumerate(street.walk_around(24, 96))]
    return replace(house(), cameras=cameras)


def tilted_house(width=96):
    """It does not know that it has been moved."""
    tilted = moved(house(width), TILT)
    return tilted.with_world(UNKNOWN_WORLD)


def is_sky(gaussians):
    return np.linalg.norm(gaussians.means, axis=1) > SKY_DISTANCE / 2


def pictures(gaussians, cameras):
    renderer = Renderer(gaussians, device="cpu")
    return np.array([renderer.render(camera) for camera in cameras], float)


def psnr(first, second):
    return 10 * np.log10(255**2 / max(1e-6, np.mean((np.asarray(first, float) - second) ** 2)))


def degrees_off_level(cameras):
    """How far the cameras of an edited house say that its down is from y."""
    down = cameras[0].rotation.T @ house().plain_cameras[0].rotation[:, 1]
    return np.degrees(np.arccos(min(1, down[1])))
