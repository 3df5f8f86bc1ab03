"""Triton's interpreter checks the arithmetic, and its compiler the targets. Each needs its own process."""

import sys
from pathlib import Path

import pytest

from tests.support.runs import succeed

pytest.importorskip("triton")
SUPPORT = Path(__file__).parents[1] / "support"


def test_arithmetic_against_torch():
    log = succeed(SUPPORT / "triton_interpret.py", program=[sys.executable], env={"TRITON_INTERPRET": "1"})
    errors = dict(line.rsplit(" ", 1) for line in log.splitlines())
    assert len(errors) == 18
    assert all(float(error) < 1e-4 for error in errors.values()), errors


@pytest.mark.parametrize("target", ["sm_90", "gfx942", "gfx1100"])
def test_compiles_ahead_of_time(target, tmp_path):
    log = succeed(
        SUPPORT / "triton_compile.py", target, program=[sys.executable], env={"TRITON_CACHE_DIR": str(tmp_path)}
    )
    sizes = [int(line.split()[1]) for line in log.splitlines()]
    assert len(sizes) == 5
    assert min(sizes) > 1000
