"""A drawing of a level model from above, in which a wrong path shows at a glance."""

from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from splattrain.scene.diagnostics import find_jumps, in_order
from splattrain.scene.model import Reconstruction
from splattrain.support.sampling import spaced

_SIDE = 1000
_MARGIN = 50
_MOST_POINTS = 100_000
_STRAY_SHARE = 0.05  # of the points, on each side, that may lie off the drawing
_MOST_POINT_REACH = 1.5  # beyond the cameras, in their own spans
_TICK = 14  # pixels, along a camera's axis
_DOT = 3
_LAST_HUE = 260  # the cameras run from red to violet
_PAPER = (255, 255, 255)
_INK = (40, 40, 40)
_PATH = (170, 170, 170)
_JUMP = (255, 0, 200)
_POINT_SHADE = 0.6  # so that white points show
_LEGEND = "From above. Cameras run from red (first) to violet (last); a tick shows where each looks. Pink is a jump."


def _from_above(vectors: np.ndarray) -> np.ndarray:
    """y is down. So x goes right on the page, and z, which is north, goes up."""
    return np.asarray(vectors[..., [0, 2]] * (1, -1))


def _bounds(cameras: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, float]:
    """The middle, and the side of the square that is drawn."""
    low, high = cameras.min(0), cameras.max(0)
    if len(points):
        reach = _MOST_POINT_REACH * (high - low).max()
        first, last = np.quantile(points, [_STRAY_SHARE, 1 - _STRAY_SHARE], axis=0)
        low, high = first.clip(low - reach, low), last.clip(high, high + reach)
    return (low + high) / 2, float((high - low).max()) or 1.0


def draw_plan(model: Reconstruction, path: Path) -> None:
    photos = in_order(model.photos)
    sample = spaced(len(model.points.positions), _MOST_POINTS)
    points = _from_above(model.points.positions[sample])
    middle, side = _bounds(_from_above(np.array([photo.position for photo in photos])), points)

    def on_page(places: np.ndarray) -> np.ndarray:
        return np.asarray((places - middle) / side * (_SIDE - 2 * _MARGIN) + _SIDE / 2)

    pixels = np.full((_SIDE, _SIDE, 3), _PAPER, np.uint8)
    places = on_page(points)
    is_shown = ((places >= 0) & (places < _SIDE)).all(1)
    columns, rows = places[is_shown].astype(int).T
    pixels[rows, columns] = _POINT_SHADE * model.points.colours[sample][is_shown]
    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image)

    spots = {photo.name: on_page(_from_above(photo.position)) for photo in photos}
    for before, after in pairwise(spots.values()):
        draw.line([*before, *after], _PATH)
    for before_name, after_name in find_jumps(photos):
        draw.line([*spots[before_name], *spots[after_name]], _JUMP, width=_DOT)
    for index, photo in enumerate(photos):
        colour = ImageColor.getrgb(f"hsv({_LAST_HUE * index // len(photos)},100%,85%)")
        spot = spots[photo.name]
        draw.line([*spot, *(spot + _TICK * _from_above(photo.rotation[2]))], colour)
        draw.ellipse([*(spot - _DOT), *(spot + _DOT)], colour)
    draw.text((_MARGIN / 2, _MARGIN / 3), _LEGEND, _INK, font_size=16)
    image.save(path)
