"""What neighbouring photos' corrections share is told from what is each photo's own."""

import numpy as np
import pytest
import torch

from splattrain import Scene
from splattrain.training.terms.neighbours import Neighbours
from tests.support import street
from tests.support.terms import CPU


def neighbours_of(cameras):
    photos = [np.zeros((camera.height, camera.width, 3), np.uint8) for camera in cameras]
    return Neighbours(Scene.from_cameras(cameras, photos), 8, CPU)


def test_a_smooth_change_is_shared_and_flicker_is_not():
    count = 400
    neighbours = neighbours_of([street.camera_at(2 * np.pi * index / count, 1.3, 16) for index in range(count)])
    smooth = torch.sin(2 * np.pi * neighbours.photo_ids / count)
    flicker = torch.randn(count, generator=torch.Generator().manual_seed(0))
    shared = neighbours.shared_part(torch.stack([smooth + 2, flicker], 1))
    torch.testing.assert_close(shared[:, 0], smooth + 2, atol=0.02, rtol=0)
    assert shared[:, 1].std() < 0.1


def test_photos_from_one_place_share_just_their_mean():
    camera = street.camera_at(0, 1.3, 16)
    shared = neighbours_of([camera] * 3).shared_part(torch.tensor([[0.0], [1], [5]]))
    assert shared[:, 0].tolist() == pytest.approx([2, 2, 2])
