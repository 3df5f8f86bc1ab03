"""Ray trace and train the scenes of objects.py, cut out each object, and compare its silhouettes with the true ones.

    python scripts/showcase/cut_out_objects.py FOLDER [NAME...] [--picture docs/images/objects.jpg]

FOLDER gets the scenes and the splats, and a later run uses those that it finds there.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import still_life
import tracer
from make_picture import JPEG_QUALITY, POINT_GRID, POINT_NOISE, RAYS_PER_SIDE, UP, to_bytes
from objects import PAPER, SHOTS, Shot
from PIL import Image

import splattrain
from splattrain.geometry.camera import Camera, look_at, pixel_rays
from splattrain.geometry.motion import moved_camera
from splattrain.rendering.renderer import Renderer
from splattrain.scene.synthetic import write_colmap_scene
from splattrain.storage.open import open_splat

PHOTOS = 40
SIZE = 320
FOCAL = 1.66 * SIZE
STEPS = 1000
POINTS_ON_PLAIN_TABLE = 0.02  # the share of them that structure from motion would find
JUDGING_VIEWS = 12  # none of them is a photo's
JUDGING_ELEVATIONS = np.radians([8, 25, 45])
PANEL = 200  # pixels
WHITE = (1.0, 1.0, 1.0)


def cameras_of(shot: Shot, elevations: np.ndarray) -> list[Camera]:
    target = shot.height * UP
    cameras = []
    for index, elevation in enumerate(elevations):
        azimuth = shot.arc * ((index + 0.5) / len(elevations) - 0.5)
        direction = [np.sin(azimuth) * np.cos(elevation), -np.cos(azimuth) * np.cos(elevation), np.sin(elevation)]
        position = target + shot.distance * np.array(direction)
        cameras.append(Camera(SIZE, SIZE, FOCAL, FOCAL, SIZE / 2, SIZE / 2, look_at(position, target, UP), position))
    return cameras


def write_scene(shot: Shot, folder: Path) -> None:
    mesh = still_life.joined([still_life.table(), *shot.surroundings, shot.subject])
    texture = still_life.table_texture(np.random.default_rng(0))
    if shot.has_plain_table:
        texture[:] = PAPER
    tree = tracer.build_hierarchy(mesh)
    vertices = tracer.with_light(tree, mesh.vertices)

    def trace(camera: Camera, side: int) -> tuple[np.ndarray, np.ndarray]:
        return tracer.trace(tree, vertices, texture, tuple(camera.position), pixel_rays(camera.resized(side, side)))

    def photograph(camera: Camera) -> np.ndarray:
        colours, _ = trace(camera, RAYS_PER_SIDE * SIZE)
        return to_bytes(colours.clip(0, 1).reshape(SIZE, RAYS_PER_SIDE, SIZE, RAYS_PER_SIDE, 3).mean((1, 3)))

    cameras = cameras_of(shot, 0.42 + 0.24 * np.sin(tracer.GOLDEN_ANGLE * np.arange(PHOTOS)))
    colours, positions = np.concatenate([trace(camera, POINT_GRID) for camera in cameras], axis=1)
    is_found = np.isfinite(positions[..., 0])
    if shot.has_plain_table:
        is_lucky = np.random.default_rng(0).random(is_found.shape) < POINTS_ON_PLAIN_TABLE
        is_found &= is_lucky | (positions[..., 2] > POINT_NOISE / 3)
    positions = np.random.default_rng(0).normal(positions[is_found], POINT_NOISE)
    write_colmap_scene(folder, cameras, map(photograph, cameras), positions, to_bytes(colours[is_found]))


def overlaps(shot: Shot, cut: splattrain.Gaussians) -> list[float]:
    """For each view, the silhouettes' intersection over their union."""
    tree = tracer.build_hierarchy(shot.subject)
    renderer = Renderer(cut, "cpu", print)
    shares = []
    for camera in cameras_of(shot, np.resize(JUDGING_ELEVATIONS, JUDGING_VIEWS)):
        no_texture = np.zeros((1, 1, 3))
        _, points = tracer.trace(tree, shot.subject.vertices, no_texture, tuple(camera.position), pixel_rays(camera))
        is_true = np.isfinite(points[..., 0])
        is_drawn = renderer.layers(moved_camera(camera, cut.world.from_scene), WHITE).alpha > 255 / 2
        shares.append(np.sum(is_true & is_drawn) / np.sum(is_true | is_drawn))
    return shares


def judge(name: str, folder: Path) -> np.ndarray:
    """Prints a row of the table. Gives a photo above the same view of the result."""
    shot = SHOTS[name](np.random.default_rng(0))
    if not (folder / "splat.ply").exists():
        write_scene(shot, folder / "scene")
        scene = splattrain.load_scene(folder / "scene", splattrain.Config(num_iters=STEPS))
        splattrain.train(scene, output=folder / "splat.ply")
    splat = open_splat(folder / "splat.ply", print).splat
    started = time.process_time()
    cut, cameras = splattrain.edit(splat.gaussians, splat.plain_cameras, crop="object")
    seconds = time.process_time() - started
    splattrain.save_splat(cut, folder / "object.ply", cameras=cameras)
    shares = overlaps(shot, cut)
    print(f"| {name} | {np.mean(shares):.1%} | {min(shares):.1%} | {seconds:.0f} s |", flush=True)
    index = PHOTOS // 2 - 3
    photo = np.asarray(Image.open(folder / "scene/images" / splat.cameras[index].name))
    return np.vstack([photo, splattrain.Renderer(cut).render(cameras[index], background=(0.8, 0.83, 0.87))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(SHOTS))
    parser.add_argument("--picture", type=Path)
    arguments = parser.parse_args()

    print("| Scene | Mean overlap | Least | CPU time |")
    columns = [judge(name, arguments.folder / name) for name in arguments.names]
    if arguments.picture:
        picture = Image.fromarray(np.hstack(columns))
        picture.thumbnail((picture.width, 2 * PANEL), Image.Resampling.LANCZOS)
        picture.save(arguments.picture, quality=JPEG_QUALITY, optimize=True, progressive=True)


if __name__ == "__main__":
    main()
