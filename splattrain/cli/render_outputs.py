"""The files that `splattrain render` writes."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from splattrain.cli import console
from splattrain.formats.pictures import coloured_depth, depth_range, save_floats, save_picture
from splattrain.formats.video import write_video
from splattrain.geometry.camera import Camera
from splattrain.photo import Colour
from splattrain.rendering.map import Map
from splattrain.rendering.renderer import Layers, Renderer


def _beside(path: Path, kind: str, ending: str) -> Path:
    return path.with_name(f"{path.stem}.{kind}{ending}")


def _cut_out(layers: Layers, background: Colour) -> np.ndarray:
    """RGBA, with the background taken out of the colours again."""
    alpha = layers.alpha[..., None] / np.float32(255)
    own_colour = (layers.colour - (1 - alpha) * 255 * np.array(background, np.float32)) / np.maximum(alpha, 1 / 255)
    return np.dstack([own_colour.clip(0, 255).round().astype(np.uint8), layers.alpha])


@dataclass(frozen=True)
class Outputs:
    renderer: Renderer
    background: Colour
    with_depth: bool
    with_alpha: bool

    def _draw(self, cameras: list[Camera], job: str, with_depth: bool) -> Iterator[Layers]:
        with closing(console.Meter()) as meter:
            for done, camera in enumerate(cameras, 1):
                layers = self.renderer.layers(camera, self.background, with_depth)
                meter.show(job, done, len(cameras), "frame")
                yield layers

    def write_stills(self, paths: list[Path], cameras: list[Camera]) -> None:
        for layers, path in zip(self._draw(cameras, "Rendering", self.with_depth), paths, strict=True):
            save_picture(path, layers.colour)
            if self.with_alpha:
                save_picture(_beside(path, "alpha", ".png"), layers.alpha)
            if self.with_depth:
                save_floats(_beside(path, "depth", ".tif"), layers.depth)
                save_picture(_beside(path, "depth", ".png"), coloured_depth(layers.depth, depth_range(layers.depth)))

    def write_videos(self, path: Path, cameras: list[Camera], fps: int) -> None:
        write_video(path, (layers.colour for layers in self._draw(cameras, "Rendering", False)), fps)
        if self.with_alpha:
            alphas = (np.dstack([layers.alpha] * 3) for layers in self._draw(cameras, "Rendering alpha", False))
            write_video(_beside(path, "alpha", path.suffix), alphas, fps)
        if self.with_depth:
            samples = [cameras[0], cameras[len(cameras) // 2], cameras[-1]]
            span = depth_range(np.stack([self.renderer.layers(each, self.background, True).depth for each in samples]))
            depths = (coloured_depth(layers.depth, span) for layers in self._draw(cameras, "Rendering depth", True))
            write_video(_beside(path, "depth", path.suffix), depths, fps)

    def write_map(self, path: Path, plan: Map) -> None:
        layers = self.renderer.layers(plan.camera, self.background, self.with_depth)
        save_picture(path, _cut_out(layers, self.background) if path.suffix.lower() == ".png" else layers.colour)
        world_file = plan.write_world_files(path)
        if self.with_alpha:
            save_picture(_beside(path, "alpha", ".png"), layers.alpha)
        if self.with_depth:
            heights = _beside(path, "height", ".tif")
            save_floats(heights, plan.heights(layers.depth))
            plan.write_world_files(heights)
        unit = "m, and north is up" if plan.earth else "of the splat's units. With edit --gps it would be in metres"
        console.say(f"Wrote {world_file}: a pixel is {plan.pixel_size:.3g} {unit}")
