"""GeoTIFF: a TIFF whose tags say where it lies. The numbers are those of OGC's standard 19-008."""

from html import escape
from typing import BinaryIO

import numpy as np
from PIL import Image, TiffTags
from PIL.TiffImagePlugin import PREDICTOR, SOFTWARE, ImageFileDirectory_v2

from splattrain.formats.pictures import GDAL_NO_DATA
from splattrain.formats.seal import BLANK_SEAL, fill_seal
from splattrain.formats.world_files import Placement
from splattrain.geometry.crs import CoordinateSystem

# Tags.
_PIXEL_SCALE = 33550
_TIE_POINT = 33922
_KEY_DIRECTORY = 34735
_KEY_TEXTS = 34737
_GDAL_METADATA = 42112

# Keys, and their values.
_MODEL_TYPE = 1024
_RASTER_TYPE = 1025
_PROJECTED_SYSTEM = 3072
_PROJECTED_CITATION = 3073
_VERTICAL_SYSTEM = 4096
_PROJECTED = 1
_PIXEL_IS_AREA = 1
_USER_DEFINED = 32767  # codes from here on cannot be stated as numbers

_VERSION = (1, 1, 1)  # GDAL ignores the vertical system in a file of version 1.0
_DIFFERENCES = 2  # the predictor that lets deflate pack a photo
_UNIT = '<GDALMetadata><Item name="UNITTYPE" sample="0" role="unittype">{}</Item></GDALMetadata>'


def _code(system: CoordinateSystem, part: int) -> int | None:
    """Of the horizontal part, 0, or the vertical part, 1."""
    parts = system.crs.sub_crs_list or [system.horizontal]
    code = parts[part].to_epsg(min_confidence=100) if part < len(parts) else None
    return code if code and code < _USER_DEFINED else None


def _add_system(tags: ImageFileDirectory_v2, system: CoordinateSystem, has_heights: bool) -> None:
    """A key is its number, the tag that holds its value or 0, the value's length, and the value or its place."""
    keys = [(_RASTER_TYPE, 0, 1, _PIXEL_IS_AREA)]
    if code := _code(system, 0):
        keys += [(_MODEL_TYPE, 0, 1, _PROJECTED), (_PROJECTED_SYSTEM, 0, 1, code)]
    else:  # ArcGIS's way to state any system, which GDAL reads too
        wkt = system.without_heights().wkt().encode("ascii", "replace").decode().replace("|", "/")
        tags[_KEY_TEXTS] = text = f"ESRI PE String = {wkt}|"
        keys += [(_MODEL_TYPE, 0, 1, _USER_DEFINED), (_PROJECTED_CITATION, _KEY_TEXTS, len(text), 0)]
    if has_heights and (code := _code(system, 1)):
        keys.append((_VERTICAL_SYSTEM, 0, 1, code))
    tags.tagtype[_KEY_DIRECTORY] = TiffTags.SHORT
    tags[_KEY_DIRECTORY] = (*_VERSION, len(keys), *(number for key in sorted(keys) for number in key))


def write_geotiff(file: BinaryIO, pixels: np.ndarray, placement: Placement) -> None:
    """`pixels` are RGBA, or float32 heights with NaN for no data. The file is sealed."""
    has_heights = pixels.dtype == np.float32
    step = placement.pixel_size
    tags = ImageFileDirectory_v2()
    tags[SOFTWARE] = BLANK_SEAL
    tags.tagtype[_PIXEL_SCALE] = tags.tagtype[_TIE_POINT] = TiffTags.DOUBLE
    tags[_PIXEL_SCALE] = (step, step, 0.0)
    tags[_TIE_POINT] = (0.0, 0.0, 0.0, placement.left - step / 2, placement.top + step / 2, 0.0)  # the outer corner
    if has_heights:
        tags[GDAL_NO_DATA] = "nan"
    else:
        tags[PREDICTOR] = _DIFFERENCES
    if placement.system is not None:
        _add_system(tags, placement.system, has_heights)
        if has_heights:
            tags[_GDAL_METADATA] = _UNIT.format(escape(placement.system.height_unit))
    Image.fromarray(pixels).save(file, "TIFF", compression="tiff_adobe_deflate", tiffinfo=tags)
    fill_seal(file)
