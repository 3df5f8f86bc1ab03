"""The small text files that place a picture in a GIS."""

import re
import zlib
from dataclasses import dataclass
from pathlib import Path

from splattrain.formats.seal import is_sealed
from splattrain.geometry.crs import CoordinateSystem
from splattrain.geometry.world import Georeference

# A transverse Mercator about the origin differs from its tangent plane by under a centimetre within 10 km.
_PROJECTION = (
    'PROJCS["splattrain",GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
    'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433]],PROJECTION["Transverse_Mercator"],'
    'PARAMETER["latitude_of_origin",{}],PARAMETER["central_meridian",{}],'
    'PARAMETER["scale_factor",{}],PARAMETER["false_easting",0],PARAMETER["false_northing",0],UNIT["metre",1]]'
)
_AUXILIARY = f"<PAMDataset><SRS>{_PROJECTION}</SRS></PAMDataset>\n"
_NUMBER = r"[-+.e\d]+"
_OWN_TEXT = re.compile("|".join(_NUMBER.join(map(re.escape, text.split("{}"))) for text in (_PROJECTION, _AUXILIARY)))
_LARGEST_OWN = 1024  # bytes
_EARTH_RADIUS = 6_378_137  # metres
_SCALE_DIGITS = 9


def world_file_of(picture: Path) -> Path:
    ending = picture.suffix.lower()
    return picture.with_suffix(f".{ending[1]}{ending[-1]}w")


def projection_of(picture: Path) -> Path:
    """ArcGIS reads the projection from this."""
    return picture.with_suffix(".prj")


def auxiliary_of(picture: Path) -> Path:
    """GDAL and QGIS read the projection from this."""
    return picture.with_name(f"{picture.name}.aux.xml")


def _note_for(world_file: bytes) -> str:
    return f"world file {zlib.crc32(world_file):08x}"


def has_own_world_file(picture: Path) -> bool:
    """A world file has no room for a mark, so the picture that it was written with holds its checksum."""
    path = world_file_of(picture)
    if not path.is_file() or path.stat().st_size > _LARGEST_OWN or not is_sealed(picture):
        return False
    return _note_for(path.read_bytes()).encode() in picture.read_bytes()


def is_own(path: Path) -> bool:
    """Whether this is a .prj or an .aux.xml as splattrain writes them. A shapefile's .prj never is."""
    if path.suffix == ".prj" and path.with_suffix(".shp").exists():
        return False
    if not path.is_file() or path.stat().st_size > _LARGEST_OWN:
        return False
    return _OWN_TEXT.fullmatch(path.read_text("latin-1")) is not None


@dataclass(frozen=True)
class Placement:
    """Of a picture with north at the top."""

    pixel_size: float
    left: float  # the centre of the top left pixel, east of the origin
    top: float  # and north of it
    altitude: float  # of the ground in it, in metres if `earth` is known
    earth: Georeference | None
    system: CoordinateSystem | None = None  # if it is given, `left` and `top` are in it. Only a GeoTIFF has one

    @property
    def _world_file(self) -> str:
        numbers = (self.pixel_size, 0, 0, -self.pixel_size, self.left, self.top)
        return "".join(f"{number!r}\n" for number in numbers)

    @property
    def note(self) -> str:
        """For the picture's metadata."""
        return _note_for(self._world_file.encode())

    def texts(self, picture: Path) -> dict[Path, str]:
        texts = {world_file_of(picture): self._world_file}
        if self.earth is not None:
            # The map's metres are those on the ground, where a degree is longer than on the ellipsoid below it.
            scale_factor = round(1 + self.altitude / _EARTH_RADIUS, _SCALE_DIGITS)
            parameters = (self.earth.latitude, self.earth.longitude, scale_factor)
            texts[projection_of(picture)] = _PROJECTION.format(*parameters)
            texts[auxiliary_of(picture)] = _AUXILIARY.format(*parameters)
        return texts
