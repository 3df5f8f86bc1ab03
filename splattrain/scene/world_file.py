"""`world.json`, which `prepare` leaves in a COLMAP model's folder to say how it has aligned that model."""

from pathlib import Path
from typing import Literal

import msgspec

from splattrain.geometry.world import UNKNOWN_WORLD, World
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.text import open_text

FILE_NAME = "world.json"


class _Document(msgspec.Struct):
    version: Literal[1]
    world: World


def write_world(model: Path, world: World) -> None:
    (model / FILE_NAME).write_bytes(msgspec.json.format(msgspec.json.encode(_Document(1, world))))


def read_world(model: Path) -> World:
    path = model / FILE_NAME
    if not path.is_file():
        return UNKNOWN_WORLD
    remedy = "Remove it, or upgrade splattrain if a later one wrote it."
    limits.checked_size(path, limits.CONFIG_BYTES, remedy)
    try:
        with open_text(path) as file:
            return msgspec.json.decode(file.read(), type=_Document).world
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise SplatTrainError(f"Cannot read {path}: {reason(error)}. {remedy}") from error
