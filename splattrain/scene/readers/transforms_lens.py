"""The lens of a frame of `transforms.json`, from its own fields and the file's top-level ones."""

import math
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from splattrain.scene.lenses import MODELS, Lens
from splattrain.support.text import excerpt

Fields = ChainMap[str, Any]  # the frame's, then the file's

INTRINSICS = ("fl_x", "fl_y", "cx", "cy", "w", "h")
_LISTED_DISTORTION = ("k1", "k2", "k3", "k4", "p1", "p2")  # the order of "distortion_params"
_DENOMINATOR_KEYS = {"d1": "k4", "d2": "k5", "d3": "k6"}  # FULL_OPENCV's parameters, and their keys in the file
_PERSPECTIVE_MODELS = ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV")


def _number(fields: Mapping[str, Any], key: str) -> float | None:
    value = fields.get(key)
    if value is None:
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if isinstance(value, bool) or not math.isfinite(number):
        raise ValueError(f'"{key}" is {excerpt(value)}, not a finite number')
    return number


def _number_or(fields: Mapping[str, Any], key: str, default: float) -> float:
    number = _number(fields, key)
    return default if number is None else number


def _focal_key(fields: Fields, axis: str) -> str | None:
    """The field that gives the focal length. The frame's own wins, in whichever form it comes."""
    for level in fields.maps:
        for key in (f"fl_{axis}", f"{axis}_fov", f"camera_angle_{axis}"):
            if level.get(key) is not None:
                return key
    return None


def _focal(fields: Fields, axis: str, size: float) -> float | None:
    key = _focal_key(fields, axis)
    if key is None:
        return None
    value = _number(fields, key)
    if value is None:
        return None
    if key == f"fl_{axis}":
        return value
    angle = math.radians(value) if key == f"{axis}_fov" else value
    if not 1e-9 < angle < math.pi:
        raise ValueError(f"the field of view in {axis} is not between 0 and 180 degrees")
    return size / (2 * math.tan(angle / 2))


def stand_in_for(fields: Fields, key: str) -> str | None:
    """What is used in place of an intrinsic that is null. None if the lens has no use for it."""
    is_panorama = _model(fields) == "EQUIRECTANGULAR"
    if is_panorama and key not in ("w", "h"):
        return None
    if key == "fl_x":
        source = _focal_key(fields, "x") or _focal_key(fields, "y")
    elif key == "fl_y":
        source = _focal_key(fields, "y") or _focal_key(fields, "x")
    elif fields.get(key) is not None:
        source = key
    else:
        return "the photo's own size" if key in ("w", "h") else "the middle of the photo"
    return f'the top-level "{key}"' if source == key else f'"{source}"'


def _model(fields: Mapping[str, Any]) -> str:
    default = "OPENCV_FISHEYE" if fields.get("is_fisheye") else "OPENCV"
    model = fields.get("camera_model") or default
    if not isinstance(model, str) or model.upper() not in MODELS:
        raise ValueError(f"the camera model {excerpt(model)} is unknown")
    return "EQUIRECTANGULAR" if fields.get("latlong") else model.upper()


def _focal_lengths(fields: Fields, width: int, height: int) -> tuple[float, float]:
    """fx and fy. Either stands in for the other."""
    stated = [_focal(fields, "x", width), _focal(fields, "y", height)]
    found = [focal for focal in stated if focal is not None]
    if not found:
        raise ValueError('there is no focal length: give "fl_x" or "camera_angle_x"')
    return found[0], found[-1]


def states_size(fields: Fields) -> bool:
    return fields.get("w") is not None and fields.get("h") is not None


def read_lens(fields: Fields, photo_size: tuple[int, int] | None) -> Lens:
    """`photo_size` stands in for a size that is not stated. Raises ValueError, with the cause."""
    photo_width, photo_height = photo_size or (1, 1)
    width = round(_number_or(fields, "w", photo_width))
    height = round(_number_or(fields, "h", photo_height))
    model = _model(fields)
    if model == "EQUIRECTANGULAR":
        return Lens.of(model, width, height, [width, height])
    fx, fy = _focal_lengths(fields, width, height)

    listed = fields.get("distortion_params")
    if isinstance(listed, list):
        fields = fields.new_child(dict(zip(_LISTED_DISTORTION, listed, strict=False)))
    keys = _DENOMINATOR_KEYS
    if model in _PERSPECTIVE_MODELS:  # any of these names may come with any of k1 to k3, p1 and p2
        model = "FULL_OPENCV" if _number(fields, "k3") else "OPENCV"
        keys = {}

    focal_lengths = {"f": fx, "fx": fx, "fy": fy}
    defaults = {"cx": width / 2, "cy": height / 2}
    values = []
    for name in MODELS[model]:
        if name in focal_lengths:
            values.append(focal_lengths[name])
        else:
            values.append(_number_or(fields, keys.get(name, name), defaults.get(name, 0.0)))
    return Lens.of(model, width, height, values)
