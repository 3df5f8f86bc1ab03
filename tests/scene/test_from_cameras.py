"""A scene that is built by hand is the scene that the readers make of the same cameras, photos and points."""

import json
from dataclasses import replace

import numpy as np
import pytest

import splattrain
from splattrain import Config, Control, Progress, Scene, SplatTrainError
from tests.support.runs import messages_in, warnings_in
from tests.support.scenes import (
    CAMERAS,
    HEIGHT,
    NAMES,
    WIDTH,
    enlarge,
    load,
    move_scene,
    photo,
    picture,
    pixels,
    save,
)

SHORT_RUN = Config(num_iters=40, max_gaussians=600, device="cpu")


def parts_of(folder, as_arrays=True):
    """The arguments that describe a scene on disk, in its own coordinates and at its full size."""
    loaded = load(folder, max_size=0)
    paths = [view.source.path for view in loaded.views]
    return {
        "cameras": [replace(view.camera, position=view.camera.position + loaded.offset) for view in loaded.views],
        "photos": [picture(path) for path in paths] if as_arrays else paths,
        "points": loaded.points.positions + loaded.offset,
        "colours": loaded.points.colours,
    }


def assert_trains_alike(built, loaded, config=None):
    ours = splattrain.train(built, config)
    theirs = splattrain.train(loaded, config)
    np.testing.assert_array_equal(ours.gaussians.table, theirs.gaussians.table)
    np.testing.assert_array_equal(ours.gaussians.offset, theirs.gaussians.offset)
    assert [score.psnr for score in ours.scores] == [score.psnr for score in theirs.scores]
    return ours


@pytest.mark.parametrize(
    ("as_arrays", "settings"),
    [(True, {"eval": True}), (False, {"val": True}), (True, {"downscale_factor": 2}), (False, {"max_size": 40})],
)
def test_it_trains_to_the_same_gaussians_as_from_disk(tiny, as_arrays, settings):
    config = SHORT_RUN.replace(**settings)
    built = Scene.from_cameras(**parts_of(tiny, as_arrays), config=config)
    assert_trains_alike(built, splattrain.load_scene(tiny, config))


def test_it_takes_the_size_that_train_is_given(tiny):
    built = Scene.from_cameras(**parts_of(tiny))
    halved = assert_trains_alike(built, load(tiny), SHORT_RUN.replace(downscale_factor=2))
    assert not np.array_equal(halved.gaussians.table, splattrain.train(built, SHORT_RUN).gaussians.table)


def test_georeferenced_coordinates_move_to_the_origin(scene):
    move_scene(scene, np.array([512_345.25, 5_234_567.5, 300]))
    built = Scene.from_cameras(**parts_of(scene), config=SHORT_RUN)
    assert built.offset[1] > 5e6
    assert_trains_alike(built, splattrain.load_scene(scene, SHORT_RUN))


def test_it_needs_no_points(scene):
    (scene / "sparse/0/points3D.txt").write_text("")
    parts = parts_of(scene)
    built = Scene.from_cameras(parts["cameras"], np.stack(parts["photos"]), config=SHORT_RUN)
    assert_trains_alike(built, splattrain.load_scene(scene, SHORT_RUN))


def test_large_photos_are_capped_and_shrink_further_if_memory_is_short(scene, tmp_path, monkeypatch):
    enlarge(scene, 2000, 1500, reductions=())
    built = Scene.from_cameras(**parts_of(scene), config=Config(num_iters=2, device="cpu"))
    assert (built.views[0].camera.width, built.views[0].camera.height) == (1600, 1200)

    monkeypatch.setattr("splattrain.training.start.photos.available_memory", lambda: 150 * 2**20)
    events = []
    splattrain.train(built, output=tmp_path / "a.ply", on_event=events.append)
    side = splattrain.checkpoint_config(tmp_path / "a.ckpt").max_size
    assert side < 1600
    assert f"capped at {side} pixels" in warnings_in(events)
    assert json.loads((tmp_path / "cameras.json").read_text())[0]["width"] == side


def test_a_run_is_saved_resumed_and_scored(tiny, tmp_path):
    config = SHORT_RUN.replace(eval=True, max_size=40)
    built = Scene.from_cameras(**parts_of(tiny), config=config, names=np.array(NAMES))
    control = Control()

    def stop_halfway(event):
        if isinstance(event, Progress) and event.step >= 20:
            control.stop()

    assert not splattrain.train(built, output=tmp_path / "a.ply", on_event=stop_halfway, control=control).finished
    of_no_size = Scene.from_cameras(**parts_of(tiny), config=Config(eval=True), names=np.array(NAMES))
    resumed = splattrain.train(of_no_size, output=tmp_path / "a.ply", resume=tmp_path / "a.ckpt")

    from_disk = splattrain.train(splattrain.load_scene(tiny, config))
    np.testing.assert_array_equal(resumed.gaussians.table, from_disk.gaussians.table)
    scores = splattrain.evaluate(built, splattrain.load_splat(tmp_path / "a.ply"), device="cpu")
    assert [score.name for score in scores] == [NAMES[0], NAMES[8]]
    assert [score.psnr for score in scores] == pytest.approx([score.psnr for score in from_disk.scores], abs=0.01)


def test_photos_are_named_by_their_files_or_indices_and_keep_their_cameras(tiny, tmp_path):
    paths = [tmp_path / "right/1.png", tmp_path / "left/1.png"]
    for path, name in zip(paths, NAMES, strict=False):
        save(path, picture(tiny / "images" / name))
    built = Scene.from_cameras(CAMERAS[:3], [*paths, picture(tiny / "images" / NAMES[2])])
    assert [view.name for view in built.views] == ["2", "left/1.png", "right/1.png"]
    for index, given in enumerate((2, 1, 0)):
        np.testing.assert_array_equal(built.views[index].camera.position, CAMERAS[given].position)
        np.testing.assert_array_equal(pixels(built, index), picture(tiny / "images" / NAMES[given]))
    assert built.path is None
    assert built.input_files() == {path.resolve() for path in paths}


def test_grey_and_transparent_arrays_are_read_as_their_files_would_be(tmp_path):
    random = np.random.default_rng(0)
    arrays = [random.integers(256, size=shape, dtype=np.uint8) for shape in ((HEIGHT, WIDTH), (HEIGHT, WIDTH, 4))]
    paths = [tmp_path / "0.png", tmp_path / "1.png"]
    for path, array in zip(paths, arrays, strict=True):
        save(path, array)
    from_arrays = Scene.from_cameras(CAMERAS[:2], arrays)
    from_files = Scene.from_cameras(CAMERAS[:2], paths)
    for index in range(2):
        np.testing.assert_array_equal(pixels(from_arrays, index), pixels(from_files, index))
    np.testing.assert_array_equal(photo(from_arrays, 1).alpha, arrays[1][..., 3])


def test_masks_and_depth_maps_come_only_from_folders_that_the_config_names(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    left_half = np.broadcast_to(np.arange(WIDTH) < WIDTH // 2, (HEIGHT, WIDTH))
    save(tmp_path / "masks" / NAMES[0], left_half.astype(np.uint8) * 255)
    (tmp_path / "depths").mkdir()
    np.save(tmp_path / "depths/0001.npy", np.ones((HEIGHT, WIDTH)))
    assert Scene.from_cameras(**parts_of(tiny), names=NAMES).input_files() == set()

    built = Scene.from_cameras(**parts_of(tiny), names=NAMES, config=Config(masks="masks", depths="depths"))
    assert photo(built).kept == left_half.sum()
    assert built.input_files() == {tmp_path / "masks" / NAMES[0], tmp_path / "depths/0001.npy"}


def test_colours_may_be_floats_or_absent(tiny):
    parts = parts_of(tiny)
    as_floats = Scene.from_cameras(**parts | {"colours": parts["colours"] / 255})
    np.testing.assert_array_equal(as_floats.points.colours, parts["colours"])
    events = []
    splattrain.train(Scene.from_cameras(**parts | {"colours": None}), SHORT_RUN, on_event=events.append)
    assert f"Reading {len(parts['points'])} points" in messages_in(events)


BLACK = np.zeros((HEIGHT, WIDTH, 3), np.uint8)


def second_camera(**changes):
    return {"cameras": [CAMERAS[0], replace(CAMERAS[1], **changes)]}


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"cameras": CAMERAS[:3]}, "3 cameras and 2 photos"),
        ({"names": ["a"]}, "1 name and 2 photos"),
        ({"cameras": CAMERAS[:1], "photos": [BLACK]}, "1 photo. Give 2"),
        ({"cameras": [], "photos": []}, "0 photos"),
        ({"cameras": CAMERAS[0]}, "cameras is Camera.*Give a list"),
        ({"photos": "images"}, "photos is 'images'. Give a list"),
        ({"cameras": [CAMERAS[0], np.eye(4)]}, r"cameras\[1\] is of type ndarray"),
        ({"photos": [BLACK, BLACK / 255]}, r"photos\[1\] is float64"),
        ({"photos": [BLACK, BLACK.transpose(2, 0, 1)]}, r"shape \[3, 36, 48\]"),
        ({"photos": [BLACK, None]}, r"photos\[1\] is object"),
        ({"photos": [BLACK, BLACK[:, :30]]}, "photo 1 is 30x36, but its camera is 48x36"),
        ({"photos": [BLACK, "missing.png"]}, "Cannot read the photo .*missing.png"),
        ({"photos": [BLACK, __file__]}, "not an image"),
        ({"names": ["a", "a"]}, "2 photos have the name a"),
        ({"names": ["a", 1]}, "Photo 1 has the name 1"),
        (second_camera(fx=np.nan), r"cameras\[1\] is unusable.*finite"),
        (second_camera(fy=-50), "focal length is not positive"),
        (second_camera(width=47.5), "its size is 47.5x36"),
        (second_camera(cx=None), r"cameras\[1\] is unusable"),
        (second_camera(rotation=np.eye(4)), r"cameras\[1\].rotation has shape \[4, 4\]"),
        (second_camera(rotation=2 * np.eye(3)), "no rotation: it scales or shears"),
        (second_camera(rotation=np.diag([1, 1, -1])), "no rotation: it mirrors"),
        (second_camera(rotation=np.full((3, 3), np.nan)), "rotation is not finite"),
        (second_camera(position=[0, np.inf, 0]), "position is not finite"),
        (second_camera(position=np.zeros((3, 1))), r"position has shape \[3, 1\]"),
        ({"points": np.zeros((3, 5))}, r"points has shape \[3, 5\]"),
        ({"points": [[0, 0, 0], [0, np.nan, 0]]}, r"points\[1\] is not finite"),
        ({"points": [[0, 0, 0], [0, 0]]}, "points is not an array of numbers"),
        ({"colours": np.zeros((5, 3))}, "without points"),
        ({"points": np.zeros((5, 3)), "colours": np.zeros((4, 3))}, r"Give \[5, 3\]"),
        ({"points": np.zeros((5, 3)), "colours": np.full((5, 3), 200.0)}, "floats from 0 to 1"),
        ({"config": {"eval": True}}, "Give a splattrain.Config"),
        ({"config": Config(val_image="c")}, "no usable photo named c"),
        ({"config": Config(eval=True, val_image="1")}, "Every photo of the given scene is held out"),
    ],
)
def test_bad_input_gets_one_clear_error(changes, says):
    with pytest.raises(SplatTrainError, match=says):
        Scene.from_cameras(**{"cameras": CAMERAS[:2], "photos": [BLACK, BLACK]} | changes)


def test_making_a_scene_in_any_other_way_names_the_right_ones(tiny):
    with pytest.raises(SplatTrainError, match=r"Use Scene\.from_cameras"):
        Scene(CAMERAS, [BLACK] * len(CAMERAS))
    with pytest.raises(SplatTrainError, match=r"Use Scene\.from_cameras"):
        Scene(path=tiny, views=load(tiny).views, offset=np.zeros(3), warnings=[])
    with pytest.raises(SplatTrainError, match="Get one from load_scene"):
        splattrain.train(tiny)
