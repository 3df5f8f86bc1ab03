"""Make the README's picture: ray trace a still life, train on it, and show a held-out view.

    python scripts/showcase/make_picture.py FOLDER docs/images/showcase.jpg

FOLDER gets the scene and the splat.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import tracer
from PIL import Image, ImageDraw, ImageFont
from still_life import still_life

import splattrain
from splattrain.geometry.camera import Camera, look_at
from splattrain.photo import Colour
from splattrain.scene.synthetic import write_colmap_scene

PHOTOS = 64
SIZE = 560
FOCAL = 1.66 * SIZE
RAYS_PER_SIDE = 2  # of a pixel
DISTANCE = 3.9
TARGET = np.array([0.0, 0.0, 0.62])
UP = np.array([0.0, 0.0, 1.0])
POINT_GRID = 18  # each photo gives up to this many points squared, as structure from motion would
POINT_NOISE = 0.003
GAMMA = 2.2
STEPS = 3000

DOT_SIZE = 0.0018  # the largest standard deviation, in the scene's units
DOT_SUPERSAMPLING = 3
LEAST_OPACITY_LOGIT = -1
OPAQUE_LOGIT = 6
GAP = 6
JPEG_QUALITY = 78


def cameras_around() -> list[Camera]:
    cameras = []
    for index in range(PHOTOS):
        azimuth = 2 * np.pi * index / PHOTOS
        elevation = 0.42 + 0.24 * np.sin(tracer.GOLDEN_ANGLE * index)
        direction = [np.sin(azimuth) * np.cos(elevation), -np.cos(azimuth) * np.cos(elevation), np.sin(elevation)]
        position = TARGET + DISTANCE * np.array(direction)
        cameras.append(Camera(SIZE, SIZE, FOCAL, FOCAL, SIZE / 2, SIZE / 2, look_at(position, TARGET, UP), position))
    return cameras


def to_bytes(linear: np.ndarray) -> np.ndarray:
    return np.round(255 * np.clip(linear, 0, 1) ** (1 / GAMMA)).astype(np.uint8)


class Studio:
    """The still life, lit and ready to be photographed."""

    def __init__(self) -> None:
        mesh, self.texture = still_life()
        self.tree = tracer.build_hierarchy(mesh)
        self.vertices = tracer.with_light(self.tree, mesh.vertices)

    def trace(self, camera: Camera, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The colours and points that a grid of `count` by `count` rays meets."""
        steps = ((np.arange(count) + 0.5) / count - 0.5) * SIZE / FOCAL
        x, y = np.meshgrid(steps, steps)
        rays = np.stack([x, y, np.ones_like(x)], -1) @ camera.rotation
        return tracer.trace(self.tree, self.vertices, self.texture, tuple(camera.position), rays)

    def photograph(self, camera: Camera) -> np.ndarray:
        colours, _ = self.trace(camera, RAYS_PER_SIDE * SIZE)
        return to_bytes(colours.clip(0, 1).reshape(SIZE, RAYS_PER_SIDE, SIZE, RAYS_PER_SIDE, 3).mean((1, 3)))


def write_scene(folder: Path) -> None:
    studio = Studio()
    cameras = cameras_around()
    colours, positions = np.concatenate([studio.trace(camera, POINT_GRID) for camera in cameras], axis=1)
    is_hit = np.isfinite(positions[..., 0])
    positions = np.random.default_rng(0).normal(positions[is_hit], POINT_NOISE)
    write_colmap_scene(folder, cameras, map(studio.photograph, cameras), positions, to_bytes(colours[is_hit]))


def render_as_dots(splat: splattrain.Gaussians, camera: Camera, background: Colour) -> np.ndarray:
    """Each Gaussian is made small and opaque, so that it can be told from its neighbours."""
    dots = replace(splat, table=splat.table[splat.logit_opacities > LEAST_OPACITY_LOGIT])
    dots.log_scales[:] = dots.log_scales.clip(max=np.log(DOT_SIZE))
    dots.logit_opacities[:] = OPAQUE_LOGIT
    side = DOT_SUPERSAMPLING * SIZE
    large = splattrain.Renderer(dots).render(camera.resized(side, side), background=background)
    return np.asarray(Image.fromarray(large).reduce(DOT_SUPERSAMPLING))


def side_by_side(panels: dict[str, np.ndarray]) -> Image.Image:
    picture = Image.new("RGB", (len(panels) * (SIZE + GAP) - GAP, SIZE), "white")
    draw = ImageDraw.Draw(picture)
    for index, (label, panel) in enumerate(panels.items()):
        left = index * (SIZE + GAP)
        picture.paste(Image.fromarray(panel), (left, 0))
        draw.text((left + 16, 12), label, fill="white", font=ImageFont.load_default(24))
    return picture


def save_comparison(path: Path, photo: Path, splat: splattrain.Gaussians, camera: Camera, background: Colour) -> None:
    panels = {
        "Held-out photo": np.asarray(Image.open(photo)),
        "The splat": splattrain.Renderer(splat).render(camera, background=background),
        "Its Gaussians": render_as_dots(splat, camera, background),
    }
    side_by_side(panels).save(path, quality=JPEG_QUALITY, optimize=True, progressive=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()

    write_scene(arguments.folder / "scene")
    background = tuple((to_bytes(np.array(tracer.BACKDROP)) / 255).tolist())
    config = splattrain.Config(num_iters=STEPS, eval=True, exposure=False, sky=False, background=background)
    scene = splattrain.load_scene(arguments.folder / "scene", config)
    result = splattrain.train(scene, output=arguments.folder / "splat.ply")

    splat = result.gaussians
    view = scene.held_out_views[0]
    save_comparison(arguments.picture, arguments.folder / "scene/images" / view.name, splat, view.camera, background)
    mean_psnr = np.mean([score.psnr for score in result.scores])
    print(f"{len(splat)} Gaussians. PSNR: {result.scores[0].psnr:.2f} dB in this view, {mean_psnr:.2f} dB in all")


if __name__ == "__main__":
    main()
