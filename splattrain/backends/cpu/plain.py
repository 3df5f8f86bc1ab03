"""Between the kernels' splats and the plain forms, which let the CPU's halves work with another rasterizer's.

This is torch in float64, and no part of a step that stays on the CPU. docs/backward-pass.md has the formulas.
"""

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.cpu import layout
from splattrain.backends.cpu.lanes import LANES
from splattrain.backends.cpu.layout import LOG_SMALLEST_ALPHA, TILE, TWO_LN2, IntersectionGradients, Splats, block_count
from splattrain.backends.cpu.projection import LARGEST_FIELD
from splattrain.backends.cpu.workspace import aligned
from splattrain.backends.rasterizer import ScreenGaussians, ScreenGradients

_LARGEST_RADIUS = 2**30  # pixels; it fits an int32
_CENTRE = [layout.X, layout.Y]
_WHITENING = [layout.UX, layout.UY, layout.VY]
_COLOUR = [layout.RED, layout.GREEN, layout.BLUE]
_FIRST_MOMENTS = [layout.SU, layout.SV]
_SECOND_MOMENTS = [layout.SUU, layout.SUV, layout.SVV]
_ABSOLUTE = [layout.ABS_X, layout.ABS_Y]
_D_COLOUR = [layout.D_RED, layout.D_GREEN, layout.D_BLUE]


def _visible_rows(splats: Splats) -> tuple[Tensor, Tensor]:
    """The indices of the visible splats, and their fields."""
    indices = np.flatnonzero((splats.visible[:, None] >> np.arange(LANES)) & 1)
    return torch.from_numpy(indices), torch.from_numpy(splats.rows[indices]).double()


def _spread(rows: Tensor, indices: Tensor, count: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """`count` rows, with zeros in all but those at `indices`."""
    spread = torch.zeros(count, *rows.shape[1:], dtype=dtype)
    spread[indices] = rows.to(dtype)
    return spread


def _check_shapes(plain: ScreenGaussians | ScreenGradients, count: int, widths: list[tuple[int, ...]]) -> None:
    for name, field, width in zip(plain._fields, plain, widths, strict=True):
        if field.shape != (count, *width):
            raise ValueError(f"{name} of shape {tuple(field.shape)} do not fit {count} Gaussians")


def _transformed(moments: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """xx, xy and yy of T M T', where T is [[a, b], [0, c]] and M has the xx, xy and yy of `moments`."""
    xx, xy, yy = moments.unbind(1)
    return torch.stack([a * a * xx + 2 * a * b * xy + b * b * yy, c * (a * xy + b * yy), c * c * yy], 1)


def _conic_factors() -> Tensor:
    """The gradient of a conic is these times the sums of s*dx*dx, s*dx*dy and s*dy*dy."""
    return torch.tensor([-0.5, -1, -0.5], dtype=torch.float64)


def unpack_splats(splats: Splats, count: int) -> ScreenGaussians:
    indices, rows = _visible_rows(splats)
    ux, uy, vy = rows[:, _WHITENING].unbind(1)
    conics = TWO_LN2 * torch.stack([ux * ux, ux * uy, uy * uy + vy * vy], 1)
    log_opacities = rows[:, layout.LOG_OPACITY]
    radius_y = (log_opacities - float(LOG_SMALLEST_ALPHA)).sqrt() / vy
    radius_x = radius_y * torch.hypot(uy, vy) / ux
    radii = torch.stack([radius_x, radius_y], 1).ceil().clamp(1, _LARGEST_RADIUS)
    return ScreenGaussians(
        centres=_spread(rows[:, _CENTRE], indices, count),
        conics=_spread(conics, indices, count),
        opacities=_spread(log_opacities.exp2(), indices, count),
        colours=_spread(rows[:, _COLOUR], indices, count),
        depths=_spread(rows[:, layout.DEPTH], indices, count),
        radii=_spread(radii, indices, count, torch.int32),
    )


def pack_splats(plain: ScreenGaussians, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """The `rows` and `visible` of `Splats`. A Gaussian that cannot be drawn is culled."""
    count = len(plain.centres)
    _check_shapes(plain, count, [(2,), (3,), (), (3,), (), (2,)])
    centres, conics, opacities, colours, depths, radii = (field.detach().cpu().double() for field in plain)
    xx, xy, yy = (conics / TWO_LN2).unbind(1)
    ux = xx.sqrt()
    uy = xy / ux
    vy = (yy - uy * uy).sqrt()
    first_pixel = (centres - radii - 0.5).ceil().clamp(min=0)
    last_pixel = torch.minimum((centres + radii - 0.5).floor(), torch.tensor([width - 1, height - 1]))

    packed = aligned(block_count(count) * LANES, layout.SPLAT_SIZE)
    rows = torch.from_numpy(packed)[:count]
    rows[:, _CENTRE] = centres.float()
    rows[:, _WHITENING] = torch.stack([ux, uy, vy], 1).float()
    rows[:, layout.LOG_OPACITY] = opacities.log2()
    rows[:, _COLOUR] = colours.float()
    rows[:, layout.DEPTH] = depths
    rows[:, [layout.LEFT, layout.TOP]] = (first_pixel / TILE).floor().float()
    rows[:, [layout.RIGHT, layout.BOTTOM]] = (last_pixel / TILE).floor().float()

    is_visible = (radii > 0).all(1) & (first_pixel <= last_pixel).all(1) & (depths >= 0)
    is_visible &= (rows[:, layout.UX] > 0) & (rows[:, layout.VY] > 0)
    is_visible &= rows[:, layout.LOG_OPACITY] > float(LOG_SMALLEST_ALPHA)
    is_visible &= rows.abs().sum(1) < LARGEST_FIELD  # false for NaN
    flags = np.zeros(len(packed), np.int64)
    flags[:count] = is_visible.numpy()
    return packed, (flags.reshape(-1, LANES) << np.arange(LANES)).sum(1)


def unpack_gradients(intersections: IntersectionGradients, splats: Splats, count: int) -> ScreenGradients:
    indices, rows = _visible_rows(splats)
    starts, stops = torch.from_numpy(intersections.slot_ranges)[indices].unbind(1)
    owners = torch.repeat_interleave(stops - starts)
    sums = torch.zeros(len(indices), layout.INTERSECTION_GRADIENT_SIZE, dtype=torch.float64)
    filled = np.flatnonzero(intersections.is_filled)
    sums.index_add_(0, owners[filled], torch.from_numpy(intersections.rows[filled]).double())

    ux, uy, vy = rows[:, _WHITENING].unbind(1)
    su, sv = sums[:, _FIRST_MOMENTS].unbind(1)
    centres = TWO_LN2 * torch.stack([ux * su, uy * su + vy * sv], 1)
    pixel_moments = _transformed(sums[:, _SECOND_MOMENTS], 1 / ux, -uy / (ux * vy), 1 / vy)
    return ScreenGradients(
        centres=_spread(centres, indices, count),
        conics=_spread(pixel_moments * _conic_factors(), indices, count),
        opacities=_spread(sums[:, layout.S] / rows[:, layout.LOG_OPACITY].exp2(), indices, count),
        colours=_spread(sums[:, _D_COLOUR], indices, count),
        depths=_spread(sums[:, layout.D_DEPTH], indices, count),
        absolute_centres=_spread(TWO_LN2 * sums[:, _ABSOLUTE] * torch.stack([ux, vy], 1), indices, count),
        errors=_spread(sums[:, layout.ERROR], indices, count),
    )


def pack_gradients(plain: ScreenGradients, splats: Splats, count: int) -> IntersectionGradients:
    """The inverse of `unpack_gradients`, with one slot for each visible splat."""
    _check_shapes(plain, count, [(2,), (3,), (), (3,), (), (2,), ()])
    indices, rows = _visible_rows(splats)
    given = ScreenGradients(*(field.detach().cpu()[indices].double() for field in plain))
    ux, uy, vy = rows[:, _WHITENING].unbind(1)
    d_x, d_y = (given.centres / TWO_LN2).unbind(1)
    su = d_x / ux

    sums = torch.zeros(len(indices), layout.INTERSECTION_GRADIENT_SIZE, dtype=torch.float64)
    sums[:, layout.S] = given.opacities * rows[:, layout.LOG_OPACITY].exp2()
    sums[:, _FIRST_MOMENTS] = torch.stack([su, (d_y - uy * su) / vy], 1)
    sums[:, _SECOND_MOMENTS] = _transformed(given.conics / _conic_factors(), ux, uy, vy)
    sums[:, _D_COLOUR] = given.colours
    sums[:, layout.D_DEPTH] = given.depths
    sums[:, _ABSOLUTE] = given.absolute_centres / (TWO_LN2 * torch.stack([ux, vy], 1))
    sums[:, layout.ERROR] = given.errors

    slots = torch.arange(len(indices))
    slot_ranges = _spread(torch.stack([slots, slots + 1], 1), indices, len(splats.rows), torch.int32)
    return IntersectionGradients(
        sums.float().numpy(), np.ones(len(sums), np.uint8), slot_ranges.numpy(), splats.visible
    )
