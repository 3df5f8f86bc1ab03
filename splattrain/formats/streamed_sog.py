"""PlayCanvas's streamed SOG: `lod-meta.json`, which is an index, and chunks, each of which is a SOG's folder.

The index has a binary tree over space. A leaf names, for each level of detail, a run of Gaussians in one chunk.
Level 0 is the finest, and each level is a whole splat.
"""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from splattrain.formats.parts import Part, joined
from splattrain.formats.read_sog import read_sog
from splattrain.formats.render_mode import SOG_ANTIALIASED
from splattrain.formats.rows import Rows
from splattrain.formats.sog import META
from splattrain.geometry.world import Vector
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import excerpt, open_text

INDEX = "lod-meta.json"
VERSION = 1
_REMEDY = "Copy the site's whole folder, or export it again."


class Bound(msgspec.Struct):
    min: Vector
    max: Vector


class Run(msgspec.Struct):
    file: int  # an index into `filenames`
    offset: int
    count: int


class Node(msgspec.Struct, omit_defaults=True):
    bound: Bound
    children: "tuple[Node, Node] | None" = None
    lods: dict[str, Run] = {}  # by level


class Index(msgspec.Struct, kw_only=True, omit_defaults=True, rename="camel"):
    """The earliest files have only the fields without a default."""

    version: int = 0
    asset: dict[str, object] = {}
    count: int = 0
    counts: list[int] = []
    lod_levels: int
    model: str | None = None
    environment: str | None = None  # a chunk that is always drawn, and is in no count
    filenames: list[str]
    tree: Node


def tree_over(leaves: Sequence[Node]) -> Node:
    """The leaves are in the order of a k-d tree."""
    if len(leaves) == 1:
        return leaves[0]
    middle = len(leaves) // 2
    first, second = tree_over(leaves[:middle]), tree_over(leaves[middle:])
    low = tuple(np.minimum(first.bound.min, second.bound.min).tolist())
    high = tuple(np.maximum(first.bound.max, second.bound.max).tolist())
    return Node(Bound(low, high), children=(first, second))


def _runs_of(node: Node, level: int) -> Iterator[Run]:
    if run := node.lods.get(str(level)):
        yield run
    for child in node.children or ():
        yield from _runs_of(child, level)


def _chunk_names(index: Index) -> list[str]:
    return index.filenames if index.environment is None else [*index.filenames, index.environment]


def _read_index(path: Path) -> Index:
    limits.checked_size(path, limits.JSON_BYTES, _REMEDY)
    with open_text(path) as file:
        document = json.load(file)
    if (version := document.get("version", VERSION)) != VERSION:
        raise SplatTrainError(
            f"{path} is streamed SOG version {excerpt(version)}, and only {VERSION} is known. "
            "Upgrade splattrain, or convert it to .ply with PlayCanvas's splat-transform."
        )
    index = msgspec.convert(document, Index)
    for name in _chunk_names(index):
        meta = Path(os.path.normpath(name))
        if meta.anchor or os.pardir in meta.parts or meta.name != META or meta == Path(META):
            raise ValueError(f"its chunk {excerpt(name)} is no {META} in a folder below it")
    return index


def _chunk_folder(path: Path, name: str) -> Path:
    return path.parent / Path(os.path.normpath(name)).parent


def chunk_folders(path: Path) -> list[Path]:
    """All that the index at `path` names."""
    return [_chunk_folder(path, name) for name in _chunk_names(_read_index(path))]


def _read_chunk(path: Path, folder: Path) -> Rows:
    try:
        return read_sog(folder / META)
    except FileNotFoundError as error:
        raise SplatTrainError(f"{path} needs {error.filename}, which is missing. {_REMEDY}") from error


def _part(path: Path, name: str) -> Part:
    """Its pictures are let go, and read again when its turn comes."""
    folder = _chunk_folder(path, name)

    def chunks() -> Iterator[np.ndarray]:
        yield from _read_chunk(path, folder).chunks

    return Part(replace(_read_chunk(path, folder), chunks=chunks()), np.eye(4))


def read_streamed_sog(path: Path, level: int = 0) -> Rows:
    """One level, and the environment."""
    index = _read_index(path)
    files = sorted({run.file for run in _runs_of(index.tree, level)})
    if not files:
        raise ValueError(f"it has no level {level}")
    names = filter(None, [*(index.filenames[file] for file in files), index.environment])
    rows = joined(path, [_part(path, name) for name in names], [])
    return replace(rows, antialiased=index.model == SOG_ANTIALIASED) if index.model else rows
