"""Cropping to a box, a sphere or the subject."""

from splattrain.geometry.dome import is_dome
from splattrain.geometry.regions import Box, Sphere
from splattrain.geometry.splat import Splat, selected
from splattrain.geometry.subject import subject_box


def cropped(splat: Splat, region: Box | Sphere) -> Splat:
    """Keeps the Gaussians whose centres are inside. The region is relative to the splat's offset."""
    return selected(splat, region.holds(splat.gaussians.means))


def cropped_to_subject(splat: Splat) -> Splat:
    """The subject keeps its sky."""
    return selected(splat, subject_box(splat).holds(splat.gaussians.means) | is_dome(splat))
