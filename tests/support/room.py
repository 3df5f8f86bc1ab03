"""Photos of a speckled room, through any lens, for structure from motion. y is down."""

import av
import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial.transform import Rotation

NOISE = gaussian_filter(np.random.default_rng(0).normal(size=(96, 96, 96)), 1, mode="wrap")
HALF_SIZE = np.array([3.0, 1.6, 3.5])


def speckles(points, density):
    grey = map_coordinates(NOISE, np.moveaxis(points * density, -1, 0), order=1, mode="grid-wrap")
    return np.dstack([((0.5 + 2 * grey).clip(0, 1) * 255).astype(np.uint8)] * 3)


def look(position, heading, directions):
    directions = directions @ Rotation.from_euler("y", heading).as_matrix().T
    distances = ((np.sign(directions) * HALF_SIZE - position) / directions).min(-1, keepdims=True)
    return speckles(position + distances * directions, 7)


def offsets(width, height):
    rows, columns = np.mgrid[:height, :width] + 0.5
    return columns - width / 2, rows - height / 2


def pinhole(position, heading, width=320, height=240):
    x, y = offsets(width, height)
    return look(position, heading, np.dstack([x, y, np.full_like(x, 0.7 * width)]))


def panorama(position, heading, width=640):
    longitude, latitude = (2 * np.pi * each / width for each in offsets(width, width // 2))
    directions = [np.cos(latitude) * np.sin(longitude), np.sin(latitude), np.cos(latitude) * np.cos(longitude)]
    return look(position, heading, np.dstack(directions))


def fisheye(position, heading, side=400, field=170, turn=(0, 0, 0), off_centre=(0, 0)):
    """An equidistant lens whose image circle touches the frame. `turn` is a rotation vector, from its heading."""
    x, y = (each - shift for each, shift in zip(offsets(side, side), off_centre, strict=True))
    radius = np.hypot(x, y)
    angle = radius / side * np.radians(field)
    rays = np.dstack([np.sin(angle) * x / radius, np.sin(angle) * y / radius, np.cos(angle)])
    picture = look(position, heading, rays @ Rotation.from_rotvec(turn).as_matrix().T)
    return picture * (radius < side / 2)[..., None]


def walk(count):
    """Positions and headings along an arc."""
    angles = np.linspace(0, 1.2, count)
    return np.stack([1.5 * np.sin(angles), 0.2 * np.sin(5 * angles), -1.5 * np.cos(angles)], 1), 0.3 - angles / 2


def write_video(path, *tracks, crf=12):
    """Each track is a list of pictures."""
    with av.open(path, "w", format="mp4") as video:
        streams = [video.add_stream("libx264", 30, options={"crf": str(crf)}) for _ in tracks]
        for stream, pictures in zip(streams, tracks, strict=True):
            stream.width, stream.height = pictures[0].size
        for stream, pictures in zip(streams, tracks, strict=True):
            for each in pictures:
                video.mux(stream.encode(av.VideoFrame.from_image(each)))
            video.mux(stream.encode())
