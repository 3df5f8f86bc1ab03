"""Whole runs on tiny scenes."""

import json
import shutil

import gsplat
import numpy as np
import pytest
import torch
from plyfile import PlyData

import splattrain
from splattrain import Config, Gaussians, Progress, Refined, SplatTrainError, load_splat
from splattrain.scene import synthetic
from tests.support import standins
from tests.support.runs import psnr, train, warnings_in
from tests.support.scenes import (
    CAMERAS,
    HEIGHT,
    NAMES,
    WIDTH,
    edit,
    load,
    make_scene,
    move_scene,
    picture,
    save,
    transforms_document,
    write_transforms,
)

pytestmark = pytest.mark.slow

GOOD = {"num_iters": 250, "eval": True}


@pytest.fixture(scope="module")
def baseline(tiny):
    return train(tiny, **GOOD)[0]


def test_it_learns_the_scene(baseline):
    assert baseline.finished and baseline.step == 250
    assert [score.name for score in baseline.scores] == ["0001.png", "0009.png"]
    assert psnr(baseline) > 21


def test_events_add_up(tiny):
    result, events = train(tiny, max_gaussians=1500, recipe={"refine_spacing": 1.5})
    counts = [next(event.count for event in events if isinstance(event, Progress))]  # before the first refinement
    for event in (event for event in events if isinstance(event, Refined)):
        counts.append(counts[-1] - event.culled + event.added)
        assert event.count == counts[-1] <= 1500
    assert counts[0] < counts[-1] == len(result.gaussians)
    assert [event.step for event in events if isinstance(event, Progress)] == list(range(10, 61, 10))


@pytest.mark.parametrize("points", [True, False])
def test_held_out_photos_never_reach_training(scene, points):
    if not points:
        edit(scene, "points3D", lambda _: "")
    before = train(scene, eval=True)[0]
    save(scene / "images/0009.png", 255 - picture(scene / "images/0009.png"))
    after = train(scene, eval=True)[0]
    np.testing.assert_array_equal(after.gaussians.table, before.gaussians.table)
    assert after.scores[1].psnr < before.scores[1].psnr - 5


def test_a_config_cannot_hold_out_what_the_scene_did_not(tiny):
    with pytest.raises(SplatTrainError, match="eval"):
        splattrain.train(load(tiny), Config(eval=True, num_iters=1))


def test_the_seed_decides_and_the_thread_count_does_not(tiny, monkeypatch):
    tables = []
    for threads, seed in ((1, 0), (2, 0), (2, 1)):
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        tables.append(train(tiny, seed=seed)[0].gaussians.table.tobytes())
    assert tables[0] == tables[1] != tables[2]


def test_no_step_decodes_resizes_or_searches(tiny, monkeypatch):
    from splattrain.training.loop import Loop

    plain = Loop.train_step

    def guarded(loop):
        with monkeypatch.context() as patch:
            for name in ("PIL.Image.open", "torch.nn.functional.interpolate", "scipy.spatial.KDTree.query"):
                patch.setattr(name, lambda *_, name=name, **__: pytest.fail(f"{name} in a step"))
            plain(loop)

    monkeypatch.setattr(Loop, "train_step", guarded)
    monkeypatch.setattr("splattrain.training.schedule._SMALLEST_SIDE", 8)
    assert train(tiny)[0].finished


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_sh_degrees(tiny, degree):
    splat = train(tiny, sh_degree=degree)[0].gaussians
    assert splat.sh.shape[1:] == ((degree + 1) ** 2, 3) and splat.sh[:, -1].any()


@pytest.mark.parametrize("preset", ["fast", "quality"])
def test_presets_train(tiny, preset):
    assert psnr(train(tiny, recipe=Config.load(preset).recipe, **GOOD)[0]) > 21


@pytest.mark.parametrize("lines", [0, 1, 3, "copies"])
def test_scenes_with_few_points_or_none(tmp_path, lines):
    scene = make_scene(tmp_path, 32)

    def thin(text):
        rows = text.splitlines()
        return "\n".join(
            rows[:lines] if lines != "copies" else [f"{i} {rows[0].split(None, 1)[1]}" for i in range(500)]
        )

    edit(scene, "points3D", thin)
    result, events = train(scene, **GOOD)
    assert psnr(result) > 21
    assert lines == "copies" or "seeded" in warnings_in(events)


def test_more_points_than_the_budget(tiny):
    assert 0 < len(train(tiny, max_gaussians=50)[0].gaussians) <= 50


def test_points_that_no_camera_sees(scene):
    edit(scene, "points3D", lambda _: "".join(f"{i} {i} -900 0 1 2 3 0\n" for i in range(200)))
    with pytest.raises(SplatTrainError, match="poses and the points disagree"):
        train(scene)


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_the_scenes_unit_does_not_matter(scene, baseline, scale):
    move_scene(scene, 0, scale)
    assert psnr(train(scene, **GOOD)[0]) == pytest.approx(psnr(baseline), abs=1)


def test_stray_points_and_a_tripod_leave_a_sensible_extent(scene, tiny):
    edit(scene, "points3D", lambda text: text + "99999 1e9 1e9 1e9 0 0 0 0\n")
    assert load(scene).extent == load(tiny).extent
    edit(scene, "images", lambda text: "".join(f"{i} 1 0 0 0 0 0 4 1 {name}\n\n" for i, name in enumerate(NAMES)))
    assert 1 < load(scene).extent < 10


def test_georeferenced_coordinates(scene, baseline, tmp_path):
    shift = np.array([512_345.25, 5_234_567.5, 300])
    move_scene(scene, shift)
    result, _ = train(scene, tmp_path / "a/splat.ply", **GOOD)
    assert psnr(result) == pytest.approx(psnr(baseline), abs=1)
    splat = load_splat(tmp_path / "a/splat.ply")
    assert np.abs(splat.means).max() < 100
    np.testing.assert_allclose(np.median(splat.means, 0) + splat.offset, shift, atol=0.5)
    position = json.loads((tmp_path / "a/cameras.json").read_text())[0]["position"]
    np.testing.assert_allclose(position + splat.offset, CAMERAS[0].position + shift, atol=1e-6, rtol=0)

    train(scene, tmp_path / "b/splat.ply", resume=tmp_path / "a/splat.ckpt", keep_crs=True)
    northing = PlyData.read(tmp_path / "b/splat.ply")["vertex"]["y"]
    np.testing.assert_array_equal(northing, splat.means[:, 1].astype(np.float64) + splat.offset[1])
    scores = splattrain.evaluate(load(scene, eval=True), load_splat(tmp_path / "b/splat.ply"), device="cpu")
    assert scores[0].psnr == pytest.approx(result.scores[0].psnr, abs=0.01)


def test_mixed_sizes_and_an_off_centre_principal_point(scene, baseline):
    document = transforms_document()
    for index in range(1, 8, 2):
        change = {"width": 30, "height": 45, "fx": 45.0, "fy": 52.0, "cx": 11.0, "cy": 27.0}
        save(scene / "images" / NAMES[index], synthetic.photograph(type(CAMERAS[0])(**vars(CAMERAS[index]) | change)))
        document["frames"][index] |= {"w": 30, "h": 45, "fl_x": 45, "fl_y": 52, "cx": 11, "cy": 27}
    shutil.copytree(scene / "sparse", scene / "colmap/sparse")
    write_transforms(scene, document | {"applied_transform": np.eye(4).tolist()})
    assert psnr(train(scene / "transforms.json", **GOOD)[0]) > psnr(baseline) - 2


@pytest.fixture(params=["cpu", "gsplat"])
def backend(request, gsplat_on_cpu):
    return lambda: standins.backend("visible") if request.param == "gsplat" else None


def test_ignored_pixels_have_no_influence(scene, backend):
    mask = np.full((HEIGHT, WIDTH), 255, np.uint8)
    mask[10:20, 15:30] = 0
    for name in NAMES:
        save(scene / "masks" / name, mask)
    before = train(scene, backend=backend(), num_iters=20, max_gaussians=100)[0]
    for name in NAMES:
        save(
            scene / "images" / name,
            np.where(mask[..., None], picture(scene / "images" / name), np.uint8([255, 0, 255])),
        )
    after = train(scene, backend=backend(), num_iters=20, max_gaussians=100)[0]
    np.testing.assert_array_equal(after.gaussians.table, before.gaussians.table)


@pytest.mark.parametrize(
    ("backend", "form"),
    [("cpu", "alpha"), ("cpu", "mask"), ("cpu", "background"), ("gsplat", "alpha")],
    indirect=["backend"],
)
def test_empty_pixels_become_transparent(scene, backend, form):
    v, u = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    solid = [synthetic.trace(camera, u, v)[2] for camera in CAMERAS]
    for name, hit in zip(NAMES, solid, strict=True):
        colours = np.where(hit[..., None], picture(scene / "images" / name), np.uint8([0, 255, 0]))
        save(scene / "images" / name, np.dstack([colours, hit * np.uint8(255)]) if form == "alpha" else colours)
        if form == "mask":
            save(scene / "masks" / name, hit)
    result, _ = train(
        scene,
        backend=backend(),
        num_iters=120,
        max_gaussians=200,
        mask_mode="empty",
        background=(0, int(form == "background"), 0),
    )
    renderer = splattrain.Renderer(result.gaussians, device="cpu")
    clear = renderer.render(CAMERAS[1], background=(1, 1, 1)).astype(int) - renderer.render(CAMERAS[1])
    assert np.median(clear[~solid[1]]) > 230 and np.median(clear[solid[1]]) < 50


def test_init_from_another_tools_splat(tiny, baseline, tmp_path):

    splat = baseline.gaussians
    parts = (splat.means, splat.log_scales, splat.quaternions, splat.logit_opacities, splat.sh[:, :1], splat.sh[:, 1:])
    gsplat.export_splats(*(torch.tensor(part) for part in parts), save_to=str(tmp_path / "theirs.ply"))
    np.testing.assert_array_equal(load_splat(tmp_path / "theirs.ply").table, splat.table)
    result, _ = train(tiny, init=tmp_path / "theirs.ply", num_iters=20, eval=True)
    assert psnr(result) > psnr(train(tiny, num_iters=20, eval=True)[0]) + 2
    splattrain.save_splat(Gaussians(splat.table[:, :14]), tmp_path / "plain.ply")
    assert train(tiny, init=tmp_path / "plain.ply", num_iters=5, max_gaussians=99)[0].gaussians.sh_degree == 3
