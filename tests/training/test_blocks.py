"""A scene trained in blocks is one splat, and its run behaves as any other."""

import json
import re
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import splattrain
from splattrain import Config, Control, Progress, SplatTrainError, load_splat
from splattrain.geometry.cells import cut_into_cells
from splattrain.geometry.dome import is_dome
from splattrain.geometry.splat import Splat
from splattrain.scene.photos.store import ImageStore
from splattrain.storage.record import read_record
from splattrain.training.loop import Loop
from splattrain.training.output.block_checkpoint import read_any_header
from splattrain.training.start import resources
from tests.support import field, street
from tests.support.runs import messages_in, psnr, stopped_at, train

UP = np.array([0.0, -1, 0])
SMALL = {"blocks": 2, "num_iters": 30, "max_gaussians": 800, "sh_degree": 1, "eval": True}
COARSE_STEPS = 40  # five for each training photo of `tiny`
ALL_STEPS = COARSE_STEPS + 2 * 30


def document_of(folder):
    return read_any_header(folder / "a.ckpt").document


@pytest.fixture(scope="module")
def straight(tiny, tmp_path_factory):
    """The folder of a run that nothing disturbed, its result and its events. Read only."""
    folder = tmp_path_factory.mktemp("straight")
    return folder, *train(tiny, folder / "a.ply", **SMALL)


def assert_same_splat(path, straight):
    assert path.read_bytes() == (straight[0] / "a.ply").read_bytes()


@pytest.mark.parametrize("count", [2, 3, 7, 16])
def test_every_position_has_one_cell_and_the_cells_share_the_points_evenly(count):
    random = np.random.default_rng(count)
    points = random.normal(size=(4000, 3)) * (30, 200, 10)  # highest along up, which is never cut
    cells = cut_into_cells(points, UP, count, margin_share=0.2)
    counts = np.array([cell.holds(points).sum() for cell in cells])
    assert np.abs(counts - len(points) / count).max() <= 1
    near = np.array([cell.is_near(points).sum() for cell in cells])
    np.testing.assert_allclose(near / counts, 1.2, atol=0.02)

    anywhere = np.concatenate([points, 1e9 * points, points + 1e4 * UP])
    holders = np.array([cell.holds(anywhere) for cell in cells])
    assert (holders.sum(0) == 1).all()
    np.testing.assert_array_equal(holders[:, :4000], holders[:, 8000:])
    half_widths = random.uniform(0.01, 20, len(anywhere))
    np.testing.assert_allclose(sum(cell.weights(anywhere, half_widths) for cell in cells), 1)


@pytest.mark.parametrize("degrees", [0, 15, 45])
def test_no_cut_lies_in_a_wall(degrees):
    """Most of the points are on one wall, so that the median across it is too."""
    random = np.random.default_rng(0)
    wall = random.uniform(-1, 1, (3000, 3)) * (5, 3, 0.01)
    ground = random.uniform(-1, 1, (2000, 3)) * (10, 0, 10)
    turn = Rotation.from_rotvec(np.radians(degrees) * UP)
    cells = cut_into_cells(turn.apply(np.concatenate([wall, ground])), UP, 4, margin_share=0.2)
    to_cuts = np.min([np.abs(cell.distances(turn.apply(wall))) for cell in cells], axis=0)
    assert np.mean(to_cuts < 0.05) < 0.05


@pytest.mark.parametrize("points", [np.ones((50, 3)), np.eye(3)[:1], np.outer(np.arange(50), UP)])
def test_points_that_cannot_be_told_apart_still_have_one_cell(points):
    cells = cut_into_cells(points, UP, 4, margin_share=0.2)
    assert len(cells) == 4 and (sum(cell.holds(points) for cell in cells) == 1).all()


def test_the_run_reports_as_one_and_its_record_is_whole(tiny, straight):
    folder, result, events = straight
    reports = [event for event in events if isinstance(event, Progress)]
    assert [report.step for report in reports] == list(range(10, ALL_STEPS + 1, 10))
    assert {report.total for report in reports} == {ALL_STEPS} and reports[-1].seconds_left == 0
    assert (result.step, result.finished) == (ALL_STEPS, True)
    assert messages_in(events).count("Using CPU") == messages_in(events).count("Budget") == 1

    splat = load_splat(folder / "a.ply")
    np.testing.assert_array_equal(splat.table, result.gaussians.table)
    run = read_record(folder / "a.ply.json").run
    assert (run.finished, run.sizes.blocks, run.sizes.gaussians) == (True, 2, len(splat))
    assert 700 < len(splat) <= 800 and run.sizes.width == 48 and len(run.trained_on) == 8
    scores = splattrain.evaluate(splattrain.load_scene(tiny, Config(eval=True)), splat, device="cpu")
    assert [score.psnr for score in run.scores] == pytest.approx([score.psnr for score in scores])


def test_held_out_photos_do_not_shape_the_splat(scene, tmp_path, straight):
    for name in ("0001.png", "0009.png"):
        Image.new("RGB", (48, 36), "magenta").save(scene / "images" / name)
    result, _ = train(scene, **SMALL)
    np.testing.assert_array_equal(result.gaussians.table, straight[1].gaussians.table)
    assert psnr(result) < psnr(straight[1]) - 3


@pytest.mark.parametrize("step", [20, COARSE_STEPS + 10, COARSE_STEPS + 30])
def test_a_stopped_run_has_a_whole_splat_and_resumes_to_the_same_bytes(tiny, tmp_path, straight, step):
    stopped_at(step, tiny, tmp_path / "a.ply", **SMALL)
    run = read_record(tmp_path / "a.ply.json").run
    assert (run.step, run.finished) == (step, False)
    means = load_splat(tmp_path / "a.ply").means
    assert all(block.cell.holds(means).sum() > 50 for block in document_of(straight[0]).blocks)

    _, events = train(tiny, tmp_path / "a.ply", resume=tmp_path / "a.ckpt")
    assert next(event.step for event in events if isinstance(event, Progress)) == step + 10
    assert_same_splat(tmp_path / "a.ply", straight)
    assert not (tmp_path / "earlier-runs").exists()
    assert len(list((tmp_path / "a.blocks").iterdir())) == 6


def test_a_snapshot_and_a_save_have_every_block(tiny, tmp_path, straight):
    control = Control()
    snapshots = []

    def listen(event):
        if isinstance(event, Progress):
            snapshots.append(event.snapshot())
            if event.step == ALL_STEPS - 10:
                control.save()
            if event.step == ALL_STEPS:
                np.testing.assert_array_equal(
                    np.sort(load_splat(tmp_path / "a.ply").table, 0), np.sort(snapshots[-2].table, 0)
                )

    _, events = train(tiny, tmp_path / "a.ply", on_event=listen, control=control, save_every=30, eval_every=20, **SMALL)
    cells = [block.cell for block in document_of(tmp_path).blocks]
    assert all(cell.holds(snapshot.means).sum() > 50 for snapshot in snapshots for cell in cells)
    assert [event.step for event in events if isinstance(event, splattrain.Scored)] == [20, 60, 90]
    assert sorted(path.name for path in tmp_path.glob("a_*.ply")) == ["a_100.ply", "a_30.ply", "a_70.ply"]
    assert_same_splat(tmp_path / "a.ply", straight)


def test_a_finished_run_goes_on_to_another_file_or_for_longer(tiny, tmp_path, straight):
    shutil.copytree(straight[0], tmp_path, dirs_exist_ok=True)
    (tmp_path / "a.blocks/block-1_30.ply").unlink()
    _, events = train(tiny, tmp_path / "b/b.ply", resume=tmp_path / "a.ckpt")
    assert not any(isinstance(event, Progress) for event in events)
    assert_same_splat(tmp_path / "b/b.ply", straight)

    result, events = train(tiny, tmp_path / "a.ply", resume=tmp_path / "a.ckpt", num_iters=40)
    assert [event.step for event in events if isinstance(event, Progress)] == [ALL_STEPS + 10, ALL_STEPS + 20]
    assert result.finished and "Coarse run" not in messages_in(events)
    earlier = train(tiny, resume=tmp_path / "earlier-runs/a-1/a.ckpt")[0]
    np.testing.assert_array_equal(earlier.gaussians.table, straight[1].gaussians.table)


@pytest.mark.parametrize("overwrite", [False, True])
def test_another_run_moves_or_removes_the_blocks_but_not_the_users_file(tiny, tmp_path, straight, overwrite):
    shutil.copytree(straight[0], tmp_path, dirs_exist_ok=True)
    (tmp_path / "a.blocks/notes.txt").write_text("mine")
    train(tiny, tmp_path / "a.ply", overwrite=overwrite, num_iters=5)
    assert [path.name for path in (tmp_path / "a.blocks").iterdir()] == ["notes.txt"]
    assert len(list(tmp_path.glob("earlier-runs/a-1/a.blocks/*"))) == (0 if overwrite else 6)


def test_what_cannot_go_on_is_refused(tiny, tmp_path, straight):
    with pytest.raises(SplatTrainError, match=r"too few for 9 blocks\. Give --blocks 5 or fewer"):
        train(tiny, blocks=9)
    with pytest.raises(SplatTrainError, match=r"with --blocks 2\. Keep that"):
        train(tiny, resume=straight[0] / "a.ckpt", blocks=3)
    with pytest.raises(SplatTrainError, match="at step 30, past -n 20"):
        train(tiny, resume=straight[0] / "a.ckpt", num_iters=20)
    with pytest.raises(SplatTrainError, match="would now be held out"):
        train(tiny, resume=straight[0] / "a.ckpt", val_image="0002.png")
    shutil.copy(straight[0] / "a.ckpt", tmp_path)
    with pytest.raises(SplatTrainError, match=r"Put the run's folder a\.blocks beside it"):
        train(tiny, resume=tmp_path / "a.ckpt")
    damaged = json.loads((tmp_path / "a.ckpt").read_text())
    (tmp_path / "a.ckpt").write_text(json.dumps(damaged | {"blocks": damaged["blocks"][:1]}))
    with pytest.raises(SplatTrainError, match=r"is damaged.*wrong number of blocks"):
        train(tiny, resume=tmp_path / "a.ckpt")


def test_a_version_1_checkpoint_of_blocks_resumes(tiny, tmp_path):
    stored = Path(__file__).parents[1] / "fixtures/blocks-v1"
    result, events = train(tiny, tmp_path / "a.ply", resume=stored / "a.ckpt")
    assert [event.step for event in events if isinstance(event, Progress)] == [ALL_STEPS - 10, ALL_STEPS]
    finished = load_splat(next(stored.glob("a.blocks/block-?_30.ply"))).table
    assert result.finished and {row.tobytes() for row in finished} < {row.tobytes() for row in result.gaussians.table}


@pytest.mark.slow
def test_blocks_share_one_sky_one_exposure_and_one_set_of_poses(tmp_path):
    true_cameras = street.walk_around(count=24, width=64)
    gains = street.exposure_gains(len(true_cameras))
    photos = [street.photograph(camera) * gain for camera, gain in zip(true_cameras, gains, strict=True)]
    street.write_scene(tmp_path, true_cameras, photos, street.misplaced(true_cameras, degrees=0.3))
    settings = {"num_iters": 200, "max_gaussians": 3000, "sh_degree": 0, "refine_poses": True}
    parts = []
    log_gains = []
    run_loop = Loop.run

    def run_and_note(loop):
        saved = run_loop(loop)
        parts.append((loop.state.snapshot(), dict(loop.state.cameras())))
        (exposure,) = (term for term in loop.state.terms._terms if term.name == "exposure")
        log_gains.append(exposure._model.log_gains.numpy())
        return saved

    with mock.patch.object(Loop, "run", run_and_note):
        result, _ = street.train(tmp_path, tmp_path / "a.ply", blocks=3, **settings)
    (coarse, coarse_cameras), *blocks = parts
    sky = coarse.table[is_dome(Splat(coarse))]
    assert len(sky) > 30
    np.testing.assert_array_equal(result.gaussians.table[is_dome(Splat(result.gaussians))], sky)
    for gaussians, cameras in blocks:
        np.testing.assert_array_equal(gaussians.table[: len(sky)], sky)
        assert len(gaussians) <= 1.55 * 3000 / 3
        assert all(np.array_equal(camera.rotation, coarse_cameras[name].rotation) for name, camera in cameras.items())

    assert np.std(log_gains[0] - np.log(gains)) < 0.5 * np.std(np.log(gains))
    assert all(np.array_equal(each, log_gains[0]) for each in log_gains[1:])

    between = street.walk_between(len(true_cameras), 64)
    before_merging = [street.psnr_against_truth(gaussians, between) for gaussians, _ in blocks]
    assert street.psnr_against_truth(result.gaussians, between) > min(before_merging)


def blocks_in(events):
    return len(re.findall(r"^Block \d+ of", messages_in(events), re.MULTILINE))


@pytest.mark.slow
def test_auto_cuts_a_wide_site_that_does_not_fit_and_leaves_no_seam(tmp_path, monkeypatch):
    site = field.Field(columns=16, rows=4, width=48)
    random = np.random.default_rng(0)
    site.write(tmp_path, gain=lambda _camera: np.exp(random.normal(0, 0.15)))
    settings = {"num_iters": 250, "max_gaussians": 6000, "sh_degree": 0}
    as_one, events = train(tmp_path, **settings)
    assert blocks_in(events) == 0

    loaded = []
    fill = ImageStore.fill
    monkeypatch.setattr(ImageStore, "fill", lambda store, views: loaded.append(len(views)) or fill(store, views))
    monkeypatch.setattr(resources, "affordable_budget", lambda _workload, _model, _free, wanted: min(wanted, 3200))
    result, events = train(tmp_path, **settings)
    assert blocks_in(events) == 3 and 5700 < len(result.gaussians) <= 6000
    assert loaded[0] == 64 and max(loaded[1:]) < 2 / 3 * 64

    def brightness_and_error(splat):
        """At each place along the flight."""
        cameras = [site.camera(column + 0.5, 1.5) for column in range(1, 14)]
        pairs = [(street.render(splat, camera), field.photograph(camera)) for camera in cameras]
        return np.array([(drawn.mean() / true.mean(), np.abs(drawn - true).mean()) for drawn, true in pairs]).T

    brightness, errors = brightness_and_error(result.gaussians)
    _, errors_as_one = brightness_and_error(as_one.gaussians)
    assert np.abs(np.diff(brightness)).max() < 0.02
    assert errors.mean() < errors_as_one.mean() and errors.max() < 1.2 * errors_as_one.max()
