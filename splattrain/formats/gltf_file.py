"""A glTF file, binary or JSON: its scene graph and its arrays. Nothing here is particular to splats."""

import base64
import codecs
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import unquote

import msgspec
import numpy as np
from scipy.spatial.transform import Rotation

from splattrain.formats.gltf import CHUNK_HEADER, COMPONENT_TYPES, HEADER, MAGIC, VERSION, WIDTHS
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import excerpt

Whole = Annotated[int, msgspec.Meta(ge=0)]


class _Object(msgspec.Struct, rename="camel", kw_only=True):
    extensions: dict[str, dict[str, Any]] = {}
    extras: Any = None


class Primitive(_Object):
    attributes: dict[str, Whole] = {}
    indices: Whole | None = None


class _Mesh(_Object):
    primitives: list[Primitive]


class _Node(_Object):
    mesh: Whole | None = None
    children: list[Whole] = []
    matrix: list[float] | None = None  # by columns
    translation: tuple[float, float, float] = (0, 0, 0)
    rotation: tuple[float, float, float, float] = (0, 0, 0, 1)
    scale: tuple[float, float, float] = (1, 1, 1)

    def placement(self) -> np.ndarray:
        """`[4, 4]`: from its coordinates to its parent's."""
        if self.matrix is not None:
            return np.reshape(self.matrix, (4, 4)).T
        placement = np.eye(4)
        placement[:3, :3] = Rotation.from_quat(self.rotation).as_matrix() * self.scale
        placement[:3, 3] = self.translation
        return placement


class _Scene(_Object):
    nodes: list[Whole] = []


class _Accessor(_Object):
    component_type: int
    type: str
    count: Whole
    buffer_view: Whole | None = None
    byte_offset: Whole = 0
    normalized: bool = False
    sparse: Any = None


class _BufferView(_Object):
    buffer: Whole
    byte_length: Whole
    byte_offset: Whole = 0
    byte_stride: Whole = 0


class _Buffer(_Object):
    uri: str | None = None


class _Document(_Object):
    scene: Whole = 0
    scenes: list[_Scene] = []
    nodes: list[_Node] = []
    meshes: list[_Mesh] = []
    accessors: list[_Accessor] = []
    buffer_views: list[_BufferView] = []
    buffers: list[_Buffer] = []
    extensions_required: list[str] = []


class Array(NamedTuple):
    stored: np.ndarray  # `[count, width]`, mapped from the file
    is_normalized: bool

    def values(self, rows: slice | np.ndarray) -> np.ndarray:
        stored = self.stored[rows]
        if self.is_normalized and stored.dtype.kind != "f":
            return np.maximum(stored / np.float32(np.iinfo(stored.dtype).max), -1)
        return stored.astype(np.float32)


def _chunks(path: Path, data: np.ndarray) -> list[np.ndarray]:
    """Of a binary file: its JSON, and its buffer if it has one."""
    _, version, length = HEADER.unpack_from(data.data)
    if version != VERSION:
        raise SplatTrainError(f"{path} is glTF version {version}, and only {VERSION} is known. Export it as glTF 2.0.")
    if length > len(data):
        raise ValueError(f"it is cut short, at {len(data)} of {length} bytes")
    chunks: list[np.ndarray] = []
    start = HEADER.size
    while start < length and len(chunks) < 2:
        chunk_length, _ = CHUNK_HEADER.unpack_from(data.data, start)
        start += CHUNK_HEADER.size + chunk_length
        chunks.append(data[start - chunk_length : start])
    return chunks


class GltfFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        data = np.memmap(path, np.uint8, "r")
        text, *binary = _chunks(path, data) if bytes(data[: len(MAGIC)]) == MAGIC else [data]
        if len(text) > limits.EXPORT_BYTES:
            raise ValueError("its JSON is too large")
        self.document = msgspec.json.decode(bytes(text).removeprefix(codecs.BOM_UTF8).rstrip(b"\0"), type=_Document)
        self._buffers = dict(enumerate(binary))

    def placed_primitives(self) -> Iterator[tuple[Primitive, np.ndarray]]:
        """Those of the default scene, each with the `[4, 4]` matrix from its coordinates to the scene's."""
        document = self.document
        if not document.nodes:
            yield from ((primitive, np.eye(4)) for mesh in document.meshes for primitive in mesh.primitives)
            return
        if document.scenes:
            roots = document.scenes[document.scene].nodes
        else:
            children = {child for node in document.nodes for child in node.children}
            roots = [index for index in range(len(document.nodes)) if index not in children]
        waiting = [(index, np.eye(4)) for index in reversed(roots)]
        visited = set()
        while waiting:
            index, parent_placement = waiting.pop()
            if index in visited:
                raise ValueError("its nodes do not form a tree")
            visited.add(index)
            node = document.nodes[index]
            placement = parent_placement @ node.placement()
            if node.mesh is not None:
                yield from ((primitive, placement) for primitive in document.meshes[node.mesh].primitives)
            waiting += [(child, placement) for child in reversed(node.children)]

    def _load_buffer(self, uri: str | None) -> np.ndarray:
        if uri is None:
            raise ValueError("its buffer is missing")
        if uri.startswith("data:"):
            return np.frombuffer(base64.b64decode(uri.partition(",")[2]), np.uint8)
        folder = Path(os.path.abspath(self.path.parent))
        beside = Path(os.path.normpath(folder / unquote(uri)))
        if not beside.is_relative_to(folder) or not os.path.isfile(beside):
            raise SplatTrainError(
                f"{self.path} keeps its data in {excerpt(uri)}, which is not a file in its folder. "
                "Put that file beside it, or export a .glb."
            )
        return np.memmap(beside, np.uint8, "r")

    def view(self, index: int) -> np.ndarray:
        """A buffer view's bytes."""
        view = self.document.buffer_views[index]
        if view.buffer not in self._buffers:
            self._buffers[view.buffer] = self._load_buffer(self.document.buffers[view.buffer].uri)
        return self._buffers[view.buffer][view.byte_offset : view.byte_offset + view.byte_length]

    def array(self, index: int) -> Array:
        accessor = self.document.accessors[index]
        if accessor.sparse is not None or accessor.buffer_view is None:
            raise SplatTrainError(
                f"{self.path} has sparse or compressed arrays, which cannot be read. Export it without them."
            )
        kind = np.dtype(COMPONENT_TYPES[accessor.component_type])
        width = WIDTHS[accessor.type]
        row_bytes = width * kind.itemsize
        stride = self.document.buffer_views[accessor.buffer_view].byte_stride or row_bytes
        data = self.view(accessor.buffer_view)
        if accessor.byte_offset + (accessor.count - 1) * stride + row_bytes > len(data):
            raise ValueError(f"it announces {accessor.count} values, more than it holds")
        stored = np.ndarray((accessor.count, width), kind, data, accessor.byte_offset, (stride, kind.itemsize))
        return Array(stored, accessor.normalized)
