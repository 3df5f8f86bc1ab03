"""The demo scene: three balls on a tiled table, ray traced with shadows and highlights."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from splattrain.geometry.camera import Camera, look_at
from splattrain.support.files import atomic_write
from splattrain.support.system import thread_count
from splattrain.support.threads import in_order


class _Ball(NamedTuple):
    radius: float
    x: float  # on the table
    z: float
    colour: tuple[float, float, float]
    other_colour: tuple[float, float, float]  # of every second stripe

    @property
    def centre(self) -> np.ndarray:
        return np.array([self.x, -self.radius, self.z])


class Traced(NamedTuple):
    """For each ray."""

    colour: np.ndarray  # in [0, 1]; black where nothing is hit
    point: np.ndarray
    hit: np.ndarray


class _Surface(NamedTuple):
    """What each ray meets first."""

    distance: np.ndarray  # infinite where it meets nothing
    albedo: np.ndarray
    normal: np.ndarray
    gloss: np.ndarray


MARK = "made-by-splattrain-demo"
UP = np.array([0.0, -1.0, 0.0])

_LIGHT = np.array([0.45, -0.8, -0.4]) / np.linalg.norm([0.45, -0.8, -0.4])  # the direction towards it
_AMBIENT = 0.4
_DIFFUSE = 0.65
_SHININESS = 24
_SHADOW_BIAS = 1e-4

_TABLE_RADIUS = 2.2
_TILES_PER_UNIT = 2
_LIGHT_TILE = (0.85, 0.82, 0.75)
_DARK_TILE = (0.3, 0.33, 0.4)

_BALLS = (
    _Ball(radius=0.62, x=-0.55, z=0.2, colour=(0.9, 0.2, 0.15), other_colour=(0.98, 0.9, 0.75)),
    _Ball(radius=0.45, x=0.75, z=0.45, colour=(0.1, 0.35, 0.85), other_colour=(0.3, 0.8, 0.9)),
    _Ball(radius=0.33, x=0.3, z=-0.8, colour=(0.95, 0.7, 0.1), other_colour=(0.2, 0.6, 0.25)),
)
_BALL_GLOSS = 0.45
_STRIPE_AXIS = (0.4, 0.9, 0.2)
_STRIPE_FREQUENCY = 9

_RING_RADIUS = 4.4
_TARGET = 0.15 * UP
_FOCAL_OVER_WIDTH = 1.1
_POINTS_PER_CAMERA = 100
_POINT_NOISE = 0.005


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("...i,...i", first, second))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.sqrt(_dot(vectors, vectors))[..., None])


def _distance_to(ball: _Ball, origins: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """How far each unit ray goes before it meets the ball; infinity if it does not."""
    to_centre = ball.centre - origins
    along = _dot(to_centre, rays)
    half_chord_squared = ball.radius**2 - _dot(to_centre, to_centre) + along**2
    meets = (half_chord_squared > 0) & (along > 0)
    return np.where(meets, along - np.sqrt(np.abs(half_chord_squared)), np.inf)


def _table(origin: np.ndarray, rays: np.ndarray) -> _Surface:
    distance = -origin[1] / np.maximum(rays[..., 1], 1e-9)  # to the plane y = 0
    x, _, z = np.moveaxis(origin + distance[..., None] * rays, -1, 0)
    is_light = (np.floor(x * _TILES_PER_UNIT) + np.floor(z * _TILES_PER_UNIT)) % 2 > 0
    return _Surface(
        distance=np.where(np.hypot(x, z) < _TABLE_RADIUS, distance, np.inf),
        albedo=np.where(is_light[..., None], _LIGHT_TILE, _DARK_TILE),
        normal=np.broadcast_to(UP, rays.shape).copy(),
        gloss=np.zeros(distance.shape),
    )


def _add_ball(surface: _Surface, ball: _Ball, origin: np.ndarray, rays: np.ndarray) -> None:
    distance = _distance_to(ball, origin, rays)
    is_nearer = distance < surface.distance
    points = origin + distance[is_nearer, None] * rays[is_nearer]
    normal = (points - ball.centre) / ball.radius
    in_stripe = np.sin(_STRIPE_FREQUENCY * normal @ _STRIPE_AXIS) > 0
    surface.distance[is_nearer] = distance[is_nearer]
    surface.albedo[is_nearer] = np.where(in_stripe[:, None], ball.colour, ball.other_colour)
    surface.normal[is_nearer] = normal
    surface.gloss[is_nearer] = _BALL_GLOSS


def _shade(surface: _Surface, points: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """Blinn-Phong, with the balls' shadows."""
    above_surface = points + _SHADOW_BIAS * surface.normal
    is_lit = np.ones(surface.distance.shape, bool)
    for ball in _BALLS:
        is_lit &= np.isinf(_distance_to(ball, above_surface, _LIGHT))
    shines = is_lit & (surface.gloss > 0)
    halfway = _unit(_LIGHT - rays[shines])
    specular = np.zeros(is_lit.shape)
    specular[shines] = surface.gloss[shines] * _dot(surface.normal[shines], halfway).clip(0) ** _SHININESS
    diffuse = np.where(is_lit, _DIFFUSE * (surface.normal @ _LIGHT).clip(0), 0)
    return np.asarray(surface.albedo * (_AMBIENT + diffuse)[..., None] + specular[..., None])


def trace_rays(origin: np.ndarray, rays: np.ndarray) -> Traced:
    rays = _unit(rays)
    surface = _table(origin, rays)
    for ball in _BALLS:
        _add_ball(surface, ball, origin, rays)
    hit = np.isfinite(surface.distance)
    points = origin + np.where(hit, surface.distance, 0)[..., None] * rays
    colour = np.where(hit[..., None], _shade(surface, points, rays), 0)
    return Traced(colour.clip(0, 1), points, hit)


def trace(camera: Camera, u: np.ndarray, v: np.ndarray) -> Traced:
    """The rays through these pixel positions."""
    rays = np.stack([(u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy, np.ones_like(u)], -1)
    return trace_rays(camera.position, rays @ camera.rotation)


def photograph(camera: Camera) -> np.ndarray:
    """uint8 `[H, W, 3]`, from four rays a pixel."""
    v, u = (np.mgrid[: 2 * camera.height, : 2 * camera.width] + 0.5) / 2
    samples = trace(camera, u, v).colour
    colour = np.mean([samples[row::2, column::2] for row in range(2) for column in range(2)], axis=0)
    return np.asarray((colour * 255).round().astype(np.uint8))


def ring_of_cameras(count: int, width: int, height: int) -> list[Camera]:
    focal = _FOCAL_OVER_WIDTH * width
    cameras = []
    for index in range(count):
        azimuth = 2 * np.pi * index / count
        elevation = 0.5 + 0.17 * np.sin(2.4 * index)  # steps of the golden angle, so the heights do not repeat
        direction = [np.sin(azimuth) * np.cos(elevation), -np.sin(elevation), -np.cos(azimuth) * np.cos(elevation)]
        position = _RING_RADIUS * np.array(direction)
        rotation = look_at(position, _TARGET, UP)
        cameras.append(Camera(width, height, focal, focal, width / 2, height / 2, rotation, position))
    return cameras


def surface_points(cameras: list[Camera], each: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions and uint8 colours, as structure from motion would find them."""
    random = np.random.default_rng(0)
    positions = []
    colours = []
    for camera in cameras:
        u = random.random(each) * camera.width
        v = random.random(each) * camera.height
        colour, points, hit = trace(camera, u, v)
        positions.append(points[hit] + random.normal(0, _POINT_NOISE, (hit.sum(), 3)))
        colours.append((colour[hit] * 255).astype(np.uint8))
    return np.concatenate(positions), np.concatenate(colours)


def _line(*fields: object) -> str:
    return " ".join(map(str, fields)) + "\n"


def _write_lines(path: Path, lines: list[str]) -> None:
    with atomic_write(path) as file:
        file.write("".join(lines).encode())


def write_colmap_scene(
    folder: Path, cameras: list[Camera], photos: Iterable[np.ndarray], positions: np.ndarray, colours: np.ndarray
) -> None:
    """A COLMAP text model and its photos. The cameras share one lens."""
    camera_id = 1
    image_lines = []
    for image_id, (camera, photo) in enumerate(zip(cameras, photos, strict=True), 1):
        name = f"{image_id:04d}.png"
        with atomic_write(folder / "images" / name) as file:
            Image.fromarray(photo).save(file, "PNG")
        x, y, z, w = Rotation.from_matrix(camera.rotation).as_quat()
        translation = -camera.rotation @ camera.position
        image_lines.append(_line(image_id, w, x, y, z, *translation, camera_id, name))
        image_lines.append(_line())  # no observations

    lens = cameras[0]
    camera_line = _line(camera_id, "PINHOLE", lens.width, lens.height, lens.fx, lens.fy, lens.cx, lens.cy)
    points = zip(positions, colours, strict=True)
    error = 0
    point_lines = [_line(point_id, *position, *colour, error) for point_id, (position, colour) in enumerate(points, 1)]
    model = folder / "sparse" / "0"
    _write_lines(model / "cameras.txt", [camera_line])
    _write_lines(model / "images.txt", image_lines)
    _write_lines(model / "points3D.txt", point_lines)


def write_demo_scene(folder: Path, count: int = 32, width: int = 256, height: int = 192) -> None:
    _write_lines(folder / MARK, [])
    cameras = ring_of_cameras(count, width, height)
    positions, colours = surface_points(cameras, _POINTS_PER_CAMERA)
    write_colmap_scene(folder, cameras, in_order(photograph, cameras, thread_count()), positions, colours)
