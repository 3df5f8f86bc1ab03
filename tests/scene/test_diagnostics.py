"""Warnings of a model that went wrong."""

import numpy as np
from scipy.spatial.transform import Rotation

from splattrain.scene.diagnostics import doubts
from splattrain.scene.model import PosedPhoto

COUNT = 60
ANGLES = np.linspace(0, 6, COUNT)


def orbit(angles, numbers=range(COUNT)):
    photos = []
    for number in numbers:
        turn = Rotation.from_euler("y", angles[number])
        photos.append(PosedPhoto(f"f{number}.jpg", None, 0, turn.inv().as_matrix(), turn.apply([0, 0, -3])))
    return photos


def tracks():
    return {f"f{number}.jpg": np.arange(100) + 20 * number for number in range(COUNT)}


def test_a_sound_model_has_no_doubts_even_with_photos_left_out():
    assert doubts(orbit(ANGLES), tracks()) == []
    assert doubts(orbit(ANGLES, [*range(20), *range(35, COUNT)]), {}) == []


def test_frames_on_the_wrong_side_are_named():
    folded = ANGLES + np.pi * (abs(np.arange(COUNT) - 35) <= 5)
    (warning,) = doubts(orbit(folded), tracks())
    assert "from f29.jpg to f30.jpg, from f40.jpg to f41.jpg" in warning


def test_photos_in_no_order_do_not_jump():
    assert doubts(orbit(np.random.default_rng(0).permutation(ANGLES)), {}) == []


def test_few_points_and_weak_links_are_named():
    seen = tracks()
    seen["f3.jpg"] = seen["f3.jpg"][:10]
    for number in range(50, COUNT):
        seen[f"f{number}.jpg"] += 70  # 10 points are left in common with photo 49
    few, weak = doubts(orbit(ANGLES), seen)
    assert few.endswith(": f3.jpg")
    assert "10 photos to the rest: f50.jpg, f51.jpg" in weak
