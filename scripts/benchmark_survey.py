"""Does a surveyor's whole job on a ray-traced site, and compares the products with the truth.

    python scripts/benchmark_survey.py FOLDER [--picture docs/images/survey.jpg]

FOLDER gets the scene, its list of ground control points, the splat and the products. GDAL reads the maps.
"""

import sys
from pathlib import Path

import laspy
import matplotlib
import numpy as np
import rasterio
from benchmarking import ROOT, SPLATTRAIN, new_parser, print_header, print_row, run
from PIL import Image

from splattrain.geometry.camera import Camera, look_at, pixel_rays, project
from splattrain.geometry.motion import moved_camera
from splattrain.geometry.world import Georeference

sys.path.insert(0, str(ROOT))
from tests.support import sites, street
from tests.support.house import TILT

EARTH = Georeference(47.37, 8.54, 410)
SYSTEM = "EPSG:32632"
HOUSES = (  # two opposite corners, in metres east, down and north, and the roof's colour
    ((-24, -6, 7), (-11, 0, 16), (0.66, 0.3, 0.22)),
    ((-4, -4, 9), (4, 0, 15), (0.36, 0.38, 0.45)),
    ((12, -8, -17), (22, 0, -7), (0.7, 0.45, 0.25)),
    ((-17, -3, -15), (-7, 0, -10), (0.5, 0.55, 0.58)),
)
TARGETS = {"1": (-28, -20), "2": (28, -20), "3": (28, 20), "4": (-28, 21), "5": (2, -6)}  # east and north
TARGETS |= {"CHK-6": (14, 12), "CHK-7": (-24, -6)}
TARGET_RADIUS = 1.1
MARK_ERROR = 0.3  # pixels: the standard deviation of a mark
SURVEY_ERROR = 0.01  # metres: that of a coordinate
HALF_SIDES = np.array([32, 24])  # of the part that is scored and shown
FLYING_HEIGHT = 40
WIDTH, HEIGHT, FOCAL = 288, 216, 260
POINTS_PER_PHOTO = 150
STEPS = 2500
PANEL = (480, 360)
GAP = 4  # pixels between two panels
JPEG_QUALITY = 80


def mottle(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A factor about 1, with detail at several sizes."""
    waves = (np.sin(k * first + 2 * np.sin(0.7 * k * second + k)) * np.sin(k * second + k) for k in (0.3, 1.1, 2.9))
    return 1 + 0.11 * sum(waves)[..., None]


def ground_colours(east: np.ndarray, north: np.ndarray) -> np.ndarray:
    colours = np.where(((east > 8) & (north > 5))[..., None], (0.5, 0.42, 0.25), (0.3, 0.45, 0.2))
    colours[np.abs(north - 2 * np.sin(east / 12)) < 2.5] = 0.45, 0.44, 0.43
    colours *= mottle(east, north)
    for target_east, target_north in TARGETS.values():
        is_on = sites.within(TARGET_RADIUS, east - target_east, north - target_north)
        colours[is_on] = np.where((east[is_on] > target_east) == (north[is_on] > target_north), 0.95, 0.05)[:, None]
    return colours


def trace(origin: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For unit rays that point below the horizon: the colours, and the places that they reach."""
    distances = -origin[1] / rays[..., 1]
    colours = ground_colours(*np.moveaxis(origin + distances[..., None] * rays, -1, 0)[::2])
    for low, high, roof in HOUSES:
        reach, axes = street.reach_box(origin, rays, np.array(low), np.array(high))
        is_hit = reach < distances
        distances[is_hit] = reach[is_hit]
        east, down, north = (origin + reach[is_hit, None] * rays[is_hit]).T
        walls = np.outer(0.75 + 0.1 * axes[is_hit], (0.9, 0.87, 0.78)) * mottle(east + north, down)
        colours[is_hit] = np.where(axes[is_hit, None] == 1, roof * mottle(east, north), walls)
    return colours, origin + distances[..., None] * rays


def flight() -> list[Camera]:
    """A grid that looks down, and a circle that looks in."""
    grid = [np.array([east, -FLYING_HEIGHT, north]) for east in range(-30, 31, 12) for north in range(-24, 25, 12)]
    circle = [FLYING_HEIGHT * np.array([np.sin(turn), -1, np.cos(turn)]) for turn in np.arange(10) * np.pi / 5]
    poses = [(sites.LOOKING_DOWN, position) for position in grid]
    poses += [(look_at(position, position * (0.3, 0, 0.3), street.UP), position) for position in circle]
    return [Camera(WIDTH, HEIGHT, FOCAL, FOCAL, WIDTH / 2, HEIGHT / 2, *pose) for pose in poses]


def write_scene(folder: Path, cameras: list[Camera], random: np.random.Generator) -> None:
    """In coordinates that say nothing of the world, as structure from motion leaves them."""
    photos = []
    points = []
    for camera in cameras:
        colours, places = trace(camera.position, pixel_rays(camera.resized(2 * WIDTH, 2 * HEIGHT)))
        photos.append(colours.reshape(HEIGHT, 2, WIDTH, 2, 3).mean((1, 3)))
        chosen = random.choice(4 * WIDTH * HEIGHT, POINTS_PER_PHOTO)
        pairs = zip(TILT.apply(places.reshape(-1, 3)[chosen]), colours.reshape(-1, 3)[chosen], strict=True)
        points += [(*position, *street.to_bytes(colour)) for position, colour in pairs]
    street.write_colmap(folder, [moved_camera(camera, TILT) for camera in cameras], photos, points)


def write_control_list(path: Path, cameras: list[Camera], random: np.random.Generator) -> None:
    lines = [SYSTEM]
    for name, (east, north) in TARGETS.items():
        place = np.array([[east, 0.0, north]])
        x, y, height = sites.coordinates_in(SYSTEM, EARTH, place + random.normal(0, SURVEY_ERROR, 3))[0]
        for index, camera in enumerate(cameras):
            seen = project(camera, place)
            if seen.in_view[0] and camera.rotation is sites.LOOKING_DOWN:
                u, v = np.clip(np.array([seen.u[0], seen.v[0]]) + random.normal(0, MARK_ERROR, 2), 0, None) - 0.5
                lines.append(f"{x:.3f} {y:.3f} {height:.3f} {u:.1f} {v:.1f} {street.name_of(index)} {name}")
    path.write_text("\n".join(lines) + "\n")


def true_heights(east: np.ndarray, north: np.ndarray) -> np.ndarray:
    heights = np.zeros_like(east)
    for low, high, _ in HOUSES:
        heights[(east > low[0]) & (east < high[0]) & (north > low[2]) & (north < high[2])] = -low[1]
    return heights


def distances_from_truth(places: np.ndarray) -> np.ndarray:
    distances = np.abs(places[:, 1])
    for low, high, _ in HOUSES:
        beyond = np.maximum(low - places, places - high)
        distances = np.minimum(distances, np.linalg.norm(beyond.clip(0), axis=1) - beyond.max(1).clip(None, 0))
    return distances


def read_maps(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """The colours and the heights above the ground of the scored part, with true north up."""
    east, north = panel_grid()
    x, y, _ = sites.coordinates_in(SYSTEM, EARTH, np.stack([east, 0 * east, north], -1).reshape(-1, 3)).T
    with rasterio.open(folder / "ortho.tif") as ortho, rasterio.open(folder / "ortho.height.tif") as heights:
        rows, columns = (np.reshape(each, east.shape) for each in rasterio.transform.rowcol(ortho.transform, x, y))
        return np.moveaxis(ortho.read()[:3, rows, columns], 0, -1), heights.read(1)[rows, columns] - EARTH.altitude


def panel_grid() -> list[np.ndarray]:
    return np.meshgrid(np.linspace(-1, 1, PANEL[0]) * HALF_SIDES[0], np.linspace(1, -1, PANEL[1]) * HALF_SIDES[1])


def read_cloud(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The places and the colours of the scored part."""
    cloud = laspy.read(path)
    places = sites.metres_from(EARTH, SYSTEM, np.array(cloud.x), np.array(cloud.y), np.array(cloud.z))
    is_scored = (np.abs(places[:, [0, 2]]) < HALF_SIDES).all(1)
    return places[is_scored], np.column_stack([cloud.red, cloud.green, cloud.blue])[is_scored] // 257


def draw_cloud(places: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """From the south-west, with a dot of two by two pixels for each point."""
    position = np.array([-22.0, -52, -56])
    camera = Camera(
        *PANEL, 470, 470, PANEL[0] / 2, 0.45 * PANEL[1], look_at(position, np.zeros(3), street.UP), position
    )
    seen = project(camera, places)
    order = np.flatnonzero(seen.in_view)[np.argsort(-seen.depth[seen.in_view])]
    rows = seen.v[order, None].astype(int) + np.array([0, 0, 1, 1])
    columns = seen.u[order, None].astype(int) + np.array([0, 1, 0, 1])
    picture = np.full((PANEL[1] + 1, PANEL[0] + 1, 3), 24, np.uint8)
    picture[rows, columns] = colours[order, None]
    return picture[:-1, :-1]


def make_products(folder: Path) -> None:
    cameras = flight()
    random = np.random.default_rng(0)
    splat, site = folder / "splat.ply", folder / "site.ply"
    if not splat.exists():
        write_scene(folder / "scene", cameras, random)
        write_control_list(folder / "gcp_list.txt", cameras, random)
        run(*SPLATTRAIN, "train", folder / "scene", "-n", STEPS, "-o", splat)
    run(*SPLATTRAIN, "edit", splat, site, "--gcp", folder / "gcp_list.txt", listen=print)
    run(*SPLATTRAIN, "render", site, "--map", "--depth", "--pixel-size", 0.1, "-o", folder / "ortho.tif")
    run(*SPLATTRAIN, "export", site, folder / "cloud.laz")


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--picture", type=Path)
    arguments = parser.parse_args()
    make_products(arguments.folder)
    colours, heights = read_maps(arguments.folder)
    places, point_colours = read_cloud(arguments.folder / "cloud.laz")
    height_errors = np.nan_to_num(np.abs(heights - true_heights(*panel_grid())), nan=np.inf)
    print_header(("Product", "Median error", "90% are within", "Off by over 1 m"))
    products = {"Heights": height_errors, f"Cloud of {len(places):,} points": distances_from_truth(places)}
    for name, errors in products.items():
        print_row(name, *(f"{each:.2f} m" for each in np.quantile(errors, [0.5, 0.9])), f"{np.mean(errors > 1):.1%}")
    if arguments.picture:
        shades = street.to_bytes(matplotlib.colormaps["viridis"]((heights + 1) / 10)[..., :3])
        gap = np.full((PANEL[1], GAP, 3), 255, np.uint8)
        panels = np.hstack([colours, gap, shades, gap, draw_cloud(places, point_colours)])
        Image.fromarray(panels).save(arguments.picture, quality=JPEG_QUALITY)


if __name__ == "__main__":
    main()
