"""What only some photos show is left out of the splat."""

import pytest

from tests.support import street
from tests.support.runs import psnr

pytestmark = pytest.mark.slow


def test_passers_by_leave_no_ghosts(tmp_path, cameras, photos, clean_run):
    """Each spoiled photo has two figures. One alone costs a plain run less than the gain that is asked for here."""
    street.write_scene(tmp_path, cameras, street.with_passers_by(street.with_passers_by(photos), seed=1))
    ignoring = psnr(street.train(tmp_path, ignore_passers_by=True)[0])
    assert ignoring > psnr(street.train(tmp_path)[0]) + 1.5
    assert ignoring > psnr(clean_run[0]) - 1
