"""A site's page. It has its own description of the leaves, so it starts on the first chunk at once."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from splattrain.export.packing import describe_gaussians, describe_limits
from splattrain.export.page import compose_page, read_static
from splattrain.export.site.levels import Leaf
from splattrain.formats.seal import fill_seal, is_sealed
from splattrain.formats.streamed_sog import Run
from splattrain.geometry.splat import Splat
from splattrain.photo import Colour
from splattrain.rendering.navigation.kinds import camera_limits
from splattrain.storage.overwrite import OutputFiles
from splattrain.support.text import printable

PAGE = "index.html"
_SCRIPTS = ("embedding.js", "sog.js", "pool.js", "levels.js", "stream.js", "site.js")


class Sky(NamedTuple):
    filename: str
    gaussian_count: int


def _data_element(site: dict[str, Any]) -> str:
    text = msgspec.json.encode(site).decode().replace("<", r"\u003c")  # so that no title can end the element
    return f'<script type="application/json" id="site">{text}</script>'


def write_site_page(
    files: OutputFiles,
    path: Path,
    splat: Splat,
    background: Colour,
    leaves: list[Leaf],
    filenames: list[str],
    sky: Sky | None,
) -> None:
    """The page shows its title or else its folder's name, and holds no other name or path, nor a place on earth."""
    description = {
        **describe_gaussians(splat.gaussians),
        "limits": describe_limits(camera_limits(splat)),
        "background": background,
        "presentation": splat.presentation,
    }
    described: list[dict[str, Any]] = [{"core": leaf.core, "grain": leaf.grain, "runs": leaf.runs} for leaf in leaves]
    if sky is not None:
        described.append({"runs": [Run(len(filenames), 0, sky.gaussian_count)]})  # a leaf with one level
        filenames = [*filenames, sky.filename]
    data = _data_element({"description": description, "leaves": described, "filenames": filenames})
    title = splat.presentation.title or printable(Path(os.path.abspath(path)).parent.name)
    script = read_static("splattrain.export", *_SCRIPTS)
    with files.create(path, is_sealed) as file:
        file.write(compose_page(title, script, data=data, allowed=["connect-src 'self'"]))
        fill_seal(file)
