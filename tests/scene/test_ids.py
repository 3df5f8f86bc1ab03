"""Photo ids and lens ids key saved parameters, so only the model may decide them."""

from contextlib import closing

import pytest
import torch

from splattrain import View
from splattrain.scene.photos.store import ImageStore, Placement
from tests.support.scenes import (
    COUNT,
    NAMES,
    edit,
    load,
    make_scene,
    pixels,
    set_field,
    to_binary,
    transforms_document,
    write_transforms,
)


def photo_ids(views):
    return {view.name: view.photo_id for view in views}


def lens_ids(scene):
    return [view.lens_id for view in scene.views]


@pytest.mark.parametrize("settings", [{}, {"eval": True}, {"val_image": "0003.png"}, {"downscale_factor": 2}])
def test_photo_ids_follow_the_names_under_any_settings(scene, settings):
    edit(scene, "images", lambda text: "\n\n".join(reversed(text.strip().split("\n\n"))))
    loaded = load(scene, **settings)
    assert photo_ids(loaded.views) == {name: index for index, name in enumerate(NAMES)}
    assert lens_ids(loaded) == [0] * COUNT
    assert (loaded.photo_count, loaded.lens_count) == (COUNT, 1)


def test_skipped_photos_leave_gaps_and_the_store_knows_its_views(scene):
    (scene / "images/0002.png").unlink()
    cut_short = scene / "images/0005.png"
    cut_short.write_bytes(cut_short.read_bytes()[:500])
    loaded = load(scene, eval=True)
    assert loaded.photo_count == COUNT

    host = torch.device("cpu")
    with closing(ImageStore(Placement(host, host, 2**30, threads=2))) as store:
        list(store.fill(loaded.training_views))
        assert [view.photo_id for view in store.views] == [2, 3, 5, 6, 7, 8]
        for index, view in enumerate(store.views):
            camera, photo = store.get(index, index)
            assert camera is view.camera
            assert (photo.pixels.permute(1, 2, 0).numpy() == pixels(loaded, loaded.views.index(view))).all()


def test_the_faces_of_a_panorama_share_its_ids(tmp_path):
    folder = make_scene(tmp_path / "panoramas", 3, 64, 32)
    edit(folder, "cameras", lambda _: "1 EQUIRECTANGULAR 64 32 64 32")
    loaded = load(folder)
    assert [view.photo_id for view in loaded.views] == [0] * 6 + [1] * 6 + [2] * 6
    assert lens_ids(loaded) == [0] * 18
    assert (loaded.photo_count, loaded.lens_count) == (3, 1)


@pytest.mark.parametrize("binary", [False, True])
def test_colmap_cameras_are_separate_lenses_even_with_equal_parameters(scene, binary):
    edit(scene, "cameras", lambda text: text + "7" + text[1:] + "9" + text[1:])
    for photo in (0, 3):
        set_field(scene, "images", 8, "7", line=2 * photo)
    if binary:
        to_binary(scene)
    loaded = load(scene)
    assert lens_ids(loaded) == [0, 1, 1, 0, 1, 1, 1, 1, 1, 1]
    assert loaded.lens_count == 2


@pytest.mark.parametrize("states_size", [True, False])
def test_equal_intrinsics_in_transforms_json_are_one_lens(scene, states_size):
    document = transforms_document()
    if not states_size:
        del document["w"], document["h"]
    document["frames"][2]["fl_x"] = document["fl_x"]
    document["frames"][3]["fl_x"] = 60
    document["frames"][5]["fl_x"] = 60
    (scene / "images/0001.png").unlink()
    loaded = load(write_transforms(scene, document))
    assert lens_ids(loaded) == [0, 0, 1, 0, 1, 0, 0, 0, 0]
    assert (loaded.photo_count, loaded.lens_count) == (COUNT, 2)


def test_a_view_can_be_made_without_ids(tiny):
    first = load(tiny).views[0]
    view = View(first.name, first.camera, False, first.source, None)
    assert (view.photo_id, view.lens_id) == (0, 0)
