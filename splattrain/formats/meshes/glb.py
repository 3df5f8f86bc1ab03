"""Writes binary glTF. Its material is unlit, since the light is in the texture already."""

from typing import Any, BinaryIO

import numpy as np

from splattrain.formats import gltf
from splattrain.formats.meshes.placement import origin_of, unique_corners
from splattrain.formats.meshes.texture import jpeg_of
from splattrain.formats.seal import BLANK_SEAL
from splattrain.geometry.mesh import Mesh, vertex_normals

_UNLIT = "KHR_materials_unlit"
_INDEX_BUFFER = 34963
_CLAMP_TO_EDGE = 33071


def _arrays(mesh: Mesh, origin: np.ndarray) -> dict[str, np.ndarray]:
    """The attributes, and last the indices. A vertex on a seam of the texture is stored once for each side."""
    assert mesh.uvs is not None
    corners = unique_corners(mesh.faces[..., None], mesh.uvs)
    sources = corners.rows[:, 0].astype(np.int64)
    return {
        gltf.POSITION: (mesh.vertices[sources] - origin).astype("<f4"),
        "NORMAL": vertex_normals(mesh)[sources].astype("<f4"),
        "TEXCOORD_0": corners.rows[:, 1:].astype("<f4"),
        "indices": corners.indices.reshape(-1, 1).astype("<u4"),
    }


def _accessor(view: int, values: np.ndarray) -> dict[str, Any]:
    return {
        "bufferView": view,
        "count": len(values),
        **gltf.accessor_types(values.dtype, values.shape[1]),
        "min": values.min(0).tolist(),
        "max": values.max(0).tolist(),
    }


def write_glb(file: BinaryIO, mesh: Mesh) -> None:
    assert mesh.texture is not None
    origin = origin_of(mesh)
    arrays = _arrays(mesh, origin)
    *attributes, _ = arrays
    blocks = [*(values.tobytes() for values in arrays.values()), jpeg_of(mesh.texture)]
    starts = np.cumsum([0, *map(len, blocks)]).tolist()
    views = [
        {"buffer": 0, "byteOffset": start, "byteLength": len(block)}
        for start, block in zip(starts, blocks, strict=False)
    ]
    for view, name in zip(views, arrays, strict=False):
        view["target"] = gltf.VERTEX_BUFFER if name in attributes else _INDEX_BUFFER
    primitive = {
        "attributes": {name: index for index, name in enumerate(attributes)},
        "indices": len(attributes),
        "material": 0,
    }
    material = {
        "pbrMetallicRoughness": {"baseColorTexture": {"index": 0}, "metallicFactor": 0},
        "extensions": {_UNLIT: {}},
    }
    document = {
        "asset": {"version": "2.0", "generator": BLANK_SEAL},
        "extensionsUsed": [_UNLIT],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0, "translation": origin.tolist()}],
        "meshes": [{"primitives": [primitive]}],
        "materials": [material],
        "textures": [{"source": 0, "sampler": 0}],
        "samplers": [{"wrapS": _CLAMP_TO_EDGE, "wrapT": _CLAMP_TO_EDGE}],
        "images": [{"bufferView": len(arrays), "mimeType": "image/jpeg"}],
        "accessors": [_accessor(view, values) for view, values in enumerate(arrays.values())],
        "bufferViews": views,
        "buffers": [{"byteLength": starts[-1]}],
    }
    padding = bytes(-starts[-1] % gltf.ALIGNMENT)
    gltf.write_opening(file, document, starts[-1] + len(padding))
    file.writelines([*blocks, padding])
