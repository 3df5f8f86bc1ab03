"""`world.json`, which `prepare` leaves in a COLMAP model's folder to say how it has aligned that model."""

from pathlib import Path

import msgspec

from splattrain.geometry.world import UNKNOWN_WORLD, World
from splattrain.support import limits
from splattrain.support.documents import DocumentFormat

FILE_NAME = "world.json"
_KEYS = ("up", "earth", "from_scene")  # of a World, in version 1


class _Document(msgspec.Struct):
    version: int
    world: World


_FORMAT = DocumentFormat(
    name="splattrain world",
    version=1,
    struct=_Document,
    remedy="Remove it.",
    size_limit=limits.CONFIG_BYTES,
    has_format_key=False,
)


def write_world(model: Path, world: World) -> None:
    document = msgspec.to_builtins(_Document(_FORMAT.version, world))
    document["world"] = {key: document["world"][key] for key in _KEYS}
    if world.earth is not None:
        del document["world"]["earth"]["crs"]  # GPS has none, and version 1 no such key
    (model / FILE_NAME).write_bytes(msgspec.json.format(msgspec.json.encode(document)))


def read_world(model: Path) -> World:
    path = model / FILE_NAME
    if not path.is_file():
        return UNKNOWN_WORLD
    return _FORMAT.read(path).world
