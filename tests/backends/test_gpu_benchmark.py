"""The GPU benchmark runs without a GPU."""

import re
import sys
from pathlib import Path

import pytest

from tests.support.runs import succeed

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.gpu_code
def test_the_gpu_benchmark_runs_over_the_stand_ins():
    log = succeed(ROOT / "scripts/benchmark_gpu.py", "--stand-ins", program=[sys.executable])
    assert len(re.findall(r" ms \(.* loss .*Adam", log)) == 4 and log.count("over the example's") == 3
