"""How a rolling shutter shifts sixteen splats. `splattrain.backends.motion` has the definition."""

from splattrain.backends.cpu.geometry import Footprint
from splattrain.backends.cpu.jit import inlined
from splattrain.backends.cpu.lanes import Lanes
from splattrain.backends.cpu.vectors import add_scaled, scaled
from splattrain.backends.cpu.viewpoint import Viewpoint


@inlined
def readout_shift(footprint: Footprint, view: Viewpoint) -> tuple[Lanes, Lanes]:
    """In pixels."""
    x = footprint.clamped_x
    y = footprint.clamped_y
    across = (x * view.fx + view.cx) * (1 / view.width) - 0.5
    down = (y * view.fy + view.cy) * (1 / view.height) - 0.5
    turn = add_scaled(scaled(across, view.turn_across), down, view.turn_down)
    move = scaled(1 / footprint.depth, add_scaled(scaled(across, view.move_across), down, view.move_down))
    outward = y * turn[0] - x * turn[1] + move[2]
    shift_x = x * outward - turn[1] + y * turn[2] - move[0]
    shift_y = y * outward + turn[0] - x * turn[2] - move[1]
    return shift_x * view.fx, shift_y * view.fy
