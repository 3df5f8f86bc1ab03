"""From posed photos to the pinhole views that are trained on or held out."""

from collections.abc import Hashable

from splattrain.scene.lenses import Lens
from splattrain.scene.model import PosedPhoto, Report, View
from splattrain.scene.photos.sources import Sources
from splattrain.scene.split import held_out_names
from splattrain.scene.warp import plan_views, share_lost
from splattrain.settings.config import Config
from splattrain.support.text import counted


def lens_ids_of(photos: list[PosedPhoto]) -> dict[Hashable, int]:
    """By `lens_key`, in the order of each lens's first photo."""
    keys = dict.fromkeys(photo.lens_key for photo in photos)
    return {key: index for index, key in enumerate(keys)}


def make_views(photos: list[PosedPhoto], sources: Sources, config: Config, scene: str, report: Report) -> list[View]:
    """The views of the photos that have a source. The ids count all of `photos`, so no setting changes them."""
    held_out, unused = held_out_names(list(sources.by_photo), config, scene)
    lens_ids = lens_ids_of(photos)
    views = []
    described_models = set()
    for photo_id, photo in enumerate(photos):
        if photo not in sources.by_photo or photo.name in unused:
            continue
        source = sources.by_photo[photo]
        lens = photo.lens.resized(*source.size)
        warps = plan_views(lens)
        for warp in warps:
            view = View(
                name=photo.name,
                camera=warp.camera(photo.rotation, photo.position),
                held_out=photo.name in held_out,
                source=source,
                warp=None if lens.is_pinhole else warp,
                photo_id=photo_id,
                lens_id=lens_ids[photo.lens_key],
            )
            views.append(view)
        if not warps:
            report.skipped.append((photo.name, "its lens parameters leave no pixel in view"))
        if not lens.is_pinhole and lens.model not in described_models:
            described_models.add(lens.model)
            report.notes.append(_lens_note(lens))
    return views


def _lens_note(lens: Lens) -> str:
    if not lens.is_wide:
        return f"Undistorting {lens.model} photos"
    beyond = "" if lens.model == "EQUIRECTANGULAR" else ", as is anything past 180 degrees"
    views = counted(len(plan_views(lens)), "pinhole view")
    return f"Resampling each {lens.model} photo to {views}; {share_lost(lens):.0%} of its field is lost{beyond}"
