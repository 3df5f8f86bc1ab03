"""What an export has cost, by drawing the splat and the written file from the same cameras."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from splattrain.formats.rows import chunks_of, is_drawable
from splattrain.formats.splat import read_rows
from splattrain.geometry.camera import Camera, project
from splattrain.geometry.gaussians import MEAN, SCALE, Gaussians
from splattrain.geometry.splat import Splat
from splattrain.rendering.orbit import orbit
from splattrain.rendering.renderer import Renderer
from splattrain.storage.run import Run
from splattrain.support.sampling import spaced

_VIEWS = 3
_MOST_DRAWN = 100_000  # Gaussians, about. Of a larger splat, only the middle of each view is drawn
_LONGEST_SIDE = 1600
_MARGIN = 0.1  # of a view's sides: the Gaussians whose centres are this far outside it count too
_USUAL_PSNR = 33.0  # against the photos, where no run has recorded it
_NOTABLE_LOSS = 1.0  # dB
_BACKGROUND = (0.0, 0.0, 0.0)


def _window(camera: Camera, share: float) -> Camera:
    """The middle of the picture, with that share of each side."""
    width, height = (max(1, round(share * side)) for side in (camera.width, camera.height))
    cx, cy = camera.cx - (camera.width - width) / 2, camera.cy - (camera.height - height) / 2
    return replace(camera, width=width, height=height, cx=cx, cy=cy)


def _rows_to_draw(chunks: Iterable[np.ndarray], cameras: list[Camera], is_large: bool) -> np.ndarray:
    kept = []
    for chunk in chunks:
        rows = is_drawable(chunk)
        if is_large:
            rows &= np.any(
                [project(_window(each, 1 + 2 * _MARGIN), chunk[:, MEAN:SCALE]).in_view for each in cameras], 0
            )
        kept.append(chunk[rows])
    return np.concatenate(kept)


def _pictures(
    chunks: Iterable[np.ndarray], antialiased: bool, cameras: list[Camera], is_large: bool
) -> list[np.ndarray]:
    gaussians = Gaussians(_rows_to_draw(chunks, cameras, is_large), antialiased=antialiased)
    renderer = Renderer(gaussians, "cpu", warn=lambda _text: None)
    return [renderer.draw(camera, _BACKGROUND) / np.float32(255) for camera in cameras]


def loss_warning(splat: Splat, path: Path, run: Run | None) -> str | None:
    """The errors of an export add to those that the splat already has against its photos."""
    gaussians = splat.gaussians
    if not is_drawable(gaussians.table).all():
        gaussians = gaussians.select(is_drawable(gaussians.table))
    sample = replace(gaussians, table=gaussians.table[:: 1 + len(gaussians) // _MOST_DRAWN])
    cameras = splat.plain_cameras or orbit(replace(splat, gaussians=sample), 1)
    is_large = len(gaussians) > _VIEWS * _MOST_DRAWN
    share = math.sqrt(_MOST_DRAWN / _VIEWS / len(gaussians)) if is_large else 1
    cameras = [cameras[index] for index in spaced(len(cameras), _VIEWS)]
    cameras = [_window(each, min(share, _LONGEST_SIDE / max(each.width, each.height))) for each in cameras]
    before = _pictures(chunks_of(gaussians.table), gaussians.antialiased, cameras, is_large)
    after = _pictures(read_rows(path).chunks, gaussians.antialiased, cameras, is_large)
    error = np.mean([np.square(first - second).mean() for first, second in zip(before, after, strict=True)])
    psnr = np.mean([score.fitted_psnr or score.psnr for score in run.scores]) if run and run.scores else _USUAL_PSNR
    loss = 10 * math.log10(1 + error * 10 ** (psnr / 10))
    if loss <= _NOTABLE_LOSS:
        return None
    if path.suffix.lower() == ".splat":
        return f"{path} loses about {loss:.1f} dB, since .splat has no view-dependent colour. .spz keeps that"
    return (
        f"{path} loses about {loss:.1f} dB, since this splat suits that format badly. Try another; .ply loses nothing"
    )
