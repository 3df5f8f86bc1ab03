"""A page that needs nothing but itself: its style, scripts and splat are all inside it."""

import base64
import gzip
import hashlib
import html
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from string import Template

from splattrain.export.packing import describe_limits, pack
from splattrain.formats.rows import is_drawable
from splattrain.formats.seal import BLANK_SEAL, fill_seal, is_sealed
from splattrain.geometry.splat import Splat, selected
from splattrain.photo import Colour
from splattrain.rendering.navigation.kinds import camera_limits
from splattrain.storage.overwrite import OutputFiles
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import printable

_SCRIPTS = (
    "vectors.js",
    "camera.js",
    "elements.js",
    "unpack.js",
    "sorter.js",
    "shaders.js",
    "painter.js",
    "limits.js",
    "glides.js",
    "rig.js",
    "gestures.js",
    "tour.js",
    "hint.js",
    "overlay.js",
    "picking.js",
    "ruler.js",
    "view.js",
)
_COMPRESSION = 6
_PIECE_BYTES = 3 * 2**20  # of the splat in each element, since a browser limits a string's length


def read_static(package: str | None, *names: str) -> str:
    return "\n".join((resources.files(package or __name__) / "static" / name).read_text("utf-8") for name in names)


def _allowing(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def compose_page(
    title: str, script: str, *, controls: str = "", data: str = "", style: str = "", allowed: Sequence[str] = ()
) -> bytes:
    """The `data` comes after the script, so that a page which is cut short can still say so.

    `allowed` adds to a policy under which the page runs only this script, and loads nothing.
    """
    script = f'"use strict";\n{read_static(__package__, *_SCRIPTS)}\n{script}'
    style = f"{read_static(__package__, 'page.css')}\n{style}"
    policy = [
        "default-src 'none'",
        f"script-src {_allowing(script)}",
        f"style-src {_allowing(style)}",
        "worker-src blob:",
        "img-src blob: data:",
        *allowed,
    ]
    template = Template(read_static(__package__, "page.html"))
    return template.substitute(
        seal=BLANK_SEAL,
        title=html.escape(title),
        policy="; ".join(policy),
        style=style,
        controls=controls,
        script=script,
        data=data,
    ).encode()


def write_page(files: OutputFiles, path: Path, splat: Splat, background: Colour) -> None:
    """The page shows its title or else its file's name, and holds no other name or path, nor a place on earth."""
    drawable = is_drawable(splat.gaussians.table)
    if not drawable.any():
        raise SplatTrainError(f"Cannot write {path}: the splat holds no usable Gaussians. Give another splat.")
    splat = splat if drawable.all() else selected(splat, drawable)
    limits = describe_limits(camera_limits(splat))
    packed = pack(splat.gaussians, True, limits=limits, background=background, presentation=splat.presentation)
    data = gzip.compress(packed, _COMPRESSION, mtime=0)
    pieces = (base64.b64encode(data[start : start + _PIECE_BYTES]) for start in range(0, len(data), _PIECE_BYTES))
    elements = "\n".join(f'<script type="text/plain" class="splat">{piece.decode()}</script>' for piece in pieces)
    title = splat.presentation.title or printable(path.stem)
    with files.create(path, is_sealed) as file:
        file.write(compose_page(title, read_static(__package__, "embedding.js", "sent.js"), data=elements))
        fill_seal(file)
