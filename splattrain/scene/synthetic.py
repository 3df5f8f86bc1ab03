"""The demo scene: three balls on a tiled table, ray traced with shadows and highlights."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from splattrain.camera import Camera, look_at
from splattrain.files import atomic_write
from splattrain.formats.pictures import save_picture

MARK = "made-by-splattrain-demo"
UP = np.array([0.0, -1.0, 0.0])
_LIGHT = np.array([0.45, -0.8, -0.4]) / np.linalg.norm([0.45, -0.8, -0.4])
_TABLE_RADIUS = 2.2
_BALLS = (  # radius, x and z on the table, and two colours
    (0.62, (-0.55, 0.2), (0.9, 0.2, 0.15), (0.98, 0.9, 0.75)),
    (0.45, (0.75, 0.45), (0.1, 0.35, 0.85), (0.3, 0.8, 0.9)),
    (0.33, (0.3, -0.8), (0.95, 0.7, 0.1), (0.2, 0.6, 0.25)),
)


def _reach(origins: np.ndarray, rays: np.ndarray, radius: float, centre: np.ndarray) -> np.ndarray:
    """How far each unit ray goes before it meets the sphere; infinity if it does not."""
    along = np.sum((centre - origins) * rays, -1)
    inside = radius**2 - np.sum((centre - origins) ** 2, -1) + along**2
    return np.where((inside > 0) & (along > 0), along - np.sqrt(np.abs(inside)), np.inf)


def trace(camera: Camera, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the rays through these pixel positions: colour, the point hit, and whether there is one."""
    rays = np.stack([(u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy, np.ones_like(u)], -1) @ camera.rotation
    return trace_rays(camera.position, rays)


def trace_rays(origin: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rays = rays / np.linalg.norm(rays, axis=-1, keepdims=True)
    distance = -origin[1] / np.maximum(rays[..., 1], 1e-9)
    x, _, z = np.moveaxis(origin + distance[..., None] * rays, -1, 0)
    distance = np.where(np.hypot(x, z) < _TABLE_RADIUS, distance, np.inf)
    paint = np.where(((np.floor(x * 2) + np.floor(z * 2)) % 2 > 0)[..., None], (0.85, 0.82, 0.75), (0.3, 0.33, 0.4))
    normals, gloss = np.broadcast_to(UP, rays.shape), np.zeros(distance.shape)
    centres = [np.array([x, -radius, z]) for radius, (x, z), _, _ in _BALLS]
    for (radius, _, first, second), centre in zip(_BALLS, centres, strict=True):
        reach = _reach(origin, rays, radius, centre)
        nearer, distance = reach < distance, np.minimum(reach, distance)
        outward = (origin + np.where(nearer, reach, 0)[..., None] * rays - centre) / radius
        stripes = np.where((np.sin(9 * outward @ (0.4, 0.9, 0.2)) > 0)[..., None], first, second)
        paint, normals = np.where(nearer[..., None], stripes, paint), np.where(nearer[..., None], outward, normals)
        gloss = np.where(nearer, 0.45, gloss)
    hit = np.isfinite(distance)
    points = origin + np.where(hit, distance, 0)[..., None] * rays
    lit = np.ones(hit.shape)
    for (radius, *_), centre in zip(_BALLS, centres, strict=True):
        lit *= np.isinf(_reach(points + 1e-4 * normals, _LIGHT, radius, centre))
    halfway = (_LIGHT - rays) / np.linalg.norm(_LIGHT - rays, axis=-1, keepdims=True)
    shine = gloss * lit * np.sum(normals * halfway, -1).clip(0) ** 24
    colour = paint * (0.4 + 0.65 * lit * (normals @ _LIGHT).clip(0))[..., None] + shine[..., None]
    return (colour * hit[..., None]).clip(0, 1), points, hit


def photograph(camera: Camera) -> np.ndarray:
    """uint8 `[H, W, 3]`, from four rays a pixel."""
    v, u = (np.mgrid[: 2 * camera.height, : 2 * camera.width] + 0.5) / 2
    colour = trace(camera, u, v)[0].reshape(camera.height, 2, camera.width, 2, 3).mean((1, 3))
    return np.asarray((colour * 255).round().astype(np.uint8))


def ring_of_cameras(count: int, width: int, height: int) -> list[Camera]:
    cameras = []
    for index in range(count):
        around, rise = 2 * np.pi * index / count, 0.5 + 0.17 * np.sin(2.4 * index)
        position = 4.4 * np.array([np.sin(around) * np.cos(rise), -np.sin(rise), -np.cos(around) * np.cos(rise)])
        rotation = look_at(position, 0.15 * UP, UP)
        cameras.append(Camera(width, height, 1.1 * width, 1.1 * width, width / 2, height / 2, rotation, position))
    return cameras


def surface_points(cameras: list[Camera], each: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions and uint8 colours, as structure from motion would find them."""
    random, positions, colours = np.random.default_rng(0), [], []
    for camera in cameras:
        colour, points, hit = trace(camera, random.random(each) * camera.width, random.random(each) * camera.height)
        positions.append(points[hit] + random.normal(0, 0.005, (hit.sum(), 3)))
        colours.append((colour[hit] * 255).astype(np.uint8))
    return np.concatenate(positions), np.concatenate(colours)


def write_demo_scene(folder: Path, count: int = 32, width: int = 256, height: int = 192) -> None:
    """A COLMAP text model and its photos."""
    cameras, images = ring_of_cameras(count, width, height), []
    with atomic_write(folder / MARK):
        pass
    for index, camera in enumerate(cameras, 1):
        save_picture(folder / "images" / f"{index:04d}.png", photograph(camera))
        x, y, z, w = Rotation.from_matrix(camera.rotation).as_quat()
        images.append([index, w, x, y, z, *(-camera.rotation @ camera.position), 1, f"{index:04d}.png\n"])
    lens, points = cameras[0], zip(*surface_points(cameras, 100), strict=True)
    files: dict[str, list[list[object]]] = {
        "cameras": [[1, "PINHOLE", width, height, lens.fx, lens.fy, lens.cx, lens.cy]],
        "images": images,
        "points3D": [[index, *position, *colour, 0] for index, (position, colour) in enumerate(points, 1)],
    }
    for name, records in files.items():
        with atomic_write(folder / "sparse" / "0" / f"{name}.txt") as file:
            file.write("".join(" ".join(map(str, record)) + "\n" for record in records).encode())
