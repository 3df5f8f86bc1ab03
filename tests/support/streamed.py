"""Streamed sites of small splats, with leaves so small that they have several levels and chunks."""

import pytest

from splattrain.formats.rows import collect
from splattrain.formats.streamed_sog import read_streamed_sog
from tests.support.storage import write_splat

LEAF_SIZE = 512


def write_site(splat, folder, leaf_size=LEAF_SIZE, **options):
    """Gives the index's path."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("splattrain.export.site.levels.LEAF_SIZE", leaf_size)
        write_splat(splat, folder / "lod-meta.json", "export", **options)
    return folder / "lod-meta.json"


def level_of(index, level):
    """With the sky."""
    return collect(read_streamed_sog(index, level))
