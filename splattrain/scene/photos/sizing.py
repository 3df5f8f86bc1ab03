"""The size to train at, as `-d`, `-r` and `--max-size` ask for it."""

from dataclasses import dataclass

from splattrain.geometry.camera import shrunk
from splattrain.scene.lenses import Lens
from splattrain.scene.model import Report
from splattrain.scene.orientation import Size
from splattrain.scene.warp import plan_views
from splattrain.settings.config import Config, size_cap, size_is_automatic

# `-r` means what it does in Inria's trainer: one of these factors, a cap, or else a width in pixels.
RESOLUTION_FACTORS = (1, 2, 4, 8)
_CAPPED_RESOLUTION = -1
_CAPPED_WIDTH = 1600


@dataclass(frozen=True)
class PhotoSize:
    upright: Size  # of the photo as it is stored, after its EXIF orientation is applied
    reduced_by: int  # how much smaller than the original that is
    uncapped: Size
    final: Size

    @property
    def is_capped(self) -> bool:
        return self.final != self.uncapped


def requested_factor(config: Config) -> float:
    """How many times smaller than the originals the photos are wanted, as far as no width decides that."""
    factor = max(1, config.downscale_factor)
    if config.resolution is not None and config.resolution in RESOLUTION_FACTORS:
        factor *= config.resolution
    return factor


def training_size(width: int, height: int, reduced_by: int, config: Config) -> tuple[int, int]:
    """The size to train at, for a file from a folder that is `reduced_by` smaller than the originals."""
    factor = requested_factor(config) / reduced_by
    if config.resolution == _CAPPED_RESOLUTION:
        factor = max(factor, width / _CAPPED_WIDTH)
    elif config.resolution is not None and config.resolution not in RESOLUTION_FACTORS:
        wanted_width = config.resolution or width
        factor = width / wanted_width * max(1, config.downscale_factor)
    return shrunk(width, height, max(1, factor))


def _excess(lens: Lens, size: Size, cap: int) -> float:
    """How many times too large the photo is. The cap is on pinhole views, so a 360° photo keeps its detail."""
    if not cap:
        return 1.0
    views = plan_views(lens.resized(*size))
    return max((max(view.width, view.height) / cap for view in views), default=1.0)


def photo_size(lens: Lens, upright: Size, reduced_by: int, config: Config) -> PhotoSize:
    uncapped = training_size(*upright, reduced_by, config)
    excess = _excess(lens, uncapped, size_cap(config))
    return PhotoSize(upright, reduced_by, uncapped, final=shrunk(*uncapped, excess) if excess > 1 else uncapped)


def _cap_note(size: PhotoSize, config: Config) -> str:
    before = "x".join(map(str, size.uncapped))
    after = "x".join(map(str, size.final))
    lift = "-d 1 uses them at full size" if config.downscale_factor == 1 else "--max-size 0 lifts that"
    kind = "the default cap" if size_is_automatic(config) else "a cap"
    return f"Photos of {before} are reduced to {after}, for {kind} of {size_cap(config)} pixels a side; {lift}"


def note_sizes(sizes: list[PhotoSize], config: Config, report: Report) -> None:
    capped = [size for size in sizes if size.is_capped]
    reduced_by = max((size.reduced_by for size in sizes), default=1)
    if capped:
        report.notes.append(_cap_note(capped[0], config))
    elif reduced_by > requested_factor(config):
        report.notes.append(f"Only photos at 1/{reduced_by} size exist, so that size is used")

    if config.downscale_factor < 1:
        report.warnings.append(f"-d {config.downscale_factor:g} is taken as 1: photos are never enlarged")
    widest = max((size.upright[0] for size in sizes), default=0)
    asks_for_wider = config.resolution is not None and config.resolution > max(widest, *RESOLUTION_FACTORS)
    if asks_for_wider and config.downscale_factor <= 1:
        report.warnings.append(f"-r {config.resolution} is taken as {widest}: photos are never enlarged")
