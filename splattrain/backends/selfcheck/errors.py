"""How far a result is from the reference, and how far it may be."""

from torch import Tensor

# Relative L2 error. float32 reaches about 1e-5 and a reduction that loses lanes about 0.5; the room
# between is for fast math, atomic adds, and pixels that fall on the other side of a threshold.
TOLERANCE = 0.01
PIXEL_TOLERANCE = 0.001  # for the loss and the exposure, which have no such thresholds


def distance(found: Tensor, right: Tensor) -> float:
    """The relative L2 error."""
    return float((found.detach().cpu().double() - right.detach()).norm() / right.detach().norm())


def faults(errors: dict[str, float], tolerance: float = TOLERANCE) -> list[str]:
    """A phrase for each error that is too large, or NaN."""
    return [f"{name} is off by {error:.1%}" for name, error in errors.items() if not error <= tolerance]
