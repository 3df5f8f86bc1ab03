"""The comment `Vertical axis: ...`, by which nerfstudio and Brush say in a PLY which way is up."""

from collections.abc import Iterable

import numpy as np

from splattrain.geometry.world import Vector, as_vector

_KEY = "vertical axis"
_LETTERS: dict[str, Vector] = {"x": (1.0, 0.0, 0.0), "z": (0.0, 0.0, 1.0)}  # Brush writes y when it does not know
_BRUSH_SIGNS = (1, 1, -1)  # its three numbers are the up that it estimated from the cameras, with z negated


def _direction(text: str) -> Vector | None:
    if text in _LETTERS:
        return _LETTERS[text]
    try:
        up = np.array([float(word) for word in text.split()]).reshape(3) * _BRUSH_SIGNS
    except ValueError:
        return None
    length = np.linalg.norm(up)
    return as_vector(up / length) if 0 < length < np.inf else None  # Brush writes NaN where its estimate fails


def stated_up(comments: Iterable[str]) -> Vector | None:
    """The last comment on the matter decides."""
    up = None
    for comment in comments:
        key, _, value = comment.lower().partition(":")
        if key.strip() == _KEY:
            up = _direction(value.strip())
    return up
