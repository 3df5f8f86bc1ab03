"""The files that `splattrain render` writes."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from splattrain.cli import console
from splattrain.formats.pictures import GEOTIFFS, coloured_depth, depth_range, is_numbered_name
from splattrain.formats.seal import is_sealed
from splattrain.formats.video import write_video
from splattrain.geometry.camera import Camera
from splattrain.photo import Colour
from splattrain.rendering.map import Map
from splattrain.rendering.renderer import Layers, Renderer, cut_out
from splattrain.storage import pictures
from splattrain.storage.overwrite import OverwritePolicy

T = TypeVar("T")

_FAINTEST_DATA = 32  # the alpha, of 255, from which a pixel of a GeoTIFF has a colour
_OPAQUE = 255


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

    def _map_pixels(self, layers: Layers, path: Path) -> np.ndarray:
        ending = path.suffix.lower()
        if ending not in (".png", *GEOTIFFS):
            return layers.colour
        pixels = cut_out(layers, self.background)
        if ending in GEOTIFFS:  # a GIS takes alpha as a mask, and would show its base map through a faint pixel
            has_data = layers.alpha >= _FAINTEST_DATA
            pixels[has_data, 3] = _OPAQUE
            pixels[~has_data] = 0
        return pixels

    def _draw_map(self, path: Path, plan: Map) -> tuple[np.ndarray, np.ndarray, float]:
        """Its pixels, its alpha, and the share of it that is blank for want of photos."""
        shape = (plan.camera.height, plan.camera.width)
        pixels = np.empty((*shape, 4 if path.suffix.lower() in (".png", *GEOTIFFS) else 3), np.uint8)
        alpha = np.empty(shape, np.uint8)
        unseen_count = 0
        for window, camera in plan.tiles():
            layers = self._layers(camera)
            unseen = (layers.alpha > 0) & ~plan.has_data[window]
            layers.colour[unseen] = np.round(255 * np.array(self.background))
            layers.alpha[unseen] = 0
            pixels[window] = self._map_pixels(layers, path)
            alpha[window] = layers.alpha
            unseen_count += int(unseen.sum())
        return pixels, alpha, unseen_count / alpha.size

    def write_map(self, path: Path, plan: Map) -> None:
        pixels, alpha, unseen_share = self._draw_map(path, plan)
        side_pictures = {}
        if self.with_alpha:
            side_pictures[pictures.ALPHA] = alpha
        if self.with_depth:
            side_pictures[pictures.HEIGHT] = plan.heights()
        with self.policy.writing() as files:
            pictures.save_still(files, path, pixels, side_pictures, plan.placement)
        console.say_written(files.written)
        frame = plan.frame
        unit = frame.unit or "of the splat's units. With edit --gps or edit --gcp it would be in metres"
        north = ", and north is up" if frame.earth and not frame.system else ""
        console.say(f"A pixel is {plan.pixel_size:.3g} {unit}{north}")
        if frame.system is not None:
            console.say(f"The map has {plan.camera.width}x{plan.camera.height} pixels, in {frame.system}")
        elif path.suffix.lower() in GEOTIFFS:
            console.warn(f"{path} names no coordinate system, because the splat has no place on earth")
        if unseen_share:
            console.say(f"{unseen_share:.1%} of the map is left blank, because fewer than two photos show it")
