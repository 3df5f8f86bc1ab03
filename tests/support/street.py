"""A ray-traced house on a lawn under a cloudy sky, and the faults of a casual capture to put into it."""

from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.spatial.transform import Rotation

from splattrain import Renderer
from splattrain.geometry.camera import Camera, look_at, pixel_rays
from tests.support import runs
from tests.support.scenes import save

UP = np.array([0.0, -1.0, 0.0])
SUN = np.array([0.5, -0.7, -0.5]) / np.linalg.norm([0.5, -0.7, -0.5])
LAWN_RADIUS = 14
BOXES = (  # two opposite corners, and a colour
    ((-1.5, -2.0, -1.0), (1.5, 0.0, 1.0), (0.62, 0.33, 0.24)),
    ((-1.7, -2.2, -1.2), (1.7, -2.0, 1.2), (0.25, 0.25, 0.3)),
    ((0.5, -2.9, -0.25), (1.0, -2.2, 0.25), (0.55, 0.45, 0.3)),
)
EVERY_TERM = {
    "vignetting": True,
    "refine_poses": True,
    "camera_motion": True,
    "ignore_passers_by": True,
    "antialias": True,
    "smooth_surfaces": True,
}


def sky_colour(rays):
    height = (rays @ UP).clip(0, 1)[..., None]
    clear = np.array([0.72, 0.83, 0.97]) * (1 - height) + np.array([0.3, 0.5, 0.9]) * height
    x, y, z = np.moveaxis(rays, -1, 0)
    cloud = (np.sin(5 * x + 3 * np.sin(4 * z)) * np.sin(11 * y + 2 * z)).clip(0, 1)[..., None]
    return clear + (0.96 - clear) * cloud


def reach_box(origin, rays, low, high):
    """How far each ray goes to the box, and the axis of the face that it meets."""
    entering, leaving = [], []
    with np.errstate(divide="ignore", invalid="ignore"):
        for axis in range(3):  # NumPy is slow to reduce along a short last axis
            crossings = [(corner[axis] - origin[axis]) / rays[..., axis] for corner in (low, high)]
            entering.append(np.minimum(*crossings))
            leaving.append(np.maximum(*crossings))
    reach = reduce(np.maximum, entering)
    axes = np.where(entering[0] == reach, 0, np.where(entering[1] == reach, 1, 2))
    return np.where((reach > 0) & (reach < reduce(np.minimum, leaving)), reach, np.inf), axes


def _wall(points, axes, colour):
    along = np.where(axes == 0, points[..., 2], points[..., 0])
    height = -points[..., 1]
    bricks = 1 + 0.18 * np.sin(14 * along + 3 * np.floor(7 * height))
    is_window = (np.abs(along % 1 - 0.5) < 0.2) & (np.abs(height % 1 - 0.55) < 0.22) & (height < 2) & (axes != 1)
    return np.where(is_window[..., None], (0.1, 0.15, 0.2), bricks[..., None] * colour)


def _lawn(points):
    x, _, z = points.T
    grass = 1 + 0.25 * np.sin(3 * x + 2 * np.sin(2 * z)) * np.sin(3 * z)
    return np.where((np.abs(x) < 0.5)[:, None], (0.6, 0.55, 0.45), grass[:, None] * (0.25, 0.42, 0.18))


def reach_nearest_box(origin, rays, corners, distances):
    """How far each ray goes, up to `distances`; the index of the box that stops it, or -1; and its face's axis."""
    indices = np.full(distances.shape, -1)
    axes = np.zeros(distances.shape, int)
    for index, (low, high) in enumerate(corners):
        reach, box_axes = reach_box(origin, rays, low, high)
        is_nearer = reach < distances
        indices[is_nearer] = index
        axes[is_nearer] = box_axes[is_nearer]
        distances = np.minimum(distances, reach)
    return distances, indices, axes


def trace(origin, rays):
    """For unit rays: the colour, and the distance, which is infinite in the sky."""
    distance = -origin[1] / np.maximum(rays[..., 1], 1e-9)
    x, z = (origin[axis] + distance * rays[..., axis] for axis in (0, 2))
    distance = np.where(np.hypot(x, z) < LAWN_RADIUS, distance, np.inf)
    distance, indices, axes = reach_nearest_box(origin, rays, [box[:2] for box in BOXES], distance)

    def points_at(is_hit):
        return origin + distance[is_hit][:, None] * rays[is_hit]

    colour = np.empty(rays.shape)
    is_sky = np.isinf(distance)
    colour[is_sky] = sky_colour(rays[is_sky])
    is_lawn = ~is_sky & (indices < 0)
    colour[is_lawn] = _lawn(points_at(is_lawn))
    for index, (_, _, paint) in enumerate(BOXES):
        is_hit = indices == index
        faces = axes[is_hit]
        facing_sun = -np.sign(np.take_along_axis(rays[is_hit], faces[:, None], -1)) * SUN[faces][:, None]
        colour[is_hit] = _wall(points_at(is_hit), faces, paint) * (0.8 + 0.35 * facing_sun)
    return colour, distance


def photograph(camera):
    """Floats, `[H, W, 3]`, from four rays a pixel."""
    colour, _ = trace(camera.position, pixel_rays(camera.resized(2 * camera.width, 2 * camera.height)))
    return colour.reshape(camera.height, 2, camera.width, 2, 3).mean((1, 3))


def depth_map(camera):
    """Along the camera's axis; infinite in the sky."""
    rays = pixel_rays(camera)
    return trace(camera.position, rays)[1] * (rays @ camera.rotation[2])


def camera_at(bearing, height, width, distance=6.5):
    position = np.array([distance * np.sin(bearing), -height, -distance * np.cos(bearing)])
    rows = width * 3 // 4
    return Camera(width, rows, width, width, width / 2, rows / 2, look_at(position, 1.4 * UP, UP), position)


def walk_around(count, width):
    steps = np.arange(count)
    return [camera_at(2 * np.pi * i / count, 1.3 + 0.2 * np.sin(2.4 * i), width, 6.5 + np.sin(1.7 * i)) for i in steps]


def _surface_points(cameras, count):
    random = np.random.default_rng(0)
    for camera in cameras:
        rays = random.permutation(pixel_rays(camera).reshape(-1, 3))[: 2 * count // len(cameras)]
        colours, distances = trace(camera.position, rays)
        for ray, colour, distance in zip(rays, colours, distances, strict=True):
            if np.isfinite(distance):
                yield (*(camera.position + distance * ray), *(255 * colour).clip(0, 255).astype(int))


def name_of(index):
    return f"{index:03d}.png"


def to_bytes(picture):
    return (picture.clip(0, 1) * 255).round().astype(np.uint8)


def write_scene(folder, cameras, photos=None, stated_cameras=None, points=1000):
    """A COLMAP scene. `photos` and `stated_cameras` replace the true ones."""
    photos = [photograph(camera) for camera in cameras] if photos is None else photos
    return write_colmap(folder, stated_cameras or cameras, photos, _surface_points(cameras, points))


def write_colmap(folder, cameras, photos, points):
    """Each point is x, y and z, and a colour in whole numbers."""
    images = []
    for index, camera in enumerate(cameras):
        save(folder / "images" / name_of(index), to_bytes(photos[index]))
        x, y, z, w = Rotation.from_matrix(camera.rotation).as_quat()
        images.append([index + 1, w, x, y, z, *(-camera.rotation @ camera.position), 1, name_of(index) + "\n"])
    lens = cameras[0]
    files = {
        "cameras": [[1, "PINHOLE", lens.width, lens.height, lens.fx, lens.fy, lens.cx, lens.cy]],
        "images": images,
        "points3D": [[index, *point, 0] for index, point in enumerate(points, 1)],
    }
    (folder / "sparse/0").mkdir(parents=True, exist_ok=True)
    for stem, records in files.items():
        (folder / f"sparse/0/{stem}.txt").write_text("".join(" ".join(map(str, record)) + "\n" for record in records))
    return folder


def write_depth_maps(folder, cameras):
    (folder / "depths").mkdir(parents=True)
    for index, camera in enumerate(cameras):
        np.save(folder / "depths" / name_of(index), depth_map(camera))


def is_held_out(index):
    return index % 8 == 0


def centred_noise(count, width, spread, seed=0):
    """A row for each photo: zeros for those that are held out, and a mean of zero over the others."""
    noise = np.random.default_rng(seed).normal(0, spread, (count, width))
    trained = ~is_held_out(np.arange(count))
    return np.where(trained[:, None], noise - noise[trained].mean(0), 0)


def misplaced(cameras, degrees):
    turns = Rotation.from_rotvec(centred_noise(len(cameras), 3, np.radians(degrees))).as_matrix()
    return [replace(camera, rotation=camera.rotation @ turn) for camera, turn in zip(cameras, turns, strict=True)]


def exposure_gains(count):
    """`[count, 3]`: half a stop of exposure and a tenth of white balance, as factors on the stored values."""
    return np.exp(centred_noise(count, 1, 0.16) + centred_noise(count, 3, 0.03, seed=1))


def with_passers_by(photos, seed=0):
    """A figure in a colour of its own, in two of every three training photos."""
    random = np.random.default_rng(seed)
    y, x = np.indices(photos[0].shape[:2]) / np.reshape(photos[0].shape[:2], (2, 1, 1))
    spoiled = []
    for index, photo in enumerate(photos):
        middle = random.uniform(0.2, 0.8)
        body = np.hypot((x - middle) / 0.09, (y - 0.72) / 0.26) < 1
        head = np.hypot((x - middle) / 0.05, (y - 0.42) / 0.07) < 1
        figure = (body | head) & (index % 3 > 0) & (not is_held_out(index))
        spoiled.append(np.where(figure[..., None], random.permutation([0.9, 0.1, 0.6]), photo))
    return spoiled


def walk_above(width):
    """Cameras that look down on the house, far from those of `walk_around`."""
    return [camera_at(bearing, 4.5, width, 7) for bearing in (0.4, 2, 3.6, 5.2)]


def walk_between(count, width):
    """Halfway between some cameras of `walk_around(count, width)`, away from the first."""
    return [camera_at(2 * np.pi * (index + 0.5) / count, 1.3, width) for index in range(2, count - 1)]


def train(folder, *arguments, **settings):
    return runs.train(folder, *arguments, **{"num_iters": 400, "max_gaussians": 3000, "eval": True} | settings)


def render(splat, camera):
    return Renderer(splat, device="cpu").render(camera) / 255


def psnr_against_truth(splat, cameras):
    errors = [np.mean((render(splat, camera) - photograph(camera).clip(0, 1)) ** 2) for camera in cameras]
    return float(np.mean(-10 * np.log10(errors)))
