"""Which photos are matched with which."""

import numpy as np
import pytest

from splattrain.scene.gps import Fix
from splattrain.sfm.pairs import FIRST_REACH, WIDE_REACH, Partners
from splattrain.sfm.retrieval import signatures

pytestmark = pytest.mark.slow


def unlike(count, fixes=None):
    return Partners(np.random.default_rng(0).normal(size=(count, 16)), fixes or [None] * count)


def test_a_small_set_is_matched_in_full():
    assert len(unlike(12).pairs(range(12), FIRST_REACH)) == 12 * 11 / 2


def test_pairs_grow_as_the_photos_do():
    for reach in (FIRST_REACH, WIDE_REACH):
        few, many = (len(unlike(count).pairs(range(count), reach)) for count in (250, 1000))
        assert 3.5 < many / few < 5, "all pairs would be 16 times as many"


def test_a_drone_is_matched_with_the_strips_beside_its_own():
    strips = [range(20) if strip % 2 else range(19, -1, -1) for strip in range(5)]
    spots = [(row, strip) for strip, rows in enumerate(strips) for row in rows]
    fixes = [Fix(row * 1e-4, strip * 1e-4, 50) for row, strip in spots]
    fixes[0] = None
    partners = {spots[other] for other in unlike(len(spots), fixes).of(spots.index((10, 2)), FIRST_REACH)}
    assert {(10, 1), (10, 3), (9, 2), (11, 2)} <= partners


def test_a_place_that_is_seen_again_is_found_by_its_look():
    random = np.random.default_rng(0)
    places = random.integers(0, 200, (40, 300, 128))
    visits = [(places[index % 40] + random.normal(0, 15, (300, 128))).clip(0, 255) for index in range(80)]
    partners = Partners(signatures(80, lambda index: visits[index].astype(np.uint8)), [None] * 80)
    assert {(index, index + 40) for index in range(40)} <= partners.pairs(range(80), FIRST_REACH)
