"""The small text files that place a picture in a GIS."""

import re
from dataclasses import dataclass
from pathlib import Path

from splattrain.geometry.world import Georeference

# A transverse Mercator about the origin differs from its tangent plane by under a centimetre within 10 km.
_PROJECTION = (
    'PROJCS["splattrain",GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
    'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433]],PROJECTION["Transverse_Mercator"],'
    'PARAMETER["latitude_of_origin",{}],PARAMETER["central_meridian",{}],'
    'PARAMETER["scale_factor",1],PARAMETER["false_easting",0],PARAMETER["false_northing",0],UNIT["metre",1]]'
)
_AUXILIARY = f"<PAMDataset><SRS>{_PROJECTION}</SRS></PAMDataset>\n"
_NUMBER = r"[-+.e\d]+"
_OWN_TEXT = re.compile("|".join(_NUMBER.join(map(re.escape, text.split("{}"))) for text in (_PROJECTION, _AUXILIARY)))
_LARGEST_OWN = 1024  # bytes


def world_file_of(picture: Path) -> Path:
    ending = picture.suffix.lower()
    return picture.with_suffix(f".{ending[1]}{ending[-1]}w")


def projection_of(picture: Path) -> Path:
    """ArcGIS reads the projection from this."""
    return picture.with_suffix(".prj")


def auxiliary_of(picture: Path) -> Path:
    """GDAL and QGIS read the projection from this."""
    return picture.with_name(f"{picture.name}.aux.xml")


def is_own(path: Path) -> bool:
    """Whether this is a .prj or an .aux.xml as splattrain writes them."""
    if not path.is_file() or path.stat().st_size > _LARGEST_OWN:
        return False
    return _OWN_TEXT.fullmatch(path.read_text("latin-1")) is not None


@dataclass(frozen=True)
class Placement:
    """Of a picture with north at the top."""

    pixel_size: float
    left: float  # the centre of the top left pixel, east of the origin
    top: float  # and north of it
    earth: Georeference | None

    def texts(self, picture: Path) -> dict[Path, str]:
        numbers = (self.pixel_size, 0, 0, -self.pixel_size, self.left, self.top)
        texts = {world_file_of(picture): "".join(f"{number!r}\n" for number in numbers)}
        if self.earth is not None:
            texts[projection_of(picture)] = _PROJECTION.format(self.earth.latitude, self.earth.longitude)
            texts[auxiliary_of(picture)] = _AUXILIARY.format(self.earth.latitude, self.earth.longitude)
        return texts
