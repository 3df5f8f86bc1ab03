"""Changing a splat's presentation from a command line or the API."""

from dataclasses import replace

import msgspec

from splattrain.geometry.presentation import LONGEST_TEXT
from splattrain.geometry.splat import Splat
from splattrain.photo import Colour
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import excerpt


def presented(splat: Splat, title: str | None, background: Colour | None, free_camera: bool) -> Splat:
    """What is not given stays as it is. An empty title removes the title."""
    changes: dict[str, object] = {}
    if title is not None:
        if len(title) > LONGEST_TEXT:
            raise SplatTrainError(f"The title {excerpt(title)} is too long. Give at most {LONGEST_TEXT} characters.")
        changes["title"] = title.encode(errors="backslashreplace").decode().strip() or None
    if background is not None:
        changes["background"] = background
    if free_camera:
        changes["free_camera"] = True
    return replace(splat, presentation=msgspec.structs.replace(splat.presentation, **changes))
