"""Photos laid out by direction, where what is far away falls on the same cells from any place.

A panorama is `[CELLS, 3]`: colours from 0 to 1 on a grid of elevations and bearings, and NaN where it has none.
"""

import math

import numpy as np

from splattrain.training.terms.sky.candidates import HORIZON

_COLUMNS = 180
_CELL = 2 * math.pi / _COLUMNS  # radians
_ROWS = math.ceil((math.pi / 2 - HORIZON) / _CELL)
CELLS = _ROWS * _COLUMNS

_TOLERANCE = 0.1  # between two colours that agree
_LARGEST_GAIN = 2.5  # between the exposures of two photos
_DARKEST = 0.02  # is added to a colour before it is divided by

# What shows that a region is far, and not just plain.
_LEAST_CHANGE_OF_HUE = 0.3  # of the logarithm of blue over red, for each radian of elevation
_HUE_CELLS = 2  # over which that is measured
_LEAST_CLOUDINESS = 0.005  # an RMS logarithm of brightness
_LEAST_CORRELATION = 0.5
_CLOUD_CELLS = 3  # about half a cloud's width
_OVEREXPOSED = 250 / 255
_LEAST_OVEREXPOSED_SHARE = 0.3


def cells_at(bearings: np.ndarray, elevations: np.ndarray) -> np.ndarray:
    rows = ((elevations - HORIZON) / _CELL).astype(int).clip(0, _ROWS - 1)
    return np.asarray(rows * _COLUMNS + (bearings * _COLUMNS).astype(int) % _COLUMNS)


def cell_directions(axes: np.ndarray) -> np.ndarray:
    """`[CELLS, 3]`: unit vectors. `axes` are two level directions, and up."""
    rows, columns = np.divmod(np.arange(CELLS), _COLUMNS)
    elevations = HORIZON + (rows + 0.5) * _CELL
    bearings = (columns + 0.5) * _CELL
    widths = np.cos(elevations)
    return np.asarray(np.stack([widths * np.cos(bearings), widths * np.sin(bearings), np.sin(elevations)], 1) @ axes)


def panorama_of(cells: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """From some pixels' cells, `[N]`, and colours, `[N, 3]`."""
    sums = np.stack([np.bincount(cells, channel, CELLS) for channel in colours.T], 1)
    with np.errstate(invalid="ignore"):
        return np.asarray(sums / np.bincount(cells, minlength=CELLS)[:, None], np.float32)


def _agree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether two photos' colours, `[N, 3]`, are the same once the darker photo is exposed like the brighter."""
    gain = float(np.median((first.min(1) + _DARKEST) / (second.min(1) + _DARKEST)))
    if gain < 1:
        first, second, gain = second, first, 1 / gain
    return np.asarray(np.abs(first - np.minimum(1, min(gain, _LARGEST_GAIN) * second)).max(1) < _TOLERANCE)


def votes(panorama: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`[CELLS]`: how many of the other panoramas have the same colour there, less how many have another."""
    totals = np.zeros(CELLS, int)
    cells = np.flatnonzero(np.isfinite(panorama[:, 0]))
    for other in others:
        common = cells[np.isfinite(other[cells, 0])]
        if len(common):
            totals[common] += np.where(_agree(panorama[common], other[common]), 1, -1)
    return totals


def _changes_hue(hues: np.ndarray) -> bool:
    """The median passes over the one step between a wall and a ceiling of another colour."""
    slopes = (hues[:, _HUE_CELLS:] - hues[:, :-_HUE_CELLS]) / (_HUE_CELLS * _CELL)
    slopes = slopes[np.isfinite(slopes)]
    return bool(len(slopes) and abs(np.median(slopes)) > _LEAST_CHANGE_OF_HUE)


def _has_clouds(brightness: np.ndarray, pairs: np.ndarray) -> bool:
    """Whether the panoramas vary alike, over the cells that both of a pair have."""
    # A second difference along the bearings is blind to a lens's vignetting, which also moves with the camera.
    beside = (np.roll(brightness, _CLOUD_CELLS, 2) + np.roll(brightness, -_CLOUD_CELLS, 2)) / 2
    values = (brightness - beside).reshape(-1, CELLS).astype(float)
    has_value = np.isfinite(values).astype(float)
    values = np.nan_to_num(values)
    counts = has_value @ has_value.T
    sums = values @ has_value.T
    covariance = (values @ values.T - sums * sums.T / np.maximum(counts, 1))[pairs].sum()
    variance = (values**2 @ has_value.T - sums**2 / np.maximum(counts, 1))[pairs].sum()
    return bool(covariance > max(_LEAST_CLOUDINESS**2 * counts[pairs].sum(), _LEAST_CORRELATION * variance))


def look_far(panoramas: np.ndarray, are_apart: np.ndarray) -> bool:
    """Whether these show a sky. `are_apart`, `[N, N]`, tells which were taken far enough apart to compare.

    A plain ceiling also has the same colour in every direction. But only a sky has a pattern that stays put as the
    camera moves: clouds, or a hue that changes steadily with the elevation. Or else it is too bright to show one.
    """
    darkest = panoramas.min(2)
    if (darkest >= _OVEREXPOSED).sum() > _LEAST_OVEREXPOSED_SHARE * np.isfinite(darkest).sum():
        return True
    logarithms = np.log(panoramas + _DARKEST).reshape(-1, _ROWS, _COLUMNS, 3)
    return _changes_hue(logarithms[..., 2] - logarithms[..., 0]) or _has_clouds(logarithms.mean(3), are_apart)
