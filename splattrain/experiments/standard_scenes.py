"""The scenes that papers report, as the 3DGS paper scores them."""

import math
from typing import NamedTuple

from splattrain.photo import Colour
from splattrain.scene import split
from splattrain.settings.config import COLOURS

MIP_NERF_360 = "Mip-NeRF 360"
TANKS_AND_TEMPLES = "Tanks and Temples"
DEEP_BLENDING = "Deep Blending"
NERF_SYNTHETIC = "NeRF synthetic"
DATA_SETS = (MIP_NERF_360, TANKS_AND_TEMPLES, DEEP_BLENDING, NERF_SYNTHETIC)


class StandardScene(NamedTuple):
    data_set: str
    width: int
    height: int
    training_photos: int
    test_photos: int
    reduction: int  # the photos are those of images_2 or images_4, or else those of images
    background: Colour

    def has_size(self, width: int, height: int) -> bool:
        """Tools round odd sizes differently."""
        return abs(width - self.width) <= 1 and abs(height - self.height) <= 1

    def departures(self, width: int, height: int, test_photos: int, background: Colour) -> list[str]:
        """How a run's scores differ in kind from the published ones."""
        found = []
        if not self.has_size(width, height):
            found.append(f"{width}x{height} pixels, not {self.width}x{self.height}")
        if test_photos != self.test_photos:
            found.append(f"{test_photos} test views, not {self.test_photos}")
        if background != self.background:
            found.append("another background")
        return found


def _captured(data_set: str, width: int, height: int, photos: int, reduction: int = 1) -> StandardScene:
    test_photos = math.ceil(photos / split.EVERY)
    return StandardScene(data_set, width, height, photos - test_photos, test_photos, reduction, COLOURS["black"])


_SYNTHETIC = StandardScene(NERF_SYNTHETIC, 800, 800, 100, 200, reduction=1, background=COLOURS["white"])

STANDARD_SCENES = {
    "bicycle": _captured(MIP_NERF_360, 1237, 822, photos=194, reduction=4),
    "flowers": _captured(MIP_NERF_360, 1256, 828, photos=173, reduction=4),
    "garden": _captured(MIP_NERF_360, 1297, 840, photos=185, reduction=4),
    "stump": _captured(MIP_NERF_360, 1245, 825, photos=125, reduction=4),
    "treehill": _captured(MIP_NERF_360, 1267, 832, photos=141, reduction=4),
    "room": _captured(MIP_NERF_360, 1557, 1038, photos=311, reduction=2),
    "counter": _captured(MIP_NERF_360, 1558, 1038, photos=240, reduction=2),
    "kitchen": _captured(MIP_NERF_360, 1558, 1039, photos=279, reduction=2),
    "bonsai": _captured(MIP_NERF_360, 1559, 1039, photos=292, reduction=2),
    "truck": _captured(TANKS_AND_TEMPLES, 979, 546, photos=251),
    "train": _captured(TANKS_AND_TEMPLES, 980, 545, photos=301),
    "drjohnson": _captured(DEEP_BLENDING, 1332, 876, photos=263),
    "playroom": _captured(DEEP_BLENDING, 1264, 832, photos=225),
    **dict.fromkeys(("chair", "drums", "ficus", "hotdog", "lego", "materials", "mic", "ship"), _SYNTHETIC),
}


def standard_scene(name: str, training_photos: int) -> StandardScene | None:
    """The name alone does not tell, since anyone may call a scene "room" or "chair"."""
    standard = STANDARD_SCENES.get(name.lower())
    return standard if standard and standard.training_photos == training_photos else None


def scene_count(data_set: str) -> int:
    return sum(standard.data_set == data_set for standard in STANDARD_SCENES.values())
