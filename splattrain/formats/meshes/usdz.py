"""Writes a USDZ package of a binary layer and its texture, which is the form that Apple's AR viewer asks for."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from splattrain.formats.meshes.placement import origin_of, unique_corners
from splattrain.formats.meshes.texture import from_bottom_left, jpeg_of
from splattrain.formats.usd import import_usd, write_layer
from splattrain.geometry.mesh import Mesh, vertex_normals

_TEXTURE = "texture.jpg"
_LAYER = """#usda 1.0
(
    defaultPrim = "Model"
    metersPerUnit = {metres_per_unit}
    upAxis = "Y"
)

def Xform "Model" (kind = "component")
{{
    double3 xformOp:translate = {origin}
    uniform token[] xformOpOrder = ["xformOp:translate"]

    def Mesh "Surface" (prepend apiSchemas = ["MaterialBindingAPI"])
    {{
        float3[] extent
        point3f[] points
        normal3f[] normals (interpolation = "vertex")
        int[] faceVertexCounts
        int[] faceVertexIndices
        texCoord2f[] primvars:st (interpolation = "faceVarying")
        int[] primvars:st:indices
        uniform token subdivisionScheme = "none"
        rel material:binding = </Model/Material>
    }}

    def Material "Material"
    {{
        token outputs:surface.connect = </Model/Material/Shader.outputs:surface>

        def Shader "Shader"
        {{
            uniform token info:id = "UsdPreviewSurface"
            color3f inputs:diffuseColor.connect = </Model/Material/Texture.outputs:rgb>
            float inputs:roughness = 1
            token outputs:surface
        }}

        def Shader "Texture"
        {{
            uniform token info:id = "UsdUVTexture"
            asset inputs:file = @{texture}@
            token inputs:sourceColorSpace = "sRGB"
            float2 inputs:st.connect = </Model/Material/Coordinates.outputs:result>
            token inputs:wrapS = "clamp"
            token inputs:wrapT = "clamp"
            float3 outputs:rgb
        }}

        def Shader "Coordinates"
        {{
            uniform token info:id = "UsdPrimvarReader_float2"
            string inputs:varname = "st"
            float2 outputs:result
        }}
    }}
}}
"""


def write_usdz(file: BinaryIO, path: Path, mesh: Mesh, metres_per_unit: float) -> None:
    assert mesh.uvs is not None and mesh.texture is not None
    vt = import_usd("Vt", path)
    origin = origin_of(mesh)
    points = mesh.vertices - origin
    uvs = unique_corners(from_bottom_left(mesh.uvs))
    layer = import_usd("Sdf", path).Layer.CreateAnonymous(".usda")
    layer.ImportFromString(
        _LAYER.format(metres_per_unit=metres_per_unit, origin=tuple(origin.tolist()), texture=_TEXTURE)
    )
    arrays = {
        "extent": (vt.Vec3fArray, np.float32, np.array([points.min(0), points.max(0)])),
        "points": (vt.Vec3fArray, np.float32, points),
        "normals": (vt.Vec3fArray, np.float32, vertex_normals(mesh)),
        "faceVertexCounts": (vt.IntArray, np.int32, np.full(len(mesh.faces), 3)),
        "faceVertexIndices": (vt.IntArray, np.int32, mesh.faces.ravel()),
        "primvars:st": (vt.Vec2fArray, np.float32, uvs.rows),
        "primvars:st:indices": (vt.IntArray, np.int32, uvs.indices.ravel()),
    }
    for name, (array_class, dtype, values) in arrays.items():
        layer.GetAttributeAtPath(f"/Model/Surface.{name}").default = array_class.FromNumpy(
            np.ascontiguousarray(values, dtype)
        )
    write_layer(file, path, layer, "mesh.usdc", {_TEXTURE: jpeg_of(mesh.texture)})
