"""Holds each part of a back end to its reference, on small fixed inputs.

Each `measure` function gives relative errors by name, and `faults` says which of them are too large.
"""

from splattrain.backends.selfcheck.errors import PIXEL_TOLERANCE, TOLERANCE, distance, faults
from splattrain.backends.selfcheck.pixels import measure_exposure, measure_loss, measure_motion
from splattrain.backends.selfcheck.rasterizer import GROUPS, measure, measure_drawing
from splattrain.backends.selfcheck.scenes import BACKGROUND, SyntheticScene, fixed_scene
from splattrain.backends.selfcheck.training import measure_step, measure_training

__all__ = [
    "BACKGROUND",
    "GROUPS",
    "PIXEL_TOLERANCE",
    "TOLERANCE",
    "SyntheticScene",
    "distance",
    "faults",
    "fixed_scene",
    "measure",
    "measure_drawing",
    "measure_exposure",
    "measure_loss",
    "measure_motion",
    "measure_step",
    "measure_training",
]
