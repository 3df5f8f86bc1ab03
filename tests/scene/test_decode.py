"""The decoder makes each undistortion map once, as long as its memory bound allows."""

import pytest

from splattrain.scene.photos import decode
from tests.support.scenes import COUNT, HEIGHT, WIDTH, edit, load, make_scene, set_field


@pytest.fixture
def maps_made(monkeypatch):
    warps = []
    make_map = decode._sampling_map

    def counting(warp):
        warps.append(warp)
        return make_map(warp)

    monkeypatch.setattr(decode, "_sampling_map", counting)
    return warps


def decode_all(scene):
    decoder = decode.Decoder()
    for view in scene.views:
        decoder.read([view])


@pytest.mark.parametrize(("maps_that_fit", "expected"), [(3, 3), (2, COUNT)])
def test_three_lenses_that_take_turns(scene, monkeypatch, maps_made, maps_that_fit, expected):
    monkeypatch.setattr(decode, "_CACHE_BYTES", maps_that_fit * decode._MAP_BYTES_PER_PIXEL * WIDTH * HEIGHT)
    edit(scene, "cameras", lambda _: "".join(f"{lens} SIMPLE_RADIAL 48 36 50 24 18 0.0{lens}\n" for lens in (1, 2, 3)))
    for photo in range(COUNT):
        set_field(scene, "images", 8, str(1 + photo % 3), line=2 * photo)
    decode_all(load(scene))
    assert len(maps_made) == expected


def test_the_faces_of_one_lens_always_fit(tmp_path, monkeypatch, maps_made):
    monkeypatch.setattr(decode, "_CACHE_BYTES", 1)
    folder = make_scene(tmp_path / "panoramas", 3, 64, 32)
    edit(folder, "cameras", lambda _: "1 EQUIRECTANGULAR 64 32 64 32")
    decode_all(load(folder))
    assert len(maps_made) == 6
