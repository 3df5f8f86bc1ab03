"""Cropping to a box or a sphere."""

from splattrain.geometry.regions import Box, Sphere
from splattrain.geometry.splat import Splat, selected


def cropped(splat: Splat, region: Box | Sphere) -> Splat:
    """Keeps the Gaussians whose centres are inside. The region is relative to the splat's offset."""
    return selected(splat, region.holds(splat.gaussians.means))
