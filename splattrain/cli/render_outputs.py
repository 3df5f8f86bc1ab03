"""The files that `splattrain render` writes."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from splattrain.cli import console
from splattrain.formats.pictures import coloured_depth, depth_range, is_numbered_name
from splattrain.formats.seal import is_sealed
from splattrain.formats.video import write_video
from splattrain.geometry.camera import Camera
from splattrain.photo import Colour
from splattrain.rendering.map import Map
from splattrain.rendering.renderer import Layers, Renderer
from splattrain.storage import pictures
from splattrain.storage.overwrite import OverwritePolicy

T = TypeVar("T")


def _cut_out(layers: Layers, background: Colour) -> np.ndarray:
    """RGBA, with the background taken out of the colours again."""
    alpha = layers.alpha[..., None] / np.float32(255)
    own_colour = (layers.colour - (1 - alpha) * 255 * np.array(background, np.float32)) / np.maximum(alpha, 1 / 255)
    return np.dstack([own_colour.clip(0, 255).round().astype(np.uint8), layers.alpha])


def _left_by_earlier_render(paths: list[Path]) -> list[Path]:
    """The stills in the folder of these paths that they do not replace. They would end up in the same video."""
    stems = {path.stem for path in paths}
    numbered = [path for path in sorted(paths[0].parent.iterdir()) if is_numbered_name(path.name)]
    return [path for path in numbered if path.name.partition(".")[0] not in stems and is_sealed(path)]


def _with_progress(draw: Callable[[Camera], T], cameras: list[Camera], job: str) -> Iterator[T]:
    with closing(console.Meter()) as meter:
        for done, camera in enumerate(cameras, 1):
            drawn = draw(camera)
            meter.show(job, done, len(cameras), "frame")
            yield drawn


@dataclass(frozen=True)
class Outputs:
    renderer: Renderer
    policy: OverwritePolicy
    background: Colour
    with_depth: bool
    with_alpha: bool

    def _layers(self, camera: Camera) -> Layers:
        return self.renderer.layers(camera, self.background)

    def write_stills(self, paths: list[Path], cameras: list[Camera], fills_folder: bool) -> None:
        for path in paths:
            self.policy.check_allowed(path)
        stills = _with_progress(self._layers, cameras, "Rendering")
        for layers, camera, path in zip(stills, cameras, paths, strict=True):
            side_pictures = {}
            if self.with_alpha:
                side_pictures[pictures.ALPHA] = layers.alpha
            if self.with_depth:
                depth = self.renderer.depth(camera)
                side_pictures[pictures.DEPTH] = depth
                side_pictures[pictures.COLOURED_DEPTH] = coloured_depth(depth, depth_range(depth))
            with self.policy.writing() as files:
                pictures.save_still(files, path, layers.colour, side_pictures)
                if fills_folder and path == paths[-1]:
                    files.set_aside(*_left_by_earlier_render(paths))
            console.say_written(files.written)

    def _depth_frames(self, cameras: list[Camera]) -> Iterator[np.ndarray]:
        samples = [cameras[0], cameras[len(cameras) // 2], cameras[-1]]
        span = depth_range(np.stack([self.renderer.depth(each) for each in samples]))
        depths = _with_progress(self.renderer.depth, cameras, "Rendering depth")
        return (coloured_depth(depth, span) for depth in depths)

    def write_videos(self, path: Path, cameras: list[Camera], fps: int) -> None:
        alpha_path = pictures.side_file(path, f".alpha{path.suffix}")
        depth_path = pictures.side_file(path, f".depth{path.suffix}")
        videos: dict[Path, Iterator[np.ndarray]] = {}
        videos[path] = (layers.colour for layers in _with_progress(self._layers, cameras, "Rendering"))
        if self.with_alpha:
            alphas = _with_progress(self._layers, cameras, "Rendering alpha")
            videos[alpha_path] = (np.dstack([layers.alpha] * 3) for layers in alphas)
        if self.with_depth:
            videos[depth_path] = self._depth_frames(cameras)
        with self.policy.writing() as files:
            for video, frames in videos.items():
                with files.create(video, is_sealed) as file:
                    write_video(file, video, frames, len(cameras), fps)
            pictures.remove_if_own(files, alpha_path, depth_path)
        console.say_written(files.written)

    def write_map(self, path: Path, plan: Map) -> None:
        layers = self._layers(plan.camera)
        unseen = (layers.alpha > 0) & ~plan.has_data
        layers.colour[unseen] = np.round(255 * np.array(self.background))
        layers.alpha[unseen] = 0
        pixels = _cut_out(layers, self.background) if path.suffix.lower() == ".png" else layers.colour
        side_pictures = {}
        if self.with_alpha:
            side_pictures[pictures.ALPHA] = layers.alpha
        if self.with_depth:
            side_pictures[pictures.HEIGHT] = plan.heights()
        with self.policy.writing() as files:
            pictures.save_still(files, path, pixels, side_pictures, plan.placement)
        console.say_written(files.written)
        unit = "m" if plan.in_metres else "of the splat's units. With edit --gps it would be in metres"
        north = ", and north is up" if plan.earth else ""
        console.say(f"A pixel is {plan.pixel_size:.3g} {unit}{north}")
        if unseen.any():
            console.say(f"{unseen.mean():.1%} of the map is left blank, because fewer than two photos show it")
