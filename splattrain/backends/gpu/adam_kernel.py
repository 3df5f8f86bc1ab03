"""A Triton kernel for Adam on some rows of a tensor."""

import triton
import triton.language as tl

from splattrain.backends import model

ADAM_EPSILON = tl.constexpr(model.ADAM_EPSILON)
BLOCK = tl.constexpr(1024)  # values for each program


@triton.jit
def row_adam(
    values: tl.tensor,
    gradients: tl.tensor,
    first_moments: tl.tensor,
    second_moments: tl.tensor,
    bias_corrections: tl.tensor,
    row_count: tl.tensor,
    learning_rate: tl.tensor,
    one_minus_beta1: tl.tensor,
    one_minus_beta2: tl.tensor,
    row_width: tl.constexpr,
) -> None:
    """The arguments are those of a `RowAdam`. A row that does not step is neither read nor written."""
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    rows = offsets // row_width
    first_correction = tl.load(bias_corrections + 2 * rows, rows < row_count, 0.0)
    steps = first_correction > 0
    second_correction = tl.load(bias_corrections + 2 * rows + 1, steps, 1.0)

    gradient = tl.load(gradients + offsets, steps, 0.0)
    first_moment = tl.load(first_moments + offsets, steps, 0.0)
    second_moment = tl.load(second_moments + offsets, steps, 0.0)
    first_moment += one_minus_beta1 * (gradient - first_moment)
    second_moment += one_minus_beta2 * (gradient * gradient - second_moment)
    tl.store(first_moments + offsets, first_moment, steps)
    tl.store(second_moments + offsets, second_moment, steps)

    direction = first_moment * first_correction / (tl.sqrt(second_moment * second_correction) + ADAM_EPSILON)
    tl.store(values + offsets, tl.load(values + offsets, steps, 0.0) - learning_rate * direction, steps)
